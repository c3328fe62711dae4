"""Tune a method on validation rows, choose a point of its front, and check that choice (Fair Mapping, section 6)."""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from fairmap.arrays import Ints
from fairmap.files.atomic import claiming
from fairmap.files.formats import write_table
from fairmap.messages import FairmapError, listed, notice, quietly, quoted, tracked
from fairmap.methods.base import BaseMap, may_store
from fairmap.methods.registry import method_name
from fairmap.methods.settings import seed_from
from fairmap.report.search import Check, SearchReport
from fairmap.table.folds import FOLDS, stratified_group_folds
from fairmap.table.frames import to_pandas
from fairmap.table.learning import learn_groups
from fairmap.table.roles import Roles
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.tuning.fronts import Trial, distance_from_ideal, front, paper_coefficients
from fairmap.tuning.spaces import DEFAULT_SPACE, SPACES
from fairmap.tuning.study import Study
from fairmap.workflows.audit import frame_digest
from fairmap.workflows.cluster import mapper_over
from fairmap.workflows.reporting import AuditOptions
from fairmap.workflows.scoring import held_out_audit, score


@dataclass(frozen=True)
class _Bench:
    """All that a worker needs to try a setting."""

    unfitted: BaseMap
    frame: pd.DataFrame
    validation: Ints  # fold numbers; trials are scored on the last fold
    checking: Ints  # another deal, for the cross-validation
    attackers: list[str]
    checkers: list[str]
    objectives: Sequence[str]

    def figures(self, settings: dict[str, Any], held: Any, attackers: list[str]) -> dict[str, float]:
        fitted = clone(self.unfitted).set_params(**settings)
        training, test = (
            Table(self.frame[rows], fitted.decimal, fitted.date_order) for rows in (~held, held)
        )
        with quietly():
            return score(
                held_out_audit(fitted.fit(training.frame), training, test, attackers, self.objectives),
                self.objectives,
            )


def _try(bench: _Bench, job: tuple[int, dict[str, Any]]) -> tuple[int, dict[str, float], str | None]:
    try:
        return job[0], bench.figures(job[1], bench.validation == FOLDS - 1, bench.attackers), None
    except Exception as error:  # one bad setting must not end the search
        return job[0], {}, f"{type(error).__name__}: {error}"


