"""The options that several commands share, grouped in dataclasses, and the parsing of their values."""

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
    from fairmap.methods.map_estimator import MapEstimator


def _in_panel(panel: str) -> Callable[..., Any]:
    """Return a function that declares an option under the heading `panel` in `--help`."""
    return lambda metavar, text, *names: typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=panel
    )


role, mapping, file_option, auditing = map(
    _in_panel, ("Roles of columns", "Method", "Reading files", "Audit")
)
Words = list[str] | None
TableFile = Annotated[
    Path,
    typer.Argument(
        help="A CSV, Parquet, JSON Lines, Excel, Stata, SPSS, SAS or ARFF file, or a Parquet folder."
    ),
]
MapFile = Annotated[Path, typer.Argument(metavar="MAP", help="A map file written by `fit` or `run`.")]
Folder = Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Force = Annotated[bool, typer.Option("--force", help="Replace an earlier output.")]
Workers = Annotated[
    int | None, typer.Option(min=1, metavar="N", help="Use N processes. Needs fairmap's `dask` extra.")
]
Scheduler = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Use the Dask cluster at this address.")
]
Settings = Annotated[
    Words, mapping("NAME=VALUE", "A setting of the chosen method. Repeat it for several.", "--set")
]
AMOUNT = mapping("0..1", "How much to repair, from 0 (nothing) to 1 (fully). Default: 1.")
PARTIAL = mapping(
    "KIND",
    "How an --amount under 1 is applied. random (default) repairs that share of the rows in full, and "
    "geometric moves every row that fraction of the way.",
)


def flattened(command: Callable[..., None]) -> Callable[..., None]:
    """Adapt a command that takes dataclasses of options to Typer, which understands only plain parameters.

    The returned function has a keyword-only parameter for each field of each dataclass. It gathers their values into
    the dataclasses again, and calls `command` with those.
    """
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
    """The options that say what each column is for."""

    sensitive: Annotated[
        Words, role("COL", "A column that defines the groups. Repeat it for intersectional groups.")
    ] = None
    privileged: Annotated[
        Words, role("VALUE", "The privileged group's value. Give one for each sensitive column, in order.")
    ] = None
    cut: Annotated[
        Words, role("COL=25,60", "Cut a numeric sensitive column into bands, here <=25, 25-60 and >60.")
    ] = None
    group: Annotated[
        Words,
        role("COL=NAME:V1,V2", "Merge sensitive values or bands into the group NAME. The rest form 'other'."),
    ] = None
    continuous: Annotated[
        Words, role("COL", "A sensitive column that is an amount, such as age. It needs no --sensitive.")
    ] = None
    group_probability: Annotated[
        Words,
        role(
            "NAME=COL", "The column with each row's probability of the group NAME. Repeat it for every group."
        ),
    ] = None
    label: Annotated[
        str | None, role("COL", "The outcome column. By default `run` maps it, and other commands copy it.")
    ] = None
    favourable: Annotated[str | None, role("VALUE", "The label's favourable value, such as yes.")] = None
    id: Annotated[
        str | None,
        role("COL", "An identifier. It is copied, and gives a person the same random draws in any batch."),
    ] = None
    weight: Annotated[str | None, role("COL", "Survey weights, which are used in every fit and figure.")] = (
        None
    )
    keep: Annotated[Words, role("COL", "Copy this column unchanged. The map ignores it.")] = None
    fixed: Annotated[
        Words, role("COL", "Leave this column unchanged, and map the others conditionally on it.")
    ] = None
    drop: Annotated[Words, role("COL", "Leave this column out.")] = None
    categorical: Annotated[
        Words, role("COL", "Treat this column as categorical, even if it looks numeric.")
    ] = None
    numeric: Annotated[
        Words, role("COL", "Treat this column as continuous, even if it has few distinct values.")
    ] = None

    def settings(self) -> dict[str, Any]:
        """Return the options that were given as keywords for a map, with --cut and --group parsed into dicts."""
        cuts: dict[str, list[float]] = {}
        merges: dict[str, dict[str, list[str]]] = {}
        for text in self.cut or []:
            name, _, points = text.rpartition("=")
            try:
                cuts.setdefault(name, []).extend(map(float, points.split(",")))
            except ValueError:
                name = ""  # so that the check below refuses it
            if not name or not all(map(math.isfinite, cuts[name])):
                raise FairmapError(f"--cut takes a column and numbers, as in age=25,60, not {quoted(text)}.")
        for text in self.group or []:
            name, _, rest = text.partition("=")
            group_name, _, values = rest.partition(":")
            if not (name and group_name and values):
                raise FairmapError(
                    f"--group takes COL=NAME:V1,V2, as in race=White:White, not {quoted(text)}."
                )
            merges.setdefault(name, {}).setdefault(group_name.strip(), []).extend(_split(values))
        probabilities = parse_pairs(
            self.group_probability, "--group-probability takes NAME=COL, as in Black=p_black"
        )
        parsed = {
            "cut": cuts,
            "group": merges,
            "group_probability": None,
            "group_probabilities": probabilities,
        }
        return {name: value for name, value in (asdict(self) | parsed).items() if value}


