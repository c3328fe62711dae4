"""The base class of the adversarial methods, which trains a generator and chooses a checkpoint."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.base import clone

from fairmap.cores import on_all_cores
from fairmap.encoding.dataset import Dataset
from fairmap.messages import FairmapError, listed
from fairmap.methods.adversarial.checkpoints import Measures, Validator, validation_rows
from fairmap.methods.base import VARIANTS, BaseMap, fit_maps
from fairmap.methods.settings import COUNT, NON_NEGATIVE, Constraints, one_of
from fairmap.models.adversarial.game import Game, LossWeights
from fairmap.models.adversarial.networks import plain_decoder, typed_decoder
from fairmap.transport.generator import Generate
from fairmap.transport.layers import Layers
from fairmap.transport.step import Step

if TYPE_CHECKING:
    from fairmap.models.adversarial.training import Checkpoint

# A larger table is sampled, because the rows are held in memory one-hot encoded. The default number of steps makes
# about five passes over this many rows.
_MOST_ROWS = 60_000


@dataclass(kw_only=True, eq=False, repr=False)
class AdversarialMap(BaseMap):
    """A map whose generator network is trained against adversaries.

    Parameters
    ----------
    steps : int, default=1800
        The number of training steps of the generator. The adversary takes two steps for each of them. A table with
        fewer training rows than this gets one step per row, but at least half of `steps`.
    hidden : int, default=128
        The number of units in each of a network's two hidden layers.
    learning_rate : float, default=0.001
        The learning rate of the generator. The adversary's learning rate is twice as high.
    variant : {"default", "paper"}, default="default"
        "paper" uses the losses and the output encoding of Gambs and Ngueveu, without fairmap's additions such as
        regularisation, parameter averaging and the choice of a checkpoint on validation rows.

    Attributes
    ----------
    history_ : list of dict
        For each checkpoint: its step, the losses of the generator and the adversary, and its validation measures.
    chosen_step_ : int
        The training step of the checkpoint that was kept.
    """

    steps: int = 1800
    hidden: int = 128
    learning_rate: float = 0.001
    variant: str = "default"

    parameter_constraints: ClassVar[Constraints] = {
        "steps": COUNT,
        "hidden": COUNT,
        "learning_rate": NON_NEGATIVE,
        "variant": one_of(*VARIANTS),
    }
    saved_attributes: ClassVar[tuple[str, ...]] = (*BaseMap.saved_attributes, "history_", "chosen_step_")

    @property
    def _is_plain(self) -> bool:
        return self.variant == "paper"

    def _game(self, groups: int) -> Game:
        """Return the method's game for a table with this number of groups."""
        raise NotImplementedError

    def _loss_weights(self) -> LossWeights:
        """Return the weights that the game's losses look up by name."""
        raise NotImplementedError

    def _validation_loss(self, measures: Measures) -> float:
        """Return the method's objective on the validation rows, by which a checkpoint is chosen. Lower is better."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"chosen_step": self.chosen_step_}

    def fit_variants(self, X: Any, variants: Sequence[Mapping[str, Any]]) -> list[Self]:
        """Fit a copy of this map for each of several settings, in less time than fitting them one by one.

        The table is read once. On a GPU the generators are then trained as one batched computation, and on a CPU each
        is trained on a thread of its own.

        Parameters
        ----------
        X : pandas, polars or Arrow table, or array
            The training rows, as for `fit`.
        variants : list of dict
            The keywords to change for each copy. They may be the weights of the losses, ``learning_rate``,
            ``amount`` and ``partial``.

        Returns
        -------
        list of maps
            One fitted map for each variant, equal to what `fit` would give with the same seed. On a GPU, batching
            changes the floating-point rounding, so the maps may differ from those.
        """
        may_differ = [*self._loss_weights(), "learning_rate", "amount", "partial"]
        if others := sorted({name for variant in variants for name in variant} - set(may_differ)):
            raise FairmapError(
                f"Maps that are fitted together cannot differ in {listed(others)}, only in {listed(may_differ)}."
            )
        maps = [clone(self).set_params(**variant) for variant in variants]
        fit_maps(maps, partial(self._train, maps), X)
        return maps

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        return self._train([self], data, rng)[0]

    def _train(
        self, maps: Sequence["AdversarialMap"], data: Dataset, rng: np.random.Generator
    ) -> list[list[Step]]:
        """Train a generator for each of `maps`, which are variants of this one, and return each map's `Step`s."""
        # Imported late because it imports JAX, which applying a map must not do.
        from fairmap.models.adversarial.training import Run, batches_runs, train

        data = data.at_most(_MOST_ROWS, rng)
        game = self._game(len(data.shares))
        held = np.zeros(len(data), bool) if game.plain else validation_rows(data, rng)
        training, validation = data[~held], data[held]
        decoder = plain_decoder(data.variables) if game.plain else typed_decoder(data.variables, data.values)
        rows = decoder.encode(data.variables, training.values)
        validator = Validator(training, validation) if held.any() else None
        steps = int(np.clip(len(training), (self.steps + 1) // 2, self.steps))
        conditions = 0 if game.told == "nothing" else len(data.shares)
        told_group = None if game.told == "own" else 0

        def as_step(layers: Layers) -> Step:
            return Generate(decoder, layers, game.gated, conditions, told_group, game.spares_privileged)

        def train_batch(batch: Sequence[AdversarialMap]) -> list[list[Step]]:
            runs = [Run(variant._loss_weights(), variant.learning_rate) for variant in batch]
            # Every batch starts from the same random state, so the result does not depend on how maps are batched.
            moments = train(
                game,
                decoder,
                rows,
                training.groups,
                data.shares,
                runs,
                deepcopy(rng),
                steps=steps,
                hidden=self.hidden,
            )
            return [
                [variant._best_checkpoint(checkpoints, as_step, validator)]
                for variant, checkpoints in zip(batch, zip(*moments, strict=True), strict=True)
            ]

        batches = [maps] if batches_runs() else [[variant] for variant in maps]
        # Validation changes the warning filters for a moment, and threads could restore them in the wrong order.
        with warnings.catch_warnings():
            return list(chain.from_iterable(on_all_cores("Training", train_batch, batches)))

    def _best_checkpoint(
        self,
        checkpoints: Sequence["Checkpoint"],
        as_step: Callable[[Layers], Step],
        validator: Validator | None,
    ) -> Step:
        """Return the best checkpoint as a step, or the last without a `validator`, and record `history_`."""
        history: list[dict[str, float]] = []
        for layers, step, losses in checkpoints:
            history.append(
                {"step": step, "generator_loss": float(losses[0]), "adversary_loss": float(losses[1])}
            )
            if validator:
                measures = validator.measure(as_step(layers), seed=step)
                history[-1] |= measures._asdict() | {"badness": self._validation_loss(measures)}
        chosen = validator.best([entry["badness"] for entry in history]) if validator else -1
        self.history_, self.chosen_step_ = history, history[chosen]["step"]
        return as_step(checkpoints[chosen].layers)
