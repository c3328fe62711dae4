"""The one training loop, compiled by JAX. No other module of the package imports JAX."""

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

CHECKPOINTS = 12  # each is judged by trees, which takes about as long as the steps between two
_BATCH = 192  # rows, shared equally among the groups
_PENALISED_EVERY = 4  # rows; the gradient penalty costs a second derivative
# for each of the generator's, at twice its rate (the two time-scale rule of Heusel et al.)
_ADVERSARY_STEPS = 2
_CLASSIFIER_EPOCHS, _CLASSIFIER_STEPS, _CLASSIFIER_RATE = 12, (150, 1500), 1e-3
_TOLL = 0.08  # on moving a privileged row at all, so that most are left exactly: about one cell of a dozen
# Both are over the rows of the smallest group, and keep the adversary from learning those by heart.
_DECAY, _SWAPS = 40.0, 35.0
_MOST_SWAPS = 0.4  # of the cells
# the generator that is kept averages about the last hundred steps, which damps cycling
_AVERAGING_RATE = 0.01
_ADAM = optax.scale_by_adam(0.5, 0.99)  # low momentum, as is usual where the objective moves

for _decoder in (TypedDecoder, PlainDecoder):
    _arrays = [field.name for field in fields(_decoder) if field.default is MISSING]
    jax.tree_util.register_dataclass(
        _decoder, _arrays, [f.name for f in fields(_decoder) if f.name not in _arrays]
    )


class Data(NamedTuple):
    decoder: Decoder
    rows: Array  # sorted by group
    starts: Array
    counts: Array
    shares: Array
    classifier: list[Layers]


class State(NamedTuple):
    generator: Layers
    averaged: Layers
    adversary: list[Layers]  # one network for D and the critic, or one each
    generator_moments: Any
    adversary_moments: Any


