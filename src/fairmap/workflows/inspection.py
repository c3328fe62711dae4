"""Describe a saved map, or show how a table would be read, for ``fairmap inspect``. No map is fitted."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fairmap.files.formats import open_table
from fairmap.files.source import ReadOptions
from fairmap.messages import listed, quietly
from fairmap.report.grid import Grid
from fairmap.report.terminal import as_plain_text
from fairmap.table.columns import CategoryColumn, Column
from fairmap.table.groups import Groups
from fairmap.table.learning import learn_columns, learn_groups
from fairmap.table.roles import Roles
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table


def inspect_map(path: Path) -> str:
    """Return a text that lists a saved map's settings, groups, columns and rules. The seed is never shown."""
    # Imported here because a map needs scikit-learn, which takes longer to import than a table takes to inspect.
    from fairmap.methods.registry import describe, load
    from fairmap.report.corrections import correction_grids
    from fairmap.storage.mapfile import format_version
    from fairmap.transport.correction_terms import correction_terms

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
            *correction_grids(correction_terms(fitted.fitted_map_)),
            *([Grid("", ["Rules that mapped rows keep"], [[rule] for rule in rules])] if rules else []),
        ]
    )


def inspect_table(path: Path, settings: Mapping[str, Any], reading: ReadOptions) -> str:
    """Return a text that shows a table's size and groups, and what a map would do with each column.

    `settings` holds the keywords of a map, of which the roles matter here. A long table is judged from a sample.
    """
    source = open_table(path, reading)
    drawn = draw_sample(source.chunks(), settings)
    table = Table(drawn.frame, settings.get("decimal"), settings.get("date_order"))
    roles = Roles.resolve(table.header, settings)
    with quietly():
        columns, _, left_out = learn_columns(table, roles)
    summary = f"Read as {source.description}: {drawn.table_rows:,} rows, {drawn.frame.shape[1]:,} columns."
    if len(table) < drawn.table_rows:
        summary += f" The details below come from a sample of {len(table):,} rows."
    return as_plain_text(
        [
            summary,
            *([_groups(learn_groups(table, roles))] if roles.sensitive else []),
            _columns(list(table.header.labels), roles, columns, left_out),
        ]
    )


def _groups(groups: Groups) -> Grid:
    """Return a grid of the groups and their numbers of rows."""
    names = [f"{name} (privileged)" if g == 0 else name for g, name in enumerate(groups.names)]
    return Grid(
        "", ["Group", "Rows"], [[name, f"{rows:,}"] for name, rows in zip(names, groups.counts, strict=True)]
    )


def _columns(
    names: Sequence[str], roles: Roles, columns: Sequence[Column], left_out: Mapping[str, str]
) -> Grid:
    """Return a grid that shows what happens to each column in `names`, and its kind and values if it is read."""
    treatments: dict[str | None, str] = {
        roles.id: "id, carried",
        roles.weight: "weight, carried",
        roles.label: "label, " + ("mapped" if roles.map_label else "carried"),
    }
    for with_role, treatment in (
        (roles.sensitive, "sensitive, left out"),
        (roles.keep, "carried"),
        (roles.fixed, "fixed"),
        (roles.drop, "dropped"),
    ):
        treatments |= dict.fromkeys(with_role, treatment)
    treatments |= {name: f"left out: {reason}" for name, reason in left_out.items()}
    details = {column.name: [column.kind, _values(column)] for column in columns}
    rows = [[name, treatments.get(name, "mapped"), *details.get(name, ["", ""])] for name in names]
    return Grid("", ["Column", "Treatment", "Kind", "Values"], rows, words=4)


def _values(column: Column) -> str:
    """Summarise a column's values: its first few categories or its range, and whether it has blanks."""
    blanks = "" if column.blank is None else "; blanks"
    if isinstance(column, CategoryColumn):
        rare = "; rare categories" if column.rare_share else ""
        return listed(column.levels, 4) + rare + blanks
    return f"{column.label(column.low)} to {column.label(column.high)}{blanks}"
