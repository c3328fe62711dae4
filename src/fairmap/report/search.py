"""A search's result."""

from dataclasses import asdict, dataclass, fields
from functools import partial
from typing import Any

import pandas as pd

from fairmap.report.numbers import number
from fairmap.report.result import Result
from fairmap.report.tables import Grid
from fairmap.report.terminal import as_plain_text
from fairmap.tuning.fronts import Trial

_SHOWN = ("ber", "ber_og", "pc_prot", "fid_priv", "fid_prot", "distance")
_MEANINGS = {
    "ber": "the best attacker's balanced error, where higher hides more",
    "ber_og": "the same with the privileged rows left as they were",
    "sacc": "its plain accuracy",
    "sacc_og": "that accuracy with the privileged rows left as they were",
    "mi": "the information that its guess gives of the group",
    "pc_prot": "the share of mapped protected rows that pass for privileged",
    "pc_all": "the share of all mapped rows that pass for privileged",
    "pc_shuffled": "the share of rows that pass for the group that they were mapped to",
    "fid_all": "how little all rows changed, where 1 is not at all",
    "fid_priv": "how little the privileged rows changed",
    "fid_prot": "how little the protected rows changed",
    "distance": "from the ideal, by equation 22 of Fair Mapping, or for a score from an AUC and a ratio of 1",
    "score_auc": "the repaired score's AUC",
    "impact_ratio": "the lowest group's rate over the highest's, for scores above the median",
}


@dataclass(frozen=True)
class Check:
    """A setting's figures over three folds."""

    settings: dict[str, Any]
    mean: dict[str, float]
    deviation: dict[str, float]


@dataclass(frozen=True, repr=False)
class SearchReport(Result):
    method: str
    objectives: list[str]
    coefficients: list[float]
    attackers: list[str]
    checkers: list[str]
    trials: list[Trial]
    fronts: dict[
        str, list[int]
    ]  # the method's own front, and what is left of it under each other's objectives
    selected: int  # the trial on the front that equation 22 picks
    selected_check: Check
    starting_check: Check
    chosen: dict[str, Any]  # the settings of the better of those two
    fitted_map: Any

    @property
    def front(self) -> list[Trial]:
        return [self.trials[k] for k in self.fronts[self.method]]

    def trial_table(self) -> pd.DataFrame:
        on_front = self.fronts[self.method]
        return pd.DataFrame(
            [
                {
                    "trial": t.number,
                    "on_front": t.number in on_front,
                    **t.settings,
                    **t.figures,
                    "error": t.error,
                }
                for t in self.trials
            ]
        )

    @property
    def _is_of_scores(self) -> bool:
        return "score_auc" in self.objectives

    def _title(self) -> str:
        return f"{len(self.trials)} trials of {self.method}, {len(self.front)} on the front"

    def _parts(self) -> list[str | Grid]:
        kept_start = self.chosen != self.selected_check.settings
        checks = {f"Trial {self.selected}": self.selected_check, "Starting settings": self.starting_check}
        shown = list(dict.fromkeys([*self.objectives, *(("distance",) if self._is_of_scores else _SHOWN)]))
        return [
            f"The search weighed {', '.join(self.objectives)}. The front is the trials that no other beats on all "
            f"of them, and trial {self.selected} is its nearest to the ideal. "
            + (
                "It did no better than the starting settings in cross-validation, so those are kept. "
                * kept_start
            )
            + f"The chosen map has {_spelled(self.chosen)}.",
            Grid(
                f"Three-fold cross-validation by {', '.join(self.checkers)}: mean and standard deviation",
                ["Figure", *checks],
                [
                    [
                        key,
                        *(
                            f"{number(c.mean[key], 4)} ± {number(c.deviation[key], 4)}"
                            for c in checks.values()
                        ),
                    ]
                    for key in shown
                ],
                note=" ".join(f"{key}: {_MEANINGS[key]}." for key in shown if key in _MEANINGS),
            ),
            Grid(
                f"The front, on validation rows, by {', '.join(self.attackers)}",
                ["Trial", "Settings", *shown],
                [
                    [str(t.number), _spelled(t.settings), *(number(t.figures[key], 4) for key in shown)]
                    for t in self.front
                ],
                words=2,
            ),
            Grid(
                "What is left of the front under other methods' objectives",
                ["Seen from", "Trials"],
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
        from fairmap.report import pictures
        from fairmap.report.drawing import drawn
        from fairmap.report.page import rendered

        across = next((name for name in self.objectives if name.startswith("fid")), "fid_all")
        across, further = ("impact_ratio", ()) if self._is_of_scores else (across, ("ber", "pc_prot"))
        draw = partial(
            pictures.front, trials=self.trials, on_front=self.fronts[self.method], selected=self.selected
        )
        ups = dict.fromkeys(name for name in (*self.objectives, *further, "distance") if name != across)
        figures = {f"{up} against {across}": drawn(up, partial(draw, across=across, up=up), 3) for up in ups}
        return rendered(
            "plain.html", kind="search", title=self._title(), parts=self._parts(), figures=figures
        )


def _spelled(settings: dict[str, Any]) -> str:
    return ", ".join(
        f"{name}={value:.3g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in settings.items()
    )
