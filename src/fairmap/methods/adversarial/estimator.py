"""What the adversarial methods share: training, the choice of a checkpoint, and applying with NumPy."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats, Ints
from fairmap.encoding.categories import Levels
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.variables import distances
from fairmap.methods.adversarial.game import Game, Weights
from fairmap.methods.adversarial.generators import Generator, PlainDecoder, TypedDecoder
from fairmap.methods.base import BaseMap
from fairmap.randomness import Draws
from fairmap.stored import stored

_MOST_ROWS = 60_000
_VALIDATION_SHARE, _VALIDATION_ROWS = 0.15, 4000
_FEWEST_TO_JUDGE = 25  # validation rows of each group; fewer would judge by noise, and are better trained on


class Measures(NamedTuple):
    """Of a checkpoint, on decoded validation rows, by models that took no part in training."""

    shortfall: float  # chance less the attacker's balanced error
    shortfall_og: float  # the same, with the privileged rows as they were
    pc: float
    moved_privileged: float
    moved_protected: float


@stored
class Trained:
    generator: Generator
    history: list[dict[str, float]]
    chosen: int  # the checkpoint's place in the history


@dataclass(kw_only=True, eq=False, repr=False)
class AdversarialMap(BaseMap[Trained]):
    """Parameters
    ----------
    steps : of the generator; the adversary takes two for each. A short table gets fewer: one for each row,
        and at least half of these.
    hidden : units in each of a network's two hidden layers.
    learning_rate : the generator's; the adversary's is twice that.

    Attributes
    ----------
    history_ : for each checkpoint, its step, both losses and its validation measures.
    """

    steps: int = 1800
    hidden: int = 128
    learning_rate: float = 0.001

    def _game(self, groups: int) -> Game:
        raise NotImplementedError

    def _weights(self) -> Weights:
        raise NotImplementedError

    def _badness(self, measures: Measures) -> float:
        """The method's own objective, by which the best checkpoint is chosen."""
        raise NotImplementedError

    def _told(self, groups: Ints) -> Ints:
        """The group that the generator is told of, for each row."""
        return groups

    @property
    def history_(self) -> list[dict[str, float]]:
        return self.model_.history

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"chosen_step": self.history_[self.model_.chosen]["step"]}

    def _fit(self, sample: Dataset, rng: np.random.Generator) -> Trained:
        from fairmap.methods.adversarial.training import train  # applying a map must not import JAX

        sample, game = sample.at_most(_MOST_ROWS, rng), self._game(len(sample.shares))
        variables, held = sample.variables, np.zeros(len(sample.groups), bool)
        sizes = np.minimum(
            np.bincount(sample.groups) * _VALIDATION_SHARE, _VALIDATION_ROWS / len(sample.shares)
        )
        for group, size in enumerate(sizes.astype(int) * (sizes.min() >= _FEWEST_TO_JUDGE)):
            held[rng.permutation(np.flatnonzero(sample.groups == group))[:size]] = True
        fit, validation = sample[~held], sample[held]
        decoder = (PlainDecoder if game.plain else TypedDecoder).learn(variables, sample.values)
        judge = _Judge(fit, validation) if held.any() else None
        generators, history, rows = [], [], decoder.encode(variables, fit.values)
        shape: dict[str, Any] = {
            "steps": int(np.clip(len(rows), (self.steps + 1) // 2, self.steps)),
            "hidden": self.hidden,
            "rate": self.learning_rate,
        }
        for layers, step, losses in train(
            game, decoder, rows, fit.groups, sample.shares, self._weights(), rng, **shape
        ):
            generators.append(
                Generator(decoder, layers, game.gated, len(sample.shares) * (game.told != "nothing"))
            )
            history.append(
                {"step": step, "generator_loss": float(losses[0]), "adversary_loss": float(losses[1])}
            )
            if judge:
                told, draws = validation.groups * (game.told == "own"), Draws.numbered(step, int(held.sum()))
                images = generators[-1].images(variables, validation.values, told, draws)
                spared = (validation.groups == 0) & game.spares_privileged
                measures = judge.measure(np.where(spared[:, None], validation.values, images))
                history[-1] |= measures._asdict() | {"badness": self._badness(measures)}
        chosen = _best(history, sizes.min()) if judge else len(history) - 1
        return Trained(generators[chosen], history, chosen)

    def _move(self, values: Floats, groups: Ints, draws: Draws) -> Floats:
        images, moving = values.copy(), groups >= self._spares_privileged
        told = self._told(groups[moving])
        images[moving] = self.model_.generator.images(
            self.schema_.variables, values[moving], told, draws[moving]
        )
        return images

    @property
    def _spares_privileged(self) -> bool:
        return False


def _best(history: list[dict[str, float]], fewest_rows: float) -> int:
    """An earlier checkpoint must beat the later ones by more than the validation rows' noise."""
    lateness = np.linspace(0, 1, len(history)) / fewest_rows**0.5
    return int(np.argmin([entry["badness"] for entry in history] - lateness))


class _Judge:
    def __init__(self, fit: Dataset, validation: Dataset) -> None:
        from fairmap.auditing.attackers.cross_validation import stratified_group_folds
        from fairmap.auditing.attackers.models import MODELS
        from fairmap.auditing.attackers.space import Space

        self.sample, self.categorical = (
            validation,
            np.array([isinstance(v.coder, Levels) for v in fit.variables]),
        )
        self.folds = stratified_group_folds(validation.groups, np.random.default_rng(0))
        with threadpool_limits(1):
            space = Space.learn(fit.values, self.categorical)
            self.classify = MODELS["trees"].fit(space, fit.values, fit.groups, balanced=False)

    def measure(self, images: Floats) -> Measures:
        from fairmap.auditing.attackers.cross_validation import balanced_error, out_of_fold_predictions

        values, groups, protected = self.sample.values, self.sample.groups, self.sample.groups > 0
        with threadpool_limits(1):
            rc, og = (
                abs(
                    1
                    - 1 / len(self.sample.shares)
                    - balanced_error(
                        out_of_fold_predictions("trees", view, self.categorical, groups, self.folds), groups
                    )
                )
                for view in (images, np.where(protected[:, None], images, values))
            )
            pc = float(np.mean(self.classify(images[protected]) == 0))
        moved = distances(self.sample.variables, values, images)
        return Measures(rc, og, pc, float(moved[~protected].mean()), float(moved[protected].mean()))
