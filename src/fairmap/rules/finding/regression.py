"""Linear regressions that recover a formula from rows of which some are exceptions.

`terms` has shape (n_rows, n_terms) throughout, and `target` and `sources` are indices of its columns.
"""

from collections.abc import Iterator

import numpy as np

from fairmap.arrays import Floats, Mask
from fairmap.rules.finding.search import RuleSearch
from fairmap.rules.functions import on_linear_scale


def complete_blocks(search: RuleSearch, columns: list[int], kind: str) -> Iterator[tuple[list[int], Floats]]:
    """Sets of columns with enough complete rows to tell a formula from a coincidence, and those rows.

    A row is complete if it has a number in each column on the formula's scale, where a zero has no logarithm.
    """
    values = search.sample
    terms = on_linear_scale(values, kind)
    is_finite = np.isfinite(terms)
    columns = [j for j in columns if len(np.unique(terms[is_finite[:, j], j])) > 1]
    width = max(len(values) // 4, 2)
    for start in range(0, max(len(columns) - width // 2, 1), max(width // 2, 1)):
        block = sorted(columns[start : start + width], key=lambda j: -is_finite[:, j].sum())
        # Drop the columns with the most missing values until there are two complete rows for each column, plus a
        # margin.
        while (
            block and is_finite[:, block].all(axis=1).sum() < 2 * len(block) + search.settings.least_evidence
        ):
            block.pop()
        if len(block) > 1:
            yield sorted(block), values[is_finite[:, block].all(axis=1)]


def regress(
    terms: Floats, sources: list[int], target: int, rows: Mask | slice
) -> tuple[Floats, float, Floats]:
    """Least squares on `rows`. Returns the weights, the constant, and the residuals of all the rows."""
    means, scales = terms[rows].mean(axis=0), np.maximum(terms.std(axis=0), 1e-300)
    scaled = (terms[rows] - means) / scales
    design, weights = scaled[:, sources], np.zeros(len(sources))
    inverse = np.linalg.pinv(design.T @ design, 1e-14, hermitian=True)
    # Solving the normal equations is fast but loses half of the precision. One step of iterative refinement recovers
    # it.
    for _ in range(2):
        weights += inverse @ (design.T @ (scaled[:, target] - design @ weights))
    weights *= scales[target] / scales[sources]
    constant = float(means[target] - means[sources] @ weights)
    return weights, constant, terms[:, target] - terms[:, sources] @ weights - constant


def obeying_rows(terms: Floats, sources: list[int], target: int, share: float, loosest: float) -> Mask | None:
    """The rows that obey a linear formula, by least trimmed squares.

    Returns None if the absolute residual at the quantile `share` stays too large: over `loosest` times the target's
    standard deviation, or over a looser limit in the first iterations.
    """
    rows = np.full(len(terms), True)
    for step in range(12):
        errors = np.abs(regress(terms, sources, target, rows)[2])
        typical = np.quantile(errors, share)
        # Rows with residuals far above the typical one are exceptions to the formula, and are dropped. The last
        # iterations use a wider limit, to readmit rows that have only rounding errors.
        kept = errors <= (2 if step < 8 else 4) * typical + 1e-9 * terms[:, target].std()
        # The allowed error shrinks at each iteration, so a target that follows no formula is abandoned early.
        if not typical < terms[kept, target].std() * max(loosest, share**step):
            return None
        if np.array_equal(kept, rows):
            break
        rows = kept
    return rows


def forward_selection(terms: Floats, target: int) -> Iterator[tuple[list[int], float]]:
    """Add sources greedily. After each, yield the sources so far and the standard deviation of the residuals."""
    left, chosen = terms - terms.mean(axis=0), list[int]()
    floors = 1e-18 * (left**2).sum(axis=0) + 1e-300
    for _ in range(terms.shape[1] - 1):
        sizes = (left**2).sum(axis=0)
        gains = np.where(sizes > floors, (left[:, target] @ left) ** 2 / np.maximum(sizes, floors), 0)
        gains[[target, *chosen]] = -1
        chosen = [*chosen, int(gains.argmax())]
        axis = left[:, chosen[-1]]
        left = left - np.outer(axis, axis @ left) / max(axis @ axis, 1e-300)
        yield chosen, float(left[:, target].std())


def needed_sources(terms: Floats, target: int) -> list[int]:
    """The fewest sources that explain the target about as well as all the other terms do."""
    others = [k for k in range(terms.shape[1]) if k != target]
    noise = regress(terms, others, target, slice(None))[2].std()
    enough = (
        1.1 * noise * (len(terms) / max(len(terms) - len(others), 1)) ** 0.5 + 1e-10 * terms[:, target].std()
    )
    chosen = next((sources for sources, error in forward_selection(terms, target) if error <= enough), others)
    for source in list(chosen):
        rest = [k for k in chosen if k != source]
        if (
            rest
            and regress(terms[:, [*rest, target]], list(range(len(rest))), -1, slice(None))[2].std() <= enough
        ):
            chosen = rest
    return sorted(chosen)
