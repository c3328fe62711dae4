"""Trials, chosen by Optuna and stored in SQLite, so that a search that was killed goes on where it stopped."""

import sqlite3
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from fairmap.auditing.registry import METRICS
from fairmap.messages import FairmapError, listed, quoted
from fairmap.tuning.fronts import Trial
from fairmap.tuning.spaces import SearchSpace

STUDY_VERSION = 1


class Study:
    def __init__(
        self, path: Path, space: SearchSpace, identity: dict[str, Any], seed: int, objectives: Sequence[str]
    ) -> None:
        """`identity` is what the trials depend on. A stored study keeps its own seed and objectives."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # it holds the seed
        try:
            connect = {"creator": lambda: sqlite3.connect(path, check_same_thread=False)}
            self._storage = optuna.storages.RDBStorage("sqlite:///file", connect)
            directions = [optuna.study.StudyDirection.MAXIMIZE] * len(space.objectives)
            self._study = optuna.create_study(
                storage=self._storage, study_name="fairmap", directions=directions, load_if_exists=True
            )
        except Exception as error:  # SQLAlchemy's, SQLite's or Optuna's
            raise FairmapError(
                f"{quoted(path, 200)} is damaged, or no study: {quoted(error, 100)}. `force=True` starts anew."
            ) from None
        if "fairmap" not in self._study.user_attrs:
            self._study.set_user_attr(
                "fairmap",
                {
                    "version": STUDY_VERSION,
                    "seed": str(seed),
                    "identity": identity,
                    "objectives": list(objectives),
                },
            )
        stored = self._study.user_attrs["fairmap"]
        if stored["version"] > STUDY_VERSION:
            raise FairmapError(
                f"{quoted(path, 200)} has format version {stored['version']}. Upgrade fairmap."
            )
        if changed := [
            name for name in identity if stored["identity"].get(name, identity[name]) != identity[name]
        ]:
            raise FairmapError(
                f"{quoted(path, 200)} holds another search: it differs in {listed(changed)}. "
                "Choose another folder, or pass `force=True` to start anew."
            )
        self.space = replace(space, objectives=tuple(stored.get("objectives", space.objectives)))
        self.seed = int(stored["seed"])
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            self._study.tell(trial.number, state=TrialState.FAIL)
            self._study.enqueue_trial(trial.system_attrs.get("fixed_params", trial.params))
        self._asked: dict[int, optuna.Trial] = {}

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def finished(self) -> list[Trial]:
        """Those that ran to their end, well or not. One that a kill cut short has been queued again."""
        ended = self._study.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL])
        outcomes = [(trial, trial.user_attrs.get("outcome")) for trial in ended]
        found = [(t, o) for t, o in outcomes if o and (t.state == TrialState.COMPLETE or o["error"])]
        return [
            Trial(k, trial.params, outcome["figures"], outcome["error"])
            for k, (trial, outcome) in enumerate(found)
        ]

    def proposals(self, total: int, first: dict[str, Any]) -> Iterator[tuple[int, dict[str, Any]]]:
        """Tickets and settings, until `total` trials are finished or under way."""
        if not self._study.trials:
            self._study.enqueue_trial(first)
        for _ in range(total - len(self.finished())):
            seed = (self.seed + len(self._study.get_trials(deepcopy=False))) % 2**32
            self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6)
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # the user's own setting may lie outside the searched range
                trial = self._study.ask(dict(self.space.settings))
            self._asked[trial.number] = trial
            yield trial.number, trial.params

    def record(self, ticket: int, figures: dict[str, float], error: str | None) -> None:
        trial = self._asked.pop(ticket)
        trial.set_user_attr("outcome", {"figures": figures, "error": error})
        if error:
            self._study.tell(trial, state=TrialState.FAIL)
        else:
            self._study.tell(trial, [METRICS[name].sense * figures[name] for name in self.space.objectives])
