"""Create untrained networks, and the decoders that define a generator's inputs and outputs."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy.linalg import block_diag

from fairmap.arrays import Floats
from fairmap.encoding.bases import input_basis, middles
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable, encode
from fairmap.limits import MOST_GENERATED_CODES
from fairmap.messages import FairmapError
from fairmap.transport.generator import Decoder, PlainDecoder, TypedDecoder
from fairmap.transport.layers import Layers


def new_layers(widths: Sequence[int], rng: np.random.Generator, last_scale: float = 1) -> Layers:
    """Return layers with He initialisation. `widths` lists the sizes from the input to the output.

    The last layer's weights are multiplied by `last_scale`. A small value makes the outputs start near zero.
    """
    layers = [
        [rng.normal(0, (2 / fan_in) ** 0.5, (fan_in, fan_out)), np.zeros(fan_out)]
        for fan_in, fan_out in pairwise(widths)
    ]
    layers[-1][0] *= last_scale
    return [[part.astype(np.float32) for part in layer] for layer in layers]


def new_generator(decoder: Decoder, conditions: int, hidden: int, rng: np.random.Generator) -> Layers:
    """Return a generator with two layers of `hidden` units, and `conditions` extra inputs for a one-hot group."""
    if isinstance(decoder, PlainDecoder):
        return new_layers([len(decoder.owner) + conditions, hidden, hidden, len(decoder.owner)], rng, 0.3)
    (codes, variables), inputs = decoder.member.shape, decoder.basis.shape[1] + conditions + decoder.noise
    # The outputs are a logit for each code, two terms for each variable (which favour the current code and the codes
    # near it), and one logit for whether the row is changed at all.
    return new_layers([inputs, hidden, hidden, codes + 2 * variables + 1], rng, 0.05)


def typed_decoder(variables: Sequence[Variable], values: Floats) -> TypedDecoder:
    """Build the default decoder from the training `values`, which have shape (n_rows, n_variables).

    The generator may only move a value to a code that occurs in training, and may not change a fixed variable.
    """
    encoders, codes = [variable.encoder for variable in variables], encode(variables, values)
    _check_width(sum(encoder.size for encoder in encoders))
    owner = np.repeat(np.arange(len(encoders)), [encoder.size for encoder in encoders])
    shares = [
        np.bincount(column, minlength=encoder.size) / len(codes)
        for encoder, column in zip(encoders, codes.T, strict=True)
    ]
    places = [
        np.r_[middles(encoder), 2] if isinstance(encoder, Discretiser) else 2 * np.arange(encoder.size)
        for encoder in encoders
    ]
    allowed = [(share > 0) & (not variable.fixed) for share, variable in zip(shares, variables, strict=True)]
    parts = (
        np.eye(len(encoders))[owner],
        np.concatenate(places),
        block_diag(*map(input_basis, encoders, shares)),
    )
    member, ranks, basis, may_take = (part.astype(np.float32) for part in (*parts, np.concatenate(allowed)))
    return TypedDecoder(owner, member, ranks, basis, may_take)


def plain_decoder(variables: Sequence[Variable]) -> PlainDecoder:
    """Build the paper's decoder. A number takes two entries: its scaled value, and an indicator for a blank."""
    widths = [2 if isinstance(v.encoder, Discretiser) else v.encoder.size for v in variables]
    _check_width(sum(widths))
    owner = np.repeat(np.arange(len(variables)), widths)
    return PlainDecoder(owner, np.array([not variable.fixed for variable in variables], np.float32)[owner])


def _check_width(codes: int) -> None:
    if codes > MOST_GENERATED_CODES:
        raise FairmapError(
            f"The table is too wide for the adversarial methods: its columns have {codes:,} categories and bins in "
            f"all, and the limit is {MOST_GENERATED_CODES:,}. Leave out some columns with `drop`, or use the blind "
            "method."
        )
