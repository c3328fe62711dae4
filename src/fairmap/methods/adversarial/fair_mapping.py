"""Fair Mapping, as defined in section 4 of Gambs and Ngueveu. Equation numbers refer to that paper."""

from dataclasses import dataclass, replace
from typing import ClassVar

from fairmap.arrays import Array
from fairmap.methods.adversarial.checkpoints import Measures
from fairmap.methods.adversarial.estimator import AdversarialMap
from fairmap.methods.settings import BOOLEAN, NON_NEGATIVE, Constraints, one_of
from fairmap.models.adversarial import losses
from fairmap.models.adversarial.game import PENALTY, Game, LossWeights, Round
from fairmap.transport.generator import Generate
from fairmap.transport.step import Step


@dataclass(frozen=True)
class FairMappingGame(Game):
    """The losses of Fair Mapping, in which the generator faces a classifier, a critic and a discriminator."""

    gated: bool = True
    has_classifier: bool = True
    by_accuracy: bool = False  # measure protection by accuracy instead of the balanced error rate
    with_information: bool = False  # add the mutual information terms to both losses

    @property
    def _view(self) -> str:
        """Whose rows are mapped before the discriminator sees them.

        The critic always compares mapped protected rows with the original privileged rows. By default the discriminator
        therefore covers the other use of the map, in which the privileged rows are mapped too.
        """
        return "protected" if self.plain else "all"

    def classifier_loss(self, play: Round, weights: LossWeights) -> Array:
        if self.plain:
            return 1 - losses.soft_accuracy(play.confusion("none"), play.shares)
        return super().classifier_loss(play, weights)

    def adversary_loss(self, play: Round, weights: LossWeights) -> Array:
        """Return the discriminator's loss plus `lambda_critic` times the critic's loss."""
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
        distance = losses.wasserstein(play.scores("protected"), play.shares)
        return loss + weights["lambda_critic"] * (PENALTY * play.gradient_penalty() - distance)

    def generator_loss(self, play: Round, weights: LossWeights) -> Array:
        """Return the generator's loss, which is equation 19 of Gambs and Ngueveu.

        Its protection term penalises the generator when the discriminator can predict the group. That term is the
        discriminator's soft accuracy if `by_accuracy` is set, and otherwise the shortfall of its balanced error rate.
        `with_information` adds the mutual information between the true and the predicted group.
        """
        confusion = play.confusion(self._view)
        protection = (
            losses.soft_accuracy(confusion, play.shares)
            if self.by_accuracy
            else losses.ber_shortfall(confusion)
        )
        if self.with_information:
            protection += weights["lambda_g_mi"] * losses.mutual_information(confusion, play.shares)
        return losses.generator_loss(
            weights, play.changes(), play.classified(), play.scores("protected"), protection, play.shares
        )


@dataclass(kw_only=True, eq=False, repr=False)
class FairMapping(AdversarialMap):
    """Train a generator that maps any row onto the privileged distribution, without knowing the row's group.

    The generator's loss (equation 19 of the paper) has three aims. Privileged rows should stay unchanged. Mapped
    protected rows should look privileged to a pre-trained classifier and to a Wasserstein critic. And a discriminator
    should be unable to predict the group from a mapped row.

    Parameters
    ----------
    lambda_rec, lambda_c, lambda_gan, lambda_d : float, default=0.165, 0.33, 0.1 and 1.0
        The weights of the four terms of equation 19. In order, these are the change in privileged rows, the
        classifier's term, the critic's term and the discriminator's term.
    lambda_move : float, default=0.02
        The weight of the change in protected rows. The paper has no such term, so ``variant="paper"`` ignores it.
    lambda_critic : float, default=1.0
        The weight of the critic's loss relative to the discriminator's loss.
    lambda_d_mi, lambda_g_mi : float, default=1.0
        The weights of the mutual information term in the discriminator's loss and in the generator's loss.
    mutual_information : {"auto", "on", "off"}, default="auto"
        Whether the losses include the mutual information between the true and the predicted group. "auto" includes it
        if there are more than two groups.
    protection : {"ber", "accuracy"}, default="ber"
        How the discriminator's success is measured: by its balanced error rate (equation 16), or by its accuracy
        (equation 17).
    trunk : {"shared", "apart"}, default="shared"
        Whether the discriminator and the critic are one network or two. "apart" is the paper's FM2D.
    spare_privileged : bool, default=False
        Leave privileged rows unchanged, which the paper calls the "og" view. The map then needs each row's group when
        it is applied. This may be changed after fitting.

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
    parameter_constraints: ClassVar[Constraints] = {
        "lambda_rec": NON_NEGATIVE,
        "lambda_c": NON_NEGATIVE,
        "lambda_gan": NON_NEGATIVE,
        "lambda_d": NON_NEGATIVE,
        "lambda_move": NON_NEGATIVE,
        "lambda_critic": NON_NEGATIVE,
        "lambda_d_mi": NON_NEGATIVE,
        "lambda_g_mi": NON_NEGATIVE,
        "mutual_information": one_of("auto", "on", "off"),
        "protection": one_of("ber", "accuracy"),
        "trunk": one_of("shared", "apart"),
        "spare_privileged": BOOLEAN,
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
        """Return equation 19, with each network's term replaced by the corresponding validation measure."""
        loss = (
            self.lambda_rec * measures.moved_privileged
            - self.lambda_c * measures.pc
            + self.lambda_gan * measures.shortfall_og
            + self.lambda_d * measures.shortfall
            + self.lambda_move * measures.moved_protected
        )
        return loss / (self.lambda_gan + self.lambda_d or 1)
