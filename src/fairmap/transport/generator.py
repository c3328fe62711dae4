"""The generator network of the adversarial methods, and the step that applies it.

A *decoder* defines how a row is encoded for the network, and how the network's output becomes a row again. The methods
that training calls accept both NumPy and JAX arrays.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from fairmap.arrays import Array, Floats, Ints
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable, decode, encode
from fairmap.randomness import RowGenerator
from fairmap.stored import stored
from fairmap.transport.layers import Layers, forward, sigmoid
from fairmap.transport.step import Batch, Step


class Output(NamedTuple):
    rows: Array  # shape (n_rows, width): the encoded row that each input becomes if it is changed
    gate: Array  # shape (n_rows,): the probability that the row is changed at all


@stored("typed_decoder")
class TypedDecoder:
    """Encodes every variable one-hot, and lets the generator draw one code for each variable.

    The output is therefore always a valid row, with no numerical artefact that would mark it as generated. Gradients
    pass through the draw by the straight-through estimator. Below, n_codes counts the codes of all variables.
    """

    owner: Ints  # shape (n_codes,): the index of the variable that each code belongs to
    member: Floats  # shape (n_codes, n_variables): `owner`, one-hot encoded
    # Shape (n_codes,): each code's position, for measuring distances, which are capped at 1. A bin lies at its middle
    # rank. Categories and blanks lie far enough from the other codes to reach the cap.
    places: Floats
    basis: Floats  # shape (n_codes, n_features): the features by which the networks see each code
    allowed: Floats  # shape (n_codes,): 1 if a value may move to the code, and otherwise 0
    noise: int = 8  # the number of random inputs, which let equal rows get different outputs
    # Added to the logit of a value's current code, so that an untrained generator changes little.
    stay_logit: float = 4.0

    @property
    def uniforms(self) -> int:
        """How many uniform random numbers a row needs: the noise inputs, and one draw for each variable."""
        return self.noise + self.member.shape[1]

    def encode(self, variables: Sequence[Variable], values: Floats) -> Floats:
        """Turn `values` with shape (n_rows, n_variables) into one-hot rows with shape (n_rows, n_codes)."""
        rows = np.zeros((len(values), len(self.owner)), np.float32)
        np.put_along_axis(rows, encode(variables, values) + self.member.argmax(axis=0), 1, axis=1)
        return rows

    def seen(self, rows: Array) -> Array:
        """Return the features that the networks take as input, with shape (n_rows, n_features)."""
        return rows @ self.basis

    def _code_distances(self, rows: Array) -> Array:
        """Return each code's distance from the row's current code of that variable: shape (n_rows, n_codes)."""
        present = ((rows * self.places) @ self.member)[:, self.owner]
        return abs(self.places - present).clip(max=1)

    def change(self, rows: Array, generated: Array) -> Array:
        """Return each row's mean change per variable: 1 for a new category, and the change in rank for a number."""
        return (generated * self._code_distances(rows)).sum(axis=1) / self.member.shape[1]

    def generate(
        self,
        layers: Layers,
        rows: Array,
        condition: Array,
        uniforms: Array,
        stop_gradient: Callable[[Array], Array],
    ) -> Output:
        """Run the generator `layers` on one-hot `rows`, and draw a new code for every variable.

        `rows` has shape (n_rows, n_codes). `condition` is the one-hot group that the generator is conditioned on, and
        has no columns if there is none. `uniforms` has shape (n_rows, self.uniforms). `stop_gradient` is JAX's function
        in training, and the identity otherwise. Returns the new one-hot rows and the gate.
        """
        xp = rows.__array_namespace__()
        n_codes, n_variables = self.member.shape
        outputs = forward(
            layers, xp.concat([self.seen(rows), condition, 4 * uniforms[:, : self.noise] - 2], axis=1)
        )
        # The network's outputs are, in order: a logit for each code, a `stay` for each variable, a `pull` for each
        # variable, and the gate. `stay` raises the logit of the row's current code, and `pull` lowers the logits of the
        # codes far from it. The gate sets the probability that the row is changed at all.
        stay, pull = (outputs[:, n_codes + k * n_variables :][:, self.owner] for k in (0, 1))
        distances = self._code_distances(rows)
        logits = outputs[:, :n_codes] + rows * (stay + self.stay_logit) - distances * (3 * pull + 3)
        # tanh bounds the logits, so that exp cannot overflow. The current code is always allowed.
        odds = xp.exp(20 * xp.tanh(logits / 20)) * xp.maximum(self.allowed, rows)
        distributions = odds / (odds @ self.member)[:, self.owner]
        # Inverse-CDF sampling for all variables at once. Each variable's distribution sums to 1, so the cumulative sum
        # over all codes, minus the variable's index, is that variable's CDF.
        passed = (
            xp.cumsum(stop_gradient(distributions), axis=1) - self.owner
            > uniforms[:, self.noise :].clip(1e-4, 1 - 1e-4)[:, self.owner]
        )
        drawn_codes = (~passed).astype(rows.dtype) @ self.member + self.member.argmax(axis=0)
        drawn = (drawn_codes[:, self.owner] == xp.arange(n_codes)).astype(rows.dtype)
        return Output(drawn + (distributions - stop_gradient(distributions)), sigmoid(outputs[:, -1] * 3))

    def decode(
        self, variables: Sequence[Variable], values: Floats, generated: Floats, row_rng: RowGenerator
    ) -> Floats:
        """Turn `generated` one-hot rows into values with shape (n_rows, n_variables), given the original `values`."""
        codes = (
            generated @ (self.member * (np.arange(len(self.owner))[:, None] - self.member.argmax(axis=0)))
        ).round()
        return decode(variables, values, codes.astype(int), row_rng)


