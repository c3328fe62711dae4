"""Audit the user's own scores or decisions on every row of a table, with no attackers.

Only the few columns that this needs are kept in memory, so the table need not be sampled.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Ints
from fairmap.auditing.attackers.models import small_models
from fairmap.auditing.audit import DecisionAudit
from fairmap.auditing.deciding import breakdowns_of, label_tables, own_models
from fairmap.auditing.findings import decision_findings
from fairmap.auditing.preparation import Tables, prepare
from fairmap.report.record import Context, DecisionContent
from fairmap.report.result import Report
from fairmap.table.groups import people_of
from fairmap.table.learning import learn_groups
from fairmap.table.people import has_repeats, person_column
from fairmap.table.roles import Roles
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.workflows.alternatives import measure_alternatives
from fairmap.workflows.reporting import AuditOptions, with_audit_details

# The rows in which a column that names people is sought. Of a million rows with two for each person, these hold about
# fifty pairs, which is enough to tell such a column from chance.
_SEARCHED_ROWS = 10_000


def audit_decisions(
    chunks: Iterable[pd.DataFrame], settings: Mapping[str, Any], options: AuditOptions, hashes: dict[str, str]
) -> Report:
    """The adverse-impact tables, and the fairness and accuracy of the user's model."""
    first = next(chunks := iter(chunks))
    head = Table(first, settings.get("decimal"), settings.get("date_order"))
    roles = Roles.resolve(head.header, settings)
    outputs = [head.header.require(name, "`score` or `decision`") for name in options.deciding.columns]
    person_names = _person_columns(head, roles, outputs)
    needed = {*roles.sensitive, roles.label, roles.weight, roles.id, *outputs, *person_names}
    labels = [label for name, label in head.header.labels.items() if name in needed]
    pieces = []

    def narrowed() -> Iterator[pd.DataFrame]:
        for chunk in chain([first], chunks):
            pieces.append(chunk[labels])
            yield chunk

    # The alternatives learn from all the columns, so they get a sample of the rows.
    sample = draw_sample(narrowed(), settings) if options.alternatives else None
    table = head.like(
        pd.concat([*pieces, *(chunk[labels] for chunk in ([] if sample else chain([first], chunks)))])
    )
    all_roles = replace(
        roles, drop=roles.drop + [name for name in outputs if name not in [*roles.carried, *roles.drop]]
    )
    # The other roles name columns that are no longer there.
    roles = replace(roles, keep=[], fixed=[], drop=[], categorical=[], numeric=[])
    people = table.people[repr(roles)] = _people(table, person_names)

    tables = Tables(table, None, roles, learn_groups(table, roles))
    breakdowns = breakdowns_of(
        table, tables.groups, people, names_all=True, has_reference=bool(roles.privileged)
    )
    models = own_models(tables, options.deciding, breakdowns)
    audit = DecisionAudit(own_models=models, label_impact=label_tables(tables, breakdowns))
    rows = np.bincount(tables.groups.assign(table), minlength=len(tables.groups)).tolist()
    context = Context(roles.sensitive, roles.label, roles.favourable, len(table), len(table), sha256=hashes)
    context = with_audit_details(context, all_roles, options, options.deciding.approve or models[0].approved)
    findings = decision_findings(audit, tables.groups.names, rows)
    if sample:
        sampled = Tables(head.like(sample.frame), None, all_roles, tables.groups, weights=sample.weights)
        with small_models():
            alternatives = measure_alternatives(sampled, prepare(sampled), options.deciding, context.approved)
        findings = replace(findings, alternatives=alternatives)
    return Report(DecisionContent(findings, context))


def _person_columns(head: Table, roles: Roles, outputs: list[str]) -> list[str]:
    """The columns that together tell the people apart, or none if every row is another person.

    An interval must count people and not rows, since one person's rows tend to fare alike.
    """
    rows = np.sort(np.random.default_rng(0).permutation(len(head))[:_SEARCHED_ROWS])
    inputs = [name for name in head.header.labels if name not in outputs or name in roles.sensitive]
    sample = head.like(head.frame[[head.header.labels[name] for name in inputs]].iloc[rows])
    if not has_repeats(people := people_of(sample, roles)):
        return [roles.id] if roles.id else []
    if name := person_column(sample, people):
        return [name]
    # No single column names the person, so rows that agree in every column are one person. A column whose values
    # are all distinct, such as a row number, is ignored, since it would make every row a different person.
    unread = {*roles.keep, *roles.drop}
    return [name for name in inputs if name not in unread and len(sample.cells(name).objects) < len(sample)]


def _people(table: Table, names: list[str]) -> Ints:
    """Number each row's person. A row whose only such column is blank is a person by itself."""
    people = np.zeros(len(table), np.int64) if names else np.arange(len(table))
    for cells in map(table.cells, names):
        people = people * len(cells.objects) + cells.index
        if len(names) == 1:
            is_blank = np.array([value in (None, "") for value in cells.objects])[cells.index]
            people = np.where(is_blank, -1 - np.arange(len(table)), people)
        people = pd.factorize(people)[0]
    return people
