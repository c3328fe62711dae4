"""Audit the user's own scores or decisions on every row of a table, with no attackers.

Only the few columns that this needs are kept in memory, so the table need not be sampled.
"""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Ints
from fairmap.auditing.attackers.models import small_models
from fairmap.auditing.audit import DecisionAudit
from fairmap.auditing.deciding import DecisionOptions, breakdowns_of, label_tables, own_models
from fairmap.auditing.findings import decision_findings
from fairmap.auditing.pairing import pair_rows
from fairmap.auditing.preparation import Tables, prepare
from fairmap.messages import FairmapError, notice, quietly, quoted
from fairmap.methods.map_estimator import MapEstimator
from fairmap.report.record import Context, DecisionContent
from fairmap.report.result import Report
from fairmap.table.groups import people_of
from fairmap.table.learning import learn_groups
from fairmap.table.people import has_repeats, person_column
from fairmap.table.roles import Roles, as_list
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.table.weights import numbers_in
from fairmap.transport.decisions import Decider
from fairmap.transport.fitted_map import FittedMap
from fairmap.workflows.alternatives.comparison import measure_alternatives
from fairmap.workflows.probability_audit import with_probability_checks
from fairmap.workflows.reporting import AuditOptions, with_audit_details

# How many rows are sampled to look for a column that identifies people. If a million rows have two for each person, the
# sample holds about fifty such pairs, which is enough to tell that column from chance.
_SEARCHED_ROWS = 10_000


@dataclass(frozen=True)
class DecidingMap:
    """A fitted map that makes decisions. `written` has the chunks of its output table, if the user supplied one."""

    fitted: MapEstimator
    decider: Decider
    written: Iterable[pd.DataFrame] | None

    @property
    def deciding(self) -> DecisionOptions:
        decider = self.decider
        return DecisionOptions(decider.score_name, decider.decision_name, None, decider.lower_is_better, 1)

    def outputs(self, table: Table) -> pd.DataFrame:
        """Return the map's score and decision for each row. Drift raises no error, because the audit reports it."""
        fitted = self.fitted.fitted_map_
        with quietly():
            mapped = fitted.map_parsed(fitted.schema.parse(table))
        columns = {
            c.name: v for c, v in zip(fitted.schema.columns, mapped.values.T, strict=True)
        } | mapped.added
        return pd.DataFrame({name: columns[name] for name in self.deciding.columns}, table.frame.index)

    def versions(self, table: Table, outputs: list[pd.DataFrame], roles: Roles) -> tuple[Table, Table | None]:
        """Return the table with the decisions before the repair, and the table of those after it.

        A map that makes its own score has no "before", so the result is then one table, with the map's decisions.
        """
        written = table.like(pd.concat(outputs if self.written is None else self.written))
        if self.written is None and roles.id:
            written = table.like(written.frame.assign(**{roles.id: table.cells(roles.id).series}))
        for name in self.deciding.columns:
            written.header.require(name, "which this map writes")
        if self.decider.score_name in self.fitted.fitted_map_.added_names:
            rows, partners = pair_rows(table, written, roles.id)
            columns = {
                name: written.cells(name).series.to_numpy()[partners] for name in self.deciding.columns
            }
            return table.like(table.frame.iloc[rows].assign(**columns)), None
        before = self.decider.decisions(numbers_in(table, self.decider.score_name, "the `score`"))
        return table.like(table.frame.assign(**{self.decider.decision_name: before})), written


