"""Say what a map holds, or how a table is read, with no fitting."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairmap.files.formats import open_table
from fairmap.files.source import ReadOptions
from fairmap.messages import listed, quietly
from fairmap.methods.registry import describe, load
from fairmap.report.grid import Grid
from fairmap.report.terminal import as_plain_text
from fairmap.storage.mapfile import format_version
from fairmap.table.columns import CategoryColumn, Column
from fairmap.table.groups import Groups
from fairmap.table.learning import learn_columns, learn_groups
from fairmap.table.roles import Roles
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table


def inspect_map(path: Path) -> str:
    fitted = load(path)
    schema = fitted.schema_
    facts = {"format version": format_version(path), **describe(fitted)}
    facts |= {"needs the group when applied": fitted.needs_groups, "holds training rows": fitted.holds_rows}
    rules = schema.rules.describe([column.name for column in schema.columns])
    return as_plain_text(
        [
            Grid(
                "",
                ["Map", ""],
                [[name.replace("_", " "), str(value)] for name, value in facts.items()],
                words=2,
            ),
            _groups(schema.groups),
            _columns(schema.names, schema.roles, schema.columns, schema.left_out),
            *([Grid("", ["Rules that mapped rows keep"], [[rule] for rule in rules])] if rules else []),
        ]
    )


def inspect_table(path: Path, settings: Mapping[str, Any], reading: ReadOptions) -> str:
    source = open_table(path, reading)
    drawn = draw_sample(source.chunks(), settings)
    table = Table(drawn.frame, settings.get("decimal"), settings.get("date_order"))
    roles = Roles.resolve(table.header, settings)
    with quietly():
        columns, _, left_out = learn_columns(table, roles)
    sample = f" The rest is from a sample of {len(table):,}." * (len(table) < drawn.table_rows)
    return as_plain_text(
        [
            f"Read as {source.description}: {drawn.table_rows:,} rows, {drawn.frame.shape[1]:,} "
            f"columns.{sample}",
            *([_groups(learn_groups(table, roles))] if roles.sensitive else []),
            _columns(list(table.header.labels), roles, columns, left_out),
        ]
    )


def _groups(groups: Groups) -> Grid:
    names = [name + " (privileged)" * (g == 0) for g, name in enumerate(groups.names)]
    return Grid(
        "", ["Group", "Rows"], [[name, f"{rows:,}"] for name, rows in zip(names, groups.counts, strict=True)]
    )


def _columns(
    names: Sequence[str], roles: Roles, columns: Sequence[Column], left_out: Mapping[str, str]
) -> Grid:
    fates: dict[str | None, str] = {
        roles.id: "id, carried",
        roles.weight: "weight, carried",
        roles.label: "label, " + ("mapped" if roles.map_label else "carried"),
    }
    for with_role, fate in (
        (roles.sensitive, "sensitive, left out"),
        (roles.keep, "carried"),
        (roles.fixed, "fixed"),
        (roles.drop, "dropped"),
    ):
        fates |= dict.fromkeys(with_role, fate)
    fates |= {name: f"left out: {why}" for name, why in left_out.items()}
    read = {column.name: [column.kind, _values(column)] for column in columns}
    rows = [[name, fates.get(name, "mapped"), *read.get(name, ["", ""])] for name in names]
    return Grid("", ["Column", "Fate", "Kind", "Values"], rows, words=4)


def _values(column: Column) -> str:
    blanks = "; blanks" * bool(column.blank is not None)
    if isinstance(column, CategoryColumn):
        return listed(column.levels, 4) + "; rare ones" * bool(column.rare_share) + blanks
    return f"{column.label(column.low)} to {column.label(column.high)}{blanks}"
