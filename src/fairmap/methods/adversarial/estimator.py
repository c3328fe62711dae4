"""What the adversarial methods share: training, and the choice of a checkpoint."""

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

_MOST_ROWS = 60_000  # they are held one-hot, and the default steps see about this many five times


@dataclass(kw_only=True, eq=False, repr=False)
class AdversarialMap(BaseMap):
    """A generator that is trained against adversaries.

    Parameters
    ----------
    steps : int, default=1800
        Of the generator; the adversary takes two for each. A short table gets fewer: one for each row, and at
        least half of these.
    hidden : int, default=128
        Units in each of a network's two hidden layers.
    learning_rate : float, default=0.001
        The generator's; the adversary's is twice that.
    variant : {"default", "paper"}, default="default"
        "paper" has the losses and the plain decoder of Gambs and Ngueveu, and none of our aids to training.

    Attributes
    ----------
    history_ : list of dict
        For each checkpoint, its step, both losses and its validation measures.
    chosen_step_ : int
        The step of the checkpoint that was kept.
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
        raise NotImplementedError

    def _loss_weights(self) -> LossWeights:
        raise NotImplementedError

    def _validation_loss(self, measures: Measures) -> float:
        """The method's own objective, by which the best checkpoint is chosen."""
        raise NotImplementedError

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"chosen_step": self.chosen_step_}

    def _fit(self, data: Dataset, rng: np.random.Generator) -> list[Step]:
        from fairmap.models.adversarial.training import train  # applying a map must not import JAX

        data, game, variables = data.at_most(_MOST_ROWS, rng), self._game(len(data.shares)), data.variables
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
        conditions, told_group = (
            len(data.shares) * (game.told != "nothing"),
            None if game.told == "own" else 0,
        )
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
