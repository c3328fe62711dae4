"""Find the columns that are sums or products of others, always or with exceptions."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd

from fairmap.arrays import Floats
from fairmap.rules.computed import Computed, Deviation
from fairmap.rules.finding.regression import complete_blocks, needed_sources, obeying_rows, regress
from fairmap.rules.finding.search import Fit, Proposal, RuleSearch
from fairmap.rules.functions import PRODUCT, SUM, Formula, on_linear_scale
from fairmap.table.people import has_repeats


def propose_formulas(search: RuleSearch) -> Iterator[Proposal]:
    settings = search.settings.formulas
    for kind in (SUM, PRODUCT) if settings.enabled else ():
        for block, rows in complete_blocks(search, search.ordered, kind):
            terms = on_linear_scale(rows[:, block], kind)
            looseness = _looseness(terms)
            tight = [
                k for k in np.argsort(looseness, kind="stable") if looseness[k] < settings.loosest_first_fit
            ]
            for k in [k for k in tight if block[k] not in search.fixed][: settings.most_targets]:
                others = [i for i in range(len(block)) if i != k]
                obeying = obeying_rows(terms, others, k, settings.least_obeying, settings.loosest_fit)
                if obeying is not None:
                    sources = [block[i] for i in needed_sources(terms[obeying], k)]
                    yield from propose_formula(search, kind, block[k], sources, rows[obeying])


def propose_formula(
    search: RuleSearch, kind: str, target: int, sources: list[int], rows: Floats
) -> Iterator[Proposal]:
    """Fit a formula to `rows`, which obey it if any do, and propose it if it holds in the whole table."""
    rule = _with_blanks_and_zeros(search, _simplest_formula(search, kind, target, sources, rows))
    values, settings = search.values, search.settings
    is_filled, has_result = ~np.isnan(values[:, target]), ~np.isnan(rule.exact(values))
    checked = values[is_filled & has_result]
    share = rule.holds(checked).mean() if len(checked) else 0
    saving = search.code_length(target, checked[:, target]) - (len(sources) + 1) * np.log(len(values))
    if share >= 1 - settings.most_slips and saving >= settings.least_evidence:
        if (is_filled == has_result).all():
            yield Proposal(rule, Fit.EXACT, saving)
        else:
            # If the formula often has no result where the target is filled, rank it as approximate, so that a rule
            # which also covers those rows is preferred.
            fit = Fit.EXACT if (is_filled & ~has_result).mean() <= settings.most_slips else Fit.APPROXIMATE
            places = rule.discretiser.places
            yield Proposal(replace(rule, own_blanks=True), fit, saving, values[:, target], places)
    elif share >= settings.formulas.least_obeying and not (is_filled & ~has_result).any():
        # Errors of one or two units in the last decimal place come from rounded source columns, so they are not
        # evidence of a formula with exceptions.
        misses = np.abs(Deviation(rule).residuals(checked)) * 10.0 ** min(rule.discretiser.places, 30)
        checked[:, target] = np.random.default_rng(0).permutation(checked[:, target])
        # A nearly constant target would fit a formula by chance. So the formula must hold far less often once the
        # target is shuffled.
        if rule.holds(checked).mean() < share / 3 and (share > 0.9 or np.median(misses[misses > 0]) > 2.5):
            yield _deviation(search, rule)


def propose_steps_in_time(search: RuleSearch) -> Iterator[Proposal]:
    """Propose rules for columns that change in step within each person, as age does with the year.

    The slope is the same for everyone, and each person has a separate offset, such as the year of birth.
    """
    if not search.settings.formulas.enabled or not has_repeats(search.people):
        return
    frame = pd.DataFrame(search.values[:, search.ordered], columns=search.ordered)
    changes = (frame - frame.groupby(search.people).transform("first"))[: search.settings.searched_rows]
    varying = [j for j in search.ordered if changes[j].abs().gt(0).mean() > 0.25]
    for source, target in permutations(varying, 2):
        rows, discretiser = changes[source].abs() > 0, search.discretisers[target]
        slope = float(f"{(changes[target] / changes[source])[rows].median():.6g}")
        errors = (changes[target] - slope * changes[source])[rows].abs()
        # The column with fewer distinct values, such as the year, is taken as the source, since people share its
        # values.
        is_clock = frame[source].nunique() <= frame[target].nunique()
        if is_clock and abs(slope) > 0 and (errors < 0.5 * 10.0**-discretiser.places).mean() >= 0.99:
            yield _deviation(
                search, Computed(target, Formula(SUM, [source], np.array([slope]), 0.0), discretiser)
            )


def _deviation(search: RuleSearch, formula: Computed) -> Proposal:
    rule = Deviation(formula)
    residuals = rule.residuals(search.values)
    saving = search.code_length(formula.target) - search.code_length(formula.target, residuals)
    return Proposal(rule, Fit.PARTIAL, saving, residuals, formula.discretiser.places)


def _looseness(terms: Floats) -> Floats:
    """Return, for each column of `terms`, a measure of how poorly the other columns predict it linearly.

    The measure is the median absolute regression residual, divided by the column's mean absolute deviation from its
    median. One matrix inverse gives the residuals of all the regressions.
    """
    scaled = (terms - terms.mean(axis=0)) / np.maximum(terms.std(axis=0), 1e-300)
    precision = np.linalg.inv(scaled.T @ scaled / len(scaled) + 1e-9 * np.eye(terms.shape[1]))
    residuals = np.median(np.abs(scaled @ precision / np.diag(precision)), axis=0)
    return (residuals + 1e-12) / (np.abs(scaled - np.median(scaled, axis=0)).mean(axis=0) + 1e-12)


def _simplest_formula(
    search: RuleSearch, kind: str, target: int, sources: list[int], rows: Floats
) -> Computed:
    """Fit a formula by least squares, and round its weights as far as the data allow.

    Formulas that people write have short weights, such as 0.25, and only the true weights reproduce the column exactly.
    """
    terms = on_linear_scale(rows[:, sources], kind)
    results = on_linear_scale(rows[:, target], PRODUCT if kind == PRODUCT else SUM)
    weights, constant, _ = regress(
        np.column_stack([terms, results]), list(range(len(sources))), -1, slice(None)
    )
    formulas = []
    for digits in range(7):
        short = np.round(weights, digits)
        rest = results - terms @ short
        if kind == PRODUCT:
            middle = float(np.median(rest).clip(-700, 700))
            plain = np.log(float(f"{np.exp(middle):.2g}"))
        else:
            middle = float(rest.min() + rest.max()) / 2
            plain = round(middle, digits)
        if used := [source for source, weight in zip(sources, short, strict=True) if weight]:
            formulas += [
                Formula(kind, used, short[short != 0], float(choice)) for choice in (0, plain, middle)
            ]
    formulas.append(Formula(kind, sources, weights, constant))
    discretiser, glance = search.discretisers[target], rows[:: len(rows) // 500 + 1]
    rules = [Computed(target, formula, discretiser) for formula in formulas]
    # Each operation on 32-bit floats has a relative error of up to 6e-8, so 3e-7 allows for a few operations.
    singles = (replace(formula, in_single_precision=True) for formula in formulas)
    rules += [Computed(target, formula, discretiser, relative_error=3e-7) for formula in singles]
    return max(rules, key=lambda rule: rule.holds(glance).mean())


def _with_blanks_and_zeros(search: RuleSearch, rule: Computed) -> Computed:
    """Extend a formula to the rows that the regression could not use, if that makes it hold in more of them.

    A sum may count a blank as zero. A product may have a further factor that is 0 or 1.
    """
    formula, values, variants = rule.function, search.sample, [rule.function]
    if isinstance(formula, Formula) and formula.kind == SUM:
        variants.append(replace(formula, blanks_as_zero=True))
    if isinstance(formula, Formula) and formula.kind == PRODUCT and (values[:, rule.target] == 0).any():
        flags = (j for j in search.ordered if search.discretisers[j].support.tolist() == [0, 1])
        weights = np.r_[formula.weights, 1]
        variants += [replace(formula, sources=[*formula.sources, j], weights=weights) for j in flags]
    return max(
        (replace(rule, function=variant) for variant in variants), key=lambda rule: rule.holds(values).sum()
    )
