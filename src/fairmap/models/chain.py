"""Fit the chain of conditional distributions, keeping only the differences between groups that the rows support."""

from collections.abc import Mapping

import numpy as np

from fairmap.arrays import Floats, Mask, differs
from fairmap.cores import on_all_cores
from fairmap.encoding.dataset import Dataset
from fairmap.models.causal import Causes
from fairmap.models.conditional.fit import fit_conditional, fit_without_groups
from fairmap.models.conditional.rows import CodedRows
from fairmap.models.conditional.shrinkage import groups_differ
from fairmap.models.conditional.structure import chain_order
from fairmap.models.settings import FitSettings
from fairmap.table.people import once_per_person
from fairmap.transport.chain import Chain
from fairmap.transport.conditional import ConditionalModel

#: The most rows that the chain of conditional models is fitted on. The time is linear in the rows, and more add little
#: to models this small.
MOST_ROWS = 100_000


def fit_chain(
    data: Dataset, settings: FitSettings, rng: np.random.Generator, causes: Mapping[int, Causes] | None = None
) -> Chain:
    """Fit a conditional model for each variable that mapping may change. The chain is empty if no groups differ.

    Each variable depends on the group and on all earlier variables, unless `causes` gives their order and predictors.
    """
    data = data.at_most(MOST_ROWS, rng)
    every_row = CodedRows.of(data, rng)
    first_rows, person = np.unique(data.people, return_index=True, return_inverse=True)[1:]
    is_constant: Mask = ~np.array(differs(data.values, data.values[first_rows[person]]).any(axis=0))
    one_a_person = every_row[once_per_person(data.people, data.groups, data.copies)]
    order = chain_order(every_row, is_constant) if causes is None else list(causes)
    moving = [j for j in order if not data.variables[j].fixed and np.ptp(every_row.codes[:, j])]
    rngs = dict(zip(moving, rng.spawn(len(moving)), strict=True))

    def fit(j: int) -> tuple[ConditionalModel, Floats]:
        earlier, has_group = (order[: order.index(j)], True) if causes is None else causes[j]
        # If the variable and all earlier ones are constant within each person, fit on one row per person, so that
        # repeated rows do not count as independent evidence.
        rows = one_a_person if is_constant[[*earlier, j]].all() else every_row
        return (fit_conditional if has_group else fit_without_groups)(rows, j, earlier, settings, rngs[j])

    # The last variables have the most parents and take longest, so they start first.
    fits = list(on_all_cores("Fitting", fit, moving[::-1]))[::-1]
    if not groups_differ(np.ravel([evidence for _, evidence in fits])):
        return Chain([])
    # A variable can move only if the groups differ in it, or if it depends on one that moves.
    needed: list[ConditionalModel] = []
    for conditional, _ in fits:
        if conditional.differs.any() or {other.variable for other in needed} & set(conditional.sources):
            needed.append(conditional)
    return Chain(needed)


def fit_label_chain(data: Dataset, settings: FitSettings, rng: np.random.Generator) -> Chain:
    """Fit the conditional model of each variable of a mapped label, given all the others."""
    rows = CodedRows.of(data, rng)
    order = chain_order(rows, np.zeros(len(data.variables), bool))
    labels = (j for j in order if data.variables[j].is_label and np.ptp(rows.codes[:, j]))
    return Chain([fit_conditional(rows, j, order[: order.index(j)], settings, rng)[0] for j in labels])
