"""A small network for one variable's law, trained with early stopping.

It is written in NumPy: each variable has its own shape and stops after a few hundred steps, which takes
less time than compiling it would.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count, islice

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.messages import FairmapError
from fairmap.stored import stored

HIDDEN = 48
_BATCH = 256
_RATE = 0.015
_DECAY = 3.0  # weight decay, over the number of rows
_MOST_CHECKS = 40
_PATIENCE = 2
_DISTILLING_STEPS = 500
_SHARPEN = 0.2  # slows the output that scales the trend's law


def softmax(logits: Floats) -> Floats:
    # The floor keeps single precision clear of subnormal numbers, which are very slow.
    floor = -20 if logits.dtype == np.float32 else -300
    weights = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), floor))
    return weights / weights.sum(axis=-1, keepdims=True)


def log_likelihoods(logits: Floats, codes: Ints) -> Floats:
    return np.log(softmax(logits)[np.arange(len(codes)), codes] + 1e-12)


@stored
class Network:
    """One hidden layer beside a linear path. The last output scales the trend's law, row by row."""

    hidden: Floats  # features x units
    head: Floats  # (features + units) x (codes + 1)

    def layer(self, features: Floats) -> Floats:
        return np.hstack([features, np.maximum(features @ self.hidden, 0)])

    def logits(self, layer: Floats, lift: Floats) -> Floats:
        outputs = layer @ self.head
        return outputs[:, :-1] + lift * (1 + outputs[:, -1:])

    @classmethod
    def mean(cls, networks: Sequence["Network"]) -> "Network":
        """One wider network whose logits are the mean of theirs."""
        width = len(networks[0].hidden)
        linear = sum(network.head[:width] for network in networks)
        head = np.vstack([linear, *(network.head[width:] for network in networks)]) / len(networks)
        return cls(np.hstack([network.hidden for network in networks]), head)


@dataclass(frozen=True)
class Examples:
    features: Floats
    lift: Floats
    prior: Floats  # logits that the network adds to
    codes: Ints
    taught: Floats | None = None  # a law to learn for each row, in place of its code

    def __getitem__(self, rows: Ints | slice) -> "Examples":
        taught = None if self.taught is None else self.taught[rows]
        return Examples(self.features[rows], self.lift[rows], self.prior[rows], self.codes[rows], taught)

    def logits(self, network: Network) -> Floats:
        return network.logits(network.layer(self.features), self.lift) + self.prior


class Weights:
    """A network's trainable numbers in one vector. Its head is a mix of the columns of `basis`."""

    def __init__(self, width: int, basis: Floats, units: int) -> None:
        self.basis = np.pad(basis, ((0, 1), (0, 1)))
        self.basis[-1, -1] = _SHARPEN
        self.shapes = (width, units), (width + units, self.basis.shape[1])
        self.split = width * units
        self.size = self.split + (width + units) * self.basis.shape[1]

    def network(self, vector: Floats) -> Network:
        head = vector[self.split :].reshape(self.shapes[1]) @ self.basis.T
        return Network(vector[: self.split].reshape(self.shapes[0]), head)

    def gradient(self, vector: Floats, batch: Examples) -> Floats:
        """Of the batch's mean cross-entropy."""
        network, width = self.network(vector), self.shapes[0][0]
        layer = network.layer(batch.features)
        errors = softmax(network.logits(layer, batch.lift) + batch.prior)
        if batch.taught is None:
            errors[np.arange(len(errors)), batch.codes] -= 1
        else:
            errors -= batch.taught
        errors = np.column_stack([errors, np.einsum("rc,rc->r", errors, batch.lift)]) / len(errors)
        back = (errors @ network.head[width:].T) * (layer[:, width:] > 0)
        return np.concatenate([(batch.features.T @ back).ravel(), (layer.T @ errors @ self.basis).ravel()])


def _descent(
    fit: Examples, basis: Floats, every: int, decay: float, rng: np.random.Generator
) -> Iterator[Network]:
    """Adam. Yields the running average of the weights at the start, and then after `every` steps."""
    rows, width = fit.features.shape
    weights = Weights(width, basis.astype(np.float32), HIDDEN)
    vector = np.zeros(weights.size, np.float32)
    vector[: weights.split] = rng.normal(0, 1 / np.sqrt((fit.features**2).sum() / rows), weights.split)
    average, momentum, energy = vector.copy(), np.zeros_like(vector), np.zeros_like(vector)
    queue = np.zeros(0, int)
    for step in count(1):
        if (step - 1) % every == 0:
            if not np.isfinite(average).all():
                raise FairmapError("Training diverged, so no map was made. Try another --seed.")
            yield weights.network(average.copy())
        queue = queue if len(queue) >= _BATCH else rng.permutation(rows)
        gradient = weights.gradient(vector, fit[queue[:_BATCH]]) + decay * vector
        queue = queue[_BATCH:]
        momentum += 0.1 * (gradient - momentum)
        energy += 0.01 * (gradient**2 - energy)
        vector -= _RATE * (1 - 0.99**step) ** 0.5 * momentum / (np.sqrt(energy) + 1e-4)
        average += max(1 / every, 3 / (step + 2)) * (vector - average)


def train(fit: Examples, held: Examples, basis: Floats, rng: np.random.Generator) -> Network:
    """The network that did best on the held-out rows."""
    rows = len(fit.codes)
    networks, scores, stale = [], [-np.inf], 0
    for network in _descent(fit, basis, int(np.clip(rows // _BATCH, 8, 60)), _DECAY / rows, rng):
        score = float(log_likelihoods(held.logits(network), held.codes).mean())
        stale = 0 if score > max(scores) + 3e-4 else stale + 1
        networks.append(network)
        scores.append(score)
        if stale == _PATIENCE or len(networks) > _MOST_CHECKS:
            break
    return networks[int(np.argmax(scores[1:]))]


def distilled(ensemble: Network, rows: Examples, basis: Floats, rng: np.random.Generator) -> Network:
    """One small network that has learned an ensemble's laws, and is several times quicker to apply."""
    taught = replace(rows, taught=softmax(rows.logits(ensemble)))
    return next(islice(_descent(taught, basis, _DISTILLING_STEPS // 5, 0, rng), 5, None))
