"""The adversarial methods that Gambs and Ngueveu compare Fair Mapping with."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from fairmap.arrays import Array
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.adversarial.checkpoints import Measures
from fairmap.methods.adversarial.estimator import AdversarialMap
from fairmap.methods.base import TARGETS
from fairmap.methods.settings import NON_NEGATIVE, SHARE, Constraints, one_of
from fairmap.models.adversarial import losses
from fairmap.models.adversarial.game import PENALTY, Game, LossWeights, Round
from fairmap.table.roles import as_list
from fairmap.transport.generator import Generate
from fairmap.transport.step import Step


@dataclass(frozen=True)
class WassersteinGame(Game):
    """The critic separates real privileged rows from mapped protected rows, and the generator tries to fool it."""

    def adversary_loss(self, play: Round, weights: LossWeights) -> Array:
        penalty = PENALTY * play.gradient_penalty()
        return penalty - losses.wasserstein(play.scores("protected"), play.shares)

    def generator_loss(self, play: Round, weights: LossWeights) -> Array:
        return -losses.over_protected(play.scores("all"), play.shares)


@dataclass(kw_only=True, eq=False, repr=False)
class WGAN(AdversarialMap):
    """A Wasserstein GAN that maps the protected rows onto the distribution of the privileged rows.

    The generator is applied to every row, including privileged ones. Its loss has no term that keeps a row close to the
    original.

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
    """The generator must make a row pass for a randomly wanted group, and reconstruct it if that is its true group."""

    told: str = "wanted"

    def adversary_loss(self, play: Round, weights: LossWeights) -> Array:
        distance = (play.scores("none") - play.scores("all")).mean()
        return PENALTY * play.gradient_penalty() - distance + play.cross_entropy("none").mean()

    def generator_loss(self, play: Round, weights: LossWeights) -> Array:
        edited = weights["lambda_c"] * play.cross_entropy("all", of_told_group=True) - play.scores("all")
        return (edited + weights["lambda_rec"] * play.changes(told_own_group=True)).mean()


@dataclass(kw_only=True, eq=False, repr=False)
class AttGAN(AdversarialMap):
    """Edit each row so that it looks like a row of a chosen group.

    Parameters
    ----------
    wanted : value or list of values, optional
        The group to map to. The default is the privileged group. It may be changed after fitting.
    lambda_rec : float, default=100.0
        The weight of the reconstruction loss: the change in a row that is mapped to the group it already belongs to.
    lambda_c : float, default=10.0
        The weight of the classification loss: a classifier that is trained on real rows should assign a mapped row to
        the wanted group.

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

    parameter_constraints: ClassVar[Constraints] = {"lambda_rec": NON_NEGATIVE, "lambda_c": NON_NEGATIVE}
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
            raise FairmapError(f"`wanted` must be one of the groups {listed(names)}, not {quoted(name)}.")
        return replace(step, told_group=names.index(name))


@dataclass(frozen=True)
class SanitiserGame(Game):
    """The discriminator predicts the group, and the generator trades hiding the group against changing the rows."""

    told: str = "own"

    @property
    def _view(self) -> str:
        """Whose rows are mapped before the discriminator sees them."""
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
    """Change each row as little as possible while hiding its group. The generator takes the group as an input.

    Parameters
    ----------
    alpha : float, default=0.95
        The weight of hiding the group, from 0 to 1. The change in the rows has the weight 1 - alpha.
    target : {"barycenter", "privileged"}, default="barycenter"
        "barycenter" lets all groups move to whichever common distribution needs the least change. "privileged" (the
        method ``gansan-om``) leaves the privileged group unchanged.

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

    parameter_constraints: ClassVar[Constraints] = {"alpha": SHARE, "target": one_of(*TARGETS)}

    @property
    def _spares_privileged(self) -> bool:
        return self.target == "privileged"

    def _game(self, groups: int) -> Game:
        return SanitiserGame(plain=self._is_plain, spares_privileged=self._spares_privileged)

    def _loss_weights(self) -> LossWeights:
        return {"alpha": self.alpha}

    def _validation_loss(self, measures: Measures) -> float:
        moving_sides = 1 if self._spares_privileged else 2
        change = (measures.moved_privileged + measures.moved_protected) / moving_sides
        return self.alpha * measures.shortfall + (1 - self.alpha) * change
