"""The report of a search over a method's settings."""

from dataclasses import asdict, dataclass, fields
from typing import Any

import pandas as pd

from fairmap.report.grid import Grid
from fairmap.report.numbers import number, of
from fairmap.report.result import Result
from fairmap.report.terminal import as_plain_text
from fairmap.tuning.fronts import Trial

# The figures that the tables show in addition to the search's objectives.
_SHOWN = ("ber", "ber_og", "pc_prot", "fid_priv", "fid_prot", "distance")
# The chosen settings' figures that open the page.
_MAP_FIGURES = {
    "ber": "The best attacker's balanced error (higher hides the group better)",
    "fid_prot": "Fidelity of the protected rows (1 is unchanged)",
    "fid_priv": "Fidelity of the privileged rows",
}
_SCORE_FIGURES = {"impact_ratio": "Worst impact ratio", "score_auc": "The repaired score's AUC"}
_MEANINGS = {
    "ber": "the best attacker's balanced error, which is higher when the group is better hidden",
    "ber_og": "the best attacker's balanced error when the privileged rows are left unmapped",
    "sacc": "the best attacker's accuracy",
    "sacc_og": "the best attacker's accuracy when the privileged rows are left unmapped",
    "mi": "the mutual information between an attacker's guess and the group",
    "pc_prot": "the share of mapped protected rows that are classified as privileged",
    "pc_all": "the share of all mapped rows that are classified as privileged",
    "pc_shuffled": "the share of rows that are classified as the random group that they were mapped to",
    "fid_all": "the fidelity of all rows, where 1 means unchanged",
    "fid_priv": "the fidelity of the privileged rows, where 1 means unchanged",
    "fid_prot": "the fidelity of the protected rows, where 1 means unchanged",
    "distance": "the distance from the ideal figures, by equation 22 of Fair Mapping (for a score repair, the "
    "ideal is an AUC and an impact ratio of 1)",
    "score_auc": "the repaired score's AUC",
    "impact_ratio": "the lowest group's approval rate divided by the highest, when scores above the median are "
    "approved",
}


@dataclass(frozen=True)
class Check:
    """The cross-validation of one combination of settings: each figure's mean and standard deviation over the folds."""

    settings: dict[str, Any]
    mean: dict[str, float]
    deviation: dict[str, float]


