"""Fit one variable's distribution given the earlier ones: a trend, count tables, a network, then group effects."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.bases import output_basis
from fairmap.encoding.discretiser import Discretiser
from fairmap.models.conditional.count_tables import interactions, sparse_associations
from fairmap.models.conditional.group_effects import Intercepts, Slopes
from fairmap.models.conditional.network import Examples, fit_network
from fairmap.models.conditional.rows import CodedRows
from fairmap.models.conditional.structure import choose_parents
from fairmap.models.conditional.trend import fit_trend
from fairmap.models.settings import FitSettings
from fairmap.transport.conditional import ConditionalModel, Network

# Evidence of a group difference, in nats, that counts as certain however many other variables show no difference.
_SURE_NATS = 30.0
# The logit of a code that no training row has. It is so low that the model's other terms cannot make the code likely.
_UNSEEN_LOGIT = -600.0


def fit_conditional(
    rows: CodedRows, j: int, earlier: Sequence[int], settings: FitSettings, rng: np.random.Generator
) -> tuple[ConditionalModel, Floats]:
    """Fit variable j given the `earlier` ones. Also returns, for each protected group, the nats by which it differs.

    Where it is cheap, each part of the model is fitted on top of out-of-sample logits from the earlier parts. In-sample
    logits would be overfitted, and leave the later parts nothing to explain.
    """
    encoder, codes = rows.variables[j].encoder, rows.codes[:, j]
    parents = choose_parents(rows, j, earlier, settings.most_parents)
    counts = np.bincount(codes, minlength=encoder.size)
    overall = np.where(counts > 0, np.log(counts.clip(1) / len(codes)), _UNSEEN_LOGIT)
    prior = np.tile(overall.astype(np.float32), (len(codes), 1))

    trend, log_lift = None, np.zeros_like(prior)
    centres: Floats = np.zeros(len(codes))
    if isinstance(encoder, Discretiser) and (
        fitted := fit_trend(rows, j, encoder, earlier, parents, settings.trend)
    ):
        trend, centres = fitted
        log_lift = trend.residuals.log_lift(centres).astype(np.float32)
    reads_group = bool(trend and np.ptp(trend.intercepts))

    sparse = sparse_associations(rows, j, parents, prior + log_lift, settings.sparse_tables)
    prior += sum(fitted.left_out for fitted in sparse)

    bases = {i: rows.bases[i] for i in parents}
    features = [np.ones(len(codes)), centres, *(basis[rows.codes[:, i]] for i, basis in bases.items())]
    examples = Examples(np.column_stack(features).astype(np.float32), log_lift, prior, codes)
    network, logits = None, prior + log_lift
    if parents and (
        trained := fit_network(examples, rows.folds, output_basis(encoder), settings.network, rng)
    ):
        network, logits = trained
        network = _with_group_inputs(network, rows.group_count)

    intercepts, offsets = Intercepts(rows, j), np.tile(overall, (rows.group_count, 1))
    weights, evidence = intercepts.fit(logits)
    offsets, logits = offsets + weights[:, 0], logits + intercepts.logits(weights)
    if evidence.max(initial=0) > _SURE_NATS:
        weights = intercepts.fit_each_group(logits)
        offsets, logits = offsets + weights[:, 0], logits + intercepts.logits(weights)

    joint = interactions(rows, j, earlier, logits, settings.interactions)
    tables = [fitted.table for fitted in sparse + joint]
    if parents and settings.slopes.enabled:
        logits += sum(fitted.left_out for fitted in joint)
        slopes = Slopes(rows, j, parents, logits, settings.slopes)
        weights, slope_evidence = slopes.fit(logits)
        tables, evidence = tables + slopes.tables(weights), np.maximum(evidence, slope_evidence)
    evidence += sum(fitted.group_evidence for fitted in sparse + joint) + _SURE_NATS * reads_group
    return ConditionalModel(j, bases, trend, network, reads_group, offsets, {}, counts > 0, tables), evidence


def fit_without_groups(
    rows: CodedRows, j: int, earlier: Sequence[int], settings: FitSettings, rng: np.random.Generator
) -> tuple[ConditionalModel, Floats]:
    """Like `fit_conditional`, for a variable whose distribution given the `earlier` ones is the same in every group."""
    pooled, _ = fit_conditional(
        replace(rows, groups=0 * rows.groups, positions=()), j, earlier, settings, rng
    )
    trend, network, count = pooled.trend, pooled.network, rows.group_count
    return replace(
        pooled,
        trend=trend and replace(trend, intercepts=np.resize(trend.intercepts, count)),
        network=network and _with_group_inputs(network, count),
        offsets=np.tile(pooled.offsets, (count, 1)),
        tables=[replace(table, by_group=False) for table in pooled.tables],
    ), np.zeros(count - 1)


def _with_group_inputs(network: Network, group_count: int) -> Network:
    """Insert a zero-weight input for each protected group after the constant input, as stored networks require."""
    return Network(
        *(np.insert(part, [1] * (group_count - 1), 0, axis=0) for part in (network.hidden, network.head))
    )
