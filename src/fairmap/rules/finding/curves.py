"""Find the columns that are a monotone function of one other: a logarithm, a tax scale, a capped benefit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fairmap.arrays import Floats
from fairmap.encoding.binning import FEW_VALUES
from fairmap.rules.computed import Computed
from fairmap.rules.finding.formulas import propose_formula
from fairmap.rules.finding.search import Fit, Proposal, RuleSearch
from fairmap.rules.functions import LOGARITHM, LOGARITHM_OF_ONE_MORE, SUM, Curve, on_linear_scale
from fairmap.table.people import RARE_BELOW, once_per_person


def propose_curves(search: RuleSearch) -> Iterator[Proposal]:
    """Propose a formula, where one fits, and an interpolated curve for each monotonically related pair of columns."""
    columns = [j for j in search.ordered if len(search.discretisers[j].support) > 2]
    glance = search.values[:: len(search.values) // 200 + 1][:, columns]
    for k, source in enumerate(columns if search.settings.curves.enabled else []):
        # To save time, test monotonicity on about 200 rows first. That rules out nearly every target column.
        steps = np.diff(glance[np.argsort(glance[:, k])][: np.isfinite(glance[:, k]).sum()], axis=0)
        for target in np.array(columns)[(steps > 0).any(axis=0) != (steps < 0).any(axis=0)].tolist():
            if (
                target != source
                and target not in search.fixed
                and _is_monotone(search.values[:, [source, target]])
            ):
                for kind in (SUM, LOGARITHM, LOGARITHM_OF_ONE_MORE):
                    rows = search.sample
                    rows = rows[np.isfinite(on_linear_scale(rows[:, source], kind) + rows[:, target])]
                    if len(rows) > search.settings.least_evidence:
                        closed_forms = propose_formula(search, kind, target, [source], rows)
                        yield from (proposal for proposal in closed_forms if proposal.fit == Fit.EXACT)
                # A target with only a few values, such as an age band, is better served by a look-up table.
                if len(np.unique(search.values[:, target])) > FEW_VALUES:
                    rule = Computed(target, _curve(search, source, target), search.discretisers[target])
                    yield Proposal(rule, Fit.PARTIAL, search.code_length(target))


def _is_monotone(pairs: Floats) -> bool:
    """Whether the second column is a function of the first that never falls or never rises, with the same blanks."""
    is_blank = np.isnan(pairs)
    steps = np.diff(np.unique(pairs[~is_blank[:, 0]], axis=0), axis=0)
    is_function = (is_blank[:, 0] == is_blank[:, 1]).all() and (steps[:, 0] > 0).all()
    return bool(is_function and ((steps[:, 1] >= 0).all() or (steps[:, 1] <= 0).all()))


def _curve(search: RuleSearch, source: int, target: int) -> Curve:
    """Fit a piecewise linear curve from the source column to the target column.

    Each knot is the mean of several people's neighbouring points, so the stored curve discloses no person's values.
    """
    points = search.values[once_per_person(search.people, search.values[:, source])][:, [source, target]]
    points = points[np.argsort(points[:, 0])][: np.isfinite(points[:, 0]).sum()]
    size = max(RARE_BELOW, len(points) // search.settings.searched_rows)
    blocks = np.minimum(np.arange(len(points)) // size, len(points) // size - 1)
    knots = pd.DataFrame(points).groupby(blocks).mean().drop_duplicates(0).to_numpy()
    # The end pieces are extended over the rest of the source's range.
    ends, inner = knots[[0, -1]], knots[[1, -2]]
    bounds = search.discretisers[source].support[[0, -1]]
    heights = ends[:, 1] + (bounds - ends[:, 0]) * (inner[:, 1] - ends[:, 1]) / (inner[:, 0] - ends[:, 0])
    knots = np.vstack([knots, np.column_stack([bounds, search.discretisers[target].snap(heights)])])
    return Curve([source], *knots[np.unique(knots[:, 0], return_index=True)[1]].T)
