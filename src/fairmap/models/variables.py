"""Learn the variables that methods move: how each is encoded, and how its exact values are drawn."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.association import associations, revealing_values
from fairmap.encoding.binning import resolving_groups
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.sampler_learning import learn_sampler
from fairmap.encoding.variables import Variable
from fairmap.models.settings import FitSettings
from fairmap.rules.combinations import UNKNOWN_COMBINATION
from fairmap.rules.endings import Ending
from fairmap.rules.finding.search import RuleSearch
from fairmap.table.columns import CategoryColumn
from fairmap.table.people import has_repeats, once_per_person

# The approximate limit on the pairs of variables that are tested for a dependence between exact values, which bounds
# the fitting time. However wide the table is, each variable is still tested against `most_partners` others.
_MOST_PAIRS = 500


def learn_variables(
    search: RuleSearch, folded: Floats, label: str | None, settings: FitSettings
) -> list[Variable]:
    """Return a variable for each column or part that the rules leave to be moved.

    `folded` holds the training rows with the rules' residuals in place, with shape (n_rows, n_columns + n_parts).
    `label` is the name of the label's column, if there is one.
    """
    groups = search.groups
    columns = search.moved
    # A value counts once for each person. Otherwise a value that one person has in several rows would seem to recur,
    # and would be stored together with that person's group.
    counted = {j: once_per_person(search.people, folded[:, j]) for j in columns}
    encoders = {j: _encoder(search, j, folded[:, j]) for j in columns}
    for j, rows in counted.items():
        if isinstance(encoder := encoders[j], Discretiser):
            encoders[j] = resolving_groups(encoder, folded[rows, j], groups[rows])
    codes = {j: encoder.code(folded[:, j]) for j, encoder in encoders.items()}
    isolated = {}
    for j, rows in counted.items():
        if isinstance(encoder := encoders[j], Discretiser) and settings.own_bins.enabled:
            others = (other[rows] for other in [groups, *(codes[i] for i in columns if i != j)])
            if len(revealing := revealing_values(encoder, folded[rows, j], others, settings.own_bins)):
                isolated[j] = encoder.isolating(revealing)
    encoders |= isolated
    codes |= {j: encoder.code(folded[:, j]) for j, encoder in isolated.items()}

    labels = {j for j in columns if search.columns[search.owners.get(j, j)].name == label}
    endings = {rule.part for rule in search.rules if isinstance(rule, Ending) and rule.part}
    strengths = associations([codes[j] for j in columns])
    most_tried = max(_MOST_PAIRS // len(columns), settings.value_samplers.most_partners)
    variables = []
    for j, rows in counted.items():
        fixed, encoder, values = j in search.fixed, encoders[j], folded[rows, j]
        # j numbers the columns and parts, and k numbers the variables.
        closest = np.argsort(-strengths[columns.index(j)], kind="stable").tolist()
        tried = [k for k in closest if columns[k] not in {j} | labels | endings][:most_tried]
        partners = {k: (codes[columns[k]][rows], encoders[columns[k]].size) for k in sorted(tried)}
        sampler = (
            None
            if fixed or not settings.value_samplers.enabled
            else learn_sampler(encoder, values, groups[rows], partners, settings.value_samplers)
        )
        variables.append(
            Variable(
                name=search.columns[j].name,
                column=j,
                encoder=encoder,
                within_bin=sampler,
                mixer=None,
                blank_share=float(np.isnan(folded[:, j]).mean()),
                fixed=fixed,
                is_label=j in labels,
                is_ending=j in endings,
                drawn_apart=_drawn_apart(
                    codes[j], search.people, groups, ordered=isinstance(encoder, Discretiser)
                ),
            )
        )
    return variables


def _encoder(search: RuleSearch, j: int, values: Floats) -> Discretiser | CategoryEncoder:
    """Return the encoder for column or part j, whose folded `values` have shape (n_rows,)."""
    if j in search.residuals:
        return search.residuals[j] or CategoryEncoder.learn(values, UNKNOWN_COMBINATION)
    if j in search.unordered:
        return CategoryEncoder.learn(search.storable(values))
    if j in search.discretisers:
        return search.discretisers[j]
    column = search.columns[j]
    return CategoryEncoder.learn(values, column.rare if isinstance(column, CategoryColumn) else None)


def _drawn_apart(codes: Ints, people: Ints, groups: Ints, *, ordered: bool) -> float:
    """Return `Variable.drawn_apart`: how much one variable's codes vary within a person, from 0 to 1.

    It is the mean difference between consecutive rows of one person, divided by that between random rows of one group.
    """
    if not has_repeats(people):
        return 0.0
    by_person = np.argsort(people, kind="stable")
    shuffled = np.lexsort([np.random.default_rng(0).random(len(codes)), groups])
    is_same_person = np.diff(people[by_person]) == 0
    gaps = [np.diff(codes[by_person])[is_same_person], np.diff(codes[shuffled])]
    within, between = (np.mean(np.abs(gap) if ordered else gap != 0) for gap in gaps)
    return float(min(within / between, 1)) if between else 0.0
