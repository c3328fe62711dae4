"""How far each value is from what a tree predicts for it, given the row's other values.

A full-depth tree learns any rule that nearly determines a column, whatever its form: a flag over many columns, a
score's bands, the skip pattern of a questionnaire. No list of known rules could hold them all.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.tree import DecisionTreeRegressor

from fairmap.arrays import Floats, Ints
from fairmap.auditing.features.facts import VALUE, Fact, Facts
from fairmap.auditing.features.familiarity import Comparison
from fairmap.auditing.features.feature import Feature
from fairmap.encoding.association import associations
from fairmap.messages import quoted
from fairmap.table.folds import FOLDS

SURPRISE = "surprise"
# A column is nearly determined if this share of held-out real values is predicted to within `_TOLERANCE` standard
# deviations. The errors of a weaker prediction tell no more than the values themselves do.
_LEAST_PREDICTED, _TOLERANCE = 0.8, 0.05
# These bound the time on a long or wide table. The most related columns are kept.
_SCREENING_ROWS, _MOST_ROWS, _MOST_TARGETS, _MOST_INPUTS = 4000, 12_000, 80, 40


@dataclass(frozen=True)
class _Predictor:
    target: Fact
    inputs: list[Fact]
    trees: list[DecisionTreeRegressor]  # tree k saw none of the people of fold k
    spread: float


@dataclass(frozen=True)
class Surprise:
    real: Facts  # the values of the real rows
    predictors: list[_Predictor]

    @classmethod
    def learn(cls, facts: Facts, others: Comparison, input_columns: Collection[str]) -> "Surprise":
        """Any column may be predicted, from those among `input_columns`."""
        real = {fact: values for fact, values in facts.items() if fact.part == VALUE}
        coded, folds = _coded(real, real), others.blocks % FOLDS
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
        if not self.predictors:
            return
        coded = _coded({fact: written[fact][others.rows] for fact in self.real}, self.real)
        folds = others.audited_blocks % FOLDS
        for predictor in self.predictors:
            inputs, predicted = (
                np.column_stack([coded[fact] for fact in predictor.inputs]),
                np.zeros(len(folds)),
            )
            for fold in np.unique(folds):
                predicted[folds == fold] = predictor.trees[fold].predict(inputs[folds == fold])
            errors = np.abs(predicted - coded[predictor.target]) / predictor.spread
            columns = tuple(fact.column for fact in (predictor.target, *_used_inputs(predictor)))
            rule = f"{quoted(predictor.target.column)} is what the other columns predict"
            yield Feature(SURPRISE, columns, errors.round(3), rule=rule, broken=errors > _TOLERANCE)


def _fit(target: Fact, inputs: list[Fact], coded: Facts, folds: Ints) -> _Predictor | None:
    """None where the inputs do not nearly determine the target."""
    table, values = np.column_stack([coded[fact] for fact in inputs]), coded[target]
    order, spread = np.random.default_rng(0).permutation(len(folds)), float(values.std())

    def tree(fold: int, most_rows: int) -> DecisionTreeRegressor:
        rows = order[folds[order] != fold][:most_rows]
        return DecisionTreeRegressor(random_state=0).fit(table[rows], values[rows])

    errors = np.abs(tree(0, _SCREENING_ROWS).predict(table[folds == 0]) - values[folds == 0])
    if not spread or np.mean(errors <= _TOLERANCE * spread) < _LEAST_PREDICTED:
        return None
    return _Predictor(target, inputs, [tree(fold, _MOST_ROWS) for fold in range(FOLDS)], spread)


def _used_inputs(predictor: _Predictor) -> list[Fact]:
    importances = np.sum([tree.feature_importances_ for tree in predictor.trees], axis=0)
    return [fact for fact, importance in zip(predictor.inputs, importances, strict=True) if importance > 0]


def _coded(facts: Facts, real: Facts) -> Facts:
    """Numbers that a tree can split: an amount's place among the real ones, or a category's rank by frequency.

    Blanks, and categories that no real row has, come first.
    """

    def codes(fact: Fact, values: Floats) -> Floats:
        known, counts = np.unique(real[fact][~np.isnan(real[fact])], return_counts=True)
        if not fact.ordered:
            return 1.0 * pd.Index(known[np.argsort(-counts, kind="stable")]).get_indexer(pd.Index(values))
        places = np.interp(values, known, np.arange(len(known))) if len(known) else np.zeros(len(values))
        return np.where(np.isnan(values), -1 - len(known) // 4, places)

    return {fact: codes(fact, values) for fact, values in facts.items()}
