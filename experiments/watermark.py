"""Section 15 of Fair Mapping: can privileged rows be told from what a plain autoencoder makes of them?"""

import numpy as np
from sklearn.metrics import mutual_info_score
from sklearn.neural_network import MLPRegressor

from experiments.setting import Budget, Task
from fairmap.auditing.attackers.cross_validation import balanced_error, out_of_fold_predictions
from fairmap.auditing.attackers.scales import FeatureScales
from fairmap.auditing.data import AuditData
from fairmap.auditing.pairing import PairedTables
from fairmap.auditing.prepared import PreparedTable
from fairmap.table.folds import stratified_group_folds
from fairmap.table.learning import learn_groups
from fairmap.table.roles import Roles
from fairmap.table.table import Table

_EPOCHS = (3, 10, 30, 100, 300)


def decoded(points: np.ndarray, scales: FeatureScales) -> np.ndarray:
    """Turn a network's output into valid rows: the likeliest category, and the nearest number that occurs."""
    columns, start = [], 0
    for known, is_category in zip(map(np.unique, scales.known), scales.categorical, strict=True):
        if is_category:
            columns.append(known[points[:, start : start + len(known)].argmax(axis=1)])
        else:
            numbers = known[0] + points[:, start] * np.ptp(known)
            columns.append(known[np.searchsorted((known[1:] + known[:-1]) / 2, numbers)])
        start += len(known) if is_category else 1
    return np.column_stack(columns)


def watermark(task: Task, budget: Budget) -> list[dict]:
    """Train on a third of the privileged rows. Attack the rebuilt rows of another third, beside the real last third."""
    table = Table(task.frame[: budget.checked_rows])
    roles = Roles.resolve(table.header, task.roles)
    data = AuditData(PairedTables(PreparedTable(table, roles, learn_groups(table, roles))))
    scales, privileged = data.scales, data.before.values[~data.protected]
    training, source, real = np.array_split(privileged, 3)
    training, source = scales.boxed(training), scales.boxed(source)
    sides = np.repeat([0, 1], [len(real), len(source)])
    folds = stratified_group_folds(sides, np.random.default_rng(0))
    network, results = MLPRegressor(hidden_layer_sizes=(128,), learning_rate_init=0.003, random_state=0), []
    for epoch in range(1, _EPOCHS[1 if budget.quick else -1] + 1):
        network.partial_fit(training, training)
        if epoch in _EPOCHS:
            rebuilt = decoded(network.predict(source), scales)
            guesses = out_of_fold_predictions(
                "trees", np.vstack([real, rebuilt]), scales.categorical, sides, folds
            )
            results.append(
                {
                    "epochs": epoch,
                    "fidelity": 1 - float(((scales.boxed(rebuilt) - source) ** 2).mean()),
                    "accuracy": float(np.mean(guesses == sides)),
                    "ber": balanced_error(guesses, sides),
                    "mi": mutual_info_score(guesses, sides),
                }
            )
    return results
