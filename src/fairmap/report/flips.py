"""FlipTest's result."""

from dataclasses import asdict, dataclass
from typing import Any

from fairmap.auditing.metrics.flipsets import FEWEST_RANKED_ROWS, GroupFlips
from fairmap.messages import quoted
from fairmap.report.numbers import amount, of
from fairmap.report.result import Result
from fairmap.report.tables import Grid
from fairmap.report.terminal import as_plain_text

_SHOWN = 8
_TITLE = "Decisions that turn when a row is mapped"


@dataclass(frozen=True, repr=False)
class FlipReport(Result):
    privileged: str
    groups: list[GroupFlips]

    def _parts(self) -> list[str | Grid]:
        parts: list[str | Grid] = [
            f"Each row is compared with its counterpart in {quoted(self.privileged)}. A row is "
            "disadvantaged if "
            "only its counterpart gets the favourable decision, and advantaged if only the row does. Flips "
            "show that the model treats the groups differently, and through which columns; they prove no "
            "cause.",
            Grid(
                "Flipsets",
                ["Group", "Disadvantaged", "Advantaged"],
                [
                    [_name(g), *(of(len(s.rows), g.rows) for s in (g.disadvantaged, g.advantaged))]
                    for g in self.groups
                ],
                note=f"Columns are ranked for each set of at least {FEWEST_RANKED_ROWS} rows.",
            ),
        ]
        for group in self.groups:
            for kind, found in (("disadvantaged", group.disadvantaged), ("advantaged", group.advantaged)):
                rows = [
                    [
                        s.column if s.category is None else f"{s.column} = {s.category}",
                        amount(s.mean_change, signed=True),
                        f"{s.mean_change_in_sd:+.2f}",
                        f"{s.mean_sign:+.2f}",
                        str(found.by_sign.index(s) + 1),
                    ]
                    for s in found.by_change[:_SHOWN]
                ]
                header = ["Column", "Mean change", "In standard deviations", "Mean sign", "Rank by sign"]
                parts += [Grid(f"{_name(group)}, {kind}: from row to counterpart", header, rows)] * bool(rows)
        return parts

    def to_text(self) -> str:
        return as_plain_text([_TITLE + ".", *self._parts()])

    def _content(self) -> dict[str, Any]:
        return asdict(self)

    def _page(self) -> str:
        from fairmap.report.page import rendered

        return rendered("plain.html", kind="FlipTest", title=_TITLE, parts=self._parts(), figures={})


def _name(group: GroupFlips) -> str:
    return group.group if group.label is None else f"{group.group}, label {group.label}"
