"""Gambs and Ngueveu's experiments: fronts, cross-validation, use cases, timing and the watermark."""

import time
from contextlib import closing
from dataclasses import asdict
from functools import partial
from itertools import product

import numpy as np
import pandas as pd

from experiments.setting import Budget, Folder, Task
from experiments.watermark import watermark
from fairmap import audit
from fairmap.auditing.metrics.cost import diversity
from fairmap.methods.adversarial.estimator import AdversarialMap
from fairmap.methods.registry import make_map
from fairmap.table.table import Table
from fairmap.tuning.fronts import distance_from_ideal, front, paper_coefficients
from fairmap.tuning.spaces import SPACES
from fairmap.tuning.study import Study
from fairmap.workflows.scoring import held_out_audit, score

# The paper's variant has no gate, so it starts from a higher weight on the privileged rows.
_PAPER = {"variant": "paper", "lambda_rec": 1.0}
_BASELINES = ("wgan", "attgan", "gansan", "gansan-om", "dirm", "dirm-om")
ENTRIES = {
    "FM paper, BER": ("fm", _PAPER),
    "fm": ("fm", {}),
    **{name: (name, {"variant": "paper"}) for name in _BASELINES},
    "FM paper, accuracy": ("fm", _PAPER | {"protection": "accuracy"}),
    "FM paper, MI": ("fm", _PAPER | {"mutual_information": "on"}),
    "sequential": ("sequential", {}),
    "blind": ("blind", {}),
}
CHECKED = ("FM paper, BER", "fm", "sequential", "blind")


def _unfitted(entry: str, task: Task, budget: Budget, settings: dict, steps: int | None = None):
    method, own = ENTRIES[entry]
    made = make_map(method, **task.roles, **own | settings, random_state=0, allow_drift=True)
    if isinstance(made, AdversarialMap) and (steps or budget.quick):
        made.set_params(steps=budget.trial_steps, hidden=4 if budget.quick else made.hidden)
    return made


def _figures(unfitted, training: pd.DataFrame, held: pd.DataFrame, attackers: list[str]) -> dict[str, float]:
    start = time.perf_counter()
    fitted = unfitted.fit(training)
    seconds, scored = (
        time.perf_counter() - start,
        held_out_audit(fitted, Table(training), Table(held), attackers),
    )
    data = scored.data
    divergences = {k: v for k, v in asdict(scored.transformation).items() if k.startswith("from")}
    points, sides = (
        data.scales.boxed(data.after.values),
        {"all": slice(None), "prot": data.protected, "priv": ~data.protected},
    )
    figures = score(scored) | divergences | {"seconds": seconds}
    return figures | {f"diversity_{name}": diversity(points[rows]) for name, rows in sides.items()}


def _trial_count(entry: str, budget: Budget, *, is_long: bool) -> int:
    if entry in ("sequential", "blind"):  # they stand on the fronts with their defaults
        return 1
    if entry in ("FM paper, BER", "fm"):
        return budget.trials_if_long if is_long or entry == "fm" else budget.trials
    return budget.other_trials


def trials(table: str, task: Task, entry: str, budget: Budget, folder: Folder) -> list[dict]:
    """Each trial, marked where it lies on its method's front, is selected, or survives in FM's perspective."""
    rows, space = task.frame[: budget.trial_rows], SPACES[ENTRIES[entry][0]]
    training, held = rows[len(rows) // 3 :], rows[: len(rows) // 3]
    given, is_long = _unfitted(entry, task, budget, {}).get_params(), len(task.frame) > budget.trial_rows
    # The paper's attackers would take longer than the fit on a long table.
    attackers = ["trees", "linear"] if is_long else ["boosting", "svm"]
    stored, start = folder.path / "studies" / f"{table} {entry}.sqlite", {k: given[k] for k in space.settings}
    with closing(Study(stored, space, {"rows": len(rows)}, 0, space.objectives_under(given))) as study:
        for ticket, settings in study.proposals(_trial_count(entry, budget, is_long=is_long), start):
            print(table, entry, ticket, flush=True)
            unfitted = _unfitted(entry, task, budget, settings, budget.trial_steps)
            study.record(ticket, _figures(unfitted, training, held, attackers), None)
        done = study.finished()
    own = front(done, study.space.objectives)
    weights, seen_by_fm = (
        paper_coefficients(round(1 / (1 - done[0].figures["chance"]))),
        front(own, SPACES["fm"].objectives),
    )
    selected = min(own, key=lambda trial: distance_from_ideal(trial.figures, weights))
    marks = [{"on_front": t in own, "fm_front": t in seen_by_fm, "selected": t is selected} for t in done]
    return [
        {"table": table, "entry": entry, "settings": t.settings, **t.figures, **m}
        for t, m in zip(done, marks, strict=True)
    ]


def checked_fold(task: Task, entry: str, settings: dict, fold: int, budget: Budget) -> dict:
    """One of three folds, judged by the paper's second panel. It also gives the use cases."""
    is_held = np.arange(len(task.frame)) % 3 == fold
    training, held = task.frame[~is_held], task.frame[is_held][: budget.scored_rows]
    fitted = _unfitted("dirm" if entry == "baseline" else entry, task, budget, settings)
    figures = _figures(fitted, training, held, ["logistic"] if budget.quick else ["mlp", "tree", "logistic"])
    if entry != "baseline":
        model = "logistic" if budget.quick else "mlp"
        found = audit(
            held, fitted.transform(held), fitted_map=fitted, attackers="linear", estimator=model
        ).findings.fairness
        cases = [
            ("baseline", "rc", found.baseline),
            *((case.name, case.view, case.rates) for case in found.use_cases),
        ]
        measures = ("accuracy", "parity_gap", "true_positive_gap", "false_positive_gap")
        figures["use_cases"] = [
            {"use_case": name, "view": view}
            | {m: getattr(rates, m) and getattr(rates, m).value for m in measures}
            for name, view, rates in cases
        ]
    return figures


def run(all_tasks: dict[str, Task], budget: Budget, folder: Folder) -> dict[str, pd.DataFrame]:
    results = {"trials": [], "folds": [], "use_cases": [], "watermark": []}
    for entry, table in product(ENTRIES, all_tasks):
        results["trials"] += trials(table, all_tasks[table], entry, budget, folder)
    for table, task in all_tasks.items():
        selected = next(
            t["settings"]
            for t in results["trials"]
            if (t["table"], t["entry"], t["selected"]) == (table, CHECKED[0], True)
        )
        for entry in ("baseline", *CHECKED):
            settings = {"baseline": {"amount": 0}, CHECKED[0]: selected}.get(entry, {})
            for fold in range(3):
                name, keys = f"{table} {entry} {fold}", {"table": table, "entry": entry}
                figures = folder.once(name, partial(checked_fold, task, entry, settings, fold, budget))
                results["use_cases"] += [keys | case for case in figures.pop("use_cases", [])]
                results["folds"].append(keys | figures)
        results["watermark"] += [
            {"table": table} | row
            for row in folder.once(f"{table} watermark", partial(watermark, task, budget))
        ]
    return {name: pd.DataFrame(rows) for name, rows in results.items()}
