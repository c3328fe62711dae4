"""The generator G: how it sees a row, what it gives back, and how that becomes cells again."""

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
    rows: Array  # what each row becomes if it moves
    gate: Array  # the probability that it does


@stored("typed_decoder")
class TypedDecoder:
    """A row is one-hot over every variable's codes, and the generator draws a code for each variable.

    So its output is always a valid row, with no watermark. Gradients pass straight through the draw.
    """

    owner: Ints  # each code's variable
    member: Floats  # codes x variables
    places: Floats  # a bin's rank; categories and blanks stand 2 apart
    basis: Floats  # codes x the features that networks see
    allowed: Floats  # 1 for a code that a cell may move to
    noise: int = 8  # random inputs, which let equal rows part
    stay_logit: float = 4.0  # added for a cell's own code, so that a new generator changes little

    @property
    def uniforms(self) -> int:
        return self.noise + self.member.shape[1]

    def encode(self, variables: Sequence[Variable], values: Floats) -> Floats:
        rows = np.zeros((len(values), len(self.owner)), np.float32)
        np.put_along_axis(rows, encode(variables, values) + self.member.argmax(axis=0), 1, axis=1)
        return rows

    def seen(self, rows: Array) -> Array:
        return rows @ self.basis

    def _away(self, rows: Array) -> Array:
        """Each code's distance from the row's own."""
        present = ((rows * self.places) @ self.member)[:, self.owner]
        return abs(self.places - present).clip(max=1)

    def change(self, rows: Array, generated: Array) -> Array:
        """The mean over variables: 1 for another category, the ranks passed for a number."""
        return (generated * self._away(rows)).sum(axis=1) / self.member.shape[1]

    def generate(
        self,
        layers: Layers,
        rows: Array,
        condition: Array,
        uniforms: Array,
        stop_gradient: Callable[[Array], Array],
    ) -> Output:
        xp, (codes, variables) = rows.__array_namespace__(), self.member.shape
        outputs = forward(
            layers, xp.concat([self.seen(rows), condition, 4 * uniforms[:, : self.noise] - 2], axis=1)
        )
        stay, pull = (outputs[:, codes + k * variables :][:, self.owner] for k in (0, 1))
        logits = outputs[:, :codes] + rows * (stay + self.stay_logit) - self._away(rows) * (3 * pull + 3)
        odds = xp.exp(20 * xp.tanh(logits / 20)) * xp.maximum(self.allowed, rows)
        distributions = odds / (odds @ self.member)[:, self.owner]
        # Each variable's distribution sums to 1, so one running total serves them all.
        passed = (
            xp.cumsum(stop_gradient(distributions), axis=1) - self.owner
            > uniforms[:, self.noise :].clip(1e-4, 1 - 1e-4)[:, self.owner]
        )
        firsts = (((~passed).astype(rows.dtype)) @ self.member + self.member.argmax(axis=0))[:, self.owner]
        drawn = (firsts == xp.arange(codes)).astype(rows.dtype)
        return Output(drawn + (distributions - stop_gradient(distributions)), sigmoid(outputs[:, -1] * 3))

    def decode(
        self, variables: Sequence[Variable], values: Floats, generated: Floats, row_rng: RowGenerator
    ) -> Floats:
        codes = (
            generated @ (self.member * (np.arange(len(self.owner))[:, None] - self.member.argmax(axis=0)))
        ).round()
        return decode(variables, values, codes.astype(int), row_rng)


@stored("plain_decoder", added={"skip": 0.0})
class PlainDecoder:
    """That of Fair Mapping: numbers scaled from 0 to 1, categories one-hot, and a sigmoid for each."""

    owner: Ints
    free: Floats  # 0 for a fixed variable's entries
    # Times the input less a half, this is added to the logits, so that a new generator changes little.
    skip: float = 4.0

    uniforms = 0

    def encode(self, variables: Sequence[Variable], values: Floats) -> Floats:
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
        """The L1 norm of Fair Mapping's equation 12, over the number of variables."""
        return abs(generated - rows).sum(axis=1) / (self.owner[-1] + 1)

    def generate(
        self,
        layers: Layers,
        rows: Array,
        condition: Array,
        uniforms: Array,
        stop_gradient: Callable[[Array], Array],
    ) -> Output:
        xp = rows.__array_namespace__()
        generated = sigmoid(forward(layers, xp.concat([rows, condition], axis=1)) + self.skip * (rows - 0.5))
        return Output(rows + self.free * (generated - rows), xp.ones(len(rows)))

    def decode(
        self, variables: Sequence[Variable], values: Floats, generated: Floats, row_rng: RowGenerator
    ) -> Floats:
        result = values.copy()
        for j, variable in enumerate(variables):
            encoder, outputs = variable.encoder, generated[:, self.owner == j]
            if variable.fixed:
                continue
            if isinstance(encoder, Discretiser):
                number = encoder.snap(encoder.support[0] + outputs[:, 0] * np.ptp(encoder.support))
                result[:, j] = np.where((outputs[:, 1] > 0.5) & (variable.blank_share > 0), np.nan, number)
            else:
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
    decoder: Decoder
    layers: Layers
    gated: bool  # a row may stay exactly as it is
    conditions: int  # the groups that it may be told of; 0 for none
    told_group: int | None  # None for each row's own
    spares_privileged: bool

    @property
    def needs_groups(self) -> bool:
        return self.spares_privileged or (self.conditions > 0 and self.told_group is None)

    def apply(self, batch: Batch) -> Floats:
        mapped, moving = batch.values.copy(), batch.groups >= self.spares_privileged
        batch = batch[moving]
        # In double precision, so that the size of a batch cannot tip a draw.
        rows, row_rng = self.decoder.encode(batch.variables, batch.values).astype(float), batch.row_rng
        uniforms = np.array([row_rng.uniform("noise", k) for k in range(self.decoder.uniforms)]).T
        told = batch.groups if self.told_group is None else np.full_like(batch.groups, self.told_group)
        condition = (told[:, None] == np.arange(self.conditions)).astype(float)
        output = self.decoder.generate(self.layers, rows, condition, uniforms, lambda values: values)
        stays = (row_rng.uniform("gate") > output.gate) & self.gated
        generated = np.where(stays[:, None], rows, output.rows)
        mapped[moving] = self.decoder.decode(batch.variables, batch.values, generated, row_rng)
        return mapped
