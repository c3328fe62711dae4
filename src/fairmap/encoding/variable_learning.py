"""Learn how each column that no constraint derives is coded, and how its exact values are drawn."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.constraints.base import ConstraintSearch
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.rare_values import learn_mixer
from fairmap.encoding.telling_values import telling_values
from fairmap.encoding.variables import Variable
from fairmap.encoding.within_bin import learn_within_bin
from fairmap.table.columns import CategoryColumn
from fairmap.table.people import once_per_person


def learn_variables(
    search: ConstraintSearch, folded: Floats, groups: Ints, label: str | None
) -> list[Variable]:
    columns = [j for j in range(len(search.columns)) if j not in search.derived]
    # Counted by rows, one person's value would seem to recur, and be stored with their group.
    counted = {j: once_per_person(search.people, folded[:, j]) for j in columns}
    encoders = {j: _encoder(search, j, folded[:, j]) for j in columns}
    codes = {j: encoder.code(folded[:, j]) for j, encoder in encoders.items()}
    for j, rows in counted.items():
        if isinstance(encoder := encoders[j], Discretiser):
            others = (other[rows] for other in [groups, *(codes[i] for i in columns if i != j)])
            encoders[j] = encoder.isolating(telling_values(encoder, folded[rows, j], others))
    codes = {j: encoder.code(folded[:, j]) for j, encoder in encoders.items()}

    variables = []
    for j, rows in counted.items():
        name, fixed, encoder, values = search.columns[j].name, j in search.fixed, encoders[j], folded[rows, j]
        partners = (
            (k, codes[i][rows], encoders[i].size)
            for k, i in enumerate(columns)
            if i != j and search.columns[i].name != label
        )
        mixer = (
            learn_mixer(encoder, values, groups[rows])
            if isinstance(encoder, Discretiser) and not fixed
            else None
        )
        within_bin = None if fixed or mixer else learn_within_bin(encoder, values, groups[rows], partners)
        blank_share = float(np.isnan(folded[:, j]).mean())
        variables.append(Variable(name, j, encoder, within_bin, mixer, blank_share, fixed, name == label))
    return variables


def _encoder(search: ConstraintSearch, j: int, values: Floats) -> Discretiser | CategoryEncoder:
    if j in search.unordered:
        return CategoryEncoder.learn(values)
    if j in search.discretisers:
        return search.discretisers[j]
    column = search.columns[j]
    return CategoryEncoder.learn(values, column.rare if isinstance(column, CategoryColumn) else None)
