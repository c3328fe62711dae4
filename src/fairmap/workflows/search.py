"""Tune a method on validation rows, select a trial of its Pareto front, and cross-validate that trial.

This follows section 6 of the Fair Mapping paper.
"""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from hashlib import sha256
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fairmap.arrays import Ints, Mask
from fairmap.files.atomic import claiming
from fairmap.files.formats import write_table
from fairmap.messages import FairmapError, listed, notice, quietly, quoted, tracked
from fairmap.methods.adversarial.estimator import AdversarialMap
from fairmap.methods.base import BaseMap
from fairmap.methods.decision import DecisionRepair
from fairmap.methods.map_estimator import may_store
from fairmap.methods.registry import method_name
from fairmap.methods.settings import seed_from
from fairmap.report.search import Check, SearchReport
from fairmap.table.cells import Cells
from fairmap.table.folds import FOLDS, rows_to_fit_on, stratified_group_folds
from fairmap.table.frames import to_pandas
from fairmap.table.groups import people_of
from fairmap.table.learning import learn_groups
from fairmap.table.roles import Roles
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.tuning.fronts import Trial, distance_from_ideal, front, paper_coefficients
from fairmap.tuning.spaces import DEFAULT_SPACE, SPACES
from fairmap.tuning.study import Study
from fairmap.workflows.cluster import mapper_over
from fairmap.workflows.reporting import AuditOptions
from fairmap.workflows.scoring import TRIALS_TOGETHER, Split, score

Settings = dict[str, Any]


@dataclass(frozen=True)
class _Bench:
    """Everything that a worker needs in order to evaluate a combination of settings."""

    unfitted: BaseMap
    frame: pd.DataFrame
    strata: Ints  # each row's group
    validation: Ints  # each row's fold; trials are scored on the last fold
    checking: Ints  # each row's fold in an independent split, which the final cross-validation uses
    attackers: list[str]  # the attackers that score each trial
    checkers: list[str]  # the attackers that score the final cross-validation
    objectives: Sequence[str]

    def figures(
        self, variants: Sequence[Settings], held: Mask, attackers: list[str]
    ) -> list[dict[str, float]]:
        """Fit each of `variants` on the rows outside the mask `held`, and return its figures on the rows inside."""
        training, test = (
            Table(self.frame[rows], self.unfitted.decimal, self.unfitted.date_order)
            for rows in (rows_to_fit_on(held, self.strata), held)
        )
        split = Split(training, test, attackers, self.objectives)
        with quietly():
            return [
                score(split.audit(fitted), self.objectives) for fitted in split.fit(self.unfitted, variants)
            ]


def _try(bench: _Bench, trials: dict[int, Settings]) -> list[tuple[int, dict[str, float], str | None]]:
    """Run a batch of trials, given as {Optuna's trial number: settings}.

    Returns (trial number, figures, error message or None) for each, which are the arguments of `Study.record`.
    """
    try:
        figures = bench.figures(list(trials.values()), bench.validation == FOLDS - 1, bench.attackers)
    except Exception as error:  # one bad setting must not end the search
        if len(trials) == 1:
            return [(next(iter(trials)), {}, f"{type(error).__name__}: {error}")]
        # Run the trials one by one, so that only those that fail are lost.
        return [outcome for ticket in trials for outcome in _try(bench, {ticket: trials[ticket]})]
    return [(ticket, scored, None) for ticket, scored in zip(trials, figures, strict=True)]


def _check(bench: _Bench, job: tuple[list[Settings], int]) -> list[dict[str, float]]:
    """Return each candidate's figures on one fold of the cross-validation. `job` is (candidates, held-out fold)."""
    return bench.figures(job[0], bench.checking == job[1], bench.checkers)


