"""One round of an adversarial game: sample a mini-batch, and measure on it what the losses need."""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, fields
from functools import cache, cached_property
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fairmap.arrays import Array
from fairmap.models.adversarial.game import Game
from fairmap.transport.generator import Decoder, Output, PlainDecoder, TypedDecoder
from fairmap.transport.layers import Layers, forward

BATCH_ROWS = 192  # rows in a mini-batch, divided equally among the groups
# The gradient penalty is computed on every n-th row of a mini-batch, because it needs a costly second derivative.
_PENALISED_EVERY = 4
# A fixed cost for changing a privileged row at all, so that most of those rows stay exactly as they are. It is about
# the cost of changing one value in a row of twelve.
_TOLL = 0.08
# To keep the adversary from memorising a small group, each value is replaced by that of another row of its group. The
# probability is _SWAPS / n, where n is the size of the smallest group, and at most _MOST_SWAPS.
_SWAPS, _MOST_SWAPS = 35.0, 0.4

# Let compiled functions take a decoder as an argument. The fields without a default are its arrays, and the others are
# static settings.
for _decoder in (TypedDecoder, PlainDecoder):
    _arrays = [field.name for field in fields(_decoder) if field.default is MISSING]
    jax.tree_util.register_dataclass(
        _decoder, _arrays, [f.name for f in fields(_decoder) if f.name not in _arrays]
    )


class Data(NamedTuple):
    """The inputs that stay constant during training."""

    decoder: Decoder
    rows: Array  # the encoded training rows, sorted by group
    starts: Array  # the index of each group's first row
    counts: Array  # each group's number of rows
    shares: Array  # each group's share of the table
    classifier: list[Layers]  # the pre-trained classifier, or an empty list


