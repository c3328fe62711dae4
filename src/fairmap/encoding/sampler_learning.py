"""Learn how the exact values within a code depend on the group and on other variables.

`ValueSampler` defines item, piece and partner. A *predictor* is a candidate partner or the group. It is given as a
pair: its code in each row, and its number of codes.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fairmap.arrays import Floats, Ints, crosstab
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.settings import ValueSamplerSettings
from fairmap.encoding.shrinkage import STRENGTHS, evidence_by_strength, lifts, shares_of
from fairmap.encoding.value_sampler import ValueSampler

Predictors = Mapping[int, tuple[Ints, int]]

# The most recurring numbers whose probabilities are modelled individually. Each adds a column to every stored table.
_MOST_RECURRING = 2000
# The most entries in a stored table of factors, and about the most in the working array of rows x items.
_MOST_ENTRIES = 2_000_000
# The dictionary key that stands for the group among the predictors. All other keys are indices of variables.
_GROUP = -1


def learn_sampler(
    encoder: Discretiser | CategoryEncoder,
    values: Floats,
    groups: Ints,
    partners: Predictors,
    settings: ValueSamplerSettings,
) -> ValueSampler | None:
    """Fit a sampler for one variable. Returns None if its exact values depend on neither the group nor a partner.

    `values` and `groups` have shape (n_rows,). `partners` holds the variables to try as partners.
    """
    sampler = (
        _number_items(encoder, values, settings)
        if isinstance(encoder, Discretiser)
        else _category_items(encoder, values)
    )
    items, codes = sampler.items(encoder, values), sampler.codes
    predictors = {i: partner for i, partner in partners.items() if partner[1] * len(codes) <= _MOST_ENTRIES}
    if isinstance(encoder, CategoryEncoder) and (encoder.code(values) == encoder.rare).any():
        sampler = replace(sampler, stand_ins=_stand_ins(items, sampler.weights, predictors, settings))
    # Only rows whose code covers several possible values or intervals are informative. A bin that holds only zero, for
    # example, leaves nothing to predict.
    rows = np.flatnonzero(np.r_[np.bincount(codes)[codes] > 1, False][items])
    predictors[_GROUP] = groups, int(groups.max()) + 1
    factors = {}
    if len(rows) >= 2 * settings.least_evidence:
        in_rows = {i: (given[rows], size) for i, (given, size) in predictors.items()}
        factors = _choose_factors(_ItemModel(sampler, items[rows], in_rows, settings), settings)
    if not factors and not sampler.stand_ins:
        return None
    by_group = factors.pop(_GROUP, np.ones((groups.max() + 1, len(codes)), np.float32))
    return replace(sampler, partners=factors, by_group=by_group)


def _choose_factors(model: "_ItemModel", settings: ValueSamplerSettings) -> dict[int, Floats]:
    """Choose predictors by forward selection, and return each one's factors, of shape (n_predictor_codes, n_items).

    The group is tested last, so that it gets only the differences that the partners do not explain.
    """
    factors: dict[int, Floats] = {}
    waiting = [i for i in model.predictors if i != _GROUP]
    least_evidence = max(settings.least_gain * len(model.items), settings.least_evidence)
    while len(factors) < settings.most_partners:
        fits = {i: model.fit_factors(i) for i in waiting}
        if not (supported := [i for i in waiting if fits[i][0] > least_evidence]):
            break
        best, *waiting = sorted(supported, key=lambda i: -fits[i][0])
        factors[best] = model.include(best, fits[best][1])
    evidence, by_group = model.fit_factors(_GROUP)
    return factors | ({_GROUP: model.include(_GROUP, by_group)} if evidence > settings.least_evidence else {})


def _stand_ins(
    items: Ints, counts: Floats, partners: Predictors, settings: ValueSamplerSettings
) -> dict[int, Floats]:
    """Return the odds with which known categories replace rare ones, given the variable that best predicts them.

    The result has the form of `ValueSampler.stand_ins`. It is empty unless the categories are nested in some variable,
    as towns are in regions.

    A category's odds are P(partner's code | category) / count^2. That favours the least common categories that go with
    the partner's code, since they are the most like the rare ones that they replace.
    """
    known, best_evidence, stand_ins = items >= 0, settings.least_nesting_gain * len(items), {}
    for i, (given, size) in partners.items() if known.any() else ():
        observed = crosstab(given[known], items[known], (size, len(counts)))
        evidence = evidence_by_strength(
            observed, np.broadcast_to(counts / counts.sum(), observed.shape)
        ).max()
        if evidence > best_evidence:
            best_evidence = evidence
            stand_ins = {i: ((observed / counts + 1e-9) / counts**2).astype(np.float32)}
    return stand_ins


def _category_items(encoder: CategoryEncoder, values: Floats) -> ValueSampler:
    """Return a sampler that draws among the known categories in proportion to their counts.

    The factors that adjust these odds for the group and for other variables are left empty, to be fitted later.
    """
    counts = np.unique(values[np.isin(values, encoder.values)], return_counts=True)[1].astype(float)
    return ValueSampler(encoder.codes, counts, np.zeros(0), np.zeros(0, int), {}, np.zeros(0), {})


def _number_items(discretiser: Discretiser, values: Floats, settings: ValueSamplerSettings) -> ValueSampler:
    """Return a sampler with no factors yet, whose items are the recurring numbers and the intervals of each bin.

    An item's weight is its probability. An interval's item excludes the recurring numbers that lie inside it.
    """
    distinct, counts = np.unique(values[np.isin(values, discretiser.support)], return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_RECURRING]
    recurring = np.searchsorted(
        discretiser.support, distinct[np.sort(commonest[counts[commonest] >= settings.fewest_people])]
    )
    starts, ends = discretiser.rank_below[recurring], discretiser.rank_above[recurring]
    interval_counts = np.diff(discretiser.edges) * len(values) / settings.rows_an_interval
    interval_starts = np.concatenate(
        [
            np.linspace(low, high, int(np.clip(count, 1, settings.most_intervals)), endpoint=False)
            for low, high, count in zip(
                discretiser.edges[:-1], discretiser.edges[1:], interval_counts, strict=True
            )
        ]
    )
    # If an interval would start inside one value's range of ranks, start it at the bottom of that range, so that no
    # value belongs to two intervals.
    points = np.minimum(
        np.searchsorted(discretiser.rank_above, interval_starts + 1e-12), len(discretiser.support) - 1
    )
    interval_starts = np.minimum(interval_starts, discretiser.rank_below[points])
    edges = np.unique(np.r_[interval_starts, starts, ends, discretiser.edges])
    edges = edges[np.r_[True, np.diff(edges) > 1e-12]]
    middles = (edges[:-1] + edges[1:]) / 2
    is_recurring = np.searchsorted(starts, middles) > np.searchsorted(ends, middles)
    # Each piece is labelled with the rank at which its item starts, so the items are numbered in ascending order. The
    # tiny offset separates a recurring number from an interval that starts at the same rank.
    item_starts = np.where(
        is_recurring,
        np.r_[0, starts + 1e-13][np.searchsorted(starts, middles)],
        interval_starts[np.searchsorted(interval_starts, middles) - 1],
    )
    _, first_pieces, pieces = np.unique(item_starts, return_index=True, return_inverse=True)
    codes = np.searchsorted(discretiser.edges[1:-1], middles[first_pieces])
    return ValueSampler(
        codes, np.bincount(pieces, np.diff(edges)).astype(float), edges, pieces, {}, np.zeros(0), {}
    )


def _items_by_code(codes: Ints) -> Ints:
    """Given each item's code, return a table whose row c lists the items of code c, padded with -1."""
    order, sizes = np.argsort(codes, kind="stable"), np.bincount(codes)
    table = np.full((len(sizes), sizes.max()), -1)
    table[np.arange(sizes.max()) < sizes[:, None]] = order
    return table


