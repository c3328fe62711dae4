"""Find columns that approximately follow a formula of other columns, with errors smaller than a bin's width."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from fairmap.arrays import Floats
from fairmap.encoding.binning import FEW_VALUES
from fairmap.rules.computed import Computed, NearFormula
from fairmap.rules.finding.regression import complete_blocks, forward_selection
from fairmap.rules.finding.search import Fit, Proposal, RuleSearch
from fairmap.rules.functions import PRODUCT, SUM, Formula, on_linear_scale


def propose_near_formulas(search: RuleSearch) -> Iterator[Proposal]:
    settings, sample = search.settings.near_formulas, search.sample
    # Columns that a rule already computes are left out, since a formula of them would only restate that rule.
    columns = [
        j
        for j in search.ordered
        if j not in search.defined and len(search.discretisers[j].support) > FEW_VALUES
    ]
    uniform = (np.arange(len(search.values)) + 0.5) / len(search.values)
    for kind in (SUM, PRODUCT) if settings.enabled else ():
        # A column with many zeros or negative numbers would leave too few rows for fractional powers.
        usable = [j for j in columns if kind == SUM or np.mean(sample[:, j] <= 0) < 0.5]
        for block, rows in complete_blocks(search, usable, kind):
            rows = rows[(rows[:, block] > 0).all(axis=1)] if kind == PRODUCT else rows
            if len(rows) < max(12 * settings.bands, len(sample) / 2):
                continue
            terms = on_linear_scale(rows[:, block], kind)
            for k in (k for k, j in enumerate(block) if j not in search.fixed):
                if closest := _closest_formula(search, kind, block, k, rows, terms):
                    error, formula = closest
                    # A near formula blurs the target's frequent values, so its error is penalised by the share of rows
                    # that have such a value.
                    error *= 1 + float(np.diff(formula.discretiser.edges) @ formula.discretiser.spikes)
                    # With one source, an `Ordering` rule on the two columns' difference competes with this formula and
                    # keeps their order exactly. Doubling the formula's error favours that rule.
                    error *= 2 if len(formula.sources) == 1 else 1
                    rule = _with_bands(formula, sample, settings.bands)
                    # The saving is relative to a baseline error of 0.25 in rank, which is the error of always guessing
                    # the median.
                    saving = len(search.values) * np.log(0.25 / max(error, 1e-9))
                    yield Proposal(
                        rule, Fit.APPROXIMATE, saving, uniform.round(rule.rank_places), rule.rank_places
                    )


def _closest_formula(
    search: RuleSearch, kind: str, block: list[int], k: int, rows: Floats, terms: Floats
) -> tuple[float, Computed] | None:
    """Fit a formula for the column `block[k]` from the block's other columns, by forward selection.

    Returns the formula's median error in ranks, penalised for each source, and the formula as a rule. Returns None if
    the error is too large.
    """
    settings, target = search.settings.near_formulas, block[k]
    discretiser, fits = search.discretisers[target], []
    for chosen, deviation in islice(forward_selection(terms, k), settings.most_sources):
        if deviation**2 < terms[:, k].var() / 2:
            weights = _least_absolute_errors(terms[:, chosen], terms[:, k])
            formula = Formula(kind, [block[i] for i in chosen], weights[:-1], float(weights[-1]))
            error = np.median(np.abs(discretiser.rank(formula(rows)) - discretiser.rank(rows[:, target])))
            fits.append((error / settings.least_gain ** len(chosen), error, formula))
    if not fits:
        return None
    penalised, error, formula = min(fits, key=lambda fit: fit[0])
    return (penalised, Computed(target, formula, discretiser)) if error < settings.largest_error else None


def _least_absolute_errors(sources: Floats, target: Floats) -> Floats:
    """Fit a least absolute deviations regression, by iteratively reweighted least squares.

    `sources` has shape (n_rows, n_sources). Returns the weight of each source, followed by the constant.
    """
    centres, scales = sources.mean(axis=0), np.maximum(sources.std(axis=0), 1e-300)
    design, roots = (
        np.column_stack([(sources - centres) / scales, np.ones(len(target))]),
        np.ones(len(target)),
    )
    for _ in range(6):
        weights = np.linalg.lstsq(design * roots[:, None], target * roots)[0]
        errors = np.abs(design @ weights - target)
        roots = (errors + np.median(errors) / 2 + 1e-9 * target.std()) ** -0.5
    return np.r_[weights[:-1] / scales, weights[-1] - (weights[:-1] / scales) @ centres]


def _with_bands(formula: Computed, values: Floats, bands: int) -> NearFormula:
    """Model a formula's errors: cut them into intervals (bands), and fit the `NearFormula` factor of each band.

    The factors are found by iterative scaling, so that each band's expected number of rows equals its observed one.
    """
    target, centres = values[:, formula.target], formula.exact(values)
    rows = np.isfinite(target - centres) & (centres != 0)
    values, errors, sizes = values[rows], (target - centres)[rows], np.abs(centres[rows])
    # Errors are divided by |prediction| ** power. Choose the power so that the scaled errors are equally large for the
    # smaller and the larger half of the predictions.
    halves = [
        (np.quantile(np.abs(errors[half]), 0.8) + 1e-300, np.median(sizes[half]))
        for half in np.array_split(np.argsort(sizes), 2)
    ]
    error_growth, size_growth = np.diff(np.log(halves), axis=0)[0]
    power = float(np.clip(round(error_growth / max(size_growth, 0.1), 1), 0, 1))
    distances = errors / sizes**power
    # The bands are narrower in the tails of the errors, so that they capture any hard limit on the error.
    edges = np.unique(np.quantile(distances, np.sin(np.linspace(0, np.pi / 2, bands + 1)[1:-1]) ** 2))
    rule = NearFormula(formula, power, edges, np.ones(len(edges) + 1))
    widths, factors = np.diff(rule.bands(values)[0]), rule.factors
    counts = np.bincount(np.searchsorted(edges, distances), minlength=len(factors)) + 0.1
    widths = widths.clip(0)  # Rounding can put a band's bounds the wrong way round.
    for _ in range(30):
        factors = counts / ((widths / (widths @ factors)[:, None]).sum(axis=0) + 1e-9)
        factors = (factors / factors.max()).clip(1e-12)
    return replace(rule, factors=factors)
