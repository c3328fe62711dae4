"""The options that commands share, in groups, and what the typed words mean."""

import csv
import functools
import inspect
import json
import math
from collections.abc import Callable
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairmap.messages import FairmapError, quoted

if TYPE_CHECKING:
    from fairmap.files.source import ReadOptions
    from fairmap.methods.base import BaseMap


def _in_panel(panel: str) -> Callable[..., Any]:
    return lambda metavar, text, *names: typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=panel
    )


role, mapping, reading, auditing = map(_in_panel, ("Roles of columns", "Method", "Reading files", "Audit"))
Words = list[str] | None
TableFile = Annotated[
    Path,
    typer.Argument(
        help="A CSV, Parquet, JSON Lines, Excel, Stata, SPSS, SAS or ARFF file, or a Parquet folder."
    ),
]
Folder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier output.")]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Work in N processes (the extra `dask`).")
]
Scheduler = Annotated[str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster.")]
Settings = Annotated[Words, mapping("NAME=VALUE", "One of the method's own settings.", "--set")]
AMOUNT = mapping("0..1", "How much to repair. Default: 1.")
PARTIAL = mapping(
    "KIND", "random (default): repair that share of rows. geometric: move each row that part of the way."
)


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Show Typer the fields of each dataclass parameter as options, and gather them again."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: parameter.annotation
        for name, parameter in parameters.items()
        if is_dataclass(parameter.annotation)
    }
    fields = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @functools.wraps(command)
    def gather(**options: Any) -> None:
        gathered = {
            name: groups[name](**{field: options.pop(field) for field in members})
            for name, members in fields.items()
        }
        command(**options, **gathered)

    flat = [
        field
        for name, parameter in parameters.items()
        for field in fields.get(name, {name: parameter}).values()
    ]
    gather.__annotations__ = {field.name: field.annotation for field in flat}
    vars(gather)["__signature__"] = inspect.Signature(
        [field.replace(kind=field.KEYWORD_ONLY) for field in flat]
    )
    return gather


@dataclass
class RoleOptions:
    sensitive: Annotated[
        Words, role("COL", "A column that makes the groups. Repeat it to cross several.")
    ] = None
    privileged: Annotated[
        Words, role("VALUE", "The target group's value, once for each sensitive column.")
    ] = None
    cut: Annotated[
        Words, role("COL=25,60", "Cut a sensitive number into bands, named <=25, 25-60 and >60.")
    ] = None
    group: Annotated[Words, role("COL=NAME:V1,V2", "Merge values or bands; the rest are 'other'.")] = None
    label: Annotated[str | None, role("COL", "The outcome. `run` maps it; the other commands carry it.")] = (
        None
    )
    favourable: Annotated[str | None, role("VALUE", "The label's good value.")] = None
    id: Annotated[str | None, role("COL", "Is carried, and gives a person the same draws in any batch.")] = (
        None
    )
    weight: Annotated[
        str | None, role("COL", "Survey weights. Is carried, and weighs every fit and figure.")
    ] = None
    keep: Annotated[Words, role("COL", "Is carried unchanged, and not read.")] = None
    fixed: Annotated[Words, role("COL", "Stays as it is; the others are mapped given it.")] = None
    drop: Annotated[Words, role("COL", "Is left out.")] = None
    categorical: Annotated[Words, role("COL", "Holds categories, whatever it looks like.")] = None
    numeric: Annotated[Words, role("COL", "Holds continuous amounts, however few its values.")] = None

    def settings(self) -> dict[str, Any]:
        cuts: dict[str, list[float]] = {}
        merges: dict[str, dict[str, list[str]]] = {}
        for text in self.cut or []:
            name, _, points = text.rpartition("=")
            try:
                cuts.setdefault(name, []).extend(map(float, points.split(",")))
            except ValueError:
                name = ""
            if not name or not all(map(math.isfinite, cuts[name])):
                raise FairmapError(f"--cut takes a column and numbers, as in age=25,60, not {quoted(text)}.")
        for text in self.group or []:
            name, _, rest = text.partition("=")
            title, _, values = rest.partition(":")
            if not (name and title and values):
                raise FairmapError(
                    f"--group takes COL=NAME:V1,V2, as in race=White:White, not {quoted(text)}."
                )
            merges.setdefault(name, {}).setdefault(title.strip(), []).extend(_split(values))
        return {
            name: value for name, value in (asdict(self) | {"cut": cuts, "group": merges}).items() if value
        }


