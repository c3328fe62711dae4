"""The tables, the budget, and a folder that remembers what is done."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from fairmap.datasets import load_adult, load_german, make_lipton, make_loans
from fairmap.files.atomic import replacing


@dataclass(frozen=True)
class Budget:
    trials: int = 100  # for Fair Mapping, as in its paper
    trials_if_long: int = 20  # on a table of more than `trial_rows`, and for the default variant on any
    other_trials: int = 10  # for each baseline, and for Fair Mapping's other losses
    trial_rows: int = 9000
    trial_steps: int = 900
    scored_rows: int = 5000  # of each held-out fold
    quick: bool = False  # tiny networks on generated rows: it shows that the code runs, and no more


QUICK = Budget(1, 1, 1, trial_rows=300, trial_steps=12, scored_rows=300, quick=True)


@dataclass(frozen=True)
class Task:
    frame: pd.DataFrame
    roles: dict[str, Any]


def _task(frame: pd.DataFrame, label: str, favourable: str, privileged: dict[str, str], **more: Any) -> Task:
    roles = {
        "sensitive": list(privileged),
        "privileged": list(privileged.values()),
        "label": label,
        "favourable": favourable,
    }
    return Task(frame.sample(frac=1, random_state=0, ignore_index=True), roles | more)


def tasks(budget: Budget) -> dict[str, Task]:
    if budget.quick:
        return {"Lipton": _task(make_lipton(300), "hired", "yes", {"gender": "man"})}
    return {
        "Lipton": _task(make_lipton(), "hired", "yes", {"gender": "man"}),
        "German": _task(load_german(), "credit", "good", {"age": ">25"}, cut={"age": 25}),
        "Adult": _task(load_adult(), "income", ">50K", {"sex": "Male"}),
        "Adult2": _task(
            load_adult(),
            "income",
            ">50K",
            {"sex": "Male", "race": "White"},
            group={"race": {"White": ["White"]}},
        ),
    }


def adult_numbers(budget: Budget) -> pd.DataFrame:
    """The columns that Gordaliza et al. repair, with `group` 1 for men."""
    if budget.quick:
        table = make_loans(600)
        return table[["age", "hours", "income"]].assign(
            group=table["sex"] == "male", label=table["approved"] == "yes"
        )
    table = load_adult()
    numbers = table[["age", "education-num", "hours-per-week", "capital-gain", "capital-loss"]]
    return numbers.assign(group=table["sex"] == "Male", label=table["income"] == ">50K")


@dataclass(frozen=True)
class Folder:
    path: Path

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        if not (file := self.path / "done" / f"{name}.json").exists():
            print(name, flush=True)
            result = json.dumps(work())
            with replacing(file) as draft:
                draft.write_text(result)
        return json.loads(file.read_text())
