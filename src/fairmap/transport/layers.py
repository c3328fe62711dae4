"""Networks as lists of arrays, with one forward pass for NumPy and for JAX."""

from fairmap.arrays import Array

Layers = list[list[Array]]  # each is a matrix and a bias


def leaky_relu(values: Array) -> Array:
    """With a slope of 0.2 below zero."""
    return 0.6 * values + 0.4 * abs(values)


def forward(layers: Layers, values: Array) -> Array:
    for k, (matrix, bias) in enumerate(layers):
        values = (leaky_relu(values) if k else values) @ matrix + bias
    return values


def sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * values.__array_namespace__().tanh(values / 2)