@dataclass
class FileOptions:
    names: Annotated[str | None, reading("A,B,C", "The columns' names, for a file with no header.")] = None
    header_line: Annotated[int | None, reading("N", "The line that holds the names.")] = None
    sheet: Annotated[str | None, reading("NAME", "The workbook's sheet.")] = None
    separator: Annotated[str | None, reading("CHAR", "What stands between cells, or 'tab'.")] = None
    encoding: Annotated[str | None, reading("NAME", "Such as cp1252, where the file is not Unicode.")] = None
    decimal: Annotated[str | None, reading("MARK", "The decimal mark, to settle 1,234.")] = None
    date_order: Annotated[str | None, reading("ORDER", "day-first or month-first, to settle 01/02/2024.")] = (
        None
    )

    def reading(self) -> "ReadOptions":
        from fairmap.files.source import ReadOptions

        names = _split(self.names) if self.names else None
        return ReadOptions(names, self.header_line, self.sheet, self.separator, self.encoding, self.decimal)

    def settings(self) -> dict[str, Any]:
        return {"decimal": self.decimal, "date_order": self.date_order}


@dataclass
class MethodOptions:
    method: Annotated[
        str,
        mapping(
            "NAME",
            "sequential, blind, certified, score, barycenter, dirm, dirm-om, fm, wgan, attgan, gansan or gansan-om.",
        ),
    ] = "sequential"
    score: Annotated[str | None, mapping("COL", "The column that --method score repairs.")] = None
    target: Annotated[str | None, mapping("TARGET", "privileged or barycenter.")] = None
    amount: Annotated[float | None, AMOUNT] = None
    partial: Annotated[str | None, PARTIAL] = None
    map_label: Annotated[bool, mapping(None, "Map the label too.", "--map-label")] = False
    seed: Annotated[
        int | None, mapping("N", "For a repeatable result. By default a secret one is drawn.")
    ] = None
    settings: Settings = None
    store_rows: Annotated[
        bool, mapping(None, "Allow a map file that holds training rows.", "--store-rows")
    ] = False

    def build(self, roles: RoleOptions, files: FileOptions) -> "BaseMap":
        from fairmap.methods.registry import make_map

        chosen = given(
            score=self.score,
            target=self.target,
            amount=self.amount,
            partial=self.partial,
            random_state=self.seed,
        )
        chosen |= {"map_label": self.map_label, "store_rows": self.store_rows}
        return make_map(
            self.method, **roles.settings() | files.settings() | chosen | parse_settings(self.settings)
        )


@dataclass
class AuditOptions:
    attackers: Annotated[
        Words,
        auditing("NAME", "A panel (fast, the default; the paper's comparison or fairness), or one model."),
    ] = None
    estimator: Annotated[str, auditing("NAME", "The model that decides: trees, mlp, tree, logistic...")] = (
        "trees"
    )
    examples: Annotated[bool, auditing(None, "Show a few real rows in the page.", "--examples")] = False
    approve: Annotated[
        float | None, auditing("0..1", "The share of people approved: those with the best scores.")
    ] = None
    require: Annotated[Words, auditing("'ber>=0.45'", "Exit with 1 unless this holds.")] = None

    def settings(self) -> dict[str, Any]:
        return asdict(self) | {"attackers": self.attackers or "fast", "require": self.require or ()}


@dataclass
class OwnModelOptions:
    score: Annotated[str | None, auditing("COL", "Your own model's scores.")] = None
    decision: Annotated[str | None, auditing("COL", "Your own model's decisions.")] = None
    lower_is_better: Annotated[bool, auditing(None, "The score is a risk.", "--lower-is-better")] = False
    favourable_decision: Annotated[
        str | None, auditing("VALUE", "The good decision, if it is not --favourable.")
    ] = None


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def parse_settings(texts: Words) -> dict[str, Any]:
    settings = {}
    for text in texts or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise FairmapError(f"--set takes NAME=VALUE, not {quoted(text)}.")
        try:
            settings[name.replace("-", "_")] = json.loads(
                value.lower() if value in ("True", "False") else value
            )
        except ValueError:
            settings[name.replace("-", "_")] = value
    return settings


def _split(text: str) -> list[str]:
    return [word.strip() for word in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))]
