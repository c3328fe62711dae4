"""Find the columns that a small decision tree computes: any of several flags, a count of them, a threshold."""

from collections import defaultdict
from itertools import islice
from typing import Any

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from fairmap.arrays import Floats, Ints, differs
from fairmap.encoding.association import associations
from fairmap.rules.computed import Tabulated
from fairmap.rules.finding.lookups import is_rare_text, midpoints
from fairmap.rules.finding.search import RuleSearch
from fairmap.rules.functions import SUM, Count, Formula, Function, Tree, blanks_last
from fairmap.table.columns import CategoryColumn
from fairmap.table.people import once_per_person


def add_trees(search: RuleSearch) -> None:
    """Add a rule for each column with few values that a small decision tree computes from its most related columns."""
    settings = search.settings
    if not settings.trees.enabled or len(search.usable) < 3:
        return
    codes = [np.unique(search.sample[:, j], return_inverse=True)[1] for j in search.usable]
    strengths = dict(zip(search.usable, associations(codes), strict=True))
    for target in sorted(search.free, key=lambda j: -search.code_length(j)):
        values = search.values[:, target]
        is_storable = (
            not is_rare_text(search, target).any() and not differs(values, search.storable(values)).any()
        )
        if 1 < len(np.unique(values)) <= settings.trees.most_leaves and is_storable:
            closest = (search.usable[k] for k in np.argsort(-strengths[target], kind="stable"))
            sources = list(
                islice(
                    (j for j in closest if not search.makes_cycle(target, [j])), settings.trees.most_leaves
                )
            )
            if sources and (tree := _exact_tree(search, target, _questions(search, sources))):
                search.add(Tabulated(target, tree))
                search.defined.add(target)


def _questions(search: RuleSearch, sources: list[int]) -> list[Function]:
    """Return the features that a tree may split on.

    These are each source column, and for each answer that several sources share, such as "yes", the number of sources
    with that answer.
    """
    givers = defaultdict[str, dict[int, float]](dict)
    for j in sources:
        if isinstance(column := search.columns[j], CategoryColumn):
            for value, level in enumerate(column.levels):
                givers[level][j] = value
        elif j in search.discretisers and search.discretisers[j].support.tolist() == [0, 1]:
            givers["1"][j] = 1
    counts = [
        Count(list(given), np.array([*given.values()], float)) for given in givers.values() if len(given) > 1
    ]
    return [*(Formula(SUM, [j], np.ones(1), 0.0) for j in sources), *counts[: len(sources)]]


def _exact_tree(search: RuleSearch, target: int, questions: list[Function]) -> Tree | None:
    """Return a tree that reproduces the target column and is much shorter to describe than the column, or None."""
    settings = search.settings
    rows = search.values[once_per_person(search.people, search.values[:, target])]
    rows = rows[:: len(rows) // settings.searched_rows + 1]
    results, classes = np.unique(rows[:, target], return_inverse=True)
    if len(results) > len(rows) / 4:
        return None  # too few people to learn so many results
    # scikit-learn's trees work in single precision, so they are given ranks.
    answers, ranks = zip(
        *(np.unique(blanks_last(ask(rows)), return_inverse=True) for ask in questions), strict=True
    )
    table = np.column_stack(ranks).astype(np.float32)
    model = DecisionTreeClassifier(
        criterion="entropy", max_leaf_nodes=settings.trees.most_leaves, random_state=0
    )
    # A tree can memorise any column, so it must first predict held-out rows. A first fit on a small sample rejects most
    # columns quickly.
    is_held_out = np.arange(len(rows)) % 3 == 0
    for step in (len(rows) // 500 + 1, 1):
        model.fit(table[~is_held_out][::step], classes[~is_held_out][::step], check_input=False)
        guesses = model.predict(table[is_held_out], check_input=False)
        errors_by_chance = is_held_out.sum() - np.bincount(classes[is_held_out]).max()
        if (guesses != classes[is_held_out]).sum() >= step * settings.trees.most_errors * errors_by_chance:
            return None
    model.fit(table, classes)
    tree = _exported(model.tree_, questions, answers, results)
    # The tree's description length: each split must specify one feature and one threshold.
    cost = (model.get_n_leaves() - 1) * np.log(len(questions) * max(map(len, answers)))
    is_short = search.code_length(target, rows[:, target]) >= 2 * cost + settings.least_evidence
    slips = differs(tree(search.values), search.values[:, target]).mean()
    return tree if is_short and slips <= settings.most_slips else None


def _exported(nodes: Any, questions: list[Function], answers: tuple[Floats, ...], results: Floats) -> Tree:
    """Convert a scikit-learn tree that splits on the features' ranks to a `Tree` that splits on their values.

    `questions` are the features, `answers` holds each feature's sorted distinct values, and `results` holds the
    target's value for each class.
    """
    asked, thresholds = list[Function | None](), results[nodes.value[:, 0].argmax(axis=1)]
    for node, (k, rank) in enumerate(zip(nodes.feature, nodes.threshold.astype(int), strict=True)):
        asked.append(questions[k] if k >= 0 else None)
        if k >= 0:
            thresholds[node] = midpoints(answers[k][rank], answers[k][rank + 1])
    sources = sorted({j for question in asked if question for j in question.sources})
    children: Ints = np.column_stack([nodes.children_left, nodes.children_right])
    return Tree(sources, asked, thresholds, children)
