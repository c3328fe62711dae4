"""Find the sets of columns that take few combinations of values."""

import numpy as np
import pandas as pd

from fairmap.arrays import Ints
from fairmap.rules.combinations import Combination
from fairmap.rules.finding.lookups import is_rare_text
from fairmap.rules.finding.pairs import closest_pairs, pair_sparsity
from fairmap.rules.finding.search import RuleSearch
from fairmap.table.people import RARE_BELOW, count_people, relative_errors


def add_combinations(search: RuleSearch) -> None:
    """Add a `Combination` rule for each set of columns that takes few combinations of values.

    Every column starts as a set by itself. Two sets are merged if their joint values are not many more than the values
    of the finer set, as with one-hot columns.
    """
    settings = search.settings.combinations
    codes = {
        j: np.unique(search.values[:, j], return_inverse=True)[1] for j in search.free if settings.enabled
    }
    codes = {j: codes[j] for j in codes if _rare_share(search, codes[j]) <= settings.most_rare}
    # `sets` maps each column to the set that contains it. `codes` holds a set's joint codes under its first column.
    sets = {j: [j] for j in codes if not is_rare_text(search, j).any()}
    for pair in closest_pairs({j: codes[j] for j in sets}, search.settings.pairs.most_tried):
        coarse, fine = sorted((sets[j] for j in pair), key=lambda members: codes[members[0]].max())
        if (
            coarse is not fine
            and (joint := _merged(search, codes[coarse[0]], codes[fine[0]], fine)) is not None
        ):
            members = sorted(coarse + fine)
            sets.update(dict.fromkeys(members, members))
            codes[members[0]] = joint.astype(np.intp)
    for j, members in sets.items():
        if len(members) > 1 and j == members[0]:
            first_rows = np.unique(codes[j], return_index=True)[1]
            is_common = count_people(codes[j], search.people) >= RARE_BELOW * search.hides_rare
            search.add(Combination(members, search.values[np.ix_(first_rows[is_common], np.array(members))]))
            search.defined.update(members)
            search.residuals[j] = None


def _merged(search: RuleSearch, coarse: Ints, fine: Ints, fine_members: list[int]) -> Ints | None:
    """Return a code for each row's combination of two sets of columns, or None if the sets should not be merged.

    `coarse` and `fine` hold each row's code in the set with fewer distinct values, and in the set with more.
    """
    settings = search.settings
    joint = pd.factorize(fine * (coarse.max() + 1) + coarse, sort=True)[0]
    if joint.max() + 1 > settings.combinations.most_growth * (fine.max() + 1):
        return None
    # Merging turns a numeric column into an unordered category, so it is allowed only for numbers that act as
    # identifiers, such as postal codes: they nearly determine the other set, and neighbouring numbers have little in
    # common.
    if len(fine_members) == 1 and fine_members[0] in search.ordered and fine.max() > 2:
        usual = np.bincount(fine, coarse) / np.bincount(fine)
        if relative_errors(fine, coarse) > 0.2 or np.mean(np.abs(np.diff(usual))) < usual.std() / 2:
            return None
    _, by_chance, lift = pair_sparsity(coarse, fine, search.people)
    is_sure = by_chance >= settings.least_evidence and lift >= settings.pairs.least_lift
    return joint if is_sure and _rare_share(search, joint) <= settings.combinations.most_rare else None


def _rare_share(search: RuleSearch, codes: Ints) -> float:
    return float((count_people(codes, search.people) < RARE_BELOW)[codes].mean())
