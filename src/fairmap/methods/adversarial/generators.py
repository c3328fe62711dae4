"""The generator G: how it sees a row, what it gives back, and how that becomes cells again."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fairmap.arrays import Floats, Ints
from fairmap.encoding.bases import input_basis, middles
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.variables import Variable, decode, encode
from fairmap.messages import FairmapError
from fairmap.methods.adversarial.layers import Layers, forward, new_layers, sigmoid
from fairmap.methods.adversarial.losses import Array
from fairmap.randomness import Draws
from fairmap.stored import stored

NOISE = 8
_MOST_CODES = 6000
_STAY = 4.0  # a new generator's logit for a cell's own code


class Output(NamedTuple):
    rows: Array  # what each row becomes if it moves
    gate: Array  # the probability that it does


def _check_width(codes: int) -> None:
    if codes > _MOST_CODES:
        raise FairmapError(
            f"The columns make {codes:,} codes, and the adversarial methods' limit is {_MOST_CODES:,}. "
            "Drop some columns, or use --method blind."
        )


@stored
class TypedDecoder:
    """A row is one-hot over every variable's codes, and the generator draws a code for each variable.

    So its output is always a valid row, with no watermark. Gradients pass straight through the draw.
    """

    owner: Ints  # each code's variable
    member: Floats  # codes x variables
    places: Floats  # a bin's rank; categories and blanks stand 2 apart
    basis: Floats  # codes x the features that networks see
    allowed: Floats  # 1 for a code that a cell may move to

    @classmethod
    def learn(cls, variables: Sequence[Variable], values: Floats) -> "TypedDecoder":
        coders, codes = [variable.coder for variable in variables], encode(variables, values)
        _check_width(sum(coder.size for coder in coders))
        owner = np.repeat(np.arange(len(coders)), [coder.size for coder in coders])
        shares = [
            np.bincount(own, minlength=c.size) / len(own) for c, own in zip(coders, codes.T, strict=True)
        ]
        places = [np.r_[middles(c), 2] if isinstance(c, Ladder) else 2 * np.arange(c.size) for c in coders]
        allowed = [(own > 0) & (not variable.fixed) for own, variable in zip(shares, variables, strict=True)]
        basis = block_diag(*map(input_basis, coders, shares))
        parts = np.eye(len(coders))[owner], np.concatenate(places), basis, np.concatenate(allowed)
        return cls(owner, *(part.astype(np.float32) for part in parts))

    @property
    def uniforms(self) -> int:
        return NOISE + self.member.shape[1]

    def encode(self, variables: Sequence[Variable], values: Floats) -> Floats:
        rows = np.zeros((len(values), len(self.owner)), np.float32)
        np.put_along_axis(rows, encode(variables, values) + self.member.argmax(axis=0), 1, axis=1)
        return rows

    def seen(self, rows: Array) -> Array:
        return rows @ self.basis

    def new_generator(self, conditions: int, hidden: int, rng: np.random.Generator) -> Layers:
        codes, variables = self.member.shape
        return new_layers(
            [self.basis.shape[1] + conditions + NOISE, hidden, hidden, codes + 2 * variables + 1], rng, 0.05
        )

    def _away(self, rows: Array) -> Array:
        """Each code's distance from the row's own."""
        own = ((rows * self.places) @ self.member)[:, self.owner]
        return abs(self.places - own).clip(max=1)

    def change(self, rows: Array, images: Array) -> Array:
        """The mean over variables: 1 for another category, the ranks passed for a number."""
        return (images * self._away(rows)).sum(axis=1) / self.member.shape[1]

    def generate(
        self, layers: Layers, rows: Array, condition: Array, uniforms: Array, hold: Callable[[Array], Array]
    ) -> Output:
        """`hold` stops the gradient."""
        xp, (codes, variables) = rows.__array_namespace__(), self.member.shape
        outputs = forward(
            layers, xp.concat([self.seen(rows), condition, 4 * uniforms[:, :NOISE] - 2], axis=1)
        )
        stay, pull = (outputs[:, codes + k * variables :][:, self.owner] for k in (0, 1))
        logits = outputs[:, :codes] + rows * (stay + _STAY) - self._away(rows) * (3 * pull + 3)
        odds = xp.exp(20 * xp.tanh(logits / 20)) * xp.maximum(self.allowed, rows)
        laws = odds / (odds @ self.member)[:, self.owner]
        # Each variable's law sums to 1, so one running total serves them all.
        passed = (
            xp.cumsum(hold(laws), axis=1) - self.owner
            > uniforms[:, NOISE:].clip(1e-4, 1 - 1e-4)[:, self.owner]
        )
        firsts = (((~passed).astype(rows.dtype)) @ self.member + self.member.argmax(axis=0))[:, self.owner]
        drawn = (firsts == xp.arange(codes)).astype(rows.dtype)
        return Output(drawn + (laws - hold(laws)), sigmoid(outputs[:, -1] * 3))

    def decode(self, variables: Sequence[Variable], values: Floats, images: Floats, draws: Draws) -> Floats:
        codes = (
            images @ (self.member * (np.arange(len(self.owner))[:, None] - self.member.argmax(axis=0)))
        ).round()
        return decode(variables, values, codes.astype(int), draws)


@stored
class PlainDecoder:
    """The paper's: numbers scaled from 0 to 1, categories one-hot, and a sigmoid for each."""

    owner: Ints
    free: Floats  # 0 for a fixed variable's entries

    uniforms = 0

    @classmethod
    def learn(cls, variables: Sequence[Variable], values: Floats) -> "PlainDecoder":
        owner = np.repeat(
            np.arange(len(variables)), [2 if isinstance(v.coder, Ladder) else v.coder.size for v in variables]
        )
        _check_width(len(owner))
        return cls(owner, np.array([not variable.fixed for variable in variables], np.float32)[owner])

    def encode(self, variables: Sequence[Variable], values: Floats) -> Floats:
        blocks = []
        for coder, column in zip((variable.coder for variable in variables), values.T, strict=True):
            if isinstance(coder, Ladder):
                blocks += [
                    np.nan_to_num((column - coder.knots[0]) / (np.ptp(coder.knots) or 1)),
                    np.isnan(column),
                ]
            else:
                blocks.append(np.eye(coder.size)[coder.code(column)])
        return np.column_stack(blocks).astype(np.float32)

    def seen(self, rows: Array) -> Array:
        return rows

    def new_generator(self, conditions: int, hidden: int, rng: np.random.Generator) -> Layers:
        return new_layers([len(self.owner) + conditions, hidden, hidden, len(self.owner)], rng, 0.3)

    def change(self, rows: Array, images: Array) -> Array:
        """Equation 12's L1 norm, over the number of variables."""
        return abs(images - rows).sum(axis=1) / (self.owner[-1] + 1)

    def generate(
        self, layers: Layers, rows: Array, condition: Array, uniforms: Array, hold: Callable[[Array], Array]
    ) -> Output:
        xp = rows.__array_namespace__()
        images = sigmoid(forward(layers, xp.concat([rows, condition], axis=1)))
        return Output(rows + self.free * (images - rows), xp.ones(len(rows)))

    def decode(self, variables: Sequence[Variable], values: Floats, images: Floats, draws: Draws) -> Floats:
        result = values.copy()
        for j, variable in enumerate(variables):
            coder, own = variable.coder, images[:, self.owner == j]
            if variable.fixed:
                continue
            if isinstance(coder, Ladder):
                number = coder.snap(coder.knots[0] + own[:, 0] * np.ptp(coder.knots))
                result[:, j] = np.where((own[:, 1] > 0.5) & variable.has_blanks, np.nan, number)
            else:
                possible = np.r_[
                    np.full(coder.tail, True), len(coder.tail_counts) > 0, not coder.tail, variable.has_blanks
                ]
                result[:, j] = coder.recode(
                    values[:, j], (own + possible).argmax(axis=1), draws.fork("value", j)
                )
        return result


Decoder = TypedDecoder | PlainDecoder


@stored
class Generator:
    decoder: Decoder
    layers: Layers
    gated: bool
    conditions: int  # the groups that it may be told of; 0 for none

    def images(self, variables: Sequence[Variable], values: Floats, told: Ints, draws: Draws) -> Floats:
        """In double precision, so that the size of a batch cannot tip a draw."""
        rows = self.decoder.encode(variables, values).astype(float)
        uniforms = np.array([draws.uniform("noise", k) for k in range(self.decoder.uniforms)]).T
        condition = (told[:, None] == np.arange(self.conditions)).astype(float)
        output = self.decoder.generate(self.layers, rows, condition, uniforms, lambda held: held)
        stays = (draws.uniform("gate") > output.gate) & self.gated
        return self.decoder.decode(variables, values, np.where(stays[:, None], rows, output.rows), draws)
