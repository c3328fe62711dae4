"""The training loop of all the adversarial methods, compiled by JAX. No other module of fairmap imports JAX."""

import os
from collections.abc import Callable, Iterator
from dataclasses import MISSING, dataclass, fields
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fairmap.arrays import Array, Floats, Ints
from fairmap.messages import FairmapError, tracked
from fairmap.models.adversarial.game import Game, LossWeights
from fairmap.models.adversarial.networks import new_generator, new_layers
from fairmap.transport.generator import Decoder, Output, PlainDecoder, TypedDecoder
from fairmap.transport.layers import Layers, forward

# JAX would otherwise reserve three quarters of a GPU's memory when it first computes, and leave too little for a
# search's other workers.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# The number of checkpoints. Validating one takes about as long as the training steps between two of them.
CHECKPOINTS = 12
_BATCH = 192  # rows in a mini-batch, divided equally among the groups
# The gradient penalty is computed on every n-th row of a mini-batch, because it needs a costly second derivative.
_PENALISED_EVERY = 4
# The adversary's steps for each step of the generator. The adversary also has twice the learning rate, following the
# two time-scale update rule of Heusel et al.
_ADVERSARY_STEPS = 2
# The classifier is pre-trained for _CLASSIFIER_EPOCHS passes over the rows, with the number of steps clipped to the
# range _CLASSIFIER_STEPS, at the learning rate _CLASSIFIER_RATE.
_CLASSIFIER_EPOCHS, _CLASSIFIER_STEPS, _CLASSIFIER_RATE = 12, (150, 1500), 1e-3
# A fixed cost for changing a privileged row at all, so that most of those rows stay exactly as they are. It is about
# the cost of changing one value in a row of twelve.
_TOLL = 0.08
# Two regularisers keep the adversary from memorising a small group. Let n be the size of the smallest group.
# The adversary's weight decay is _DECAY / n.
# Each value is replaced by that of another row of its group with probability _SWAPS / n.
_DECAY, _SWAPS = 40.0, 35.0
_MOST_SWAPS = 0.4  # the upper limit on that probability
# The saved generator is an exponential moving average over roughly the last 100 steps. Averaging damps the oscillations
# of adversarial training.
_AVERAGING_RATE = 0.01
_ADAM = optax.scale_by_adam(0.5, 0.99)  # low momentum, as is usual in adversarial training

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


class State(NamedTuple):
    """The parameters and the Adam moments that training updates."""

    generator: Layers
    averaged: Layers  # the moving average of `generator`
    adversary: list[Layers]  # one network for both the critic and the discriminator, or one for each
    generator_moments: Any
    adversary_moments: Any


