"""Search each entry's settings on the selection quarter, as in section 6.1 of Fair Mapping."""

import time
from contextlib import closing

from experiments.entries import ENTRIES, PAPER, figures_of, trial_attackers, unfitted_map
from experiments.setting import SELECTION_QUARTER, Budget, Folder, Task
from fairmap.table.table import Table
from fairmap.tuning.fronts import Trial, distance_from_ideal, front, paper_coefficients
from fairmap.tuning.spaces import SPACES
from fairmap.tuning.study import Study
from fairmap.workflows.scoring import TRIALS_TOGETHER, Split


def search_entries(table: str, task: Task, budget: Budget, folder: Folder) -> list[dict]:
    """Return a row for each trial of each entry on one table, with its settings and its figures.

    "on_front" marks the trials on the Pareto front of the entry's own objectives, and "selected" marks the one of them
    that the paper's equation 22 selects.
    """
    split = Split(*map(Table, task.holding_out(SELECTION_QUARTER)), trial_attackers(task))
    rows = []
    for entry in ENTRIES:
        trials, pareto_front = _search(table, task, entry, split, budget, folder)
        weights = paper_coefficients(groups=round(1 / (1 - trials[0].figures["chance"])))
        selected = min(pareto_front, key=lambda trial: distance_from_ideal(trial.figures, weights))
        rows += [
            {"table": table, "entry": entry, "settings": trial.settings, **trial.figures}
            | {"on_front": trial in pareto_front, "selected": trial is selected}
            for trial in trials
        ]
    return rows


def _search(
    table: str, task: Task, entry: str, split: Split, budget: Budget, folder: Folder
) -> tuple[list[Trial], list[Trial]]:
    """Run the trials that the entry's stored study lacks. Returns all of its trials, and their Pareto front."""
    unfitted, space = unfitted_map(entry, task, budget), SPACES[ENTRIES[entry][0]]
    given = unfitted.get_params()
    # sequential and blind need no tuning, so their only trial is the first, which has their defaults.
    counts = {PAPER: budget.trials, "fm": budget.default_trials, "sequential": 1, "blind": 1}
    path = folder.path / "studies" / f"{table} {entry}.sqlite"
    with closing(Study(path, space, {"rows": len(task.frame)}, 0, space.objectives_under(given))) as study:
        first = {name: given[name] for name in space.settings}
        for batch in study.batches(counts.get(entry, budget.other_trials), first, TRIALS_TOGETHER):
            print(table, entry, *batch, flush=True)
            for ticket, fitted in zip(batch, split.fit(unfitted, list(batch.values())), strict=True):
                study.record(ticket, figures_of(split.audit(fitted)), None)
        trials = study.finished()
    return trials, front(trials, study.space.objectives)


def seconds_to_fit(entry: str, task: Task, budget: Budget) -> float:
    """Time the quicker of two fits, because the first may include compiling the training loop (Table 7)."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        unfitted_map(entry, task, budget).fit(task.holding_out(SELECTION_QUARTER)[0])
        seconds.append(time.perf_counter() - start)
    return min(seconds)
