"""Fit the chain of conditionals, keeping only the differences between groups that the rows support."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.encoding.bases import input_basis, normal_scores, output_basis, shift_bases
from fairmap.encoding.dataset import Dataset
from fairmap.encoding.discretiser import Ladder
from fairmap.encoding.variables import Variable, encode
from fairmap.messages import tracked
from fairmap.models.calibration import calibrated
from fairmap.models.offsets import fit_offsets
from fairmap.models.structure import choose_parents, coarse_codes, never_together, walking_order
from fairmap.table.people import once_per_person
from fairmap.transport.chain import Chain
from fairmap.transport.conditional import NEVER, Conditional, Trend, exclusions, features
from fairmap.transport.network import Examples, Network, distilled, log_likelihoods, train
from fairmap.transport.trend import Noise, ridge

MOST_ROWS = 100_000
_FOLDS = 6
_SHORT = 4000  # rows, too few to teach one network an ensemble's laws
_ENSEMBLE_CELLS = 1_600_000  # a smaller table affords more networks, each stopped on another fold
_MOST_SLOPES = 150
_LEAST_Z = 2.0
_LEAST_GAIN = 2.0  # nats a fold; early stopping alone gains about one


@dataclass(frozen=True)
class _Rows:
    variables: Sequence[Variable]
    codes: Ints
    groups: Ints
    bases: list[Floats]
    folds: Ints
    coarse: Ints

    def __getitem__(self, rows: Mask) -> "_Rows":
        codes = np.asfortranarray(self.codes[rows])
        return _Rows(
            self.variables, codes, self.groups[rows], self.bases, self.folds[rows], self.coarse[rows]
        )

    @property
    def size(self) -> int:
        return int(self.groups.max()) + 1


def fit_chain(sample: Dataset, rng: np.random.Generator) -> Chain:
    sample = sample.at_most(MOST_ROWS, rng)
    variables, groups = sample.variables, sample.groups
    codes = np.asfortranarray(encode(variables, sample.values))
    bases = [
        input_basis(variable.coder, np.bincount(codes[:, j], minlength=variable.coder.size) / len(codes))
        for j, variable in enumerate(variables)
    ]
    first, person = np.unique(sample.people, return_index=True, return_inverse=True)[1:]
    folds = np.empty(len(first), int)
    folds[np.lexsort([rng.random(len(first)), groups[first]])] = np.arange(len(first)) % _FOLDS
    constant: Mask = ~np.array(differs(sample.values, sample.values[first[person]]).any(axis=0))
    every_row = _Rows(variables, codes, groups, bases, folds[person], coarse_codes(variables, codes))
    one_a_person = every_row[once_per_person(sample.people, groups)]
    order = walking_order(variables, codes, groups, constant)
    fitted = []
    for j in tracked("Fitting", [j for j in order if not variables[j].fixed and np.ptp(codes[:, j])]):
        earlier = order[: order.index(j)]
        rows = one_a_person if constant[[*earlier, j]].all() else every_row
        fitted.append(_fit_link(rows, j, earlier, choose_parents(j, earlier, rows.coarse, rows.groups), rng))

    # Among many variables a few differ by chance. If that is all there is, nothing should move.
    evidence = np.array([nats[1:] for _, nats in fitted]).ravel()
    if np.logaddexp(np.log(0.85), np.log(0.15) + evidence - 1).sum() < 2:
        return Chain(bases, [])
    chain = calibrated(Chain(bases, [link for link, _ in fitted]), variables, codes, groups, rng)
    links: list[Conditional] = []
    for link in chain.links:
        if link.differs.any() or {other.variable for other in links} & set(link.sources):
            links.append(link)
    return Chain(bases, links)


def _fit_link(
    rows: _Rows, j: int, earlier: list[int], parents: list[int], rng: np.random.Generator
) -> tuple[Conditional, Floats]:
    """The variable's conditional, and the evidence that each group's differs from group 0's."""
    coder, codes, groups = rows.variables[j].coder, rows.codes[:, j], rows.groups
    counts = np.bincount(codes, minlength=coder.size)
    overall = np.where(counts > 0, np.log(np.maximum(counts, 1) / len(codes)), 20 * NEVER)
    absent = NEVER * never_together(groups, codes, (rows.size, coder.size))
    tables = {i: never_together(rows.codes[:, i], codes, (len(rows.bases[i]), coder.size)) for i in parents}
    excluded = {i: table for i, table in tables.items() if table[:, counts > 0].any()}
    trend, centres = (
        _fit_trend(rows, j, coder, earlier, parents) if isinstance(coder, Ladder) else (None, None)
    )
    centres = np.zeros(len(codes)) if centres is None else centres
    prior = (overall + absent[groups] + exclusions(excluded, rows.codes)).astype(np.float32)

    def examples(read: Ints) -> Examples:
        shifted = centres + (trend.intercepts[read] - trend.intercepts[groups] if trend else 0)
        lift = trend.noise.lift(shifted) if trend else np.zeros_like(prior)
        inputs = features(rows.bases, parents, rows.codes, read, rows.size, shifted)
        return Examples(inputs.astype(np.float32), lift.astype(np.float32), prior, codes)

    views = {True: examples(groups), False: examples(np.zeros_like(groups))}
    logits: dict[bool, Floats] = {aware: view.lift + view.prior for aware, view in views.items()}
    network, held = None, np.full(len(codes), True)
    if parents and len(codes) >= 5 * _FOLDS:
        network, held = _cross_fit(views, logits, rows.folds, output_basis(coder), rows.codes.size, rng)

    # The group always shifts the logits. It also reaches the network only if held-out rows gain by that.
    shifts = {
        aware: fit_offsets(logits[aware], codes, groups, output_basis(coder), shift_bases(coder))
        for aware in views
    }
    scores = {
        aware: log_likelihoods(logits[aware] + shifts[aware][0][groups], codes)[held] for aware in views
    }
    gains = scores[True] - scores[False]
    z = gains.sum() / np.sqrt((gains**2).sum() + 1e-9)
    reads_group = bool(z > _LEAST_Z and gains.sum() > 2)
    offsets, evidence = shifts[reads_group][0], shifts[False][1]
    offsets = offsets + overall + np.where(counts > 0, absent, 0)
    evidence = (
        np.maximum(evidence, z**2 / 2 - 2 if reads_group else 0)
        + (absent != absent[0])[:, counts > 0].any(axis=1) * 8
    )
    return Conditional(j, parents, trend, network, reads_group, offsets, excluded, counts > 0), evidence