class _ItemModel:
    """A model of each row's item given its code, which is built up one predictor at a time.

    It is evaluated on every `stride`-th row. For each of those rows, `choices` lists the items of the row's code,
    padded with -1, and `odds` holds their odds under the predictors that have been included so far.
    """

    def __init__(
        self, sampler: ValueSampler, items: Ints, predictors: Predictors, settings: ValueSamplerSettings
    ) -> None:
        self.items, self.predictors, self.settings = items, predictors, settings
        by_code = _items_by_code(sampler.codes)
        # The items of each code that has more than one.
        self.item_sets = [row[row >= 0] for row in by_code if (row >= 0).sum() > 1]
        self.stride = len(items) * by_code.shape[1] // _MOST_ENTRIES + 1
        self.choices = by_code[sampler.codes[items[:: self.stride]]]
        self.weights = sampler.weights / sampler.weights.sum()
        self.odds = np.where(self.choices >= 0, self.weights[self.choices], 0)

    def fit_factors(self, i: int) -> tuple[float, Floats]:
        """Return the evidence in nats that predictor i improves the model, and its factors.

        The factors have shape (n_predictor_codes, n_items). Each is the ratio of an item's observed share to the share
        that the model expects, shrunk toward 1.
        """
        given, shape = self.predictors[i][0], (self.predictors[i][1], len(self.weights))
        entries = given[:: self.stride, None] * shape[1] + self.choices.clip(0)
        expected = (
            np.bincount(entries.ravel(), shares_of(self.odds).ravel(), shape[0] * shape[1]).reshape(shape)
            + self.weights / 100
        )
        observed, factors = crosstab(given, self.items, shape), np.ones(shape)
        tables = [(observed[:, items], shares_of(expected[:, items])) for items in self.item_sets]
        evidence = np.array([evidence_by_strength(*table) for table in tables])
        # All codes share one Dirichlet prior strength, but a code may use another if that gains more evidence than a
        # fixed penalty. This allows for groups that differ within a single bin, for example where one group's range
        # ends. The axes are (code, shared strength, the code's strength).
        evidence = evidence[:, None] - self.settings.least_strength_evidence * (1 - np.eye(len(STRENGTHS)))
        evidence = evidence[:, evidence.max(axis=2).sum(axis=0).argmax()]
        for items, table, best in zip(self.item_sets, tables, evidence.argmax(axis=1), strict=True):
            factors[:, items] = lifts(*table, STRENGTHS[best])
        return float(evidence.max(axis=1).sum()), factors

    def include(self, i: int, factors: Floats) -> Floats:
        """Multiply predictor i's factors into the model, and return them in single precision for storing."""
        self.odds = self.odds * factors[self.predictors[i][0][:: self.stride, None], self.choices]
        return factors.astype(np.float32)