def audit_decisions(
    chunks: Iterable[pd.DataFrame],
    settings: Mapping[str, Any],
    options: AuditOptions,
    hashes: dict[str, str],
    deciding_map: DecidingMap | None = None,
) -> Report:
    """The adverse-impact tables, and the fairness and accuracy of the user's model or of a map's decisions."""
    first = next(chunks := iter(chunks))
    head = Table(first, settings.get("decimal"), settings.get("date_order"))
    fitted, deciding = None, options.deciding
    if deciding_map:
        fitted, deciding, settings = (
            deciding_map.fitted,
            deciding_map.deciding,
            _present_roles(head, settings),
        )
    roles = Roles.resolve(head.header, settings)
    if roles.group_probabilities and options.alternatives:
        raise FairmapError(
            "Alternatives cannot be compared on `group_probabilities`, since each would be judged by the probabilities "
            "that it was fitted on. Leave out `alternatives=True`."
        )
    added = fitted.fitted_map_.added_names if fitted else []
    outputs = [
        head.header.require(name, "`score` or `decision`") for name in deciding.columns if name not in added
    ]
    person_names = _person_columns(head, roles, outputs)
    needed = {
        *roles.sensitive,
        *roles.group_probabilities.values(),
        roles.label,
        roles.weight,
        roles.id,
        *outputs,
        *person_names,
    }
    labels = [label for name, label in head.header.labels.items() if name in needed]
    pieces, decided = [], []

    def narrowed() -> Iterator[pd.DataFrame]:
        for chunk in chain([first], chunks):
            pieces.append(chunk[labels])
            if deciding_map and deciding_map.written is None:
                decided.append(deciding_map.outputs(head.like(chunk)))
            yield chunk

    # The alternatives and the shifts need all the columns, so they get a sample of the rows.
    read = narrowed()
    sample = draw_sample(read, settings) if options.alternatives or fitted else None
    deque(read, maxlen=0)  # Consume any chunks that are still unread, which fills `pieces` and `decided`.
    table, written = head.like(pd.concat(pieces)), None
    if deciding_map:
        table, written = deciding_map.versions(table, decided, roles)
    all_roles = replace(
        roles, drop=roles.drop + [name for name in outputs if name not in [*roles.carried, *roles.drop]]
    )
    # Clear the roles whose columns `narrowed` has left out of `table`.
    roles = replace(roles, keep=[], fixed=[], drop=[], categorical=[], numeric=[])
    people = table.people[repr(roles)] = _people(table, person_names)

    tables = Tables(table, written, roles, learn_groups(table, roles))
    breakdowns = breakdowns_of(
        table, tables.groups, people, names_all=True, has_reference=bool(roles.privileged)
    )
    subjects = (["the unrepaired score"] if written is not None else []) + ["the map"] if fitted else []
    models, shifts, sampled = own_models(tables, deciding, breakdowns, subjects), None, tables
    if sample:
        sampled = Tables(head.like(sample.frame), None, all_roles, tables.groups, weights=sample.weights)
    if fitted and all(map(head.header.find, fitted.schema_.groups.column_names)):
        shifts = fitted.fitted_map_.drift.shifts(
            sampled.original, people_of(sampled.original, sampled.roles), sampled.row_weights
        )
    audit = DecisionAudit(own_models=models, label_impact=label_tables(tables, breakdowns), shifts=shifts)
    rows = list(tables.groups.counts)
    context = Context(roles.sensitive, roles.label, roles.favourable, len(table), len(table), sha256=hashes)
    context = with_audit_details(context, all_roles, options, deciding.approve or models[-1].approved, fitted)
    findings, maps = decision_findings(audit, tables.groups.names, rows), dict[str, FittedMap]()
    if roles.group_probabilities:
        is_fitted_on_them = bool(fitted and fitted.schema_.roles.group_probabilities)
        findings = with_probability_checks(
            findings, tables, deciding, breakdowns[0], is_fitted_on_them=is_fitted_on_them
        )
    if options.alternatives:
        if fitted:
            deciding = (
                DecisionOptions(deciding.score, None, None, deciding.lower_is_better)
                if outputs
                else DecisionOptions()
            )
        with small_models():
            alternatives, maps = measure_alternatives(
                sampled, prepare(sampled), deciding, models[-1].approved, context.requirements
            )
        findings = replace(findings, alternatives=alternatives)
    return Report(DecisionContent(findings, context, alternative_maps=maps))


def _present_roles(head: Table, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a map's roles without the optional columns that this table lacks, such as a label not yet known."""
    present: dict[str, Any] = dict(settings) | {"fixed": []}
    for role in ("keep", "drop", "weight"):
        present[role] = [name for name in as_list(present.get(role)) if head.header.find(name)]
    if columns := present.get("group_probabilities"):
        # The true groups only serve as a check, and they alone are enough if the probabilities are absent.
        present["sensitive"] = [name for name in as_list(present.get("sensitive")) if head.header.find(name)]
        if present["sensitive"] and not any(map(head.header.find, columns.values())):
            present["group_probabilities"] = None
    if present.get("label") is not None and not head.header.find(present["label"]):
        notice(
            f"The table has no label {quoted(present['label'])}, so accuracy and error rates are not measured."
        )
        present |= {"label": None, "favourable": None}
    return present


def _person_columns(head: Table, roles: Roles, outputs: list[str]) -> list[str]:
    """Return the columns that together identify a person. The list is empty if there is no id and nobody recurs.

    A confidence interval must count people and not rows, because one person's rows tend to get the same decision.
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
    """Return each row's person number, with shape (n_rows,). Rows that agree in the columns `names` are one person.

    If `names` is a single column, each row in which it is blank counts as a separate person.
    """
    people = np.zeros(len(table), np.int64) if names else np.arange(len(table))
    for cells in map(table.cells, names):
        people = people * len(cells.objects) + cells.index
        if len(names) == 1:
            is_blank = np.array([value in (None, "") for value in cells.objects])[cells.index]
            people = np.where(is_blank, -1 - np.arange(len(table)), people)
        people = pd.factorize(people)[0]
    return people
