"""Fit scikit-learn's histogram trees to codes, and turn them into tables."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from fairmap.arrays import Floats, Ints, Mask
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.messages import FairmapError
from fairmap.transport.trees import MOST_LEAVES, BoostedTrees

_CHECKED_ROWS = 500  # a changed layout would show on nearly every row
_FEWEST_TO_STOP_EARLY = 3000  # rows; with fewer, a tenth of them would stop the boosting by noise


class Input(NamedTuple):
    column: int
    size: int  # its number of codes
    ordered: bool


def inputs_of(variables: Sequence[Variable]) -> list[Input]:
    """All but endings, and a mapped label, which may be absent."""
    return [
        Input(j, v.encoder.size, isinstance(v.encoder, Discretiser))
        for j, v in enumerate(variables)
        if not v.is_label and not v.is_ending
    ]


def is_binary(target: Floats) -> bool:
    """Whether `fit_trees` predicts its log odds."""
    return np.array_equal(np.unique(target), [0, 1])


def fit_trees(
    codes: Ints, inputs: Sequence[Input], target: Floats, weights: Floats | None = None, **settings: Any
) -> BoostedTrees:
    """They predict the log odds of a target of 0 and 1, and the mean of any other. No seed changes them."""
    # scikit-learn puts categories first, and numbers those that it sees from 0. Doing so here keeps the two in step.
    inputs = sorted(inputs, key=lambda each: each.ordered)
    places = [_places(codes[:, each.column], each) for each in inputs]
    classifies = is_binary(target)
    is_long = len(codes) >= _FEWEST_TO_STOP_EARLY and (
        not classifies or min(target.sum(), (1 - target).sum()) >= 20
    )
    usual: dict[str, Any]
    usual = {"max_iter": 300, "max_leaf_nodes": MOST_LEAVES} if is_long else {"max_iter": 50, "max_depth": 3}
    usual |= {"learning_rate": 0.08, "l2_regularization": 1.0, "early_stopping": is_long, "random_state": 0}
    usual["categorical_features"] = [not each.ordered for each in inputs]
    model = (HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor)(
        **usual | settings
    )
    # OpenMP crawls when anything else shares the cores.
    table = np.column_stack([p[codes[:, i.column]] for p, i in zip(places, inputs, strict=True)])
    checked = slice(None, None, len(codes) // _CHECKED_ROWS + 1)
    with threadpool_limits(1):
        model.fit(table, target, weights)
        expected = (model.decision_function if classifies else model.predict)(table[checked])
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        trees = _exported(model, inputs, places)
        if np.allclose(trees.predict(codes[checked]), expected, rtol=0, atol=1e-6 * np.abs(expected).max()):
            return trees
    raise FairmapError(
        f"fairmap cannot read the trees of scikit-learn {sklearn.__version__}, so the map would be wrong. "
        "Upgrade fairmap, or install an earlier scikit-learn."
    )


def _exported(model: Any, inputs: Sequence[Input], places: Sequence[Ints]) -> BoostedTrees:
    """scikit-learn has no public view of these trees, so the caller checks the result against its predictions."""
    trees = [predictors[0] for predictors in model._predictors]
    allowed = [np.full((each.size, len(trees)), -1).astype(np.uint16) for each in inputs]
    leaves = np.zeros((len(trees), MOST_LEAVES))
    for t, tree in enumerate(trees):
        nodes, is_leaf = tree.nodes, tree.nodes["is_leaf"] > 0
        leaves[t, : is_leaf.sum()] = nodes["value"][is_leaf]
        below = is_leaf * (1 << (np.cumsum(is_leaf) - 1).clip(0))  # each node's leaves, as bits
        for k in np.flatnonzero(~is_leaf)[::-1]:  # a node's children come after it
            left, right, j = below[nodes["left"][k]], below[nodes["right"][k]], nodes["feature_idx"][k]
            below[k] = left | right
            allowed[j][:, t] &= ~np.where(_goes_left(tree, nodes[k], places[j]), right, left).astype(
                np.uint16
            )
        allowed[0][:, t] &= np.uint16(below[0])
    read: dict[int, Ints] = {
        each.column: table for each, table in zip(inputs, allowed, strict=True) if (table != 2**16 - 1).any()
    }
    return BoostedTrees(read, leaves, float(np.ravel(model._baseline_prediction)[0]), {})


def _places(codes: Ints, column: Input) -> Ints:
    """What the trees see for each code. A category that training lacks is -1."""
    if column.ordered:
        return np.arange(column.size)
    seen = np.bincount(codes, minlength=column.size) > 0
    return np.where(seen, np.cumsum(seen) - 1, -1)


def _goes_left(tree: Any, node: Any, places: Ints) -> Mask:
    if not node["is_categorical"]:
        return places <= node["num_threshold"]
    is_left = (tree.raw_left_cat_bitsets[node["bitset_idx"]][places // 32] >> places % 32) & 1
    return np.where(places < 0, node["missing_go_to_left"], is_left) > 0
