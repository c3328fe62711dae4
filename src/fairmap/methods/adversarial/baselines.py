"""The adversarial methods that the paper compares Fair Mapping with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fairmap.arrays import Ints
from fairmap.files.values import as_text
from fairmap.messages import FairmapError, listed, quoted
from fairmap.methods.adversarial import losses
from fairmap.methods.adversarial.estimator import AdversarialMap, Measures
from fairmap.methods.adversarial.game import PENALTY, Game, Round, Weights
from fairmap.methods.adversarial.losses import Array
from fairmap.methods.base import TARGETS
from fairmap.table.roles import as_list


@dataclass(frozen=True)
class WassersteinGame(Game):
    def adversary_loss(self, play: Round, weights: Weights) -> Array:
        return PENALTY * play.steepness() - losses.wasserstein(
            play.scores("none"), play.scores("all"), play.shares
        )

    def generator_loss(self, play: Round, weights: Weights) -> Array:
        return -losses.over_protected(play.scores("all"), play.shares)


@dataclass(kw_only=True, eq=False, repr=False)
class WGAN(AdversarialMap):
    """A Wasserstein GAN from the protected rows to the privileged ones (Arjovsky et al., 2017).

    It is applied to every row, and nothing asks it to spare any. The keywords are those of `AdversarialMap`
    and of `fairmap.methods.base.BaseMap`.
    """

    @property
    def needs_groups(self) -> bool:
        return False

    def _game(self, groups: int) -> Game:
        return WassersteinGame()

    def _weights(self) -> Weights:
        return {}

    def _badness(self, measures: Measures) -> float:
        return measures.shortfall_og - measures.pc


@dataclass(frozen=True)
class AttributeGame(Game):
    told: str = "wanted"

    def adversary_loss(self, play: Round, weights: Weights) -> Array:
        distance = (play.scores("none") - play.scores("all")).mean()
        return PENALTY * play.steepness() - distance + play.surprise("none").mean()

    def generator_loss(self, play: Round, weights: Weights) -> Array:
        edited = weights["lambda_c"] * play.surprise("all", of_told_group=True) - play.scores("all")
        return (edited + weights["lambda_rec"] * play.changes(told_own_group=True)).mean()


@dataclass(kw_only=True, eq=False, repr=False)
class AttGAN(AdversarialMap):
    """Edit a row so that it passes for a wanted group's (He et al., 2019).

    Parameters
    ----------
    wanted : the group to map to; by default the privileged one. It may be changed after fitting.
    lambda_rec : the weight on changing a row that is mapped to its own group.
    lambda_c : the weight on passing for the wanted group, before a classifier of real rows.

    The other keywords are those of `AdversarialMap` and of `fairmap.methods.base.BaseMap`.
    """

    wanted: Any = None
    lambda_rec: float = 100.0
    lambda_c: float = 10.0

    adjustable: ClassVar[tuple[str, ...]] = (*AdversarialMap.adjustable, "wanted")

    @property
    def needs_groups(self) -> bool:
        return False

    def _game(self, groups: int) -> Game:
        return AttributeGame()

    def _weights(self) -> Weights:
        return {"lambda_rec": self.lambda_rec, "lambda_c": self.lambda_c}

    def _badness(self, measures: Measures) -> float:
        return measures.moved_privileged - measures.pc

    def _told(self, groups: Ints) -> Ints:
        names = self.schema_.groups.names
        name = names[0] if self.wanted is None else " & ".join(map(as_text, as_list(self.wanted)))
        if name not in names:
            raise FairmapError(f"wanted is one of the groups {listed(names)}, not {quoted(name)}.")
        return np.full_like(groups, names.index(name))


@dataclass(frozen=True)
class SanitiserGame(Game):
    told: str = "own"
    spares_privileged: bool = False

    @property
    def _view(self) -> str:
        return "protected" if self.spares_privileged else "all"

    def adversary_loss(self, play: Round, weights: Weights) -> Array:
        return play.surprise(self._view).mean()

    def generator_loss(self, play: Round, weights: Weights) -> Array:
        changes = play.changes()
        change = (
            losses.over_protected(changes, play.shares) if self.spares_privileged else play.shares @ changes
        )
        return (
            weights["alpha"] * abs(losses.ber_shortfall(play.out_of_fold_predictions(self._view)))
            + (1 - weights["alpha"]) * change
        )


@dataclass(kw_only=True, eq=False, repr=False)
class GANSan(AdversarialMap):
    """Change each row, given its group, as little as hides that group (Aïvodji et al., 2021).

    Parameters
    ----------
    alpha : from 0 to 1, the weight on protection; the rest is on change.
    target : ``"barycenter"`` lets all groups move, to wherever is cheapest. ``"privileged"``
        (``--method gansan-om``) leaves that group untouched.

    The other keywords are those of `AdversarialMap` and of `fairmap.methods.base.BaseMap`.
    """

    alpha: float = 0.95
    target: str = "barycenter"

    choices: ClassVar[dict[str, Sequence[str]]] = AdversarialMap.choices | {"target": TARGETS}

    @property
    def _spares_privileged(self) -> bool:
        return self.target == "privileged"

    def _game(self, groups: int) -> Game:
        return SanitiserGame(spares_privileged=self._spares_privileged)

    def _weights(self) -> Weights:
        if self.alpha > 1:
            raise FairmapError(f"alpha is a number from 0 to 1, not {quoted(self.alpha)}.")
        return {"alpha": self.alpha}

    def _badness(self, measures: Measures) -> float:
        change = (measures.moved_privileged + measures.moved_protected) / (2 - self._spares_privileged)
        return self.alpha * measures.shortfall + (1 - self.alpha) * change