@dataclass
class _Round:
    """The implementation of `Round`. It samples one mini-batch from the random `key`."""

    game: Game
    data: Data
    generator: Layers
    adversary: list[Layers]
    key: Array

    def __post_init__(self) -> None:
        """Draw equally many rows from each group, and the group on which the generator is conditioned for each row."""
        self.shares, group_count = self.data.shares, len(self.data.shares)
        self.groups = np.repeat(np.arange(group_count), max(_BATCH // group_count, 8))
        decoder, (key, swap_key) = self.data.decoder, jax.random.split(self.key)
        # Column 0 picks the row, column 1 picks the wanted group, and column 2 interpolates for the gradient penalty.
        # The other columns go to the decoder.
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


def _descend(
    loss: Callable[[Any], Array], parameters: Any, moments: Any, rate: Array, decay: Array
) -> tuple[Any, Any, Array]:
    """Take one Adam step with decoupled weight decay. Returns the new parameters, the new moments and the loss."""
    loss_value, gradients = jax.value_and_grad(loss)(parameters)
    updates, moments = _ADAM.update(gradients, moments)
    return (
        jax.tree.map(lambda old, update: old - rate * (update + decay * old), parameters, updates),
        moments,
        loss_value,
    )


@partial(jax.jit, static_argnames="game")
def _play(
    game: Game, state: State, data: Data, weights: LossWeights, keys: Array, rates: Array
) -> tuple[State, Array]:
    """Train from one checkpoint to the next. Returns the new state, and the mean [generator, adversary] losses.

    `rates` holds the learning rate of each generator step, with shape (n_steps,). `keys` holds random keys with shape
    (n_steps, 1 + _ADVERSARY_STEPS): one for the generator's mini-batch, and one for each of the adversary's.
    """

    def adversary_step(state: State, key_and_rate: tuple[Array, Array]) -> tuple[State, Array]:
        def loss(adversary: list[Layers]) -> Array:
            return game.adversary_loss(
                _Round(game, data, state.generator, adversary, key_and_rate[0]), weights
            )

        adversary, moments, loss_value = _descend(
            loss, state.adversary, state.adversary_moments, key_and_rate[1], weights["decay"]
        )
        return state._replace(adversary=adversary, adversary_moments=moments), loss_value

    def step(state: State, key_and_rate: tuple[Array, Array]) -> tuple[State, Array]:
        """Update the adversary several times, and then the generator once. Returns the state and both losses."""
        keys, rate = key_and_rate
        state, losses = jax.lax.scan(adversary_step, state, (keys[1:], jnp.full(_ADVERSARY_STEPS, 2 * rate)))

        def loss(generator: Layers) -> Array:
            return game.generator_loss(_Round(game, data, generator, state.adversary, keys[0]), weights)

        generator, moments, loss_value = _descend(
            loss, state.generator, state.generator_moments, rate, 0.1 * weights["decay"]
        )
        averaged = optax.incremental_update(generator, state.averaged, 1 if game.plain else _AVERAGING_RATE)
        return state._replace(generator=generator, averaged=averaged, generator_moments=moments), jnp.array(
            [loss_value, losses[-1]]
        )

    state, losses = jax.lax.scan(step, state, (keys, rates))
    return state, losses.mean(axis=0)


@partial(jax.jit, static_argnames="game")
def _pretrain(
    game: Game, classifier: list[Layers], data: Data, weights: LossWeights, keys: Array
) -> list[Layers]:
    """Train the classifier on the original rows, with one step for each random key in `keys`, and return it."""

    def step(carried: tuple[Any, Any], key: Array) -> tuple[tuple[Any, Any], None]:
        def loss(layers: list[Layers]) -> Array:
            return game.classifier_loss(_Round(game, data, [], layers, key), weights)

        return _descend(loss, *carried, _CLASSIFIER_RATE, weights["decay"])[:2], None

    return jax.lax.scan(step, (classifier, _ADAM.init(classifier)), keys)[0][0]


def train(
    game: Game,
    decoder: Decoder,
    rows: Floats,
    groups: Ints,
    shares: Floats,
    weights: LossWeights,
    rng: np.random.Generator,
    *,
    steps: int,
    hidden: int,
    rate: float,
) -> Iterator[tuple[Layers, int, Floats]]:
    """Train a generator, and yield `CHECKPOINTS` evenly spaced checkpoints.

    `rows` holds the rows as `decoder` encodes them, `groups` has shape (n_rows,), and `shares` has shape (n_groups,).
    `weights` are the weights of the game's losses. `steps` is the number of generator steps, which is rounded up to a
    multiple of `CHECKPOINTS`. `hidden` is the width of the hidden layers, and `rate` is the initial learning rate.

    A checkpoint consists of the moving average of the generator, the number of steps so far, and the mean [generator,
    adversary] losses since the previous checkpoint.
    """
    group_count, counts, width = len(shares), np.bincount(groups), decoder.seen(rows[:1]).shape[1]

    def keys(*shape: int) -> Array:
        return jax.random.split(jax.random.key(int(rng.integers(2**31))), shape)

    # The smaller the smallest group, the more weight decay it takes to keep the adversary from memorising it.
    decay = 0 if game.plain else _DECAY / counts.min()
    weights = {name: np.float32(value) for name, value in (weights | {"decay": decay}).items()}
    ordered = rows[np.argsort(groups, kind="stable")].astype(np.float32 if game.plain else np.int8)
    data = jax.device_put(
        Data(decoder, ordered, np.cumsum(counts) - counts, counts, shares.astype(np.float32), [])
    )
    if game.has_classifier:
        length = int(np.clip(_CLASSIFIER_EPOCHS * len(rows) // _BATCH, *_CLASSIFIER_STEPS))
        untrained = [new_layers([width, hidden // 2 + 1, 1 + group_count], rng, 0.1)]
        data = data._replace(classifier=_pretrain(game, untrained, data, weights, keys(length)))

    generator = new_generator(decoder, group_count * (game.told != "nothing"), hidden, rng)
    heads = [1 + group_count] if game.shared_trunk else [1, group_count]
    adversary = [new_layers([width, hidden, hidden, outputs], rng, 0.1) for outputs in heads]
    state = State(generator, generator, adversary, _ADAM.init(generator), _ADAM.init(adversary))
    length = -(-steps // CHECKPOINTS)
    # The learning rate is constant for about half of the steps, and then falls linearly to a tenth.
    rates = rate * np.minimum(np.linspace(2, 0.1, CHECKPOINTS * length, dtype=np.float32), 1).reshape(
        CHECKPOINTS, -1
    )
    for k in tracked("Training", range(CHECKPOINTS)):
        state, losses = _play(game, state, data, weights, keys(length, 1 + _ADVERSARY_STEPS), rates[k])
        if not all(np.isfinite(part).all() for part in jax.tree.leaves((losses, state.averaged))):
            raise FairmapError(
                "Training diverged, so no map was made. Lower the learning rate, for example to "
                "`learning_rate=0.0003`, or lower the weights of the loss terms."
            )
        yield jax.device_get(state.averaged), (k + 1) * length, np.asarray(losses)
