"""Read every row of a table for an audit of the user's own scores or decisions, which trains no attackers.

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
from fairmap.auditing.audit import Audit
from fairmap.auditing.data import AuditData
from fairmap.auditing.deciding import DecisionOptions
from fairmap.auditing.pairing import PairedTables, pair_rows
from fairmap.auditing.prepared import PreparedTable
from fairmap.messages import notice, quietly, quoted
from fairmap.methods.map_estimator import MapEstimator
from fairmap.methods.score import ScoreRepair
from fairmap.table.groups import people_of
from fairmap.table.learning import learn_groups
from fairmap.table.people import has_repeats, person_column
from fairmap.table.roles import Roles, as_list
from fairmap.table.sampling import draw_sample
from fairmap.table.table import Table
from fairmap.table.text.words import word_key
from fairmap.table.weights import numbers_in
from fairmap.transport.fitted_map import FittedMap
from fairmap.workflows.reporting import AuditOptions

# How many rows are sampled to look for a column that identifies people. If a million rows have two for each person, the
# sample holds about fifty such pairs, which is enough to tell that column from chance.
_SEARCHED_ROWS = 10_000


@dataclass(frozen=True)
class DecidingMap:
    """A fitted map that makes decisions or repairs a score, and where its outputs are.

    `written` has the chunks of its output table, if the user supplied one.
    """

    fitted: FittedMap
    deciding: DecisionOptions
    written: Iterable[pd.DataFrame] | None

    @classmethod
    def of(
        cls, estimator: MapEstimator, given: DecisionOptions, written: Iterable[pd.DataFrame] | None
    ) -> "DecidingMap | None":
        """Return the map with the options that read its outputs, or None if the user asks about something else."""
        fitted = estimator.fitted_map_
        if given.decision is not None:
            return None
        if decider := fitted.decider:
            deciding = DecisionOptions(
                decider.score_name, decider.decision_name, None, decider.lower_is_better, 1
            )
            return cls(fitted, deciding, written)
        if isinstance(estimator, ScoreRepair) and written is None:
            name = next(
                column.name
                for column in fitted.schema.columns
                if column.name not in fitted.schema.roles.fixed
            )
            if given.score is None or word_key(str(given.score)) == word_key(name):
                return cls(fitted, replace(given, score=name), None)
        return None

    def outputs(self, table: Table) -> pd.DataFrame:
        """Return the map's score and decision for each row. Drift raises no error, because the audit reports it."""
        fitted = self.fitted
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
        if (decider := self.fitted.decider) is None:
            return table, written
        if decider.score_name in self.fitted.added_names:
            rows, partners = pair_rows(table, written, roles.id)
            columns = {
                name: written.cells(name).series.to_numpy()[partners] for name in self.deciding.columns
            }
            return table.like(table.frame.iloc[rows].assign(**columns)), None
        before = decider.decisions(numbers_in(table, decider.score_name, "the `score`"))
        return table.like(table.frame.assign(**{decider.decision_name: before})), written


def without_outputs(roles: Roles, table: Table, outputs: Iterable[str]) -> Roles:
    """Drop the user's scores and decisions, which are a model's output, so that the audit's models cannot use them."""
    names = (table.header.require(name, "`score` or `decision`") for name in outputs)
    return replace(
        roles, drop=roles.drop + [name for name in names if name not in [*roles.carried, *roles.drop]]
    )


def every_decided_row(
    chunks: Iterable[pd.DataFrame],
    settings: Mapping[str, Any],
    options: AuditOptions,
    deciding_map: DecidingMap | None,
) -> Audit:
    """Return the audit of the user's model, or of a map's decisions, on all the rows of the chunks."""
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
    added = fitted.added_names if fitted else []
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
    # Clear the roles whose columns `narrowed` has left out of `table`.
    narrow_roles = replace(roles, keep=[], fixed=[], drop=[], categorical=[], numeric=[])
    groups, people = learn_groups(table, narrow_roles), _people(table, person_names)
    data = AuditData(PairedTables(PreparedTable(table, narrow_roles, groups, known_people=people), written))
    wide = PreparedTable(
        head.like(sample.frame) if sample else head,
        without_outputs(roles, head, outputs),
        groups,
        sampling_weights=sample.weights if sample else None,
    )
    subjects = (["the unrepaired score"] if written is not None else []) + ["the map"] if fitted else []
    return Audit(
        data, deciding=deciding, subjects=subjects, fitted=fitted, sample=AuditData(PairedTables(wide))
    )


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
