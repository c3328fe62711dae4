"""Turn a causal graph over columns into the order of the chain, and the predictors of each of its variables."""

from dataclasses import fields, replace
from typing import NamedTuple

from fairmap.models.settings import FitSettings
from fairmap.rules.finding.settings import RuleSettings
from fairmap.table.causal_graph import CausalGraph
from fairmap.transport.schema import Schema

# The kinds of rule that are about the digits of a single column.
_WITHIN_A_COLUMN = ("endings", "precision")


class Causes(NamedTuple):
    """What one variable may depend on."""

    variables: list[int]
    group: bool


def within_columns(settings: FitSettings) -> FitSettings:
    """Return the settings without rules between columns, which could move a column by a path that the graph lacks."""
    between = [
        f.name
        for f in fields(RuleSettings)
        if hasattr(f.default, "enabled") and f.name not in _WITHIN_A_COLUMN
    ]
    return replace(settings, **{name: replace(getattr(settings, name), enabled=False) for name in between})


def causes_of(schema: Schema, graph: CausalGraph) -> dict[int, Causes]:
    """Return the causes of each variable that is not fixed, in the order in which to map them.

    A column may have several variables, such as an amount and its ending. Each then depends on the earlier ones too.
    """
    names = [column.name for column in schema.columns]
    for _, (column, _) in sorted(part for rule in schema.rules.rules for part in rule.parts.items()):
        names.append(names[column])
    owners = [names[variable.column] for variable in schema.variables]
    causes = {}
    for name in dict.fromkeys([*graph.parents, *owners]):
        # The only mapped column that a graph can omit is the label.
        parents = graph.parents.get(name, [*graph.sensitive, *(owner for owner in owners if owner != name)])
        inputs = [j for j, owner in enumerate(owners) if owner in parents]
        for j in (j for j, owner in enumerate(owners) if owner == name and not schema.variables[j].fixed):
            causes[j] = Causes(inputs, any(parent in graph.sensitive for parent in parents))
            inputs = [*inputs, j]
    return causes
