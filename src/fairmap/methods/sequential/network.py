"""A small network for one variable's law, trained with early stopping.

It is written in NumPy: each variable has its own shape and stops after a few hundred steps, which takes
less time than compiling it would.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.messages import FairmapError
from fairmap.stored import stored

HIDDEN = 48
_BATCH = 256
_RATE = 0.01
_DECAY = 30.0  # weight decay, over the number of rows
_MOST_CHECKS = 40
_PATIENCE = 3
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

    def __getitem__(self, rows: Ints | slice) -> "Examples":
        return Examples(self.features[rows], self.lift[rows], self.prior[rows], self.codes[rows])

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
        errors[np.arange(len(errors)), batch.codes] -= 1
        errors = np.column_stack([errors, np.einsum("rc,rc->r", errors, batch.lift)]) / len(errors)
        back = (errors @ network.head[width:].T) * (layer[:, width:] > 0)
        return np.concatenate([(batch.features.T @ back).ravel(), (layer.T @ errors @ self.basis).ravel()])


def train(fit: Examples, held: Examples, basis: Floats, rng: np.random.Generator) -> Network:
    """Adam, keeping the running average of the weights that did best on the held-out rows."""
    rows, width = fit.features.shape
    weights = Weights(width, basis.astype(np.float32), HIDDEN)
    vector = np.zeros(weights.size, np.float32)
    vector[: weights.split] = rng.normal(0, 1 / np.sqrt((fit.features**2).sum() / rows), weights.split)
    average, momentum, energy = vector.copy(), np.zeros_like(vector), np.zeros_like(vector)
    between_checks = int(np.clip(rows // _BATCH, 8, 60))

    def score(vector: Floats) -> float:
        return float(log_likelihoods(held.logits(weights.network(vector)), held.codes).mean())

    best, best_score, stale = average.copy(), score(average), 0
    queue = np.zeros(0, int)
    for step in range(1, _MOST_CHECKS * between_checks + 1):
        queue = queue if len(queue) >= _BATCH else rng.permutation(rows)
        gradient = weights.gradient(vector, fit[queue[:_BATCH]]) + _DECAY / rows / 10 * vector
        queue = queue[_BATCH:]
        momentum += 0.1 * (gradient - momentum)
        energy += 0.01 * (gradient**2 - energy)
        vector -= _RATE * (1 - 0.99**step) ** 0.5 * momentum / (np.sqrt(energy) + 1e-4)
        average += max(1 / between_checks, 3 / (step + 2)) * (vector - average)
        if step % between_checks == 0:
            if not np.isfinite(new_score := score(average)):
                raise FairmapError("Training diverged, so no map was made. Try another --seed.")
            stale = 0 if new_score > best_score + 3e-4 else stale + 1
            if new_score > best_score:
                best, best_score = average.copy(), new_score
            if stale == _PATIENCE:
                break
    return weights.network(best)