def search(
    unfitted_map: BaseMap,
    table: Any,
    folder: str | PathLike[str],
    *,
    trials: int = 20,
    attackers: str | Sequence[str] = "fast",
    checkers: str | Sequence[str] = "fairness",
    coefficients: Sequence[float] | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
) -> SearchReport:
    """Search a map's settings, and write the chosen map, the trials and a report to `folder`.

    Each trial is fitted on two thirds of the rows and scored on the rest. Of the trials on the Pareto front, the one
    nearest to the ideal figures is selected. It is then cross-validated against the settings of `unfitted_map`, which
    are also those of the first trial, and the better of the two is fitted on all the rows.

    Parameters
    ----------
    unfitted_map : map
        The method to tune, with its starting settings and the columns' roles. This object is not changed.
    table : pandas, polars or Arrow table, or array
        The rows to tune on.
    folder : path
        The folder to write to. If it already holds a search, that search is resumed.
    trials : int, default=20
        The total number of trials, including those of a resumed search.
    attackers, checkers : str or list of str, default="fast" and "fairness"
        Panels or single models that try to guess the group, as in `audit`. `attackers` score each trial, and
        `checkers` score the final cross-validation.
    coefficients : list of four floats, optional
        The weights (a, b, c, d) in a trial's distance from the ideal, which is equation 22 of Fair Mapping:
        ``a (ber - chance)^2 + b mi^2 + c (pc_prot - 1)^2 + d (fid_priv - 1)^2``. The default is (1, 0, 0.2, 1) for
        two groups, and (1, 1.7, 0.2, 1) for more.
    workers : int, optional
        Run the trials in this many processes, which needs the ``dask`` extra.
    scheduler : str, optional
        Run the trials on the Dask cluster at this address.
    force : bool, default=False
        Discard an earlier search in `folder`, and replace its outputs.

    Returns
    -------
    SearchReport
        ``trials`` lists every trial, and ``front`` those on the Pareto front. ``chosen`` has the best settings, and
        ``fitted_map`` is the map fitted with them.

    Examples
    --------
    >>> from fairmap import QuantileRepair, search
    >>> from fairmap.datasets import make_lipton
    >>> unfitted = QuantileRepair(sensitive="gender", privileged="man")
    >>> report = search(unfitted, make_lipton(300), "tuned", trials=2, attackers="linear", checkers="logistic")
    >>> len(report.trials), sorted(report.chosen)
    (2, ['amount', 'partial'])
    """
    folder = Path(folder)
    panels = [AuditOptions(names).panel for names in (attackers, checkers)]
    if trials < 1 or (coefficients is not None and len(coefficients) != 4):
        raise FairmapError(
            "`trials` must be at least 1, and `coefficients` must be four numbers, as in 1,0,0.2,1."
        )
    if isinstance(unfitted_map, DecisionRepair):
        raise FairmapError(
            "A decision repair has nothing to tune, since fitting already finds the best correction."
        )
    study_path = folder / "study.sqlite"
    outputs = [folder / name for name in ("map.fairmap", "trials.csv", "search.html", "search.json")]
    with claiming(outputs, [], force=force or study_path.exists()):
        report = _searched(
            unfitted_map, table, study_path, trials, panels, coefficients, workers, scheduler, force=force
        )
        _write(report, outputs)
    return report


