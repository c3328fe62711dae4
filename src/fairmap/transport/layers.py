"""Multilayer perceptrons stored as lists of arrays, with a forward pass that works in both NumPy and JAX."""

from fairmap.arrays import Array

Layers = list[list[Array]]  # each layer is [weight matrix, bias vector]


def leaky_relu(values: Array) -> Array:
    """Return x for x >= 0 and 0.2 x otherwise. Writing it with `abs` makes it work in both array libraries."""
    return 0.6 * values + 0.4 * abs(values)


def forward(layers: Layers, values: Array) -> Array:
    """Apply the layers to inputs with shape (n_rows, n_inputs), with a leaky ReLU between consecutive layers."""
    for k, (matrix, bias) in enumerate(layers):
        values = (leaky_relu(values) if k else values) @ matrix + bias
    return values


def sigmoid(values: Array) -> Array:
    return 0.5 + 0.5 * values.__array_namespace__().tanh(values / 2)
