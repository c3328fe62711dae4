"""The small network behind one variable's distribution."""

import numpy as np

from fairmap.arrays import Floats
from fairmap.stored import stored


def softmax(logits: Floats) -> Floats:
    """SciPy's has no floor, and the subnormal numbers that it makes are very slow in single precision."""
    floor = -20 if logits.dtype == np.float32 else -300
    weights = np.exp(np.maximum(logits - logits.max(axis=-1, keepdims=True), floor))
    return weights / weights.sum(axis=-1, keepdims=True)


@stored("network")
class Network:
    """One hidden ReLU layer beside a linear path. The last output scales the trend's log lift, row by row."""

    hidden: Floats  # features x units
    head: Floats  # (features + units) x (codes + 1)
