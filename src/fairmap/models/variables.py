"""Learn how each column that no constraint derives is coded, and how its exact values are drawn."""

import numpy as np

from fairmap.arrays import Floats, Ints
from fairmap.encoding.association import associations
from fairmap.encoding.categories import CategoryEncoder
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.rare_values import learn_mixer
from fairmap.encoding.sampler_learning import learn_sampler
from fairmap.encoding.telling_values import telling_values
from fairmap.encoding.variables import Variable
from fairmap.models.settings import FitSettings
from fairmap.rules.combinations import UNKNOWN_COMBINATION
from fairmap.rules.endings import Ending
from fairmap.rules.finding.search import RuleSearch
from fairmap.table.columns import CategoryColumn
from fairmap.table.people import once_per_person

_MOST_PAIRS, _FEWEST_PARTNERS = 500, 3  # of variables, whose exact values are tested against each other


def learn_variables(
    search: RuleSearch, folded: Floats, label: str | None, settings: FitSettings
) -> list[Variable]:
    groups = search.groups
    columns = search.moved
    # Counted by rows, one person's value would seem to recur, and be stored with their group.
    counted = {j: once_per_person(search.people, folded[:, j]) for j in columns}
    encoders = {j: _encoder(search, j, folded[:, j]) for j in columns}
    codes = {j: encoder.code(folded[:, j]) for j, encoder in encoders.items()}
    for j, rows in counted.items():
        if isinstance(encoder := encoders[j], Discretiser) and settings.own_bins.enabled:
            others = (other[rows] for other in [groups, *(codes[i] for i in columns if i != j)])
            encoders[j] = encoder.isolating(telling_values(encoder, folded[rows, j], others))
    codes = {j: encoder.code(folded[:, j]) for j, encoder in encoders.items()}

    labels = {j for j in columns if search.columns[search.owners.get(j, j)].name == label}
    endings = {rule.part for rule in search.rules if isinstance(rule, Ending) and rule.part}
    # Round values keep to the group that rounds most, and their ending sees to that.
    may_mix = (
        set(columns)
        - search.fixed
        - {rule.column for rule in search.rules if isinstance(rule, Ending) and rule.part}
    )
    strengths = associations([codes[j] for j in columns])
    most_partners = max(_MOST_PAIRS // len(columns), _FEWEST_PARTNERS)
    variables = []
    for j, rows in counted.items():
        fixed, encoder, values = j in search.fixed, encoders[j], folded[rows, j]
        closest = np.argsort(-strengths[columns.index(j)], kind="stable").tolist()
        tried = [k for k in closest if columns[k] not in {j} | labels | endings][:most_partners]
        partners = {k: (codes[columns[k]][rows], encoders[columns[k]].size) for k in sorted(tried)}
        mixer = (
            learn_mixer(encoder, values, groups[rows], partners, hides_rare=search.hides_rare)
            if isinstance(encoder, Discretiser) and j in may_mix and settings.rare_value_mixer.enabled
            else None
        )
        sampler = (
            None
            if fixed or mixer or not settings.value_samplers.enabled
            else learn_sampler(encoder, values, groups[rows], partners)
        )
        name, blank_share = search.columns[j].name, float(np.isnan(folded[:, j]).mean())
        apart = _drawn_apart(codes[j], search.people, groups, ordered=isinstance(encoder, Discretiser))
        variables.append(
            Variable(name, j, encoder, sampler, mixer, blank_share, fixed, j in labels, j in endings, apart)
        )
    return variables


def _encoder(search: RuleSearch, j: int, values: Floats) -> Discretiser | CategoryEncoder:
    if j in search.residuals:
        return search.residuals[j] or CategoryEncoder.learn(values, UNKNOWN_COMBINATION)
    if j in search.unordered:
        return CategoryEncoder.learn(search.storable(values))
    if j in search.discretisers:
        return search.discretisers[j]
    column = search.columns[j]
    return CategoryEncoder.learn(values, column.rare if isinstance(column, CategoryColumn) else None)


def _drawn_apart(codes: Ints, people: Ints, groups: Ints, *, ordered: bool) -> float:
    """How much two rows of one person differ, over how much those of two people of one group do."""
    order, by_lot = (
        np.argsort(people, kind="stable"),
        np.lexsort([np.random.default_rng(0).random(len(codes)), groups]),
    )
    is_own = np.diff(people[order]) == 0
    if not is_own.any():
        return 0.0
    gaps = [np.diff(codes[order])[is_own], np.diff(codes[by_lot])]
    within, between = (np.mean(np.abs(gap) if ordered else gap != 0) for gap in gaps)
    return float(min(within / between, 1)) if between else 0.0
