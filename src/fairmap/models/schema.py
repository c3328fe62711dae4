"""Learn a table's schema: its groups, its columns, the rules that it obeys, and the variables that methods move."""

import numpy as np

from fairmap.encoding.binning import FEW_VALUES, hides_rare_numbers, learn_discretiser
from fairmap.encoding.dataset import Dataset
from fairmap.messages import notice, quoted
from fairmap.models.settings import FitSettings
from fairmap.models.variables import learn_variables
from fairmap.rules.finding.graph import find_rules
from fairmap.rules.finding.search import RuleSearch
from fairmap.rules.graph import RuleGraph
from fairmap.table.columns import RangedColumn
from fairmap.table.groups import people_of
from fairmap.table.kinds import with_impersonal_range
from fairmap.table.learning import label_as_number, learn_columns, learn_groups, require_a_mapped_column
from fairmap.table.roles import Roles
from fairmap.table.table import Table
from fairmap.transport.schema import Schema


def learn_schema(
    table: Table, roles: Roles, settings: FitSettings, *, with_rules: bool = True, store_rows: bool = False
) -> tuple[Schema, Dataset]:
    """Learn a table's schema, and return it with the table's rows as a `Dataset` of the schema's variables.

    Without `store_rows`, the schema holds no number that only a few people have.
    """
    groups = learn_groups(table, roles)
    members, people = groups.assign(table), people_of(table, roles)
    columns, values, left_out = learn_columns(table, roles)
    require_a_mapped_column(columns, roles)
    if hides_rare := hides_rare_numbers(people, store_rows=store_rows):
        columns = [with_impersonal_range(column, values[:, j], people) for j, column in enumerate(columns)]
    discretisers = {
        j: learn_discretiser(
            values[:, j],
            column.places,
            continuous=column.name in roles.numeric,
            people=people,
            hides_rare=hides_rare,
        )
        for j, column in enumerate(columns)
        if isinstance(column, RangedColumn) and not np.isnan(values[:, j]).all()
    }
    for j, discretiser in discretisers.items():
        # There is no notice for round amounts, since users expect those to stay round.
        if len(discretiser.support) > FEW_VALUES and discretiser.empty_gaps.all() and discretiser.grain == 1:
            notice(
                f"Column {quoted(columns[j].name)} looks like codes or a scale, so mapped rows take only values that "
                "it already has. Name it in `numeric` to allow others, or in `categorical` to ignore their order."
            )
    usable = [j for j, column in enumerate(columns) if column.name != roles.label]
    fixed = {j for j, column in enumerate(columns) if column.name in roles.fixed}
    search = RuleSearch(
        values, people, members, list(columns), discretisers, usable, fixed, hides_rare, settings
    )
    rules = find_rules(search) if with_rules else RuleGraph([])
    variables = learn_variables(search, rules.fold(search.values), roles.label, settings)
    schema = Schema(list(table.header.labels), roles, groups, columns, left_out, rules, variables)
    copies, weights = np.zeros(len(table), int), np.ones(len(table))
    rows = schema.fold(values), members, people, copies, weights, label_as_number(table, roles)
    return schema, Dataset(variables, groups.names, groups.shares, *rows, groups.positions(roles.continuous))
