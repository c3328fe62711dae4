"""The training loop of all the adversarial methods, compiled by JAX.

Only this module and `rounds` import JAX.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from fairmap.arrays import Array, Floats, Ints
from fairmap.messages import FairmapError, tracked
from fairmap.models.adversarial.game import Game, LossWeights
from fairmap.models.adversarial.networks import new_generator, new_layers
from fairmap.models.adversarial.rounds import BATCH_ROWS, Data, SampledRound
from fairmap.transport.generator import Decoder
from fairmap.transport.layers import Layers

# JAX would otherwise reserve three quarters of a GPU's memory when it first computes, and leave too little for a
# search's other workers.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# The number of checkpoints. Validating one takes about as long as the training steps between two of them.
CHECKPOINTS = 12
# The adversary's steps for each step of the generator. The adversary also has twice the learning rate, following the
# two time-scale update rule of Heusel et al.
_ADVERSARY_STEPS = 2
# The classifier is pre-trained for _CLASSIFIER_EPOCHS passes over the rows, with the number of steps clipped to the
# range _CLASSIFIER_STEPS, at the learning rate _CLASSIFIER_RATE.
_CLASSIFIER_EPOCHS, _CLASSIFIER_STEPS, _CLASSIFIER_RATE = 12, (150, 1500), 1e-3
# The adversary's weight decay is _DECAY / n, where n is the size of the smallest group. The smaller that group, the
# more decay it takes to keep the adversary from memorising it.
_DECAY = 40.0
# The saved generator is an exponential moving average over roughly the last 100 steps. Averaging damps the oscillations
# of adversarial training.
_AVERAGING_RATE = 0.01
_ADAM = optax.scale_by_adam(0.5, 0.99)  # low momentum, as is usual in adversarial training


class State(NamedTuple):
    """The parameters and the Adam moments that training updates."""

    generator: Layers
    averaged: Layers  # the moving average of `generator`
    adversary: list[Layers]  # one network for both the critic and the discriminator, or one for each
    generator_moments: Any
    adversary_moments: Any


class Run(NamedTuple):
    """The settings that may differ between generators that are trained together."""

    weights: LossWeights  # the weights of the game's losses
    rate: float  # the initial learning rate


class Checkpoint(NamedTuple):
    """A generator at one moment of its training."""

    layers: Layers  # the moving average of the generator
    step: int  # the number of generator steps so far
    losses: Floats  # the mean [generator, adversary] losses since the previous checkpoint


def _descend(
    loss: Callable[[Any], Array], parameters: Any, moments: Any, rate: Array, decay: Array
) -> tuple[Any, Any, Array]:
    """Take one Adam step with decoupled weight decay. Returns the new parameters, the new moments and the loss."""
    # By default a GPU may round the factors of a matrix product to three digits. The decoder's probabilities would
    # then not sum to 1, and it would sometimes draw an invalid row.
    with jax.default_matmul_precision("highest"):
        loss_value, gradients = jax.value_and_grad(loss)(parameters)
    updates, moments = _ADAM.update(gradients, moments)
    return (
        jax.tree.map(lambda old, update: old - rate * (update + decay * old), parameters, updates),
        moments,
        loss_value,
    )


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
                SampledRound(game, data, state.generator, adversary, key_and_rate[0]), weights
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
            return game.generator_loss(SampledRound(game, data, generator, state.adversary, keys[0]), weights)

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
def _play_together(
    game: Game, states: State, data: Data, weights: LossWeights, keys: Array, rates: Array
) -> tuple[State, Array]:
    """Batch `_play` over runs, which are the first axis of `states`, `weights`, `rates` and the results."""
    return jax.vmap(partial(_play, game), (0, None, 0, None, 0))(states, data, weights, keys, rates)


def batches_runs() -> bool:
    """Return whether several runs are faster as one batched computation than on a thread each.

    One run's small matrices leave a GPU mostly idle. On a CPU they already fill a core: a batch of six took as long per
    run on one core, and gained 1.4 times from a second core, where separate threads gain nearly twice.
    """
    return jax.default_backend() != "cpu"


@partial(jax.jit, static_argnames="game")
def _pretrain(
    game: Game, classifier: list[Layers], data: Data, weights: LossWeights, keys: Array
) -> list[Layers]:
    """Train the classifier on the original rows, with one step for each random key in `keys`, and return it."""

    def step(carried: tuple[Any, Any], key: Array) -> tuple[tuple[Any, Any], None]:
        def loss(layers: list[Layers]) -> Array:
            return game.classifier_loss(SampledRound(game, data, [], layers, key), weights)

        return _descend(loss, *carried, _CLASSIFIER_RATE, weights["decay"])[:2], None

    return jax.lax.scan(step, (classifier, _ADAM.init(classifier)), keys)[0][0]


def train(
    game: Game,
    decoder: Decoder,
    rows: Floats,
    groups: Ints,
    shares: Floats,
    runs: Sequence[Run],
    rng: np.random.Generator,
    *,
    steps: int,
    hidden: int,
) -> Iterator[list[Checkpoint]]:
    """Train a generator for each of the `runs`, and yield their checkpoints at `CHECKPOINTS` evenly spaced moments.

    `rows` holds the rows as `decoder` encodes them, `groups` has shape (n_rows,), and `shares` has shape (n_groups,).
    `steps` is the number of generator steps, which is rounded up to a multiple of `CHECKPOINTS`. `hidden` is the width
    of the hidden layers. The runs share their initial networks and their mini-batches, so each gives what it would give
    alone, apart from rounding.
    """
    group_count, counts, width = len(shares), np.bincount(groups), decoder.seen(rows[:1]).shape[1]

    def keys(*shape: int) -> Array:
        return jax.random.split(jax.random.key(int(rng.integers(2**31))), shape)

    decay = 0 if game.plain else _DECAY / counts.min()
    weights = [
        {name: np.float32(value) for name, value in (run.weights | {"decay": decay}).items()} for run in runs
    ]
    ordered = rows[np.argsort(groups, kind="stable")].astype(np.float32 if game.plain else np.int8)
    data = jax.device_put(
        Data(decoder, ordered, np.cumsum(counts) - counts, counts, shares.astype(np.float32), [])
    )
    if game.has_classifier:
        length = int(np.clip(_CLASSIFIER_EPOCHS * len(rows) // BATCH_ROWS, *_CLASSIFIER_STEPS))
        untrained = [new_layers([width, hidden // 2 + 1, 1 + group_count], rng, 0.1)]
        data = data._replace(classifier=_pretrain(game, untrained, data, weights[0], keys(length)))

    generator = new_generator(decoder, group_count * (game.told != "nothing"), hidden, rng)
    heads = [1 + group_count] if game.shared_trunk else [1, group_count]
    adversary = [new_layers([width, hidden, hidden, outputs], rng, 0.1) for outputs in heads]
    state = State(generator, generator, adversary, _ADAM.init(generator), _ADAM.init(adversary))
    states, stacked_weights = _stacked([state] * len(runs)), _stacked(weights)
    length = -(-steps // CHECKPOINTS)
    # The learning rate is constant for about half of the steps, and then falls linearly to a tenth.
    schedule = np.minimum(np.linspace(2, 0.1, CHECKPOINTS * length, dtype=np.float32), 1).reshape(
        CHECKPOINTS, -1
    )
    for k in tracked("Training", range(CHECKPOINTS)):
        rates = _stacked([run.rate * schedule[k] for run in runs])
        states, losses = _play_together(
            game, states, data, stacked_weights, keys(length, 1 + _ADVERSARY_STEPS), rates
        )
        averaged, losses = jax.device_get((states.averaged, losses))
        if not all(np.isfinite(part).all() for part in jax.tree.leaves((losses, averaged))):
            raise FairmapError(
                "Training diverged, so no map was made. Lower the learning rate, for example to "
                "`learning_rate=0.0003`, or lower the weights of the loss terms."
            )
        yield [
            Checkpoint(jax.tree.map(itemgetter(r), averaged), (k + 1) * length, losses[r])
            for r in range(len(runs))
        ]


def _stacked(trees: Sequence[Any]) -> Any:
    """Combine nested containers of one structure into one, whose arrays have a new first axis."""
    return jax.tree.map(lambda *parts: np.stack(parts), *trees)
