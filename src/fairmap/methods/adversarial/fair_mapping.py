"""Fair Mapping: section 4 of the paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from fairmap.methods.adversarial import losses
from fairmap.methods.adversarial.estimator import AdversarialMap, Measures
from fairmap.methods.adversarial.game import PENALTY, Game, Round, Weights
from fairmap.methods.adversarial.losses import Array


@dataclass(frozen=True)
class FairMappingGame(Game):
    plain: bool = False
    gated: bool = True
    shared_trunk: bool = True
    has_classifier: bool = True
    by_accuracy: bool = False
    with_information: bool = False

    @property
    def _view(self) -> str:
        """The critic always compares with the original privileged rows, so by default D guards the other view."""
        return "protected" if self.plain else "all"

    def classifier_loss(self, play: Round, weights: Weights) -> Array:
        if self.plain:
            return 1 - losses.soft_accuracy(play.out_of_fold_predictions("none"), play.shares)
        return super().classifier_loss(play, weights)

    def adversary_loss(self, play: Round, weights: Weights) -> Array:
        guesses = play.out_of_fold_predictions(self._view)
        if self.plain:
            loss = (
                1 - losses.soft_accuracy(guesses, play.shares)
                if self.by_accuracy
                else losses.soft_ber(guesses)
            )
        else:
            loss = play.surprise(self._view).mean()
        if self.with_information:
            loss -= weights["lambda_d_mi"] * losses.mutual_information(guesses, play.shares)
        distance = losses.wasserstein(play.scores("none"), play.scores("all"), play.shares)
        return loss + weights["lambda_critic"] * (PENALTY * play.steepness() - distance)

    def generator_loss(self, play: Round, weights: Weights) -> Array:
        guesses = play.out_of_fold_predictions(self._view)
        protection = (
            losses.soft_accuracy(guesses, play.shares) if self.by_accuracy else losses.ber_shortfall(guesses)
        )
        if self.with_information:
            protection += weights["lambda_g_mi"] * losses.mutual_information(guesses, play.shares)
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
    lambda_rec, lambda_c, lambda_gan, lambda_d : equation 19's weights, on changing privileged rows, on C,
        on the critic and on D.
    lambda_move : the weight on changing protected rows, which the paper lacks.
    lambda_critic : the critic's weight in the loss that it shares with D.
    lambda_d_mi, lambda_g_mi : the weights of mutual information, for D and for the generator.
    mutual_information : ``"auto"`` uses it past two groups; or ``"on"``, ``"off"``.
    protection : ``"ber"`` (equation 16) or ``"accuracy"`` (equation 17).
    trunk : ``"shared"`` by D and the critic, or ``"apart"`` (FM2D).
    variant : ``"paper"`` trains the paper's own losses with a plain decoder: no typed outputs, no gate and
        no cost on protected rows.
    spare_privileged : leave privileged rows untouched (the paper's `og` view), which needs the group when
        applying. It may be changed after fitting.

    The other keywords are those of `AdversarialMap` and of `fairmap.methods.base.BaseMap`.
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
    variant: str = "default"
    spare_privileged: bool = False

    adjustable: ClassVar[tuple[str, ...]] = (*AdversarialMap.adjustable, "spare_privileged")
    choices: ClassVar[dict[str, Sequence[str]]] = AdversarialMap.choices | {
        "mutual_information": ("auto", "on", "off"),
        "protection": ("ber", "accuracy"),
        "trunk": ("shared", "apart"),
        "variant": ("default", "paper"),
    }

    @property
    def needs_groups(self) -> bool:
        return self.spare_privileged

    @property
    def _spares_privileged(self) -> bool:
        return self.spare_privileged

    def _game(self, groups: int) -> Game:
        return FairMappingGame(
            plain=self.variant == "paper",
            gated=self.variant != "paper",
            shared_trunk=self.trunk == "shared",
            by_accuracy=self.protection == "accuracy",
            with_information=self.mutual_information == "on"
            or (self.mutual_information == "auto" and groups > 2),
        )

    def _weights(self) -> Weights:
        weights = {name: value for name, value in self.get_params().items() if name.startswith("lambda_")}
        return weights | {"lambda_move": 0} if self.variant == "paper" else weights

    def _badness(self, measures: Measures) -> float:
        """Equation 19, with each network's opinion replaced by what was measured."""
        loss = (
            self.lambda_rec * measures.moved_privileged
            - self.lambda_c * measures.pc
            + self.lambda_gan * measures.shortfall_og
            + self.lambda_d * measures.shortfall
            + self._weights()["lambda_move"] * measures.moved_protected
        )
        return loss / (self.lambda_gan + self.lambda_d or 1)