@dataclass(frozen=True, repr=False)
class SearchReport(Result):
    """The result of `search`: every trial, the Pareto front, the `chosen` settings and the map fitted with them."""

    method: str
    objectives: list[str]
    coefficients: list[float]  # the weights in a trial's distance from the ideal figures
    attackers: list[str]  # the attackers that scored each trial
    checkers: list[str]  # the attackers that scored the final cross-validation
    trials: list[Trial]
    # Trial numbers by method name. The entry of `method` is the Pareto front. Each other entry is the part of that
    # front which is still undominated under the other method's objectives.
    fronts: dict[str, list[int]]
    selected: int  # the number of the trial on the front that is nearest to the ideal
    selected_check: Check
    starting_check: Check
    chosen: dict[str, Any]  # the selected or the starting settings, whichever did better in cross-validation
    fitted_map: Any

    @property
    def front(self) -> list[Trial]:
        """The trials on the Pareto front."""
        return [self.trials[k] for k in self.fronts[self.method]]

    def trial_table(self) -> pd.DataFrame:
        """Return the table that trials.csv holds: a row for each trial, with its settings, figures and error."""
        on_front = self.fronts[self.method]
        return pd.DataFrame(
            [
                {
                    "trial": trial.number,
                    "on_front": trial.number in on_front,
                    **trial.settings,
                    **trial.figures,
                    "error": trial.error,
                }
                for trial in self.trials
            ]
        )

    @property
    def _is_of_scores(self) -> bool:
        return "score_auc" in self.objectives

    @property
    def _keeps_start(self) -> bool:
        return self.chosen != self.selected_check.settings

    def _title(self) -> str:
        return f"{len(self.trials)} trials of {self.method}, {len(self.front)} on the Pareto front"

    def _parts(self) -> list[str | Grid]:
        """Return a summary, then tables of the cross-validation, of the front, and of other methods' fronts."""
        checks = {f"Trial {self.selected}": self.selected_check, "Starting settings": self.starting_check}
        shown = list(dict.fromkeys([*self.objectives, *(("distance",) if self._is_of_scores else _SHOWN)]))
        summary = (
            f"The search optimised {', '.join(self.objectives)}. A trial is on the Pareto front if no other trial "
            "is better on one objective and at least as good on the rest. On the front, trial "
            f"{self.selected} is the nearest to the ideal. "
        )
        if self._keeps_start:
            summary += (
                "The starting settings did better than that trial in cross-validation, so they are kept. "
            )
        return [
            summary + f"The chosen map has {_format_settings(self.chosen)}.",
            Grid(
                f"Three-fold cross-validation, mean ± standard deviation (attackers: {', '.join(self.checkers)})",
                ["Figure", *checks],
                [
                    [
                        key,
                        *(
                            f"{number(check.mean[key], 4)} ± {number(check.deviation[key], 4)}"
                            for check in checks.values()
                        ),
                    ]
                    for key in shown
                ],
                note=" ".join(f"{key}: {_MEANINGS[key]}." for key in shown if key in _MEANINGS),
            ),
            Grid(
                f"The Pareto front, scored on the validation rows (attackers: {', '.join(self.attackers)})",
                ["Trial", "Settings", *shown],
                [
                    [
                        str(trial.number),
                        _format_settings(trial.settings),
                        *(number(trial.figures[key], 4) for key in shown),
                    ]
                    for trial in self.front
                ],
                words=2,
            ),
            Grid(
                "Trials that stay on the front under another method's objectives",
                ["Method", "Trials"],
                [
                    [other, ", ".join(map(str, numbers))]
                    for other, numbers in self.fronts.items()
                    if numbers and other != self.method
                ],
                words=2,
            ),
        ]

    def to_text(self) -> str:
        return as_plain_text([self._title() + ".", *self._parts()[:3]])

    def _content(self) -> dict[str, Any]:
        plain = {
            field.name: getattr(self, field.name) for field in fields(self) if field.name != "fitted_map"
        }
        checks = {name: asdict(value) for name, value in plain.items() if isinstance(value, Check)}
        return plain | checks | {"trials": list(map(asdict, self.trials))}

    def _page(self) -> str:
        """Return the HTML page, with a chart of each other figure against fidelity, or against the impact ratio."""
        from fairmap.report import pictures
        from fairmap.report.key_figures import KeyFigure
        from fairmap.report.page import Chart, Section, rendered

        across = next((name for name in self.objectives if name.startswith("fid")), "fid_all")
        if self._is_of_scores:
            across = "impact_ratio"
        further = () if self._is_of_scores else ("ber", "pc_prot")
        y_metrics = dict.fromkeys(name for name in (*self.objectives, *further, "distance") if name != across)
        trials = self.trials, self.fronts[self.method], self.selected
        charts = {
            up: Chart(f"{up} against {across}", pictures.front, [*trials, across, up], 3) for up in y_metrics
        }
        lead = charts.pop("score_auc" if self._is_of_scores else "ber")
        chosen = self.starting_check if self._keeps_start else self.selected_check
        figures = [
            KeyFigure(label, number(chosen.mean[name]))
            for name, label in (_SCORE_FIGURES if self._is_of_scores else _MAP_FIGURES).items()
        ]
        figures.append(KeyFigure("Trials on the Pareto front", of(len(self.front), len(self.trials))))
        title = f"The best {self.method} map has " + (
            "the starting settings" if self._keeps_start else f"the settings of trial {self.selected}"
        )
        sections = [Section("", [*self._parts(), *charts.values()])]
        return rendered("search", title, sections, figures=figures, lead=lead)


def _format_settings(settings: dict[str, Any]) -> str:
    """Format settings as "name=value, name=value", with floats to three significant digits."""
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in settings.items()
    )
