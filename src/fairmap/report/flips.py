"""The report of a FlipTest."""

from dataclasses import asdict, dataclass
from typing import Any

from fairmap.auditing.metrics.flipsets import FEWEST_RANKED_ROWS, GroupFlips
from fairmap.messages import quoted
from fairmap.report.grid import Grid
from fairmap.report.numbers import amount, of, percent
from fairmap.report.result import Result
from fairmap.report.terminal import as_plain_text

_SHOWN_COLUMNS = 8  # listed for each flipset; the JSON report has them all


@dataclass(frozen=True, repr=False)
class FlipReport(Result):
    """The result of `fliptest`: the name of the privileged group, and the two flipsets of each protected group."""

    privileged: str
    groups: list[GroupFlips]

    def _parts(self) -> list[str | Grid]:
        """Return the introduction, a table of the flipsets' sizes, and a table of changed columns for each flipset."""
        parts: list[str | Grid] = [
            f"Each row is compared with its mapped counterpart in the group {quoted(self.privileged)}. A row is "
            "disadvantaged if only its counterpart gets the favourable decision, and advantaged if only the "
            "row itself does. Flips show that the model treats the groups differently, and which columns are "
            "involved. They do not prove a cause.",
            Grid(
                "Flipsets: the rows whose decision flips",
                ["Group", "Disadvantaged", "Advantaged"],
                [
                    [
                        _name(group),
                        of(len(group.disadvantaged.rows), group.rows),
                        of(len(group.advantaged.rows), group.rows),
                    ]
                    for group in self.groups
                ],
                note=f"The changed columns are listed for each flipset of at least {FEWEST_RANKED_ROWS} rows. Mean "
                "sign is the share of its rows in which a column rises, minus the share in which it falls.",
            ),
        ]
        header = ["Column", "Mean change", "In standard deviations", "Mean sign", "Rank by sign"]
        for group in self.groups:
            for kind, flipset in (("disadvantaged", group.disadvantaged), ("advantaged", group.advantaged)):
                rows = [
                    [
                        shift.column if shift.category is None else f"{shift.column} = {shift.category}",
                        amount(shift.mean_change, signed=True),
                        f"{shift.mean_change_in_sd:+.2f}",
                        f"{shift.mean_sign:+.2f}",
                        str(flipset.by_sign.index(shift) + 1),
                    ]
                    for shift in flipset.by_change[:_SHOWN_COLUMNS]
                ]
                if rows:
                    parts.append(
                        Grid(f"{_name(group)}, {kind}: change from row to counterpart", header, rows)
                    )
        return parts

    def to_text(self) -> str:
        return as_plain_text(["Decisions that flip when a row is mapped.", *self._parts()])

    def _content(self) -> dict[str, Any]:
        return asdict(self)

    def _page(self) -> str:
        from fairmap.report import pictures
        from fairmap.report.key_figures import KeyFigure
        from fairmap.report.page import Chart, Section, rendered

        rows = sum(group.rows for group in self.groups)
        losing = sum(len(group.disadvantaged.rows) for group in self.groups)
        gaining = sum(len(group.advantaged.rows) for group in self.groups)
        figures = [
            KeyFigure("Disadvantaged: only their counterpart is favoured", percent(losing / (rows or 1))),
            KeyFigure(
                "Advantaged: they are favoured, and their counterpart is not", percent(gaining / (rows or 1))
            ),
            KeyFigure("Protected rows tested", f"{rows:,}"),
        ]
        largest = sorted(self.groups, key=lambda group: -group.rows)[: pictures.MOST_GROUPS]
        named = {_name(group): group for group in largest if group.rows}
        lead = Chart(
            "Each group's share of decisions that flip", pictures.flips, [named], 1.2 + 0.4 * len(named)
        )
        title = f"{of(losing + gaining, rows)} decisions flip for a counterpart in {quoted(self.privileged)}"
        return rendered("FlipTest", title, [Section("", self._parts())], figures=figures, lead=lead)


def _name(group: GroupFlips) -> str:
    return group.group if group.label is None else f"{group.group}, label {group.label}"
