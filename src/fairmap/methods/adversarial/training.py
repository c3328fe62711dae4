"""The one training loop, compiled by JAX. No other module of the package imports JAX."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fairmap.arrays import Floats, Ints
from fairmap.messages import FairmapError, tracked
from fairmap.methods.adversarial.game import Game, Weights
from fairmap.methods.adversarial.generators import Decoder, Output, PlainDecoder, TypedDecoder
from fairmap.methods.adversarial.layers import Layers, forward, new_layers
from fairmap.methods.adversarial.losses import Array

CHECKPOINTS = 12
_BATCH = 192
_PENALISED_EVERY = 4  # rows
_ADVERSARY_STEPS = 2
_CLASSIFIER_EPOCHS = 12
_TOLL = 0.08  # on moving a privileged row at all, so that most are left exactly
_DECAY = 40.0  # over the rows of the smallest group
_SWAPS = 35.0  # over the same
_ADAM = optax.scale_by_adam(0.5, 0.99)

for _decoder in (TypedDecoder, PlainDecoder):
    jax.tree_util.register_dataclass(_decoder, [field.name for field in fields(_decoder)], [])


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
            swapped = swaps < jnp.minimum(_SWAPS / self.data.counts.min(), 0.4)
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

    def _judge(self, images: bool) -> Array:
        return _outputs(self.adversary, self.data.decoder.seen(self._output.rows if images else self.rows))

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

    def out_of_fold_predictions(self, mapped: str) -> Array:
        return self._expected(mapped, lambda images: jax.nn.softmax(self._judged(images)[:, 1:]))

    def surprise(self, mapped: str, *, of_told_group: bool = False) -> Array:
        truth = jnp.eye(len(self.shares))[self.told if of_told_group else self.groups]
        return self._expected(
            mapped, lambda images: optax.softmax_cross_entropy(self._judged(images)[:, 1:], truth)
        )

    def scores(self, mapped: str) -> Array:
        return self._expected(mapped, lambda images: self._judged(images)[:, 0])

    def classified(self) -> Array:
        def measure(images: bool) -> Array:
            seen = self.data.decoder.seen(self._output.rows if images else self.rows)
            return jax.nn.softmax(_outputs(self.data.classifier, seen)[:, 1:])

        return self._expected("all", measure)

    def steepness(self) -> Array:
        # Reversed, the batch pairs each group's images with another group's rows.
        real, fake = (
            self.data.decoder.seen(rows[::_PENALISED_EVERY]) for rows in (self.rows, self._output.rows[::-1])
        )
        between = real + self.uniforms[::_PENALISED_EVERY, 2:3] * (fake - real)
        slopes = jax.grad(lambda points: _outputs(self.adversary, points)[:, 0].sum())(between)
        return (jax.nn.relu(jnp.sqrt((slopes**2).sum(axis=1) + 1e-9) - 1) ** 2).mean()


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
    game: Game, state: State, data: Data, weights: Weights, keys: Array, rates: Array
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
        averaged = optax.incremental_update(generator, state.averaged, 0.01)
        return state._replace(generator=generator, averaged=averaged, generator_moments=moments), jnp.array(
            [value, values[-1]]
        )

    state, values = jax.lax.scan(step, state, (keys, rates))
    return state, values.mean(axis=0)


@partial(jax.jit, static_argnames="game")
def _pretrain(
    game: Game, classifier: list[Layers], data: Data, weights: Weights, keys: Array
) -> list[Layers]:
    def step(carried: tuple[Any, Any], key: Array) -> tuple[tuple[Any, Any], None]:
        def loss(layers: list[Layers]) -> Array:
            return game.classifier_loss(_Round(game, data, [], layers, key), weights)

        return _descend(loss, *carried, 1e-3, weights["decay"])[:2], None

    return jax.lax.scan(step, (classifier, _ADAM.init(classifier)), keys)[0][0]


def train(
    game: Game,
    decoder: Decoder,
    rows: Floats,
    groups: Ints,
    shares: Floats,
    weights: Weights,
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
    weights = {
        name: np.float32(value) for name, value in (weights | {"decay": _DECAY / counts.min()}).items()
    }
    ordered = rows[np.argsort(groups, kind="stable")].astype(np.float32 if game.plain else np.int8)
    data = jax.device_put(
        Data(decoder, ordered, np.cumsum(counts) - counts, counts, shares.astype(np.float32), [])
    )
    if game.has_classifier:
        length = int(np.clip(_CLASSIFIER_EPOCHS * len(rows) // _BATCH, 150, 1500))
        untrained = [new_layers([width, hidden // 2 + 1, 1 + size], rng, 0.1)]
        data = data._replace(classifier=_pretrain(game, untrained, data, weights, keys(length)))

    generator = decoder.new_generator(size * (game.told != "nothing"), hidden, rng)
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
                "Training diverged, so no map was made. Lower learning_rate or the weights with --set."
            )
        yield jax.device_get(state.averaged), (k + 1) * length, np.asarray(losses)
