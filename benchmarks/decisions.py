"""Fair decisions at one cut-off, beside other libraries': accuracy at an equal gap, a least ratio, and speed.

Also the bad rate and the steadiness of a blind repair, and fair decisions among several classes.
"""

import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations, islice, product

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import KFold, cross_val_predict

from benchmarks.measuring import print_row, seconds
from benchmarks.tables import Task, graded_tasks, lending_by_race, tasks
from fairmap import DecisionRepair, FairClassifier

CRITERIA = {"parity": [None], "opportunity": [True], "odds": [True, False]}
# The names that Fairlearn's ThresholdOptimizer and error-parity give to the criteria.
CONSTRAINTS = {
    "parity": "demographic_parity",
    "opportunity": "true_positive_rate_parity",
    "odds": "equalized_odds",
}
SPLITS = 3
# The peers are asked for this gap. fairmap is fitted at several, and its accuracy is read off at each peer's true gap.
ASKED, TOLERANCES = 0.01, (0, 0.01, 0.02, 0.035, 0.05, 0.08)
# A group's rate for a class is compared only if it is measured on this many people.
FEWEST_PEOPLE = 30


class Given(ClassifierMixin, BaseEstimator):
    """A classifier whose input already holds the probability of the favourable label, in one column."""

    def __init__(self, column: int = 0) -> None:
        self.column = column

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def fit(self, X, y):
        return self

    def predict_proba(self, X):
        return np.c_[1 - X[:, self.column], X[:, self.column]]


