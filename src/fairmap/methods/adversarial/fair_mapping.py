"""Fair Mapping: section 4 of Gambs and Ngueveu."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from fairmap.arrays import Array
from fairmap.methods.adversarial.checkpoints import Measures
from fairmap.methods.adversarial.estimator import AdversarialMap
from fairmap.models.adversarial import losses
from fairmap.models.adversarial.game import PENALTY, Game, LossWeights, Round
from fairmap.transport.generator import Generate
from fairmap.transport.step import Step


@dataclass(frozen=True)
class FairMappingGame(Game):
    gated: bool = True
    has_classifier: bool = True
    by_accuracy: bool = False
    with_information: bool = False

    @property
    def _view(self) -> str:
        """The critic always compares with the original privileged rows, so by default D guards the other view."""
        return "protected" if self.plain else "all"

    def classifier_loss(self, play: Round, weights: LossWeights) -> Array:
        if self.plain:
            return 1 - losses.soft_accuracy(play.confusion("none"), play.shares)
        return super().classifier_loss(play, weights)

    def adversary_loss(self, play: Round, weights: LossWeights) -> Array:
        confusion = play.confusion(self._view)
        if self.plain:
            loss = (
                1 - losses.soft_accuracy(confusion, play.shares)
                if self.by_accuracy
                else losses.soft_ber(confusion)
            )
        else:
            loss = play.cross_entropy(self._view).mean()
        if self.with_information:
            loss -= weights["lambda_d_mi"] * losses.mutual_information(confusion, play.shares)
        distance = losses.wasserstein(play.scores("none"), play.scores("all"), play.shares)
        return loss + weights["lambda_critic"] * (PENALTY * play.gradient_penalty() - distance)

    def generator_loss(self, play: Round, weights: LossWeights) -> Array:
        confusion = play.confusion(self._view)
        protection = (
            losses.soft_accuracy(confusion, play.shares)
            if self.by_accuracy
            else losses.ber_shortfall(confusion)
        )
        if self.with_information:
            protection += weights["lambda_g_mi"] * losses.mutual_information(confusion, play.shares)
        return losses.generator_loss(
            weights, play.changes(), play.classified(), play.scores("all"), protection, play.shares
        )


@dataclass(kw_only=True, eq=False, repr=False)
class FairMapping(AdversarialMap):
    """A generator that maps any row onto the privileged distribution, without being told its group.

    It is trained to leave privileged rows as they are, to pass for privileged before a classifier C and a
    critic, and to hide the group from a discriminator D (equation 19).

    Parameters
    ----------
    lambda_rec, lambda_c, lambda_gan, lambda_d : float, default=0.165, 0.33, 0.1 and 1.0
        Equation 19's weights: on changing privileged rows, on C, on the critic and on D.
    lambda_move : float, default=0.02
        The weight on changing protected rows, which the paper lacks.
    lambda_critic : float, default=1.0
        The critic's weight in the loss that it shares with D.
    lambda_d_mi, lambda_g_mi : float, default=1.0
        The weights of mutual information, for D and for the generator.
    mutual_information : {"auto", "on", "off"}, default="auto"
        "auto" uses it past two groups.
    protection : {"ber", "accuracy"}, default="ber"
        Equation 16, or equation 17.
    trunk : {"shared", "apart"}, default="shared"
        Whether D and the critic are one network. "apart" is the paper's FM2D.
    spare_privileged : bool, default=False
        Leave privileged rows untouched (the paper's og view), which needs the group when applying. It may be
        changed after fitting.

    References
    ----------
    Gambs and Ngueveu. Fair Mapping.

    Examples
    --------
    >>> from fairmap import FairMapping
    >>> from fairmap.datasets import make_lipton
    >>> table = make_lipton(300)
    >>> brief = FairMapping(sensitive="gender", privileged="man", label="hired", steps=12, hidden=8).fit(table)
    >>> brief.transform(table.drop(columns="gender")).shape
    (300, 3)
    """

    lambda_rec: float = 0.165
    lambda_c: float = 0.33
    lambda_gan: float = 0.1
    lambda_d: float = 1.0
    lambda_move: float = 0.02
    lambda_critic: float = 1.0
    lambda_d_mi: float = 1.0
    lambda_g_mi: float = 1.0
    mutual_information: str = "auto"
    protection: str = "ber"
    trunk: str = "shared"
    spare_privileged: bool = False

    adjustable: ClassVar[tuple[str, ...]] = (*AdversarialMap.adjustable, "spare_privileged")
    choices: ClassVar[dict[str, Sequence[str]]] = AdversarialMap.choices | {
        "mutual_information": ("auto", "on", "off"),
        "protection": ("ber", "accuracy"),
        "trunk": ("shared", "apart"),
    }

    def _adjusted_step(self, step: Step) -> Step:
        if isinstance(step, Generate):
            return replace(step, spares_privileged=self.spare_privileged)
        return super()._adjusted_step(step)

    def _game(self, groups: int) -> Game:
        return FairMappingGame(
            plain=self._is_plain,
            gated=not self._is_plain,
            shared_trunk=self.trunk == "shared",
            by_accuracy=self.protection == "accuracy",
            with_information=self.mutual_information == "on"
            or (self.mutual_information == "auto" and groups > 2),
        )

    def _loss_weights(self) -> LossWeights:
        weights = {name: value for name, value in self.get_params().items() if name.startswith("lambda_")}
        return weights | {"lambda_move": 0} if self._is_plain else weights

    def _validation_loss(self, measures: Measures) -> float:
        """Equation 19, with each network's opinion replaced by what was measured."""
        loss = (
            self.lambda_rec * measures.moved_privileged
            - self.lambda_c * measures.pc
            + self.lambda_gan * measures.shortfall_og
            + self.lambda_d * measures.shortfall
            + self.lambda_move * measures.moved_protected
        )
        return loss / (self.lambda_gan + self.lambda_d or 1)
