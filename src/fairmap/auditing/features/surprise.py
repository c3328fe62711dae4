"""Features that measure how far each value is from what a decision tree predicts from the row's other values.

A full-depth tree can learn a rule that nearly determines a column, whatever its form: a flag that depends on many
columns, the bands of a score, or the skip pattern of a questionnaire. No list of known rules could cover them all.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from fairmap.arrays import Floats, Ints
from fairmap.auditing.features.facts import VALUE, Fact, Facts
from fairmap.auditing.features.familiarity import Comparison, blocks_of
from fairmap.auditing.features.feature import Feature
from fairmap.encoding.association import associations
from fairmap.messages import quoted
from fairmap.table.folds import FOLDS

SURPRISE = "surprise"
# The most real values of a numeric column between which `_coded` interpolates the ranks.
_MOST_KNOTS = 64
# A prediction counts as right if it is within this many standard deviations of the target's code.
_TOLERANCE = 0.05
# A column is nearly determined if at least this share of its held-out real values is predicted right. The errors of a
# weaker prediction reveal no more than the values themselves do.
_LEAST_PREDICTED = 0.8

# The following limits bound the time on a long or wide table.
# The trial trees that test whether a column is nearly determined: their training rows, and the share that they must
# predict right. The first is cheap and lenient, and rejects most columns.
_TRIALS = ((500, _LEAST_PREDICTED / 2), (4000, _LEAST_PREDICTED))
_MOST_ROWS = 12_000  # training rows of each final tree
_MOST_TARGETS = 80  # columns to predict; those with the strongest association to another are kept
_MOST_INPUTS = 40  # inputs of a tree; those most associated with its target are kept


@dataclass(frozen=True)
class _Predictor:
    """The trees that predict one column."""

    target: Fact
    inputs: list[Fact]
    trees: list[DecisionTreeRegressor]  # tree k was trained without the people of fold k
    spread: float  # the standard deviation of the target's codes in the real rows


@dataclass(frozen=True)
class Surprise:
    """A predictor for each column that the other columns nearly determine."""

    real: Facts  # the values of the real rows
    predictors: list[_Predictor]

    @classmethod
    def learn(cls, facts: Facts, people: Ints, input_columns: Collection[str]) -> "Surprise":
        """Fit trees to the real rows' `facts`. Any column may be a target, but only `input_columns` may be inputs."""
        real = {fact: values for fact, values in facts.items() if fact.part == VALUE}
        coded = _coded(real, real)
        folds = blocks_of(people) % FOLDS
        if len(real) < 2 or len(np.unique(folds)) < FOLDS:
            return cls(real, [])
        names = list(real)
        related = associations([np.unique(coded[fact], return_inverse=True)[1] for fact in names])
        np.fill_diagonal(related, 0)
        predictors = []
        for j in np.argsort(-related.max(axis=1), kind="stable")[:_MOST_TARGETS]:
            ranked = (names[k] for k in np.argsort(-related[j], kind="stable") if k != j)
            inputs = [fact for fact in ranked if fact.column in input_columns][:_MOST_INPUTS]
            if inputs and (predictor := _fit(names[j], inputs, coded, folds)):
                predictors.append(predictor)
        return cls(real, predictors)

    def features(self, written: Facts, others: Comparison) -> Iterator[Feature]:
        """Yield, for each predicted column, the audited rows' absolute errors in standard deviations.

        Each row is predicted by the tree that was trained without the real row from which it was made.
        """
        if not self.predictors:
            return
        coded = _coded({fact: written[fact][others.rows] for fact in self.real}, self.real)
        folds = others.audited_blocks % FOLDS
        for predictor in self.predictors:
            inputs = np.column_stack([coded[fact] for fact in predictor.inputs])
            predicted = np.zeros(len(folds))
            for fold in np.unique(folds):
                predicted[folds == fold] = predictor.trees[fold].predict(inputs[folds == fold])
            errors = np.abs(predicted - coded[predictor.target]) / predictor.spread
            columns = tuple(fact.column for fact in (predictor.target, *_used_inputs(predictor)))
            rule = f"{quoted(predictor.target.column)} has the value that the other columns predict"
            yield Feature(SURPRISE, columns, errors.round(3), rule=rule, broken=errors > _TOLERANCE)


def _fit(target: Fact, inputs: list[Fact], coded: Facts, folds: Ints) -> _Predictor | None:
    """Fit a tree for each fold, or return None if the inputs do not nearly determine the target.

    `coded` has the real rows' codes of every column, and `folds` has each real row's fold.
    """
    table = np.column_stack([coded[fact] for fact in inputs])
    values = coded[target]
    spread = float(values.std())
    order = np.random.default_rng(0).permutation(len(folds))

    @cache
    def grown(fold: int, n_rows: int) -> DecisionTreeRegressor:
        rows = order[folds[order] != fold][:n_rows]
        return DecisionTreeRegressor(random_state=0).fit(table[rows], values[rows])

    def tree(fold: int, most_rows: int) -> DecisionTreeRegressor:
        return grown(fold, min(most_rows, int((folds != fold).sum())))

    for most_rows, least_predicted in _TRIALS:
        errors = np.abs(tree(0, most_rows).predict(table[folds == 0]) - values[folds == 0])
        if not spread or np.mean(errors <= _TOLERANCE * spread) < least_predicted:
            return None
    return _Predictor(target, inputs, [tree(fold, _MOST_ROWS) for fold in range(FOLDS)], spread)


def _used_inputs(predictor: _Predictor) -> list[Fact]:
    importances = np.sum([tree.feature_importances_ for tree in predictor.trees], axis=0)
    return [fact for fact, importance in zip(predictor.inputs, importances, strict=True) if importance > 0]


def _coded(facts: Facts, real: Facts) -> Facts:
    """Encode each column's values in `facts` as numbers for a decision tree, on the scale of the `real` rows.

    A number becomes its rank among the distinct real values, and a category its rank by frequency in the real rows.
    Blanks, and categories that no real row has, get a negative code.
    """

    def codes(fact: Fact, values: Floats) -> Floats:
        known, counts = np.unique(real[fact][~np.isnan(real[fact])], return_counts=True)
        if not fact.ordered:
            return 1.0 * pd.Index(known[np.argsort(-counts, kind="stable")]).get_indexer(pd.Index(values))
        # The ranks are interpolated between a few of the values. If every real value had a whole rank, the fraction
        # would reveal each changed value, which only an attacker who had the original table could see.
        knots = np.unique(np.linspace(0, len(known) - 1, min(len(known), _MOST_KNOTS)).round().astype(int))
        places = np.interp(values, known[knots], knots) if len(known) else np.zeros(len(values))
        return np.where(np.isnan(values), -1 - len(known) // 4, places)

    return {fact: codes(fact, values) for fact, values in facts.items()}