@dataclass
class Split:
    """Scored rows. `table` has the features and the columns score, group and good."""

    table: pd.DataFrame
    held: np.ndarray
    numbers: np.ndarray | None = None  # the features as the model reads them
    model: BaseEstimator | None = None

    def columns(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        scores, good, groups = (self.table[name].to_numpy()[rows] for name in ("score", "good", "group"))
        return scores[:, None], 1 * good, groups

    def predicted(self, target: np.ndarray) -> np.ndarray:
        """The model's probability of `target`: out of fold for the training rows, and then for the held-out ones."""
        result, x, y = np.zeros(len(target)), self.numbers[~self.held], target[~self.held]
        folds = KFold(3, shuffle=True, random_state=0)
        result[~self.held] = cross_val_predict(self.model, x, y, cv=folds, method="predict_proba")[:, 1]
        result[self.held] = clone(self.model).fit(x, y).predict_proba(self.numbers[self.held])[:, 1]
        return result

    @cached_property
    def group_probabilities(self) -> np.ndarray:
        return self.predicted(self.table["group"].to_numpy())


def numbers_and_model(features: pd.DataFrame) -> tuple[np.ndarray, BaseEstimator]:
    is_category = [dtype.kind not in "if" for dtype in features.dtypes]
    numbers = features.apply(lambda column: column if column.dtype.kind in "if" else pd.factorize(column)[0])
    return numbers.to_numpy(float), HistGradientBoostingClassifier(
        categorical_features=is_category, random_state=0
    )


def split_of(task: Task, number: int) -> Split:
    features, good = task.features.reset_index(drop=True), task.good.to_numpy()
    split = Split(
        features.assign(group=1 * task.protected.to_numpy(), good=good),
        np.random.default_rng(0).permutation(len(good)) % SPLITS == number,
        *numbers_and_model(features),
    )
    split.table["score"] = split.predicted(good)
    return split


def ours(split: Split, criterion: str, **settings) -> np.ndarray:
    roles = {"sensitive": "group", "privileged": 0, "score": "score", "label": "good", "favourable": True}
    fitted = DecisionRepair(**roles, criterion=criterion, random_state=0, **{"tolerance": ASKED} | settings)
    return fitted.fit(split.table[~split.held]).predict(split.table[split.held])


def threshold_optimizer(split: Split, criterion: str) -> np.ndarray:
    from fairlearn.postprocessing import ThresholdOptimizer

    (scores, good, groups), (new_scores, _, new_groups) = (
        split.columns(~split.held),
        split.columns(split.held),
    )
    peer = ThresholdOptimizer(
        estimator=Given(), constraints=CONSTRAINTS[criterion], prefit=True, predict_method="predict_proba"
    )
    peer.fit(scores, good, sensitive_features=groups)
    return peer.predict(new_scores, sensitive_features=new_groups, random_state=0)


def error_parity(split: Split, criterion: str) -> np.ndarray:
    from error_parity import RelaxedThresholdOptimizer

    (scores, good, groups), (new_scores, _, new_groups) = (
        split.columns(~split.held),
        split.columns(split.held),
    )
    peer = RelaxedThresholdOptimizer(predictor=np.ravel, constraint=CONSTRAINTS[criterion], tolerance=ASKED)
    peer.fit(scores, good, group=groups)
    return peer(new_scores, group=new_groups)


def oxonfair(split: Split, criterion: str, *, blind: bool = False) -> np.ndarray:
    from oxonfair import DataDict, FairPredictor
    from oxonfair import group_metrics as metrics

    _, good, groups = split.columns(slice(None))
    inputs = np.c_[split.table["score"], split.group_probabilities if blind else groups]
    training, held = (DataDict(good[rows], inputs[rows], groups[rows]) for rows in (~split.held, split.held))
    peer = FairPredictor(Given(0), training, inferred_groups=Given(1) if blind else False)
    constraints = {"parity": metrics.demographic_parity, "opportunity": metrics.equal_opportunity}
    peer.fit(metrics.accuracy, constraints.get(criterion, metrics.equalized_odds), ASKED)
    return np.asarray(peer.predict(held))


def exponentiated_gradient(split: Split, criterion: str) -> np.ndarray:
    from fairlearn import reductions

    moments = {"parity": reductions.DemographicParity, "opportunity": reductions.TruePositiveRateParity}
    moment = moments.get(criterion, reductions.EqualizedOdds)(difference_bound=ASKED / 2)
    _, good, groups = split.columns(~split.held)
    peer = reductions.ExponentiatedGradient(split.model, moment, max_iter=15)
    return peer.fit(split.numbers[~split.held], good, sensitive_features=groups).predict(
        split.numbers[split.held], 0
    )


TOLD: dict[str, Callable] = {
    "Fairlearn ThresholdOptimizer": threshold_optimizer,
    "error-parity": error_parity,
    "OxonFair": oxonfair,
}
BLIND: dict[str, Callable] = {
    "Fairlearn ExponentiatedGradient": exponentiated_gradient,
    "OxonFair": partial(oxonfair, blind=True),
}


def quiet() -> None:
    warnings.simplefilter("ignore")  # the peers'
    logging.disable(logging.WARNING)


def decisions_of(task: Task, number: int) -> dict[tuple, pd.Series]:
    """Every method's decisions on one held-out third, by (criterion, way, method or fairmap's tolerance)."""
    quiet()
    split, decided = split_of(task, number), {}
    for criterion in CRITERIA:
        for way, peers in (("told", TOLD), ("blind", BLIND)):
            # Under equalised odds the peers that are told the group draw at random, so fairmap may too.
            settings = {"blind": way == "blind", "randomise": way == "told" and criterion == "odds"}
            methods = peers | {gap: partial(ours, tolerance=gap, **settings) for gap in TOLERANCES}
            for name, method in methods.items():
                decided[criterion, way, name] = pd.Series(
                    method(split, criterion), np.flatnonzero(split.held)
                )
    return decided


def accuracy() -> None:
    print_row(
        "Table", "Criterion", "Group", "Peer", "Its gap", "Its accuracy", "Ours at that gap", header=True
    )
    for task in islice(tasks(), 2):
        thirds = Parallel(-1)(delayed(decisions_of)(task, number) for number in range(SPLITS))
        good, protected, figures = task.good.to_numpy(), task.protected.to_numpy(), {}
        for key in thirds[0]:
            approved = pd.concat([third[key] for third in thirds]).sort_index().to_numpy() == 1
            among = [
                np.full(len(good), True) if label is None else good == label for label in CRITERIA[key[0]]
            ]
            gaps = [approved[rows & ~protected].mean() - approved[rows & protected].mean() for rows in among]
            figures[key] = np.abs(gaps).max(), np.mean(approved == good)
        for (criterion, way, name), (gap, reached) in figures.items():
            if isinstance(name, str):
                gaps, accuracies = np.array(sorted(figures[criterion, way, asked] for asked in TOLERANCES)).T
                at_gap = f"{np.interp(gap, gaps, accuracies):.4f}" + (
                    f" at {gaps[0]:.3f}" if gap < gaps[0] else ""
                )
                print_row(task.name, criterion, way, name, f"{gap:.3f}", f"{reached:.4f}", at_gap)


def least_ratio() -> None:
    """Fit on a random two thirds ten times, and count the other thirds in which an impact ratio of 0.85 holds."""
    print_row("Table", "Group", "Samples that hold", "Mean ratio", header=True)
    for task, approve in zip(tasks(), (0.25, 0.7), strict=False):
        table = pd.concat([split.table[split.held] for split in map(partial(split_of, task), range(SPLITS))])
        for way in ("told", "blind"):
            ratios = []
            for seed in range(10):
                split = Split(table, np.random.default_rng(seed).random(len(table)) < 1 / 3)
                decided = ours(
                    split, "parity", tolerance=0, min_ratio=0.85, approve=approve, blind=way == "blind"
                )
                rates = pd.Series(decided).groupby(split.columns(split.held)[2]).mean()
                ratios.append(rates.min() / rates.max())
            print_row(
                task.name, way, f"{sum(ratio >= 0.85 for ratio in ratios)} of 10", f"{np.mean(ratios):.3f}"
            )


def steadiness() -> None:
    """Approve 80% of HMDA's loans at an impact ratio of 0.85 by race. Each figure is a mean over three samples."""
    if (task := lending_by_race()) is None:
        return
    print_row(
        "Rows fitted", "Repair", "Impact ratio", "Bad rate", "Declines that turn on refitting", header=True
    )
    roles = {"sensitive": "group", "score": "score", "label": "good", "favourable": True, "approve": 0.8}
    repairs = {
        "none": {"tolerance": 1},
        "told": {"min_ratio": 0.85},
        "blind": {"min_ratio": 0.85, "blind": True},
        "blind, `max_adjustment=0.3`": {"min_ratio": 0.85, "blind": True, "max_adjustment": 0.3},
    }
    table = task.features.assign(group=task.protected, good=task.good)
    for size in (len(table) * 2 // 3, 6000):
        figures = {name: [] for name in repairs}
        for seed in range(SPLITS):
            held = np.random.default_rng(seed).permutation(len(table)) >= size
            split = Split(table, held, *numbers_and_model(task.features))
            scored = table.assign(score=split.predicted(task.good.to_numpy()))
            past, new = scored[~held], scored[held]
            # As in an audit, a group with under 2% of the people does not set the ratio.
            is_large = new["group"].value_counts(normalize=True) >= 0.02
            for name, settings in repairs.items():
                first, *refits = (
                    DecisionRepair(**roles, **settings, allow_drift=True).fit(rows).predict(new) == 1
                    for rows in (past, *(past[np.arange(size) % 10 != k] for k in range(3)))
                )
                rates = pd.Series(first, new.index).groupby(new["group"]).mean()[is_large]
                turned = np.mean([refit[~first] for refit in refits])
                figures[name].append((rates.min() / rates.max(), 1 - new["good"][first].mean(), turned))
        for name, samples in figures.items():
            ratio, bad, turned = np.mean(samples, axis=0)
            print_row(f"{size:,}", name, f"{ratio:.3f}", f"{bad:.1%}", f"{turned:.1%}")


def widest_class_gap(predicted: np.ndarray, task: Task, criterion: str) -> tuple[float, float]:
    """Return the widest gap between two groups in any class's rate, and the most by which a gap exceeds its noise."""
    labels, gaps = task.good.to_numpy(), []
    for label in np.unique(labels):
        among = (labels == label) | (criterion == "parity")
        groups = pd.Series(predicted == label)[among].groupby(task.protected.to_numpy()[among])
        rates = groups.agg(["mean", "sem", "size"]).query(f"size >= {FEWEST_PEOPLE}").to_numpy()
        for a, b in combinations(rates, 2):
            gaps.append((abs(a[0] - b[0]), abs(a[0] - b[0]) - 1.96 * np.hypot(a[1], b[1])))
    return tuple(np.max(gaps, axis=0).clip(0))


def several_classes() -> None:
    """Ask `FairClassifier` for a gap of 0.01 in every class, with each third held out in turn."""
    print_row("Table", "Criterion", "Repair", "Widest gap", "Beyond noise", "Accuracy", header=True)
    for task in graded_tasks():
        (X, model), y, groups = (
            numbers_and_model(task.features),
            task.good.to_numpy(),
            task.protected.to_numpy(),
        )
        predicted = {
            key: np.empty_like(y) for key in product(("parity", "opportunity"), ("none", "told", "blind"))
        }
        for rest, held in KFold(SPLITS, shuffle=True, random_state=0).split(X):
            # One model serves every repair. It is trained on one half of the other rows, and they on the other half.
            training, repairing = rest[::2], rest[1::2]
            fitted = clone(model).fit(X[training], y[training])
            for (criterion, way), classes in predicted.items():
                settings = {"criterion": criterion, "tolerance": 1 if way == "none" else ASKED}
                fair = FairClassifier(fitted, prefit=True, blind=way == "blind", **settings)
                fair.fit(X[repairing], y[repairing], sensitive_features=groups[repairing])
                classes[held] = fair.predict(X[held], sensitive_features=None if fair.blind else groups[held])
        for (criterion, way), classes in predicted.items():
            figures = *widest_class_gap(classes, task, criterion), np.mean(classes == y)
            print_row(task.name, criterion, way, *(f"{figure:.3f}" for figure in figures))


def speed() -> None:
    """Fit on 300,000 scored rows in five groups, and decide 100,000 more."""
    rng = np.random.default_rng(0)
    groups = rng.choice(5, 400_000, p=[0.5, 0.2, 0.15, 0.1, 0.05])
    scores = 1 / (1 + np.exp(rng.normal(0.3 * groups - 0.5, 1.5)))
    table = pd.DataFrame({"score": scores, "group": groups, "good": rng.random(len(groups)) < scores})
    split, small = (Split(rows, np.arange(len(rows)) % 4 == 0) for rows in (table, table[:4000]))
    print_row("Criterion", "`DecisionRepair`", *TOLD, header=True)
    for criterion in CRITERIA:
        # OxonFair takes minutes, so it is timed only once.
        methods = [partial(ours, randomise=criterion == "odds"), *TOLD.values()][
            : 4 if criterion == "parity" else 3
        ]
        for method in methods:
            method(small, criterion)  # So that imports are not timed.
        print_row(criterion, *(f"{seconds(partial(method, split, criterion)):.2f} s" for method in methods))


def main() -> None:
    quiet()
    for part in (accuracy, least_ratio, steadiness, several_classes, speed):
        part()
        print()