@dataclass
class FileOptions:
    """The options that say how to read a file, where its content leaves that ambiguous."""

    names: Annotated[str | None, file_option("A,B,C", "The column names, for a file with no header.")] = None
    header_line: Annotated[int | None, file_option("N", "The number of the line with the column names.")] = (
        None
    )
    sheet: Annotated[str | None, file_option("NAME", "The sheet to read from a workbook.")] = None
    separator: Annotated[str | None, file_option("CHAR", "The character between fields, or 'tab'.")] = None
    encoding: Annotated[
        str | None, file_option("NAME", "The text encoding, such as cp1252, if the file is not Unicode.")
    ] = None
    decimal: Annotated[
        str | None, file_option("MARK", "The decimal mark, where numbers such as 1,234 are ambiguous.")
    ] = None
    date_order: Annotated[
        str | None,
        file_option("ORDER", "day-first or month-first, where dates such as 01/02/2024 are ambiguous."),
    ] = None

    def reading(self) -> "ReadOptions":
        from fairmap.files.source import ReadOptions

        names = _split(self.names) if self.names else None
        return ReadOptions(names, self.header_line, self.sheet, self.separator, self.encoding, self.decimal)

    def settings(self) -> dict[str, Any]:
        return {"decimal": self.decimal, "date_order": self.date_order}


@dataclass
class MethodOptions:
    """The options that choose a method and its settings."""

    method: Annotated[
        str | None,
        mapping(
            "NAME",
            "population (only for `run`, and its default), sequential (the default elsewhere), blind, certified, "
            "score, decision, barycenter, dirm, dirm-om, fm, wgan, attgan, gansan or gansan-om.",
        ),
    ] = None
    score: Annotated[
        str | None, mapping("COL", "The column of scores that --method score or decision repairs.")
    ] = None
    cutoff: Annotated[
        float | None, mapping("SCORE", "For --method decision: today's cut-off, in place of --approve.")
    ] = None
    lower_is_better: Annotated[
        bool, mapping(None, "For --method decision: a lower score is better.", "--lower-is-better")
    ] = False
    monotone: Annotated[
        Words, mapping("COL=+", "For a blind decision: the correction only rises (+) or falls (-) with COL.")
    ] = None
    graph: Annotated[
        Path | None,
        mapping("FILE", "For --method sequential: a causal graph, as lines of 'parent -> child'."),
    ] = None
    resolving: Annotated[
        Words,
        mapping("COL", "A column of the graph through which the group may rightly act. It stays as it is."),
    ] = None
    target: Annotated[
        str | None, mapping("TARGET", "The distribution to map onto: privileged or barycenter.")
    ] = None
    amount: Annotated[float | None, AMOUNT] = None
    partial: Annotated[str | None, PARTIAL] = None
    map_label: Annotated[bool, mapping(None, "Map the label too.", "--map-label")] = False
    seed: Annotated[
        int | None,
        mapping("N", "The random seed, for a repeatable result. By default a secret seed is drawn."),
    ] = None
    settings: Settings = None
    store_rows: Annotated[
        bool, mapping(None, "Allow the map file to contain training rows.", "--store-rows")
    ] = False

    def build(self, roles: RoleOptions, files: FileOptions, approve: float | None = None) -> "MapEstimator":
        """Return the unfitted map that the options describe."""
        from fairmap.methods.registry import make_map

        return make_map(self.method or "sequential", **self.keywords(roles, files, approve))

    @property
    def describes_a_map(self) -> bool:
        """Whether any option is given that only a map has."""
        shared = ("method", "map_label", "seed")
        others = (value for name, value in asdict(self).items() if name not in shared)
        return any(value is not None and value is not False and value != [] for value in others)

    def keywords(
        self, roles: RoleOptions, files: FileOptions, approve: float | None = None
    ) -> dict[str, Any]:
        """Return the keywords for the method's class. A --set value overrides any other option."""
        chosen = given(
            score=self.score,
            target=self.target,
            amount=self.amount,
            partial=self.partial,
            random_state=self.seed,
            graph=self.graph,
            resolving=self.resolving or None,
            approve=approve,
            cutoff=self.cutoff,
            lower_is_better=self.lower_is_better or None,
            monotone=parse_pairs(self.monotone, "--monotone takes COL=+ or COL=-") or None,
            map_label=self.map_label or None,
            store_rows=self.store_rows or None,
        )
        return roles.settings() | files.settings() | chosen | parse_settings(self.settings)


