"""Untrained networks, and the decoder that gives a generator its shape."""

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
    """He et al.'s initialisation. A small `last_scale` starts the outputs near zero."""
    layers = [[rng.normal(0, (2 / a) ** 0.5, (a, b)), np.zeros(b)] for a, b in pairwise(widths)]
    layers[-1][0] *= last_scale
    return [[part.astype(np.float32) for part in layer] for layer in layers]


def new_generator(decoder: Decoder, conditions: int, hidden: int, rng: np.random.Generator) -> Layers:
    if isinstance(decoder, PlainDecoder):
        return new_layers([len(decoder.owner) + conditions, hidden, hidden, len(decoder.owner)], rng, 0.3)
    (codes, variables), inputs = decoder.member.shape, decoder.basis.shape[1] + conditions + decoder.noise
    # A logit for each code, two for each variable on staying put or near, and one for the gate.
    return new_layers([inputs, hidden, hidden, codes + 2 * variables + 1], rng, 0.05)


def typed_decoder(variables: Sequence[Variable], values: Floats) -> TypedDecoder:
    encoders, codes = [variable.encoder for variable in variables], encode(variables, values)
    _check_width(sum(encoder.size for encoder in encoders))
    owner = np.repeat(np.arange(len(encoders)), [encoder.size for encoder in encoders])
    shares = [
        np.bincount(column, minlength=e.size) / len(codes)
        for e, column in zip(encoders, codes.T, strict=True)
    ]
    places = [np.r_[middles(e), 2] if isinstance(e, Discretiser) else 2 * np.arange(e.size) for e in encoders]
    allowed = [(share > 0) & (not variable.fixed) for share, variable in zip(shares, variables, strict=True)]
    parts = (
        np.eye(len(encoders))[owner],
        np.concatenate(places),
        block_diag(*map(input_basis, encoders, shares)),
    )
    member, ranks, basis, may_take = (part.astype(np.float32) for part in (*parts, np.concatenate(allowed)))
    return TypedDecoder(owner, member, ranks, basis, may_take)


def plain_decoder(variables: Sequence[Variable]) -> PlainDecoder:
    widths = [2 if isinstance(v.encoder, Discretiser) else v.encoder.size for v in variables]
    _check_width(sum(widths))
    owner = np.repeat(np.arange(len(variables)), widths)
    return PlainDecoder(owner, np.array([not variable.fixed for variable in variables], np.float32)[owner])


def _check_width(codes: int) -> None:
    if codes > MOST_GENERATED_CODES:
        raise FairmapError(
            f"The columns make {codes:,} codes, and the adversarial methods' limit is {MOST_GENERATED_CODES:,}. "
            "Drop some columns, or use the blind method."
        )