@dataclass
class _Round:
    game: Game
    data: Data
    generator: Layers
    adversary: list[Layers]
    key: Array

    def __post_init__(self) -> None:
        self.shares, size = self.data.shares, len(self.data.shares)
        self.groups = np.repeat(np.arange(size), max(_BATCH // size, 8))
        decoder, (key, other) = self.data.decoder, jax.random.split(self.key)
        self.uniforms = jax.random.uniform(key, (len(self.groups), 3 + decoder.uniforms))
        picks = (self.uniforms[:, 0] * self.data.counts[self.groups]).astype(int)
        self.rows = self.data.rows[self.data.starts[self.groups] + picks].astype(jnp.float32)
        if isinstance(decoder, TypedDecoder):
            # A few cells come from another row of the group, so that a small group is not learned by heart.
            swaps = jax.random.uniform(other, (len(self.groups), decoder.member.shape[1]))
            others = jnp.roll(self.rows.reshape(size, -1, self.rows.shape[1]), 1, axis=1).reshape(
                self.rows.shape
            )
            swapped = swaps < jnp.minimum(_SWAPS / self.data.counts.min(), _MOST_SWAPS)
            self.rows = jnp.where(swapped[:, decoder.owner], others, self.rows)
        self.told = (self.uniforms[:, 1] * size).astype(int) if self.game.told == "wanted" else self.groups
        # XLA would share these, but only after tracing and differentiating each copy.
        self._judged = cache(self._judge)

    def _generate(self, told: Array) -> Output:
        condition = jnp.eye(len(self.shares))[told][:, : len(self.shares) * (self.game.told != "nothing")]
        output = self.data.decoder.generate(
            self.generator, self.rows, condition, self.uniforms[:, 3:], jax.lax.stop_gradient
        )
        return output if self.game.gated else output._replace(gate=jnp.ones_like(output.gate))

    @cached_property
    def _output(self) -> Output:
        return self._generate(self.told)

    def _judge(self, generated: bool) -> Array:
        return _outputs(self.adversary, self.data.decoder.seen(self._output.rows if generated else self.rows))

    def _mean(self, values: Array) -> Array:
        return values.reshape(len(self.shares), -1, *values.shape[1:]).mean(axis=1)

    def _expected(self, mapped: str, measure: Callable[[bool], Array]) -> Array:
        """The gate is averaged over, not drawn, which gives it an exact gradient."""
        if mapped == "none" or (mapped == "all" and not self.game.gated):
            return self._mean(measure(mapped == "all"))
        gate, moved = self._output.gate * (self.groups >= (mapped == "protected")), measure(True)
        gate = gate.reshape(-1, *[1] * (moved.ndim - 1))
        return self._mean(gate * moved + (1 - gate) * measure(False))

    def changes(self, *, told_own_group: bool = False) -> Array:
        output = self._generate(self.groups) if told_own_group else self._output
        toll = _TOLL * (self.groups == 0) * self.game.gated
        return self._mean(output.gate * (self.data.decoder.change(self.rows, output.rows) + toll))

    def confusion(self, mapped: str) -> Array:
        return self._expected(mapped, lambda generated: jax.nn.softmax(self._judged(generated)[:, 1:]))

    def cross_entropy(self, mapped: str, *, of_told_group: bool = False) -> Array:
        truth = jnp.eye(len(self.shares))[self.told if of_told_group else self.groups]
        return self._expected(
            mapped, lambda generated: optax.softmax_cross_entropy(self._judged(generated)[:, 1:], truth)
        )

    def scores(self, mapped: str) -> Array:
        return self._expected(mapped, lambda generated: self._judged(generated)[:, 0])

    def classified(self) -> Array:
        def measure(generated: bool) -> Array:
            seen = self.data.decoder.seen(self._output.rows if generated else self.rows)
            return jax.nn.softmax(_outputs(self.data.classifier, seen)[:, 1:])

        return self._expected("all", measure)

    def gradient_penalty(self) -> Array:
        # Reversed, the batch pairs each group's images with another group's rows.
        real, fake = (
            self.data.decoder.seen(rows[::_PENALISED_EVERY]) for rows in (self.rows, self._output.rows[::-1])
        )
        between = real + self.uniforms[::_PENALISED_EVERY, 2:3] * (fake - real)
        slopes = jax.grad(lambda points: _outputs(self.adversary, points)[:, 0].sum())(between)
        excess = jnp.sqrt((slopes**2).sum(axis=1) + 1e-9) - 1
        return ((excess if self.game.plain else jax.nn.relu(excess)) ** 2).mean()


def _outputs(adversary: list[Layers], seen: Array) -> Array:
    """The critic's score, then D's logits."""
    return jnp.concatenate([forward(layers, seen) for layers in adversary], axis=1)


def _descend(
    loss: Callable[[Any], Array], values: Any, moments: Any, rate: Array, decay: Array
) -> tuple[Any, Any, Array]:
    value, slopes = jax.value_and_grad(loss)(values)
    steps, moments = _ADAM.update(slopes, moments)
    return jax.tree.map(lambda old, step: old - rate * (step + decay * old), values, steps), moments, value


@partial(jax.jit, static_argnames="game")
def _play(
    game: Game, state: State, data: Data, weights: LossWeights, keys: Array, rates: Array
) -> tuple[State, Array]:
    def adversary_step(state: State, given: tuple[Array, Array]) -> tuple[State, Array]:
        def loss(adversary: list[Layers]) -> Array:
            return game.adversary_loss(_Round(game, data, state.generator, adversary, given[0]), weights)

        adversary, moments, value = _descend(
            loss, state.adversary, state.adversary_moments, given[1], weights["decay"]
        )
        return state._replace(adversary=adversary, adversary_moments=moments), value

    def step(state: State, given: tuple[Array, Array]) -> tuple[State, Array]:
        keys, rate = given
        state, values = jax.lax.scan(adversary_step, state, (keys[1:], jnp.full(_ADVERSARY_STEPS, 2 * rate)))

        def loss(generator: Layers) -> Array:
            return game.generator_loss(_Round(game, data, generator, state.adversary, keys[0]), weights)

        generator, moments, value = _descend(
            loss, state.generator, state.generator_moments, rate, 0.1 * weights["decay"]
        )
        averaged = optax.incremental_update(generator, state.averaged, 1 if game.plain else _AVERAGING_RATE)
        return state._replace(generator=generator, averaged=averaged, generator_moments=moments), jnp.array(
            [value, values[-1]]
        )

    state, values = jax.lax.scan(step, state, (keys, rates))
    return state, values.mean(axis=0)


@partial(jax.jit, static_argnames="game")
def _pretrain(
    game: Game, classifier: list[Layers], data: Data, weights: LossWeights, keys: Array
) -> list[Layers]:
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
    """Yield each checkpoint: the generator's running average, its step, and both players' mean losses."""
    size, counts, width = len(shares), np.bincount(groups), decoder.seen(rows[:1]).shape[1]

    def keys(*shape: int) -> Array:
        return jax.random.split(jax.random.key(int(rng.integers(2**31))), shape)

    # The fewer rows the smallest group has, the more the adversary must be kept from learning them by heart.
    decay = 0 if game.plain else _DECAY / counts.min()
    weights = {name: np.float32(value) for name, value in (weights | {"decay": decay}).items()}
    ordered = rows[np.argsort(groups, kind="stable")].astype(np.float32 if game.plain else np.int8)
    data = jax.device_put(
        Data(decoder, ordered, np.cumsum(counts) - counts, counts, shares.astype(np.float32), [])
    )
    if game.has_classifier:
        length = int(np.clip(_CLASSIFIER_EPOCHS * len(rows) // _BATCH, *_CLASSIFIER_STEPS))
        untrained = [new_layers([width, hidden // 2 + 1, 1 + size], rng, 0.1)]
        data = data._replace(classifier=_pretrain(game, untrained, data, weights, keys(length)))

    generator = new_generator(decoder, size * (game.told != "nothing"), hidden, rng)
    heads = [1 + size] if game.shared_trunk else [1, size]
    adversary = [new_layers([width, hidden, hidden, outputs], rng, 0.1) for outputs in heads]
    state = State(generator, generator, adversary, _ADAM.init(generator), _ADAM.init(adversary))
    length = -(-steps // CHECKPOINTS)
    rates = rate * np.minimum(np.linspace(2, 0.1, CHECKPOINTS * length, dtype=np.float32), 1).reshape(
        CHECKPOINTS, -1
    )
    for k in tracked("Training", range(CHECKPOINTS)):
        state, losses = _play(game, state, data, weights, keys(length, 1 + _ADVERSARY_STEPS), rates[k])
        if not all(np.isfinite(part).all() for part in jax.tree.leaves((losses, state.averaged))):
            raise FairmapError(
                "Training diverged, so no map was made. Lower the weights, or the rate, as in `learning_rate=0.0003`."
            )
        yield jax.device_get(state.averaged), (k + 1) * length, np.asarray(losses)
