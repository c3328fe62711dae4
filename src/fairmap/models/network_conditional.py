"""Fit one variable's conditional model: its trend, its network, and each group's offsets."""

import numpy as np

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.bases import output_basis, shift_bases
from fairmap.encoding.discretiser import Discretiser
from fairmap.models.coded_rows import FOLDS, CodedRows
from fairmap.models.context_tables import absent_pairs, interactions, sparse_ties
from fairmap.models.network import Examples, distilled, ensemble_of, log_likelihoods, train_network
from fairmap.models.offsets import fit_offsets
from fairmap.models.slopes import fit_slopes
from fairmap.models.structure import SURELY_ABSENT, never_together
from fairmap.models.trend import fit_trend
from fairmap.transport.network import Network
from fairmap.transport.network_conditional import EXCLUDED_LOGIT, NetworkConditional, group_features

_UNSEEN_LOGIT = 20 * EXCLUDED_LOGIT  # lower than all of a row's excluded pairs together
_FEWEST_ROWS_A_FOLD = 5  # to stop a network early on
_FEWEST_TO_DISTIL = 4000  # rows; a shorter table keeps its whole ensemble
_ENSEMBLE_CELLS, _MOST_MEMBERS = 1_600_000, 4  # a smaller table affords more networks in the same time
_LEAST_GAIN = 2.0  # nats a fold, for a network to be kept; early stopping alone gains about one
_LEAST_Z, _LEAST_NATS = 2.0, 2.0  # held-out gain, for the network to be told the group


def fit_conditional(
    rows: CodedRows, j: int, earlier: list[int], parents: list[int], rng: np.random.Generator
) -> tuple[NetworkConditional, Floats]:
    """Variable j's conditional, and the evidence in nats that each group's differs from group 0's."""
    encoder, codes, groups = rows.variables[j].encoder, rows.codes[:, j], rows.groups
    counts, bases = np.bincount(codes, minlength=encoder.size), {i: rows.bases[i] for i in parents}
    seen = counts > 0
    overall = np.where(seen, np.log(np.maximum(counts, 1) / len(codes)), _UNSEEN_LOGIT)
    absent = EXCLUDED_LOGIT * never_together(groups, codes, (rows.group_count, encoder.size))
    pairs = {i: never_together(rows.codes[:, i], codes, (len(bases[i]), encoder.size)) for i in parents}
    excluded = {i: table for i, table in pairs.items() if table[:, seen].any()}
    exclusions = EXCLUDED_LOGIT * sum(table[rows.codes[:, i]] for i, table in excluded.items())
    prior = (overall + absent[groups] + exclusions).astype(np.float32)
    fitted = fit_trend(rows, j, encoder, earlier, parents) if isinstance(encoder, Discretiser) else None
    trend, centres = fitted or (None, np.zeros(len(codes)))

    ties = sparse_ties(
        rows, j, parents, prior + (trend.residuals.log_lift(centres).astype(np.float32) if trend else 0)
    )
    prior = prior + sum(tie.left_out for tie in ties)

    of_parents = [bases[i].astype(np.float32)[rows.codes[:, i]] for i in parents]

    def examples(told: Ints) -> Examples:
        shifted = centres + (trend.intercepts[told] - trend.intercepts[groups] if trend else 0)
        log_lift = trend.residuals.log_lift(shifted) if trend else np.zeros_like(prior)
        own = np.column_stack([group_features(rows.group_count)[told], shifted]).astype(np.float32)
        return Examples(np.hstack([own, *of_parents]), log_lift.astype(np.float32), prior, codes)

    # Keyed by whether the trend and the network are told the group.
    views = {True: examples(groups), False: examples(np.zeros_like(groups))}
    logits: dict[bool, Floats] = {is_told: view.log_lift + view.prior for is_told, view in views.items()}
    network, held_out = None, np.full(len(codes), True)
    if parents and len(codes) >= _FEWEST_ROWS_A_FOLD * FOLDS:
        network, held_out = _cross_fit(views, logits, rows.folds, output_basis(encoder), rows.codes.size, rng)

    # The group always shifts the logits. It also reaches the network only if held-out rows gain by that.
    shifts, scores = {}, {}
    for is_told in views:
        shifts[is_told] = fit_offsets(
            logits[is_told], codes, groups, output_basis(encoder), shift_bases(encoder)
        )
        scores[is_told] = log_likelihoods(logits[is_told] + shifts[is_told][0][groups], codes)[held_out]
    gains = scores[True] - scores[False]
    z = gains.sum() / np.sqrt((gains**2).sum() + 1e-9)
    reads_group = bool(z > _LEAST_Z and gains.sum() > _LEAST_NATS)
    reached = logits[reads_group] + shifts[reads_group][0][groups].astype(np.float32)
    joint = interactions(rows, j, earlier, reached)
    reached = reached + sum(each.left_out for each in joint)
    slopes, slope_nats = fit_slopes(rows, j, parents, reached)
    offsets = shifts[reads_group][0] + overall + np.where(seen, absent, 0)
    evidence = np.maximum(shifts[False][1], (z**2 - _LEAST_Z**2) / 2 * reads_group)
    evidence += SURELY_ABSENT * (absent != absent[0])[:, seen].any(axis=1)
    evidence = np.maximum(evidence, slope_nats) + sum(
        each.nats for each in ties + joint if each.table.by_group
    )
    tables = [*(each.table for each in ties + joint), *slopes, *absent_pairs(rows, j, earlier, reached)]
    return NetworkConditional(
        j, bases, trend, network, reads_group, offsets, excluded, seen, tables
    ), evidence


def _cross_fit(
    views: dict[bool, Examples],
    logits: dict[bool, Floats],
    folds: Ints,
    basis: Floats,
    cells: int,
    rng: np.random.Generator,
) -> tuple[Network | None, Mask]:
    """Train on each of a few folds' complements. Puts the logits in `logits`, and says which are held out."""
    is_short = len(folds) <= _FEWEST_TO_DISTIL
    members = FOLDS if is_short else int(np.clip(_ENSEMBLE_CELLS // cells, 1, _MOST_MEMBERS))
    parts = [np.flatnonzero(folds == fold) for fold in np.unique(folds)[:members]]
    networks, gain, rows = [], 0.0, views[True]
    if not np.ptp(folds):
        return None, np.full(len(folds), True)
    for k, part in enumerate(parts):
        networks.append(train_network(rows[np.flatnonzero(folds != folds[part[0]])], rows[part], basis, rng))
        plain = log_likelihoods(logits[True][part], rows.codes[part])
        gain += (log_likelihoods(rows[part].logits(networks[-1]), rows.codes[part]) - plain).sum()
        # A network that adds nothing to the trend would only move cells by its own noise.
        if k >= min(1, len(parts) - 1) and gain < _LEAST_GAIN * (k + 1):
            return None, np.full(len(folds), True)
    network = ensemble_of(networks)
    if not is_short and members > 1:
        network = distilled(network, rows, basis, rng)
    for is_told, view in views.items():
        logits[is_told] = view.logits(network)
        for member, part in zip(networks, parts, strict=True):
            logits[is_told][part] = view[part].logits(member)
    return network, np.isin(folds, np.unique(folds)[:members])
