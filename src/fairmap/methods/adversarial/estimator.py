"""The base class of the adversarial methods, which trains a generator and chooses a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from fairmap.encoding.dataset import Dataset
from fairmap.methods.adversarial.checkpoints import Measures, Validator, validation_rows
from fairmap.methods.base import VARIANTS, BaseMap
from fairmap.models.adversarial.game import Game, LossWeights
from fairmap.models.adversarial.networks import plain_decoder, typed_decoder
from fairmap.randomness import RowGenerator
from fairmap.transport.generator import Generate
from fairmap.transport.step import Batch, Step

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

    choices: ClassVar[dict[str, Sequence[str]]] = BaseMap.choices | {"variant": VARIANTS}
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

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        """Train the generator, and return its best checkpoint, or its last if there are no validation rows."""
        # Imported late because it imports JAX, which applying a map must not do.
        from fairmap.models.adversarial.training import train

        data = data.at_most(_MOST_ROWS, rng)
        game = self._game(len(data.shares))
        variables = data.variables
        held = np.zeros(len(data), bool) if game.plain else validation_rows(data, rng)
        training, validation = data[~held], data[held]
        decoder = plain_decoder(variables) if game.plain else typed_decoder(variables, data.values)
        validator = Validator(training, validation) if held.any() else None
        steps = int(np.clip(len(training), (self.steps + 1) // 2, self.steps))
        checkpoints = train(
            game,
            decoder,
            decoder.encode(variables, training.values),
            training.groups,
            data.shares,
            self._loss_weights(),
            rng,
            steps=steps,
            hidden=self.hidden,
            rate=self.learning_rate,
        )
        conditions = 0 if game.told == "nothing" else len(data.shares)
        told_group = None if game.told == "own" else 0
        generators: list[Step] = []
        history: list[dict[str, float]] = []
        for layers, step, losses in checkpoints:
            generators.append(
                Generate(decoder, layers, game.gated, conditions, told_group, game.spares_privileged)
            )
            history.append(
                {"step": step, "generator_loss": float(losses[0]), "adversary_loss": float(losses[1])}
            )
            if validator:
                row_rng = RowGenerator.numbered(step, len(validation))
                batch = Batch(variables, validation.values, validation.values, validation.groups, row_rng)
                measures = validator.measure(generators[-1].apply(batch))
                history[-1] |= measures._asdict() | {"badness": self._validation_loss(measures)}
        chosen = validator.best([entry["badness"] for entry in history]) if validator else -1
        self.history_, self.chosen_step_ = history, history[chosen]["step"]
        return [generators[chosen]]
