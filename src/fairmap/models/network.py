"""Train the network for one variable's distribution, with early stopping.

The gradient and Adam are written out in NumPy: each variable has its own shape, and JAX takes several times
longer to compile for a shape than this takes to train it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.messages import FairmapError
from fairmap.transport.network import Network, softmax

_HIDDEN_UNITS = 48  # applying costs in proportion
_BATCH_ROWS = 256  # with fewer, NumPy's overhead outweighs the arithmetic
_LEARNING_RATE = 0.015  # high, since the averaged weights are used and training must end in a few epochs
_WEIGHT_DECAY = 3.0  # over the number of rows: a normal prior with variance 1/3
_BETAS, _EPSILON = (0.9, 0.99), 1e-4  # Adam's; the large epsilon slows the weights of codes that seldom occur
_STEPS_A_CHECK = (8, 60)  # an epoch, within these bounds
_MOST_CHECKS, _PATIENCE = 40, 2
_LEAST_PROGRESS = 3e-4  # in nats a held-out row, for a check to count as better
_DISTILLING_CHECKS, _DISTILLING_STEPS = 5, 100
_SCALE_GAIN = 0.2  # slows the output that scales the trend, which moves every logit at once


def log_likelihoods(logits: Floats, codes: Ints) -> Floats:
    return np.log(softmax(logits)[np.arange(len(codes)), codes] + 1e-12)


@dataclass(frozen=True)
class Examples:
    features: Floats
    log_lift: Floats  # the trend's
    prior: Floats  # logits that the network adds to
    codes: Ints
    soft_targets: Floats | None = None  # a distribution to learn for each row, in place of its code

    def __getitem__(self, rows: Ints | slice) -> "Examples":
        targets = None if self.soft_targets is None else self.soft_targets[rows]
        return Examples(self.features[rows], self.log_lift[rows], self.prior[rows], self.codes[rows], targets)

    def shuffled(self, rng: np.random.Generator, extra: int) -> "Examples":
        """With the first `extra` rows again at the end. Logits are stored by code, which sums over codes faster."""
        rows = self[np.resize(rng.permutation(len(self.codes)), len(self.codes) + extra)]
        targets = None if rows.soft_targets is None else np.asfortranarray(rows.soft_targets)
        return Examples(
            rows.features,
            np.asfortranarray(rows.log_lift),
            np.asfortranarray(rows.prior),
            rows.codes,
            targets,
        )

    def forward(self, network: Network) -> tuple[Floats, Floats]:
        """Units x rows, and the logits."""
        width, units = network.hidden.shape
        sums = np.hstack([network.hidden, network.head[:width]]).T @ self.features.T
        hidden = np.maximum(sums[:units], 0)
        outputs = (sums[units:] + network.head[width:].T @ hidden).T
        return hidden, outputs[:, :-1] + self.log_lift * (1 + outputs[:, -1:]) + self.prior

    def logits(self, network: Network) -> Floats:
        return self.forward(network)[1]


class FlatParameters:
    """A network's trainable numbers in one vector. Its head is a mix of the columns of `basis`."""

    def __init__(self, width: int, basis: Floats, units: int) -> None:
        self.basis = np.pad(basis, ((0, 1), (0, 1)))
        self.basis[-1, -1] = _SCALE_GAIN
        self.shapes = (width, units), (width + units, self.basis.shape[1])
        self.split = width * units
        self.size = self.split + (width + units) * self.basis.shape[1]

    def network(self, vector: Floats) -> Network:
        head = vector[self.split :].reshape(self.shapes[1]) @ self.basis.T
        return Network(vector[: self.split].reshape(self.shapes[0]), head)

    def gradient(self, vector: Floats, batch: Examples) -> Floats:
        """Of the batch's mean cross-entropy."""
        network, width = self.network(vector), self.shapes[0][0]
        hidden, logits = batch.forward(network)
        errors = softmax(logits)
        if batch.soft_targets is None:
            errors[np.arange(len(errors)), batch.codes] -= 1
        else:
            errors -= batch.soft_targets
        errors = np.vstack([errors.T, (errors * batch.log_lift).sum(axis=1)]) / len(errors)
        back = (network.head[width:] @ errors) * (hidden > 0)
        first = batch.features.T @ np.vstack([back, errors]).T
        head = np.vstack([first[:, len(hidden) :], hidden @ errors.T]) @ self.basis
        return np.concatenate([first[:, : len(hidden)].ravel(), head.ravel()])


