"""Cross-validate the selected settings on the quarters that did not select them (section 6.2 of Fair Mapping)."""

from collections import defaultdict
from functools import partial

import pandas as pd
from sklearn.decomposition import PCA

from experiments.entries import OURS, PAPER, figures_of, trial_attackers, unfitted_map
from experiments.setting import REPORTED_QUARTERS, Budget, Folder, Task
from fairmap import audit
from fairmap.arrays import differs
from fairmap.auditing.data import AuditData
from fairmap.auditing.metrics.cost import diversity
from fairmap.methods.base import BaseMap
from fairmap.table.table import Table
from fairmap.workflows.scoring import Split, score

#: The entry for the table as it is.
RAW = "raw table"
#: The entries that are tuned, and whose selected trial is therefore repeated on rows that did not select it.
TUNED = (PAPER, "fm")
#: The gaps between the groups' decisions that a use case records, and the rate that each is the gap in.
GAPS = {
    "parity_gap": "rate",
    "true_positive_gap": "true_positive_rate",
    "false_positive_gap": "false_positive_rate",
}
_DRAWN_ROWS = 600  # in a two-dimensional view; more would hide each other


def cross_validate(
    table: str, task: Task, trials: list[dict], budget: Budget, folder: Folder
) -> dict[str, list[dict]]:
    """Return the rows of each kind of result, for the raw table, the paper's method and ours, on one table."""
    selected = {trial["entry"]: trial["settings"] for trial in trials if trial["selected"]}
    results = defaultdict(list)
    for entry in (RAW, PAPER, *OURS):
        for quarter in REPORTED_QUARTERS:
            work = partial(_one_fold, task, entry, selected.get(entry, {}), quarter, budget)
            for kind, rows in folder.once(f"{table} {entry} {quarter}", work).items():
                results[kind] += [{"table": table, "entry": entry, "quarter": quarter} | row for row in rows]
    return results


def _one_fold(task: Task, entry: str, settings: dict, quarter: int, budget: Budget) -> dict[str, list[dict]]:
    """Fit the entry on three quarters of the table, and measure it on the other with the paper's second panel."""
    training, whole_quarter = task.holding_out(quarter)
    held = whole_quarter[: budget.checked_rows]
    # A repair with an amount of 0 changes nothing, and lets the raw table be measured like the others.
    entry_to_fit, settings = ("DIRM", {"amount": 0}) if entry == RAW else (entry, settings)
    fitted = unfitted_map(entry_to_fit, task, budget).set_params(**settings).fit(training)
    checkers = ["logistic"] if budget.quick else ["mlp", "tree", "logistic"]
    checked = Split(Table(training), Table(held), checkers).audit(fitted)
    results = {"folds": [figures_of(checked) | _diversities(checked.data)]}
    if entry != RAW:
        results["use_cases"] = _use_cases(held, fitted, "logistic" if budget.quick else "mlp")
        results["damage"] = _categorical_damage(checked.data)
        results["views"] = _two_dimensional_view(checked.data)
    if entry in TUNED:
        as_a_trial = Split(Table(training), Table(whole_quarter), trial_attackers(task))
        results["repeated_trials"] = [score(as_a_trial.audit(fitted))]
    return results


def _diversities(data: AuditData) -> dict[str, float]:
    points = data.scales.boxed(data.after.values)
    sides = {"all": slice(None), "prot": data.protected, "priv": ~data.protected}
    return {f"diversity_{name}": diversity(points[rows]) for name, rows in sides.items()}


def _use_cases(held: pd.DataFrame, fitted: BaseMap, model: str) -> list[dict]:
    """Return a model's accuracy and gaps in each use case, for the group "all", and its rates in each group."""
    report = audit(held, fitted.transform(held), fitted_map=fitted, attackers="linear", estimator=model)
    fairness = report.findings.fairness
    cases = [("unmapped", "rc", fairness.baseline)] + [(c.name, c.view, c.rates) for c in fairness.use_cases]
    rows = []
    for name, view, rates in cases:
        estimates = {measure: getattr(rates, measure) for measure in ("accuracy", *GAPS)}
        overall = {"group": "all"} | {measure: each and each.value for measure, each in estimates.items()}
        by_group = [
            {measure: getattr(group, measure) for measure in ("group", "accuracy", *GAPS.values())}
            for group in rates.groups
        ]
        rows += [{"use_case": name, "view": view} | row for row in (overall, *by_group)]
    return rows


def _categorical_damage(data: AuditData) -> list[dict]:
    """Return, for each categorical column, the shares of privileged and of protected rows whose category changed."""
    changed = differs(data.before.values, data.after.values)
    return [
        {
            "column": name,
            "privileged": column[~data.protected].mean(),
            "protected": column[data.protected].mean(),
        }
        for name, column, is_category in zip(
            data.before.names, changed.T, data.before.categorical, strict=True
        )
        if is_category
    ]


def _two_dimensional_view(data: AuditData) -> list[dict]:
    """Return some rows' positions before and after mapping, on the first two principal components of the originals."""
    before, after = (data.scales.boxed(view.values).astype(float) for view in (data.before, data.after))
    components = PCA(2, random_state=0).fit(before)
    positions = zip(data.protected, components.transform(before), components.transform(after), strict=True)
    return [
        {"protected": bool(protected), "x": x, "y": y, "mapped_x": mapped_x, "mapped_y": mapped_y}
        for protected, (x, y), (mapped_x, mapped_y) in list(positions)[:_DRAWN_ROWS]
    ]
