"""Train the network for one variable's distribution, with early stopping.

The gradient and Adam are written out in NumPy. Each variable has its own shape, and JAX takes several times longer to
compile for a shape than this takes to train.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

import numpy as np

from fairmap.arrays import Floats, Ints, softmax
from fairmap.messages import FairmapError
from fairmap.models.settings import NetworkSettings
from fairmap.table.folds import FOLDS
from fairmap.transport.conditional import Network

_BATCH_ROWS = 256  # With fewer, NumPy's overhead outweighs the arithmetic.


def log_likelihoods(logits: Floats, codes: Ints) -> Floats:
    return np.log(softmax(logits)[np.arange(len(codes)), codes] + 1e-12)


@dataclass(frozen=True)
class Examples:
    """Training rows. Their logits are prior + outputs + log_lift * (1 + scale); the network gives outputs and scale."""

    features: Floats  # Shape (n_rows, n_features).
    log_lift: Floats  # Shape (n_rows, n_codes): the trend's logits.
    prior: Floats  # Shape (n_rows, n_codes): the logits of the overall shares and of the count tables.
    codes: Ints

    def __getitem__(self, rows: Ints | slice) -> "Examples":
        return Examples(self.features[rows], self.log_lift[rows], self.prior[rows], self.codes[rows])

    def forward(self, network: Network) -> tuple[Floats, Floats]:
        """The hidden units, of shape (n_units, n_rows), and the logits."""
        width, units = network.hidden.shape
        sums = np.hstack([network.hidden, network.head[:width]]).T @ self.features.T
        hidden = np.maximum(sums[:units], 0)
        outputs = (sums[units:] + network.head[width:].T @ hidden).T
        return hidden, outputs[:, :-1] + self.log_lift * (1 + outputs[:, -1:]) + self.prior

    def logits(self, network: Network) -> Floats:
        return self.forward(network)[1]


class FlatParameters:
    """A network's trainable numbers as one vector. Its outputs are combinations of the columns of `basis`."""

    def __init__(self, width: int, basis: Floats, units: int) -> None:
        self.basis = np.pad(basis, ((0, 1), (0, 1)))
        self.basis[-1, -1] = 0.2  # The trend's scale moves every logit at once, so it must learn more slowly.
        self.shapes = (width, units), (width + units, self.basis.shape[1])
        self.split = width * units
        self.size = self.split + (width + units) * self.basis.shape[1]

    def network(self, vector: Floats) -> Network:
        head = vector[self.split :].reshape(self.shapes[1]) @ self.basis.T
        return Network(vector[: self.split].reshape(self.shapes[0]), head)

    def gradient(self, vector: Floats, batch: Examples) -> Floats:
        """The gradient of the batch's mean cross-entropy."""
        network, width = self.network(vector), self.shapes[0][0]
        hidden, logits = batch.forward(network)
        errors = softmax(logits)
        errors[np.arange(len(errors)), batch.codes] -= 1
        errors = np.vstack([errors.T, (errors * batch.log_lift).sum(axis=1)]) / len(errors)
        hidden_errors = (network.head[width:] @ errors) * (hidden > 0)
        from_inputs = batch.features.T @ np.vstack([hidden_errors, errors]).T
        head = np.vstack([from_inputs[:, len(hidden) :], hidden @ errors.T]) @ self.basis
        return np.concatenate([from_inputs[:, : len(hidden)].ravel(), head.ravel()])


def fit_network(
    rows: Examples, folds: Ints, basis: Floats, settings: NetworkSettings, rng: np.random.Generator
) -> tuple[Network, Floats] | None:
    """An ensemble with one member for each fold, and each row's logits under the member that held the row out.

    None if the networks add nothing to the trend.
    """
    held_out = [folds == fold for fold in range(FOLDS)]
    if not settings.enabled or min(min(part.sum(), (~part).sum()) for part in held_out) < 10:
        return None
    networks, gain, logits = [], 0.0, rows.prior + rows.log_lift
    for part in held_out:
        validation = rows[np.flatnonzero(part)]
        networks.append(_train(rows[np.flatnonzero(~part)], validation, basis, settings, rng))
        gain -= log_likelihoods(logits[part], validation.codes).sum()
        logits[part] = validation.logits(networks[-1])
        gain += log_likelihoods(logits[part], validation.codes).sum()
        # A network that gains nothing would only move values by its own noise.
        if gain < settings.least_gain * len(networks):
            return None
    return _ensemble(networks), logits


def _train(
    training: Examples,
    validation: Examples,
    basis: Floats,
    settings: NetworkSettings,
    rng: np.random.Generator,
) -> Network:
    """The network that does best on the validation rows. Training stops after two checks without progress."""
    networks, scores, stale = [], [-np.inf], 0
    for network in _adam(training, basis, settings, rng):
        score = float(log_likelihoods(validation.logits(network), validation.codes).mean())
        stale = 0 if score > max(scores) + 3e-4 else stale + 1
        networks.append(network)
        scores.append(score)
        if stale == 2 or len(networks) > 40:
            break
    return networks[int(np.argmax(scores[1:]))]


def _ensemble(networks: Sequence[Network]) -> Network:
    """Merge several networks into one wider network, whose logits are the mean of their logits."""
    width = len(networks[0].hidden)
    linear = sum(network.head[:width] for network in networks)
    head = np.vstack([linear, *(network.head[width:] for network in networks)]) / len(networks)
    return Network(np.hstack([network.hidden for network in networks]), head)


def _adam(
    training: Examples, basis: Floats, settings: NetworkSettings, rng: np.random.Generator
) -> Iterator[Network]:
    """Yields the running average of the weights, at the start and then about once an epoch."""
    rows, width = training.features.shape
    parameters = FlatParameters(width, basis.astype(np.float32), settings.hidden_units)
    vector = np.zeros(parameters.size, np.float32)
    vector[: parameters.split] = rng.normal(
        0, 1 / np.sqrt((training.features**2).sum() / rows), parameters.split
    )
    average, first_moment, second_moment = vector.copy(), np.zeros_like(vector), np.zeros_like(vector)
    size, starts, steps_a_check = (
        min(_BATCH_ROWS, rows),
        list[int](),
        int(np.clip(rows // _BATCH_ROWS, 8, 60)),
    )
    # A batch is a run of rows that were shuffled once, since gathering them anew takes as long as the step does. The
    # logits are stored by code, which makes sums over the codes faster.
    shuffled = training[np.resize(rng.permutation(rows), rows + size)]
    by_code = np.asfortranarray
    shuffled = Examples(
        shuffled.features, by_code(shuffled.log_lift), by_code(shuffled.prior), by_code(shuffled.codes)
    )
    for step in count(1):
        if (step - 1) % steps_a_check == 0:
            if not np.isfinite(average).all():
                raise FairmapError("Training diverged, so no map was made. Try another `random_state`.")
            yield parameters.network(average.copy())
        starts = starts or ((rng.integers(rows) + size * rng.permutation(rows // size)) % rows).tolist()
        start = starts.pop()
        gradient = (
            parameters.gradient(vector, shuffled[start : start + size])
            + settings.weight_decay / rows * vector
        )
        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.01 * (gradient**2 - second_moment)
        # The first moment's bias is left in as a warm-up. The large epsilon slows the weights of rare codes.
        rate = settings.learning_rate * (1 - 0.99**step) ** 0.5
        vector -= rate * first_moment / (np.sqrt(second_moment) + 1e-4)
        average += max(1 / steps_a_check, 3 / (step + 2)) * (vector - average)