@dataclass
class AuditOptions:
    """The options of the audit, which `run` and `audit` share."""

    attackers: Annotated[
        Words,
        auditing(
            "NAME",
            "The models that try to guess the group: a single model, or the panel fast (default), comparison "
            "or fairness. The last two are those of the Fair Mapping paper. An audit of --score or --decision "
            "trains none unless this is given.",
        ),
    ] = None
    estimator: Annotated[
        str,
        auditing(
            "NAME",
            "The classifier that the audit trains to predict the label: trees, linear, boosting, svm, mlp, "
            "tree or logistic.",
        ),
    ] = "trees"
    examples: Annotated[bool, auditing(None, "Show a few real rows in the HTML report.", "--examples")] = (
        False
    )
    trade_off: Annotated[
        bool, auditing(None, "Also chart protection against cost at each amount of repair.", "--trade-off")
    ] = False
    approve: Annotated[
        float | None, auditing("0..1", "The share of people to approve, starting from the best score.")
    ] = None
    known: Annotated[
        Words,
        auditing(
            "COL",
            "A column that an outsider may know about a person, and look up in the table. Repeat it for several. "
            "By default the look-up attacker tries several sets of columns.",
        ),
    ] = None
    require: Annotated[
        Words, auditing("'ber>=0.45'", "A requirement on a figure. The exit status is 1 if it is not met.")
    ] = None

    def settings(self) -> dict[str, Any]:
        return asdict(self) | {
            "attackers": self.attackers or None,
            "require": self.require or (),
            "known": self.known or (),
        }


@dataclass
class OwnModelOptions:
    """The options that name the output of the user's model, so that `audit` can measure its fairness."""

    score: Annotated[str | None, auditing("COL", "The column with your model's scores.")] = None
    decision: Annotated[str | None, auditing("COL", "The column with your model's decisions.")] = None
    lower_is_better: Annotated[
        bool, auditing(None, "A lower score is better, as with a risk score.", "--lower-is-better")
    ] = False
    favourable_decision: Annotated[
        str | None, auditing("VALUE", "The favourable decision, if it differs from --favourable.")
    ] = None


def given(**values: Any) -> dict[str, Any]:
    """Return the keyword arguments that are not None."""
    return {name: value for name, value in values.items() if value is not None}


def parse_pairs(texts: Words, usage: str) -> dict[str, str]:
    """Turn NAME=VALUE texts into a dict. `usage` begins the message for a text of another form."""
    pairs = [text.rpartition("=") for text in texts or []]
    if malformed := ["".join(parts) for parts in pairs if not all(parts)]:
        raise FairmapError(f"{usage}, not {quoted(malformed[0])}.")
    return {name.strip(): value.strip() for name, _, value in pairs}


def parse_settings(texts: Words) -> dict[str, Any]:
    """Turn the NAME=VALUE texts of --set into keywords for a map.

    A value is read as JSON where possible, so that numbers, booleans and lists get their types. Any other value
    stays text.
    """
    settings = {}
    for text in texts or []:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not equals:
            raise FairmapError(f"--set takes NAME=VALUE, not {quoted(text)}.")
        # The value is parsed as JSON, which rejects a number such as .4 unless it has a leading zero.
        if value.startswith(".") and value[1:].isdecimal():
            value = f"0{value}"
        try:
            settings[name.replace("-", "_")] = json.loads(
                value.lower() if value in ("True", "False") else value
            )
        except ValueError:
            settings[name.replace("-", "_")] = value
    return settings


def _split(text: str) -> list[str]:
    """Split a comma-separated list. An item that contains a comma can be put in double quotes, as in CSV."""
    return [word.strip() for word in next(csv.reader([" ".join(text.splitlines())], skipinitialspace=True))]