def _searched(
    unfitted_map: BaseMap,
    table: Any,
    study_path: Path,
    trials: int,
    panels: Sequence[list[str]],
    coefficients: Sequence[float] | None,
    workers: int | None,
    scheduler: str | None,
    *,
    force: bool,
) -> SearchReport:
    """Run the remaining trials of the study at `study_path`, cross-validate the best one, and fit the chosen map.

    `panels` has two lists of attackers: those that score the trials, and those that score the cross-validation.
    """
    name = method_name(unfitted_map)
    settings = unfitted_map.get_params()
    sample = draw_sample([to_pandas(table)[0].reset_index(drop=True)], settings)
    whole = Table(sample.frame, unfitted_map.decimal, unfitted_map.date_order)
    roles = Roles.resolve(whole.header, settings)
    groups = learn_groups(whole, roles)
    people = whole.id_keys(roles.id) if roles.id else people_of(whole, roles)
    weights = list(coefficients or paper_coefficients(len(groups)))
    # A stored study is resumed only if everything that its results depend on is unchanged.
    identity = {key: json.dumps(value, default=str) for key, value in settings.items() if key != "store_rows"}
    identity |= {"method": name, "table": _table_digest(sample.frame), "attackers": " ".join(panels[0])}
    if force:
        study_path.unlink(missing_ok=True)

    space, seed = SPACES.get(name, DEFAULT_SPACE), seed_from(unfitted_map.random_state)
    with closing(Study(study_path, space, identity, seed, space.objectives_under(settings))) as study:
        # Name the privileged group explicitly, or fits on different folds could each choose a different one.
        unfitted = clone(unfitted_map).set_params(random_state=study.seed, privileged=list(groups.keys[0]))
        splits = [stratified_group_folds(sample.strata, np.random.default_rng(k), people) for k in (0, 1)]
        starting_settings = {key: settings[key] for key in study.space.settings}
        bench = _Bench(
            unfitted,
            sample.frame,
            sample.strata,
            splits[0],
            splits[1],
            panels[0],
            panels[1],
            study.space.objectives,
        )
        with mapper_over(bench, workers, scheduler) as mapper:
            remaining = range(max(trials - len(study.finished()), 0))
            # Workers get one trial at a time, so that a short search is still spread over all of them.
            is_batched = isinstance(unfitted, AdversarialMap) and not (workers or scheduler)
            batches = study.batches(trials, starting_settings, TRIALS_TOGETHER if is_batched else 1)
            outcomes = chain.from_iterable(mapper(_try, batches))
            for _, outcome in zip(tracked("Searching", remaining), outcomes, strict=True):
                study.record(*outcome)
            finished = [_with_distance(trial, weights) for trial in study.finished()]
            if not (pareto_front := front(finished, study.space.objectives)):
                raise FairmapError(
                    f"Every trial failed. The first one's error was {quoted(finished[0].error, 600)}"
                )
            selected = min(pareto_front, key=lambda trial: trial.figures["distance"])
            candidates = [selected.settings]
            # The starting settings were the first trial, and are not tried again if that failed.
            if selected.settings != starting_settings and not finished[0].error:
                candidates.append(starting_settings)
            jobs = [(candidates, fold) for fold in range(FOLDS)]
            fold_figures = [
                figures for _, figures in zip(tracked("Checking", jobs), mapper(_check, jobs), strict=True)
            ]
    checks = [
        _summary(candidate, [fold[k] for fold in fold_figures], weights)
        for k, candidate in enumerate(candidates)
    ]
    chosen = min(checks, key=lambda check: check.mean["distance"])
    fronts = {
        other: [trial.number for trial in front(pareto_front, other_space.objectives)]
        for other, other_space in (SPACES | {name: study.space}).items()
    }
    fitted = unfitted.set_params(**chosen.settings).fit(sample.frame)
    return SearchReport(
        name,
        list(study.space.objectives),
        weights,
        panels[0],
        panels[1],
        finished,
        fronts,
        selected.number,
        checks[0],
        checks[-1],
        chosen.settings,
        fitted,
    )


def _with_distance(trial: Trial, weights: Sequence[float]) -> Trial:
    if trial.error:
        return trial
    return replace(trial, figures=trial.figures | {"distance": distance_from_ideal(trial.figures, weights)})


def _summary(settings: dict[str, Any], folds: Sequence[dict[str, float]], weights: Sequence[float]) -> Check:
    """Summarise the figures of each fold, and their distance from the ideal, by mean and standard deviation."""
    table = pd.DataFrame([fold | {"distance": distance_from_ideal(fold, weights)} for fold in folds])
    return Check(settings, table.mean().to_dict(), table.std().to_dict())


def _write(report: SearchReport, outputs: Sequence[Path]) -> None:
    """Write the chosen map, if it may be stored, and then the table of trials and the two reports."""
    map_path, trials_path, page_path, json_path = outputs
    if may_store(report.fitted_map):
        report.fitted_map.save(map_path)
    else:
        map_path.unlink(missing_ok=True)
    write_table(trials_path, [report.trial_table()])
    report.to_html(page_path)
    report.to_json(json_path)
    if failed := [trial.number for trial in report.trials if trial.error]:
        notice(f"Trials {listed(failed)} failed. The column 'error' of trials.csv says why.")


def _table_digest(frame: pd.DataFrame) -> str:
    """Return the SHA-256 digest of a frame's column names and of its values as text. Stored studies hold it."""
    digest = sha256()
    for name, column in frame.items():
        cells = Cells(column)
        digest.update(json.dumps([str(name), *cells.texts]).encode())
        digest.update(cells.index.astype("<i8").tobytes())
    return digest.hexdigest()
