"""Fit the parts of one variable's conditional distribution in turn."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.bases import output_basis
from fairmap.encoding.discretiser import Discretiser
from fairmap.models.conditional.count_tables import interactions, sparse_associations
from fairmap.models.conditional.group_effects import Intercepts, Likelihood, Slopes, slope_tables
from fairmap.models.conditional.network import Examples, fit_network
from fairmap.models.conditional.rows import CodedRows
from fairmap.models.conditional.structure import choose_parents
from fairmap.models.conditional.trend import fit_trend
from fairmap.models.settings import FitSettings
from fairmap.transport.network import Network
from fairmap.transport.network_conditional import NetworkConditional

_SURE_NATS = 30.0  # Evidence of a difference that no number of other variables can outvote.
_UNSEEN_LOGIT = -600.0  # For a code that no training row has. No sum of the other parts can make up for it.


@dataclass(frozen=True)
class PooledConditional:
    """A conditional that still lacks its group effects, since their prior is fitted to all the variables together."""

    conditional: NetworkConditional
    intercepts: Likelihood
    slopes: Likelihood | None
    slope_bases: dict[int, Floats]
    slope_outputs: Floats
    other_evidence: float  # The nats by which the trend and the count tables say that the groups differ.

    @property
    def evidence(self) -> list[float]:
        """For each protected group, the largest log Bayes factor for any difference in this variable."""
        terms = [term for term in (self.intercepts, self.slopes) if term]
        by_group = zip(*(term.evidence for term in terms), strict=True)
        return [max(self.other_evidence, *(table.max() for table in tables)) for tables in by_group]

    def with_group_effects(self, intercept_prior: Floats, slope_prior: Floats) -> NetworkConditional:
        """Each prior is a weight for each scale, from `fit_scale_weights`."""
        offsets = self.conditional.offsets + self.intercepts.weights(intercept_prior)[:, 0]
        tables = self.conditional.tables
        if self.slopes:
            tables = tables + slope_tables(
                self.slope_bases, self.slope_outputs, self.slopes.weights(slope_prior)
            )
        return replace(self.conditional, offsets=offsets, tables=tables)


def fit_conditional(
    rows: CodedRows, j: int, earlier: Sequence[int], settings: FitSettings, rng: np.random.Generator
) -> PooledConditional:
    """Fit variable j given the `earlier` ones.

    Each part is fitted on top of logits in which the parts before it have not seen the row, where that is cheap.
    Otherwise it would find nothing left to explain.
    """
    encoder, codes = rows.variables[j].encoder, rows.codes[:, j]
    parents = choose_parents(rows, j, earlier, settings.most_parents)
    counts = np.bincount(codes, minlength=encoder.size)
    overall = np.where(counts > 0, np.log(counts.clip(1) / len(codes)), _UNSEEN_LOGIT)
    prior = np.tile(overall.astype(np.float32), (len(codes), 1))

    trend, centres, log_lift = None, np.zeros(len(codes)), np.zeros_like(prior)
    if isinstance(encoder, Discretiser) and (
        fitted := fit_trend(rows, j, encoder, earlier, parents, settings.trend)
    ):
        trend, centres = fitted
        log_lift = trend.residuals.log_lift(centres).astype(np.float32)
    reads_group = bool(trend and np.ptp(trend.intercepts))

    tables = sparse_associations(rows, j, parents, prior + log_lift, settings.sparse_tables)
    prior += sum(table.left_out for table in tables)

    bases = {i: rows.bases[i] for i in parents}
    features = [np.ones(len(codes)), centres, *(basis[rows.codes[:, i]] for i, basis in bases.items())]
    examples = Examples(np.column_stack(features).astype(np.float32), log_lift, prior, codes)
    network, logits = None, prior + log_lift
    if parents and (
        trained := fit_network(examples, rows.folds, output_basis(encoder), settings.network, rng)
    ):
        network, logits = trained
        network = _with_group_inputs(network, rows.group_count)

    offsets, evidence = np.tile(overall, (rows.group_count, 1)), _SURE_NATS * reads_group
    intercepts, logits = Intercepts(rows, j).fit(logits)
    if max((table.max() for table in intercepts.evidence), default=0) > _SURE_NATS:
        # So large a difference needs no help from other variables. Its prior may have been too smooth to empty the
        # codes that one group lacks, so the intercepts are fitted again to what is left.
        offsets, evidence = offsets + intercepts.weights()[:, 0], _SURE_NATS
        intercepts, logits = Intercepts(rows, j).fit(logits)
    joint = interactions(rows, j, earlier, logits, settings.interactions)
    logits += sum(table.left_out for table in joint)
    term = Slopes(rows, j, parents, logits, settings.slopes) if parents and settings.slopes.enabled else None

    evidence += sum(fitted.group_evidence for fitted in tables + joint)
    parts = trend, network, reads_group, offsets, {}, counts > 0, [fitted.table for fitted in tables + joint]
    conditional = NetworkConditional(j, bases, *parts)
    if term is None:
        return PooledConditional(conditional, intercepts, None, {}, np.zeros(0), evidence)
    return PooledConditional(conditional, intercepts, term.fit(logits)[0], term.bases, term.outputs, evidence)


def _with_group_inputs(network: Network, group_count: int) -> Network:
    """A stored network has an input for each protected group after its constant. Here their weights are zero."""
    return Network(
        *(np.insert(part, [1] * (group_count - 1), 0, axis=0) for part in (network.hidden, network.head))
    )
