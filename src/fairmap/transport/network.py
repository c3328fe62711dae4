"""The weights of the small neural network in a conditional model, and the softmax that turns logits into shares."""

import numpy as np

from fairmap.arrays import Floats
from fairmap.stored import stored


def softmax(logits: Floats) -> Floats:
    """Return the softmax over the last axis.

    Unlike SciPy's, it puts a floor under the logits. Without one it would make subnormal numbers, on which arithmetic
    is very slow in single precision.
    """
    floor = -20 if logits.dtype == np.float32 else -300
    weights = logits - logits.max(axis=-1, keepdims=True)
    np.exp(np.maximum(weights, floor, out=weights), out=weights)
    weights /= weights.sum(axis=-1, keepdims=True)
    return weights


@stored("network")
class Network:
    """One hidden ReLU layer with a skip connection: ``outputs = concat(x, relu(x @ hidden)) @ head``.

    There is one output for each code's logit. The last output, s, multiplies the trend's logits by 1 + s in that row.
    """

    hidden: Floats  # Shape (n_features, n_units).
    head: Floats  # Shape (n_features + n_units, n_codes + 1).
