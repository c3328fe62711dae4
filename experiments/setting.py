"""The tables, the budget of trials, and a folder that keeps finished work so that a run can be resumed."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairmap.datasets import load_adult, load_german, make_lipton, make_loans
from fairmap.files.atomic import replacing


@dataclass(frozen=True)
class Budget:
    """How much work a run does."""

    trials: int = 100  # for the paper's Fair Mapping on each table, as in the paper
    default_trials: int = 16  # for fairmap's default variant of Fair Mapping
    other_trials: int = 8  # for each baseline, and for each of Fair Mapping's other losses
    checked_rows: int = 5000  # the most held-out rows that the slow attackers of the cross-validation see
    quick: bool = False  # train tiny networks on generated rows, which shows only that the code runs


QUICK = Budget(2, 1, 1, checked_rows=300, quick=True)
#: A table is cut into quarters. Settings are selected on one, and are then reported on each of the other three.
SELECTION_QUARTER, REPORTED_QUARTERS = 0, (1, 2, 3)


@dataclass(frozen=True)
class Task:
    """A shuffled table, and the keywords that give its columns their roles."""

    frame: pd.DataFrame
    roles: dict[str, Any]

    def holding_out(self, quarter: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the rows outside the `quarter`, for training, and the rows in it."""
        is_held = np.arange(len(self.frame)) % 4 == quarter
        return self.frame[~is_held], self.frame[is_held]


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
        # The added column is categorical, so that the picture of categorical damage is drawn too.
        lipton = make_lipton(400).assign(office=np.tile(["north", "south"], 200))
        return {"Lipton": _task(lipton, "hired", "yes", {"gender": "man"})}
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
    """The output folder of a run."""

    path: Path

    def once(self, name: str, work: Callable[[], Any]) -> Any:
        """Return the result of `work`, which is called only if no earlier run has stored a result under `name`."""
        if not (file := self.path / "done" / f"{name}.json").exists():
            print(name, flush=True)
            result = json.dumps(work())
            with replacing(file) as draft:
                draft.write_text(result)
        return json.loads(file.read_text())