@dataclass
class SampledRound:
    """The implementation of `Round`. It samples one mini-batch from the random `key`."""

    game: Game
    data: Data
    generator: Layers
    adversary: list[Layers]
    key: Array

    def __post_init__(self) -> None:
        """Draw equally many rows from each group, and the group on which the generator is conditioned for each row."""
        self.shares, group_count = self.data.shares, len(self.data.shares)
        self.groups = np.repeat(np.arange(group_count), max(BATCH_ROWS // group_count, 8))
        decoder, (key, swap_key) = self.data.decoder, jax.random.split(self.key)
        # Each row of the mini-batch gets a row of uniform random numbers. The first chooses a training row, the second
        # chooses a random target group, and the third chooses where, between a real and a generated row, the gradient
        # penalty is measured. The rest are the generator's noise.
        self.uniforms = jax.random.uniform(key, (len(self.groups), 3 + decoder.uniforms))
        picks = (self.uniforms[:, 0] * self.data.counts[self.groups]).astype(int)
        self.rows = self.data.rows[self.data.starts[self.groups] + picks].astype(jnp.float32)
        if isinstance(decoder, TypedDecoder):
            # Take some values from another row of the same group, so that a small group cannot be memorised.
            swaps = jax.random.uniform(swap_key, (len(self.groups), decoder.member.shape[1]))
            others = jnp.roll(self.rows.reshape(group_count, -1, self.rows.shape[1]), 1, axis=1).reshape(
                self.rows.shape
            )
            swapped = swaps < jnp.minimum(_SWAPS / self.data.counts.min(), _MOST_SWAPS)
            self.rows = jnp.where(swapped[:, decoder.owner], others, self.rows)
        self.told = (
            (self.uniforms[:, 1] * group_count).astype(int) if self.game.told == "wanted" else self.groups
        )
        # Cache the adversary's outputs. XLA would merge repeated calls too, but only after it had traced and
        # differentiated each of them.
        self._judged = cache(self._judge)

    def _generate(self, told: Array) -> Output:
        """Run the generator on the batch. `told` holds the group on which each row is conditioned, if any is."""
        condition = jnp.eye(len(self.shares))[told][:, : len(self.shares) * (self.game.told != "nothing")]
        output = self.data.decoder.generate(
            self.generator, self.rows, condition, self.uniforms[:, 3:], jax.lax.stop_gradient
        )
        return output if self.game.gated else output._replace(gate=jnp.ones_like(output.gate))

    @cached_property
    def _output(self) -> Output:
        return self._generate(self.told)

    def _seen(self, mapped: str) -> Array:
        """Return the networks' inputs for the batch, with the generator's output in the rows that `mapped` selects."""
        if mapped == "none":
            return self.data.decoder.seen(self.rows)
        real = np.count_nonzero(self.groups == 0) if mapped == "protected" else 0
        return self.data.decoder.seen(jnp.concatenate([self.rows[:real], self._output.rows[real:]]))

    def _judge(self, mapped: str) -> Array:
        """Return the adversary's outputs for the batch, after mapping the rows that `mapped` selects."""
        return _outputs(self.adversary, self._seen(mapped))

    def _mean(self, values: Array) -> Array:
        """Average the per-row `values` within each group."""
        return values.reshape(len(self.shares), -1, *values.shape[1:]).mean(axis=1)

    def _expected(self, mapped: str, measure: Callable[[str], Array]) -> Array:
        """Return each group's mean of a per-row measure, after mapping the rows that `mapped` selects.

        `measure` takes the same kind of selection, and ignores the gate. In a gated game, the measures of the generated
        and the real rows are mixed by the gate's probability. Taking this expectation, instead of sampling the gate,
        gives the gate an exact gradient.
        """
        if mapped == "none" or not self.game.gated:
            return self._mean(measure(mapped))
        gate, moved = self._output.gate * (self.groups >= (mapped == "protected")), measure("all")
        gate = gate.reshape(-1, *[1] * (moved.ndim - 1))
        return self._mean(gate * moved + (1 - gate) * measure("none"))

    def changes(self, *, told_own_group: bool = False) -> Array:
        output = self._generate(self.groups) if told_own_group else self._output
        toll = _TOLL * (self.groups == 0) * self.game.gated
        return self._mean(output.gate * (self.data.decoder.change(self.rows, output.rows) + toll))

    def confusion(self, mapped: str) -> Array:
        return self._expected(mapped, lambda view: jax.nn.softmax(self._judged(view)[:, 1:]))

    def cross_entropy(self, mapped: str, *, of_told_group: bool = False) -> Array:
        truth = jnp.eye(len(self.shares))[self.told if of_told_group else self.groups]
        return self._expected(
            mapped, lambda view: optax.softmax_cross_entropy(self._judged(view)[:, 1:], truth)
        )

    def scores(self, mapped: str) -> Array:
        return self._expected(mapped, lambda view: self._judged(view)[:, 0])

    def classified(self) -> Array:
        return self._expected(
            "all", lambda view: jax.nn.softmax(_outputs(self.data.classifier, self._seen(view))[:, 1:])
        )

    def gradient_penalty(self) -> Array:
        """Return the mean of (|gradient of the critic| - 1)^2, at random points between real and generated rows."""
        # The batch is sorted by group, so reversing it pairs real rows with generated rows from another group.
        real, fake = (
            self.data.decoder.seen(rows[::_PENALISED_EVERY]) for rows in (self.rows, self._output.rows[::-1])
        )
        between = real + self.uniforms[::_PENALISED_EVERY, 2:3] * (fake - real)
        slopes = jax.grad(lambda points: _outputs(self.adversary, points)[:, 0].sum())(between)
        excess = jnp.sqrt((slopes**2).sum(axis=1) + 1e-9) - 1
        # The paper's penalty is two-sided. The default penalises only slopes above 1, so that the critic may be flat
        # where the groups already agree.
        return ((excess if self.game.plain else jax.nn.relu(excess)) ** 2).mean()


def _outputs(adversary: list[Layers], seen: Array) -> Array:
    """Return the critic's score in column 0, then the discriminator's logits: shape (n_rows, 1 + n_groups)."""
    return jnp.concatenate([forward(layers, seen) for layers in adversary], axis=1)
