"""Networks as lists of arrays, with one forward pass for NumPy and for JAX."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from fairmap.methods.adversarial.losses import Array

Layers = list[list[Array]]  # each is a matrix and a bias


def new_layers(widths: Sequence[int], rng: np.random.Generator, last_scale: float = 1) -> Layers:
    layers = [[rng.normal(0, (2 / a) ** 0.5, (a, b)), np.zeros(b)] for a, b in pairwise(widths)]
    layers[-1][0] *= last_scale
    return [[part.astype(np.float32) for part in layer] for layer in layers]


def bend(values: Array) -> Array:
    """The leaky rectifier."""
    return 0.6 * values + 0.4 * abs(values)


def forward(layers: Layers, values: Array) -> Array:
    for k, (matrix, bias) in enumerate(layers):
        values = (bend(values) if k else values) @ matrix + bias
    return values


def sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * values.__array_namespace__().tanh(values / 2)