def _cross_fit(
    views: dict[bool, Examples],
    logits: dict[bool, Floats],
    folds: Ints,
    basis: Floats,
    cells: int,
    rng: np.random.Generator,
) -> tuple[Network | None, Mask]:
    """Train on each of a few folds' complements, and put their held-out logits in `logits`."""
    is_short = len(folds) <= _SHORT
    members = _FOLDS if is_short else int(np.clip(_ENSEMBLE_CELLS // cells, 1, 4))
    parts = [np.flatnonzero(folds == fold) for fold in range(members)]
    networks, gain, rows = [], 0.0, views[True]
    for fold, part in enumerate(parts):
        networks.append(train(rows[np.flatnonzero(folds != fold)], rows[part], basis, rng))
        plain = log_likelihoods(logits[True][part], rows.codes[part])
        gain += (log_likelihoods(rows[part].logits(networks[-1]), rows.codes[part]) - plain).sum()
        # A network that adds nothing to the trend would only move cells by its own noise.
        if fold >= min(1, len(parts) - 1) and gain < _LEAST_GAIN * (fold + 1):
            return None, np.full(len(folds), True)
    network = Network.mean(networks)
    if not is_short and members > 1:
        network = distilled(network, rows, basis, rng)
    for aware, view in views.items():
        logits[aware] = view.logits(network)
        for member, part in zip(networks, parts, strict=True):
            logits[aware][part] = view[part].logits(member)
    return network, folds < len(parts)


def _fit_trend(
    rows: _Rows, j: int, ladder: Ladder, earlier: list[int], parents: list[int]
) -> tuple[Trend | None, Floats | None]:
    """The trend and its leave-one-out centres, if it says anything of the variable."""
    filled = np.flatnonzero(rows.codes[:, j] < ladder.bins)
    if ladder.bins < 5 or len(filled) < 30 or not earlier:
        return None, None
    codes, marks = rows.codes[filled], np.eye(rows.size)[rows.groups[filled]]
    scores = normal_scores(ladder)[codes[:, j]]
    blocks = {i: rows.bases[i][:, :1] for i in earlier if isinstance(rows.variables[i].coder, Ladder)}
    if len(blocks) > _MOST_SLOPES:
        strength = {i: abs(block[codes[:, i], 0] @ scores) for i, block in blocks.items()}
        blocks = {i: blocks[i] for i in sorted(strength, key=lambda i: -strength[i])[:_MOST_SLOPES]}
    blocks |= {i: rows.bases[i] for i in parents if not isinstance(rows.variables[i].coder, Ladder)}
    if not blocks:
        return None, None
    weights, intercepts, left_out = ridge(
        np.hstack([b[codes[:, i]] for i, b in blocks.items()]), marks, scores
    )
    unexplained = scores - marks @ (marks.T @ scores / np.maximum(marks.sum(axis=0), 1))
    if ((scores - left_out) ** 2).sum() > 0.98 * (unexplained**2).sum():
        return None, None
    parts = np.split(weights, np.cumsum([block.shape[1] for block in blocks.values()])[:-1])
    slopes: dict[int, Floats] = {
        i: block @ part for (i, block), part in zip(blocks.items(), parts, strict=True)
    }
    trend = Trend(Noise.learn(ladder.edges, left_out, codes[:, j]), slopes, intercepts)
    centres = trend.centres(rows.codes, rows.groups)
    centres[filled] = left_out
    return trend, centres
