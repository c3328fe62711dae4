"""The adversarial methods that Gambs and Ngueveu compare Fair Mapping with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from fairmap.arrays import Array
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.adversarial.checkpoints import Measures
from fairmap.methods.adversarial.estimator import AdversarialMap
from fairmap.methods.base import TARGETS
from fairmap.models.adversarial import losses
from fairmap.models.adversarial.game import PENALTY, Game, LossWeights, Round
from fairmap.table.roles import as_list
from fairmap.transport.generator import Generate
from fairmap.transport.step import Step


@dataclass(frozen=True)
class WassersteinGame(Game):
    def adversary_loss(self, play: Round, weights: LossWeights) -> Array:
        return PENALTY * play.gradient_penalty() - losses.wasserstein(
            play.scores("none"), play.scores("all"), play.shares
        )

    def generator_loss(self, play: Round, weights: LossWeights) -> Array:
        return -losses.over_protected(play.scores("all"), play.shares)


@dataclass(kw_only=True, eq=False, repr=False)
class WGAN(AdversarialMap):
    """A Wasserstein GAN from the protected rows to the privileged ones.

    It is applied to every row, and nothing asks it to spare any.

    References
    ----------
    Arjovsky, Chintala and Bottou (2017). Wasserstein GAN.

    Examples
    --------
    >>> from fairmap import WGAN
    >>> from fairmap.datasets import make_lipton
    >>> WGAN(sensitive="gender", privileged="man", steps=12, hidden=8).fit(make_lipton(300)).needs_groups
    False
    """

    def _game(self, groups: int) -> Game:
        return WassersteinGame(plain=self._is_plain)

    def _loss_weights(self) -> LossWeights:
        return {}

    def _validation_loss(self, measures: Measures) -> float:
        return measures.shortfall_og - measures.pc


@dataclass(frozen=True)
class AttributeGame(Game):
    told: str = "wanted"

    def adversary_loss(self, play: Round, weights: LossWeights) -> Array:
        distance = (play.scores("none") - play.scores("all")).mean()
        return PENALTY * play.gradient_penalty() - distance + play.cross_entropy("none").mean()

    def generator_loss(self, play: Round, weights: LossWeights) -> Array:
        edited = weights["lambda_c"] * play.cross_entropy("all", of_told_group=True) - play.scores("all")
        return (edited + weights["lambda_rec"] * play.changes(told_own_group=True)).mean()


@dataclass(kw_only=True, eq=False, repr=False)
class AttGAN(AdversarialMap):
    """Edit a row so that it passes for a wanted group's.

    Parameters
    ----------
    wanted : value or list of values, optional
        The group to map to; by default the privileged one. It may be changed after fitting.
    lambda_rec : float, default=100.0
        The weight on changing a row that is mapped to its own group.
    lambda_c : float, default=10.0
        The weight on passing for the wanted group, before a classifier of real rows.

    References
    ----------
    He, Zuo, Kan, Shan and Chen (2019). AttGAN: facial attribute editing by only changing what you want.

    Examples
    --------
    >>> from fairmap import AttGAN
    >>> from fairmap.datasets import make_lipton
    >>> table = make_lipton(300)
    >>> brief = AttGAN(sensitive="gender", privileged="man", steps=12, hidden=8).fit(table)
    >>> brief.adjusted(wanted="woman").transform(table).shape
    (300, 3)
    """

    wanted: Any = None
    lambda_rec: float = 100.0
    lambda_c: float = 10.0

    adjustable: ClassVar[tuple[str, ...]] = (*AdversarialMap.adjustable, "wanted")

    def _game(self, groups: int) -> Game:
        return AttributeGame(plain=self._is_plain)

    def _loss_weights(self) -> LossWeights:
        return {"lambda_rec": self.lambda_rec, "lambda_c": self.lambda_c}

    def _validation_loss(self, measures: Measures) -> float:
        return measures.moved_privileged - measures.pc

    def _adjusted_step(self, step: Step) -> Step:
        if not isinstance(step, Generate):
            return super()._adjusted_step(step)
        names = self.schema_.groups.names
        name = names[0] if self.wanted is None else " & ".join(map(as_text, as_list(self.wanted)))
        if name not in names:
            raise FairmapError(f"`wanted` is one of the groups {listed(names)}, not {quoted(name)}.")
        return replace(step, told_group=names.index(name))


@dataclass(frozen=True)
class SanitiserGame(Game):
    told: str = "own"

    @property
    def _view(self) -> str:
        return "protected" if self.spares_privileged else "all"

    def adversary_loss(self, play: Round, weights: LossWeights) -> Array:
        if self.plain:
            return losses.soft_ber(play.confusion(self._view))
        return play.cross_entropy(self._view).mean()

    def generator_loss(self, play: Round, weights: LossWeights) -> Array:
        changes = play.changes()
        change = (
            losses.over_protected(changes, play.shares) if self.spares_privileged else play.shares @ changes
        )
        return (
            weights["alpha"] * abs(losses.ber_shortfall(play.confusion(self._view)))
            + (1 - weights["alpha"]) * change
        )


@dataclass(kw_only=True, eq=False, repr=False)
class GANSan(AdversarialMap):
    """Change each row, given its group, as little as hides that group.

    Parameters
    ----------
    alpha : float, default=0.95
        From 0 to 1, the weight on protection. The rest is on change.
    target : {"barycenter", "privileged"}, default="barycenter"
        Let all groups move, to wherever is cheapest; or leave the privileged one untouched (the method ``gansan-om``).

    References
    ----------
    Aïvodji, Bidet, Gambs, Ngueveu and Tapp (2021). Local data debiasing for fairness based on generative
    adversarial training.

    Examples
    --------
    >>> from fairmap import GANSan
    >>> from fairmap.datasets import make_lipton
    >>> GANSan(sensitive="gender", privileged="man", steps=12, hidden=8).fit(make_lipton(300)).needs_groups
    True
    """

    alpha: float = 0.95
    target: str = "barycenter"

    choices: ClassVar[dict[str, Sequence[str]]] = AdversarialMap.choices | {"target": TARGETS}

    @property
    def _spares_privileged(self) -> bool:
        return self.target == "privileged"

    def _game(self, groups: int) -> Game:
        return SanitiserGame(plain=self._is_plain, spares_privileged=self._spares_privileged)

    def _loss_weights(self) -> LossWeights:
        if self.alpha > 1:
            raise FairmapError(f"`alpha` is a number from 0 to 1, not {quoted(self.alpha)}.")
        return {"alpha": self.alpha}

    def _validation_loss(self, measures: Measures) -> float:
        change = (measures.moved_privileged + measures.moved_protected) / (2 - self._spares_privileged)
        return self.alpha * measures.shortfall + (1 - self.alpha) * change
