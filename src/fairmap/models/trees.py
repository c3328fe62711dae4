"""Fit scikit-learn's histogram gradient boosting to codes, and export the trees as lookup tables."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import sklearn
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from fairmap.arrays import Floats, Ints, Mask
from fairmap.cores import one_thread
from fairmap.encoding.discretiser import Discretiser
from fairmap.encoding.variables import Variable
from fairmap.messages import FairmapError
from fairmap.transport.trees import MOST_LEAVES, BoostedTrees

# The number of rows on which the exported trees are compared with scikit-learn's predictions. A change in
# scikit-learn's internal layout would affect nearly every row, so a sample is enough.
_CHECKED_ROWS = 500
# Early stopping needs this many rows. With fewer, the tenth that is held out is too noisy to decide when to stop.
_FEWEST_TO_STOP_EARLY = 3000


class Input(NamedTuple):
    """A column of codes that the trees may split on."""

    column: int
    size: int  # the number of codes in the column
    ordered: bool


def inputs_of(variables: Sequence[Variable]) -> list[Input]:
    """Return an input for every variable except endings and a mapped label, which may be absent when applying."""
    return [
        Input(j, v.encoder.size, isinstance(v.encoder, Discretiser))
        for j, v in enumerate(variables)
        if not v.is_label and not v.is_ending
    ]


def is_binary(target: Floats) -> bool:
    """Return whether the target consists of zeros and ones, in which case `fit_trees` predicts log odds."""
    return np.array_equal(np.unique(target), [0, 1])


def fit_trees(
    codes: Ints, inputs: Sequence[Input], target: Floats, weights: Floats | None = None, **settings: Any
) -> BoostedTrees:
    """Fit boosted trees that predict `target` from the columns of `codes` that `inputs` lists.

    `codes` has shape (n_rows, n_columns), and `target` and `weights` have shape (n_rows,). The trees predict the log
    odds of a binary target, and the mean of any other. `settings` override the keywords of the scikit-learn model. Its
    seed is fixed, so the result does not depend on the map's `random_state`.
    """
    # scikit-learn moves categorical columns to the front, and renumbers the categories that it sees from 0. Doing the
    # same beforehand makes the column and category numbers inside its trees agree with those used here.
    inputs = sorted(inputs, key=lambda feature: feature.ordered)
    renumbered = [_renumbered_codes(codes[:, feature.column], feature) for feature in inputs]
    classifies = is_binary(target)
    stops_early = len(codes) >= _FEWEST_TO_STOP_EARLY and (
        not classifies or min(target.sum(), (1 - target).sum()) >= 20
    )
    defaults: dict[str, Any]
    defaults = (
        {"max_iter": 300, "max_leaf_nodes": MOST_LEAVES} if stops_early else {"max_iter": 50, "max_depth": 3}
    )
    defaults |= {
        "learning_rate": 0.08,
        "l2_regularization": 1.0,
        "early_stopping": stops_early,
        "random_state": 0,
    }
    defaults["categorical_features"] = [not feature.ordered for feature in inputs]
    model = (HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor)(
        **defaults | settings
    )
    table = np.column_stack(
        [numbers[codes[:, feature.column]] for numbers, feature in zip(renumbered, inputs, strict=True)]
    )
    checked = slice(None, None, len(codes) // _CHECKED_ROWS + 1)
    # Use one thread, because OpenMP becomes very slow when other work shares the cores.
    with one_thread():
        model.fit(table, target, weights)
        expected = (model.decision_function if classifies else model.predict)(table[checked])
    with suppress(AttributeError, LookupError, TypeError, ValueError):
        trees = _exported(model, inputs, renumbered)
        if np.allclose(trees.predict(codes[checked]), expected, rtol=0, atol=1e-6 * np.abs(expected).max()):
            return trees
    raise FairmapError(
        f"fairmap cannot read the trees of scikit-learn {sklearn.__version__} correctly, so no map was made. "
        "Upgrade fairmap, or install an earlier version of scikit-learn."
    )


def _exported(model: Any, inputs: Sequence[Input], renumbered: Sequence[Ints]) -> BoostedTrees:
    """Convert a fitted scikit-learn model to `BoostedTrees`. `renumbered` holds `_renumbered_codes` for each input.

    scikit-learn has no public interface to these trees, so this function reads private attributes. The caller must
    therefore check the result against the model's predictions.
    """
    trees = [predictors[0] for predictors in model._predictors]
    allowed = [np.full((feature.size, len(trees)), -1).astype(np.uint16) for feature in inputs]
    leaves = np.zeros((len(trees), MOST_LEAVES))
    for t, tree in enumerate(trees):
        nodes, is_leaf = tree.nodes, tree.nodes["is_leaf"] > 0
        leaves[t, : is_leaf.sum()] = nodes["value"][is_leaf]
        # For each node, a bit mask of the leaves under it. The loop fills in the internal nodes.
        subtrees = is_leaf * (1 << (np.cumsum(is_leaf) - 1).clip(0))
        # Children are stored after their parent, so going backward visits them first.
        for k in np.flatnonzero(~is_leaf)[::-1]:
            left, right, j = subtrees[nodes["left"][k]], subtrees[nodes["right"][k]], nodes["feature_idx"][k]
            subtrees[k] = left | right
            allowed[j][:, t] &= ~np.where(_goes_left(tree, nodes[k], renumbered[j]), right, left).astype(
                np.uint16
            )
        allowed[0][:, t] &= np.uint16(subtrees[0])
    used_masks: dict[int, Ints] = {
        feature.column: table
        for feature, table in zip(inputs, allowed, strict=True)
        if (table != 2**16 - 1).any()
    }
    return BoostedTrees(used_masks, leaves, float(np.ravel(model._baseline_prediction)[0]), {})


def _renumbered_codes(codes: Ints, column: Input) -> Ints:
    """Return the number that scikit-learn is given for each code, or -1 for a category that `codes` lacks."""
    if column.ordered:
        return np.arange(column.size)
    seen = np.bincount(codes, minlength=column.size) > 0
    return np.where(seen, np.cumsum(seen) - 1, -1)


def _goes_left(tree: Any, node: Any, renumbered: Ints) -> Mask:
    """Return, for each renumbered code, whether `node` sends it left. An unseen category is treated as missing."""
    if not node["is_categorical"]:
        return renumbered <= node["num_threshold"]
    is_left = (tree.raw_left_cat_bitsets[node["bitset_idx"]][renumbered // 32] >> renumbered % 32) & 1
    return np.where(renumbered < 0, node["missing_go_to_left"], is_left) > 0