@stored("plain_decoder", added={"skip": 0.0})
class PlainDecoder:
    """The encoding of the Fair Mapping paper, with a sigmoid output for every entry.

    A number is scaled to [0, 1] and followed by an indicator for a blank. A category is one-hot encoded. The methods
    have the same meaning as those of `TypedDecoder`.
    """

    owner: Ints  # shape (n_entries,): the index of the variable that each entry belongs to
    free: Floats  # shape (n_entries,): 0 for the entries of a fixed variable, and otherwise 1
    # The strength of a skip connection: skip * (input - 0.5) is added to the logits, so that an untrained generator
    # changes little.
    skip: float = 4.0

    uniforms = 0  # this generator needs no random numbers

    def encode(self, variables: Sequence[Variable], values: Floats) -> Floats:
        """Turn `values` with shape (n_rows, n_variables) into scaled rows with shape (n_rows, n_entries)."""
        blocks = []
        for encoder, column in zip((variable.encoder for variable in variables), values.T, strict=True):
            if isinstance(encoder, Discretiser):
                blocks += [
                    np.nan_to_num((column - encoder.support[0]) / (np.ptp(encoder.support) or 1)),
                    np.isnan(column),
                ]
            else:
                blocks.append(np.eye(encoder.size)[encoder.code(column)])
        return np.column_stack(blocks).astype(np.float32)

    def seen(self, rows: Array) -> Array:
        return rows

    def change(self, rows: Array, generated: Array) -> Array:
        """Return each row's L1 change (equation 12 of Fair Mapping), divided by the number of variables."""
        return abs(generated - rows).sum(axis=1) / (self.owner[-1] + 1)

    def generate(
        self,
        layers: Layers,
        rows: Array,
        condition: Array,
        uniforms: Array,
        stop_gradient: Callable[[Array], Array],
    ) -> Output:
        """Run the generator `layers` on `rows`, and return new rows of the same shape, with a gate of 1."""
        xp = rows.__array_namespace__()
        generated = sigmoid(forward(layers, xp.concat([rows, condition], axis=1)) + self.skip * (rows - 0.5))
        return Output(rows + self.free * (generated - rows), xp.ones(len(rows)))

    def decode(
        self, variables: Sequence[Variable], values: Floats, generated: Floats, row_rng: RowGenerator
    ) -> Floats:
        """Turn `generated` rows, with shape (n_rows, n_entries), into values with shape (n_rows, n_variables).

        A number is scaled back, and snapped to a value that its column can hold. A category takes the possible code
        with the highest output. Fixed variables keep their original `values`.
        """
        result = values.copy()
        for j, variable in enumerate(variables):
            encoder, outputs = variable.encoder, generated[:, self.owner == j]
            if variable.fixed:
                continue
            if isinstance(encoder, Discretiser):
                number = encoder.snap(encoder.support[0] + outputs[:, 0] * np.ptp(encoder.support))
                result[:, j] = np.where((outputs[:, 1] > 0.5) & (variable.blank_share > 0), np.nan, number)
            else:
                # In code order: the frequent categories, the tail, the rare code and the blank. The outputs lie between
                # 0 and 1, so adding this mask makes a possible code win.
                possible = np.r_[
                    np.full(encoder.tail, True),
                    len(encoder.tail_counts) > 0,
                    not encoder.tail,
                    variable.blank_share > 0,
                ]
                result[:, j] = encoder.recode(
                    values[:, j], (outputs + possible).argmax(axis=1), row_rng.fork("value", j)
                )
        return result


Decoder = TypedDecoder | PlainDecoder


@stored("generate", version=1)
class Generate(Step):
    """Map the rows with a trained generator."""

    decoder: Decoder
    layers: Layers  # a (matrix, bias) pair for each layer
    gated: bool  # whether the generator's gate may leave a row exactly as it is
    conditions: int  # the width of the generator's one-hot group input, or 0 if it has no such input
    told_group: int | None  # the group that is fed to that input, or None to feed each row's actual group
    spares_privileged: bool  # whether privileged rows stay unchanged

    @property
    def needs_groups(self) -> bool:
        return self.spares_privileged or (self.conditions > 0 and self.told_group is None)

    def apply(self, batch: Batch) -> Floats:
        """Return the generated values, with shape (n_rows, n_variables)."""
        mapped = batch.values.copy()
        moving = batch.groups >= (1 if self.spares_privileged else 0)
        batch = batch[moving]
        # Rounding errors depend on the size of the batch. In double precision they are too small to alter a draw.
        rows = self.decoder.encode(batch.variables, batch.values).astype(float)
        row_rng = batch.row_rng
        uniforms = np.array([row_rng.uniform("noise", k) for k in range(self.decoder.uniforms)]).T
        input_groups = (
            batch.groups if self.told_group is None else np.full_like(batch.groups, self.told_group)
        )
        condition = (input_groups[:, None] == np.arange(self.conditions)).astype(float)
        output = self.decoder.generate(self.layers, rows, condition, uniforms, lambda values: values)
        stays = (row_rng.uniform("gate") > output.gate) & self.gated
        generated = np.where(stays[:, None], rows, output.rows)
        mapped[moving] = self.decoder.decode(batch.variables, batch.values, generated, row_rng)
        return mapped
