"""Fit the chain of conditionals, keeping only the differences between groups that the rows support."""

import numpy as np

from fairmap.arrays import Floats, Mask, differs
from fairmap.cores import on_all_cores
from fairmap.encoding.dataset import Dataset
from fairmap.models.calibration import calibrated
from fairmap.models.coded_rows import CodedRows
from fairmap.models.network_conditional import fit_conditional
from fairmap.models.structure import choose_parents, walking_order
from fairmap.table.people import once_per_person
from fairmap.transport.chain import Chain
from fairmap.transport.conditional import ConditionalModel

MOST_ROWS = 100_000  # fitting time is linear in them, and more add little to models this small
# Each variable's evidence is a maximum over priors, so it is charged a nat, as Akaike charges a parameter.
_EVIDENCE_PENALTY = 1.0
_LEAST_LOG_BAYES_FACTOR = 2.0  # Jeffreys's "substantial" lies between 1.2 and 2.3


def fit_chain(data: Dataset, rng: np.random.Generator) -> Chain:
    data = data.at_most(MOST_ROWS, rng)
    every_row = CodedRows.of(data, rng)
    variables, codes, groups = data.variables, every_row.codes, data.groups
    first, person = np.unique(data.people, return_index=True, return_inverse=True)[1:]
    is_constant: Mask = ~np.array(differs(data.values, data.values[first[person]]).any(axis=0))
    one_a_person = every_row[once_per_person(data.people, groups, data.copies)]
    order = walking_order(variables, codes, groups, is_constant)
    moving = [j for j in order if not variables[j].fixed and np.ptp(codes[:, j])]
    own_rngs = dict(zip(moving, rng.spawn(len(moving)), strict=True))

    def fit(j: int) -> tuple[ConditionalModel, Floats]:
        earlier = order[: order.index(j)]
        rows = one_a_person if is_constant[[*earlier, j]].all() else every_row
        return fit_conditional(
            rows, j, earlier, choose_parents(j, earlier, rows.coarse, rows.groups), own_rngs[j]
        )

    # The last variables have the most parents, and take longest.
    fits = list(on_all_cores("Fitting", fit, moving[::-1]))[::-1]
    conditionals, evidence = [conditional for conditional, _ in fits], [nats[1:] for _, nats in fits]
    if not groups_differ(np.ravel(evidence)):
        return Chain([])

    needed: list[ConditionalModel] = []
    for model in calibrated(Chain(conditionals), every_row, rng).conditionals:
        if model.differs.any() or {other.variable for other in needed} & set(model.sources):
            needed.append(model)
    return Chain(needed)


def groups_differ(evidence: Floats) -> bool:
    """Among many variables a few differ by chance. If that is all there is, nothing should move.

    `evidence` is in nats, for each variable and protected group. The Bayes factor is averaged over the share
    of them that truly differ, from a single one to a half, so that idle columns cannot outvote a telling one.
    """
    if not len(evidence):
        return False
    shares = np.geomspace(0.5 / len(evidence), 0.5, 8)[:, None]
    factors = np.logaddexp(np.log1p(-shares), np.log(shares) + evidence - _EVIDENCE_PENALTY).sum(axis=1)
    return bool(np.logaddexp.reduce(factors) - np.log(len(shares)) >= _LEAST_LOG_BAYES_FACTOR)
