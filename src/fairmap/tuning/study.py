"""An Optuna study that proposes trials and stores them in SQLite, so that an interrupted search can be resumed."""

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
    """The stored trials of one search. Take settings from `batches`, and pass each result to `record`."""

    def __init__(
        self, path: Path, space: SearchSpace, identity: dict[str, Any], seed: int, objectives: Sequence[str]
    ) -> None:
        """Open the study at `path`, or create it.

        `identity` holds everything that the trials' results depend on, such as the settings and a digest of the
        table. A stored study with another identity is refused. `seed` and `objectives` apply only to a new study,
        because a resumed one keeps those that it was created with.
        """
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)  # only the owner may read the file, because it holds the secret seed
        try:
            connect = {"creator": lambda: sqlite3.connect(path, check_same_thread=False)}
            self._storage = optuna.storages.RDBStorage("sqlite:///file", connect)
            # Every objective is maximised, because `record` negates those for which lower is better.
            directions = [optuna.study.StudyDirection.MAXIMIZE] * len(space.objectives)
            self._study = optuna.create_study(
                storage=self._storage, study_name="fairmap", directions=directions, load_if_exists=True
            )
        except Exception as error:  # SQLAlchemy, SQLite and Optuna each raise their own classes
            raise FairmapError(
                f"{quoted(path, 200)} is damaged, or is not a search study: {quoted(error, 100)}. "
                "Pass `force=True` to discard it and start again."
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
                f"{quoted(path, 200)} has format version {stored['version']}, which is newer than this release "
                "can read. Upgrade fairmap."
            )
        # A key that the stored study lacks, such as a setting added by a later release, is not a difference.
        changed = [name for name, value in identity.items() if stored["identity"].get(name, value) != value]
        if changed:
            raise FairmapError(
                f"{quoted(path, 200)} holds another search: it differs in {listed(changed)}. "
                "Choose another folder, or pass `force=True` to discard that search and start again."
            )
        self.space = replace(space, objectives=tuple(stored.get("objectives", space.objectives)))
        self.seed = int(stored["seed"])
        # A trial that is still marked as running was interrupted, so its settings are queued again.
        for trial in self._study.get_trials(states=[TrialState.RUNNING]):
            self._study.tell(trial.number, state=TrialState.FAIL)
            self._study.enqueue_trial(trial.system_attrs.get("fixed_params", trial.params))
        self._asked: dict[int, optuna.Trial] = {}

    def close(self) -> None:
        self._storage.remove_session()
        self._storage.engine.dispose()

    def finished(self) -> list[Trial]:
        """Return the trials that gave figures or raised an error, numbered from 0. Interrupted trials are left out."""
        ended = self._study.get_trials(states=[TrialState.COMPLETE, TrialState.FAIL])
        outcomes = [(trial, trial.user_attrs.get("outcome")) for trial in ended]
        recorded = [
            (trial, outcome)
            for trial, outcome in outcomes
            if outcome and (trial.state == TrialState.COMPLETE or outcome["error"])
        ]
        return [
            Trial(k, trial.params, outcome["figures"], outcome["error"])
            for k, (trial, outcome) in enumerate(recorded)
        ]

    def batches(self, total: int, first: dict[str, Any], size: int) -> Iterator[dict[int, dict[str, Any]]]:
        """Yield the settings of up to `size` new trials at a time, until `total` trials are finished or under way.

        The keys are Optuna's trial numbers, which `record` takes as `ticket`. A new study starts with the settings
        `first`.
        """
        if not self._study.trials:
            self._study.enqueue_trial(first)
        for remaining in range(total - len(self.finished()), 0, -size):
            yield dict(self._propose() for _ in range(min(size, remaining)))

    def _propose(self) -> tuple[int, dict[str, Any]]:
        """Start a new trial, and return its number and its settings."""
        # Each trial has its own seed, so that a resumed search does not repeat the first random proposals.
        seed = (self.seed + len(self._study.get_trials(deepcopy=False))) % 2**32
        self._study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=6)
        with warnings.catch_warnings():
            # Optuna warns if a starting setting lies outside the searched range, which is allowed here.
            warnings.simplefilter("ignore")
            trial = self._study.ask(dict(self.space.settings))
        self._asked[trial.number] = trial
        return trial.number, trial.params

    def record(self, ticket: int, figures: dict[str, float], error: str | None) -> None:
        """Store the figures, or the error, of one trial. `ticket` is the trial's key in its batch from `batches`."""
        trial = self._asked.pop(ticket)
        trial.set_user_attr("outcome", {"figures": figures, "error": error})
        if error:
            self._study.tell(trial, state=TrialState.FAIL)
        else:
            self._study.tell(trial, [METRICS[name].sense * figures[name] for name in self.space.objectives])