def _check(bench: _Bench, job: tuple[dict[str, Any], int]) -> dict[str, float]:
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

    The first trial has the settings of `unfitted_map`, and those are kept if the search's choice does no better
    in cross-validation.

    Parameters
    ----------
    unfitted_map : map
        It names the roles and the method, and is not changed.
    table : pandas, polars or Arrow table, or array
    folder : path
        A study that is already there is resumed.
    trials : int, default=20
        In all, with those of a resumed study.
    attackers, checkers : str or list of str, default="fast" and "fairness"
        The panels or models that score the trials, and that cross-validate the choice.
    coefficients : list of four floats, optional
        The weights of Fair Mapping's equation 22 on protection, mutual information, Pc and fidelity.
    workers : int, optional
        Try settings in this many processes. It needs Dask.
    scheduler : str, optional
        Try them on the Dask cluster at this address.
    force : bool, default=False
        Start anew, and replace earlier outputs.

    Returns
    -------
    SearchReport
        With ``trials``, ``front``, the ``chosen`` settings and ``fitted_map``.

    Examples
    --------
    >>> from fairmap import QuantileRepair, search
    >>> from fairmap.datasets import make_lipton
    >>> unfitted = QuantileRepair(sensitive="gender", privileged="man")
    >>> found = search(unfitted, make_lipton(300), "tuned", trials=2, attackers="linear", checkers="logistic")
    >>> len(found.trials), sorted(found.chosen)
    (2, ['amount', 'partial'])
    """
    folder = Path(folder)
    panels = [AuditOptions(names).panel for names in (attackers, checkers)]
    if trials < 1 or (coefficients is not None and len(coefficients) != 4):
        raise FairmapError("`trials` is 1 or more, and `coefficients` is four numbers, as in 1,0,0.2,1.")
    stored = folder / "study.sqlite"
    outputs = [folder / name for name in ("map.fairmap", "trials.csv", "search.html", "search.json")]
    with claiming(outputs, [], force=force or stored.exists()):
        report = _searched(
            unfitted_map, table, stored, trials, panels, coefficients, workers, scheduler, force=force
        )
        _write(report, outputs)
    return report


def _searched(
    unfitted_map: BaseMap,
    table: Any,
    stored: Path,
    trials: int,
    panels: Sequence[list[str]],
    coefficients: Sequence[float] | None,
    workers: int | None,
    scheduler: str | None,
    *,
    force: bool,
) -> SearchReport:
    name = method_name(unfitted_map)
    settings = unfitted_map.get_params()
    drawn = draw_sample([to_pandas(table)[0].reset_index(drop=True)], settings)
    whole = Table(drawn.frame, unfitted_map.decimal, unfitted_map.date_order)
    roles = Roles.resolve(whole.header, settings)
    groups, people = learn_groups(whole, roles), whole.id_keys(roles.id) if roles.id else None
    weights = list(coefficients or paper_coefficients(len(groups)))
    identity = {key: json.dumps(value, default=str) for key, value in settings.items() if key != "store_rows"}
    identity |= {"method": name, "table": frame_digest(drawn.frame), "attackers": " ".join(panels[0])}
    if force:
        stored.unlink(missing_ok=True)

    space, seed = SPACES.get(name, DEFAULT_SPACE), seed_from(unfitted_map.random_state)
    with closing(Study(stored, space, identity, seed, space.objectives_under(settings))) as study:
        # Every fold must take the same group for the privileged one.
        unfitted = clone(unfitted_map).set_params(random_state=study.seed, privileged=list(groups.keys[0]))
        deals = [stratified_group_folds(drawn.strata, np.random.default_rng(k), people) for k in (0, 1)]
        start = {key: settings[key] for key in study.space.settings}
        bench = _Bench(
            unfitted, drawn.frame, deals[0], deals[1], panels[0], panels[1], study.space.objectives
        )
        with mapper_over(bench, workers, scheduler) as mapper:
            left = range(max(trials - len(study.finished()), 0))
            for _, outcome in zip(
                tracked("Searching", left), mapper(_try, study.proposals(trials, start)), strict=True
            ):
                study.record(*outcome)
            finished = [_with_distance(trial, weights) for trial in study.finished()]
            if not (own_front := front(finished, study.space.objectives)):
                raise FairmapError(f"Every trial failed. The first said: {quoted(finished[0].error, 600)}")
            selected = min(own_front, key=lambda trial: trial.figures["distance"])
            candidates = [selected.settings] + [start] * (selected.settings != start)
            jobs = [(candidate, fold) for candidate in candidates for fold in range(FOLDS)]
            folds = [found for _, found in zip(tracked("Checking", jobs), mapper(_check, jobs), strict=True)]
    checks = [
        _summary(candidate, folds[k * FOLDS :][:FOLDS], weights) for k, candidate in enumerate(candidates)
    ]
    chosen = min(checks, key=lambda check: check.mean["distance"])
    fronts = {
        other: [t.number for t in front(own_front, each.objectives)]
        for other, each in (SPACES | {name: study.space}).items()
    }
    fitted = unfitted.set_params(**chosen.settings).fit(drawn.frame)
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
    table = pd.DataFrame([fold | {"distance": distance_from_ideal(fold, weights)} for fold in folds])
    return Check(settings, table.mean().to_dict(), table.std().to_dict())


def _write(report: SearchReport, outputs: Sequence[Path]) -> None:
    if may_store(report.fitted_map):
        report.fitted_map.save(outputs[0])
    else:
        outputs[0].unlink(missing_ok=True)
    write_table(outputs[1], [report.trial_table()])
    report.to_html(outputs[2])
    report.to_json(outputs[3])
    if failed := [trial.number for trial in report.trials if trial.error]:
        notice(f"Trials {listed(failed)} failed; trials.csv says why.")