def train_network(training: Examples, held_out: Examples, basis: Floats, rng: np.random.Generator) -> Network:
    """The network that did best on the held-out rows."""
    rows = len(training.codes)
    networks, scores, stale = [], [-np.inf], 0
    steps = int(np.clip(rows // _BATCH_ROWS, *_STEPS_A_CHECK))
    for network in _adam(training, basis, steps, _WEIGHT_DECAY / rows, rng):
        score = float(log_likelihoods(held_out.logits(network), held_out.codes).mean())
        stale = 0 if score > max(scores) + _LEAST_PROGRESS else stale + 1
        networks.append(network)
        scores.append(score)
        if stale == _PATIENCE or len(networks) > _MOST_CHECKS:
            break
    return networks[int(np.argmax(scores[1:]))]


def ensemble_of(networks: Sequence[Network]) -> Network:
    """One wider network whose logits are the mean of theirs."""
    width = len(networks[0].hidden)
    linear = sum(network.head[:width] for network in networks)
    head = np.vstack([linear, *(network.head[width:] for network in networks)]) / len(networks)
    return Network(np.hstack([network.hidden for network in networks]), head)


def distilled(ensemble: Network, rows: Examples, basis: Floats, rng: np.random.Generator) -> Network:
    """One small network that has learned an ensemble's distributions, and is several times quicker to apply."""
    taught = replace(rows, soft_targets=softmax(rows.logits(ensemble)))
    return next(islice(_adam(taught, basis, _DISTILLING_STEPS, 0, rng), _DISTILLING_CHECKS, None))


def _adam(
    training: Examples, basis: Floats, every: int, decay: float, rng: np.random.Generator
) -> Iterator[Network]:
    """Yields the running average of the weights at the start, and then after `every` steps."""
    rows, width = training.features.shape
    parameters = FlatParameters(width, basis.astype(np.float32), _HIDDEN_UNITS)
    vector = np.zeros(parameters.size, np.float32)
    vector[: parameters.split] = rng.normal(
        0, 1 / np.sqrt((training.features**2).sum() / rows), parameters.split
    )
    average, first_moment, second_moment = vector.copy(), np.zeros_like(vector), np.zeros_like(vector)
    # A batch is a run of rows that were shuffled once, since gathering them anew takes as long as the step.
    size, starts = min(_BATCH_ROWS, rows), list[int]()
    training = training.shuffled(rng, size)
    for step in count(1):
        if (step - 1) % every == 0:
            if not np.isfinite(average).all():
                raise FairmapError("Training diverged, so no map was made. Try another `random_state`.")
            yield parameters.network(average.copy())
        starts = starts or ((rng.integers(rows) + size * rng.permutation(rows // size)) % rows).tolist()
        start = starts.pop()
        gradient = parameters.gradient(vector, training[start : start + size]) + decay * vector
        first_moment += (1 - _BETAS[0]) * (gradient - first_moment)
        second_moment += (1 - _BETAS[1]) * (gradient**2 - second_moment)
        # The first moment's bias is left in, as a warm-up.
        rate = _LEARNING_RATE * (1 - _BETAS[1] ** step) ** 0.5
        vector -= rate * first_moment / (np.sqrt(second_moment) + _EPSILON)
        average += max(1 / every, 3 / (step + 2)) * (vector - average)
