"""Explain what a map did to one person's record, and why.

A corrected score is a sum, so its terms are exact. For anything else, a column's influence is measured by giving the
record other values of that column, and mapping it again under the same random draws.
"""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from fairmap.arrays import Floats, Ints, Mask, differs
from fairmap.encoding.discretiser import Discretiser
from fairmap.messages import printable, quietly
from fairmap.randomness import RowGenerator
from fairmap.table.table import Table
from fairmap.transport.correction_terms import correction_terms
from fairmap.transport.decisions import CorrectedScore, Decider
from fairmap.transport.fitted_map import FittedMap, Mapped
from fairmap.transport.schema import Parsed
from fairmap.transport.table_mapper import TableMapper

# The random draws for each varied column. A wide table gets fewer, so that about `_MOST_VALUES` values are mapped.
_DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 400, 20, 2_000_000
# A column is named as a driver if its effect is this many standard errors, and this share of the largest effect.
_LEAST_Z, _LEAST_SHARE = 3.0, 0.2
_MOST_DRIVERS = 4
# A reason runs against the outcome if the person's value has a favourable rate this much higher than the best value's.
_LEAST_CONTRARY_GAP = 0.01
_CONSTANT, _LIMIT = "(constant)", "(limit)"


@dataclass(frozen=True)
class Change:
    """One value that the map changed or added."""

    column: str
    before: str | None  # None for a column that the map adds. A blank is "".
    after: str
    drivers: list[str]  # The columns that this change depends on most, strongest first.
    chance: float  # The share of random draws under which this value changes.


@dataclass(frozen=True)
class Reason:
    """A column on which the correction gave a declined person fewer points than it gives for its best value."""

    column: str
    value: str  # The person's own. A blank is "".
    best: str  # The value, or the range of values, that gets the most points.
    points_lost: float
    # Whether people with the person's value had the favourable outcome more often than people with the best value did.
    against_outcome: bool

    def __str__(self) -> str:
        mark = "; people with this value have better outcomes, not worse" if self.against_outcome else ""
        return (
            f"{self.points_lost:>14.10g}  {self.column}: {self.value or '(blank)'}  (best: {self.best}{mark})"
        )


@dataclass(frozen=True, repr=False)
class Explanation:
    """What a map did to one record.

    `changes` lists the changed values. For a map that decides, `decision` is 1 or 0, from comparing `score` with
    `cutoff`. If that is a corrected score, the values of `terms` add up to it, and `inputs` has the record's value for
    each term. `decided_by` is then "correction" if the uncorrected score would have got the other decision, and
    otherwise "model". For a decline, `reasons` ranks the correction's columns by the points lost.
    """

    group: str | None  # None if the map does not read the group.
    changes: list[Change]
    terms: dict[str, float]
    inputs: dict[str, str]
    score: float | None = None
    cutoff: float | None = None
    decision: int | None = None
    decided_by: str | None = None
    reasons: list[Reason] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Return the explanation as plain Python values."""
        return asdict(self)

    def to_text(self) -> str:
        """Return the explanation as it is printed in a terminal."""
        return "\n".join(map(printable, self._lines()))

    def __repr__(self) -> str:
        return self.to_text()

    def _lines(self) -> Iterator[str]:
        if self.group:
            yield f"Group: {self.group}"
        if self.cutoff is not None and self.score is None:
            yield "The score is blank, so there is no decision."
        elif self.cutoff is not None:
            verdict = "Approved" if self.decision else "Declined"
            yield f"{verdict}: the score is {self.score:.10g}, and the cut-off is {self.cutoff:.10g}."
        if self.decided_by:
            alone = "approved" if bool(self.decision) == (self.decided_by == "model") else "declined"
            yield f"The {self.decided_by} decided this case: the model's score alone would be {alone}."
        if self.terms:
            yield "The score is the sum of:"
            for name, amount in self.terms.items():
                yield f"  {amount:>+14.10g}  {name}" + (
                    f": {self.inputs[name] or '(blank)'}" if name in self.inputs else ""
                )
            if self.reasons:
                yield "Points lost in the correction, against each column's best value:"
                yield from (f"  {reason}" for reason in self.reasons)
            return
        if not self.changes:
            yield "The map leaves this record as it is."
        for change in self.changes:
            origin = "" if change.before is None else f"{change.before or '(blank)'} -> "
            reasons = [f"driven by {', '.join(change.drivers)}"] if change.drivers else []
            if change.chance < 1:
                reasons.append(f"changes under {change.chance:.0%} of random draws")
            yield f"{change.column}: {origin}{change.after or '(blank)'}" + (
                f"  ({'; '.join(reasons)})" if reasons else ""
            )


def explain_record(mapper: TableMapper, frame: pd.DataFrame, row: int, *, by_index: bool) -> Explanation:
    """Explain the row at position `row` of a frame.

    The whole frame is read, since the other rows settle an ambiguous decimal mark or a rare group, as they do when it
    is mapped. With `by_index`, the row's index label keys its random draws.
    """
    fitted, schema = mapper.fitted, mapper.fitted.schema
    whole = mapper.parse(frame)
    rows = np.array([row])
    groups, row_rng = fitted.groups_of(whole.table)[rows], fitted.row_rng(whole, by_index=by_index)[rows]
    parsed = Parsed(whole.table.like(frame.iloc[[row]]), whole.readings, whole.values[[row]])
    mapped = (
        fitted.map_rows(parsed.values, groups, row_rng)
        if fitted.moves_rows
        else Mapped(parsed.values, np.zeros(1, bool), {})
    )
    after = np.where(np.arange(len(frame))[:, None] == row, mapped.values, whole.values)
    with quietly():
        written = Table(schema.write(whole, after, keep_sensitive=False).iloc[rows].assign(**mapped.added))
    group = [*schema.groups.names, "(blank or unknown)"][groups[0]] if fitted.needs_groups else None
    names = [column.name for column in schema.columns]
    outputs = dict(zip(names, mapped.values[0], strict=True)) | {k: v[0] for k, v in mapped.added.items()}
    moved = list(compress(names, differs(parsed.values, mapped.values)[0]))
    decider, score, decision = fitted.decider, None, None
    if decider:
        moved += [] if decider.score_name in names else [decider.score_name]
        if not np.isnan(outputs[decider.score_name]):
            score, decision = float(outputs[decider.score_name]), int(outputs[decider.decision_name])
    moved = [name for name in moved if written.header.find(name)]
    terms, inputs = ({}, {}) if score is None else _terms(fitted, parsed, group, groups, row_rng)
    if terms:
        strongest = sorted((name for name in inputs if terms[name]), key=lambda name: -abs(terms[name]))
        influences = dict.fromkeys(moved, (strongest[:_MOST_DRIVERS], 1.0))
    else:
        influences = _influences(fitted, parsed, groups, moved) if moved else {}
    changes = [
        Change(name, _text(parsed.table, name) if name in names else None, _text(written, name), *influence)
        for name, influence in influences.items()
    ]
    cutoff = decider.cutoff if decider else None
    explanation = Explanation(group, changes, terms, inputs, score, cutoff, decision)
    if not (terms and decider):
        return explanation
    is_changed = decider.decisions(np.array(terms[decider.score_name])) != decision
    reasons = [] if decision else _reasons(fitted, decider, parsed.values, explanation)
    return replace(explanation, decided_by="correction" if is_changed else "model", reasons=reasons)


def _reasons(fitted: FittedMap, decider: Decider, values: Floats, explanation: Explanation) -> list[Reason]:
    """Return the reasons for one declined row, with the most points lost first."""
    scorer, sign, reasons = decider.scorer, -1 if decider.lower_is_better else 1, []
    # No value of any column could have helped a score that the limit leaves uncorrected.
    if not isinstance(scorer, CorrectedScore) or (
        scorer.limit and not scorer.limit.covers(values[0, scorer.column])
    ):
        return []
    own_bins = {fitted.schema.columns[f.bins.column].name: f.bins.codes(values)[0] for f in scorer.functions}
    for term in correction_terms(fitted):
        if term.column not in explanation.inputs:
            continue
        best = int(np.argmax(sign * np.array(term.amounts)))
        lost = float(f"{sign * (term.amounts[best] - explanation.terms[term.column]):.10g}")
        rates = term.outcomes
        is_against = bool(rates and rates[own_bins[term.column]] >= rates[best] + _LEAST_CONTRARY_GAP)
        if lost > 0:
            reasons.append(
                Reason(term.column, explanation.inputs[term.column], term.cases[best], lost, is_against)
            )
    return sorted(reasons, key=lambda reason: -reason.points_lost)


def _terms(
    fitted: FittedMap, parsed: Parsed, group: str | None, groups: Ints, row_rng: RowGenerator
) -> tuple[dict[str, float], dict[str, str]]:
    """Return `Explanation.terms` and `inputs` for one row. Both are empty unless the map only corrects a score."""
    decider, schema = fitted.decider, fitted.schema
    if fitted.steps or not decider or not isinstance(scorer := decider.scorer, CorrectedScore):
        return {}, {}
    read = [schema.columns[function.bins.column].name for function in scorer.functions]
    inputs = {" & ".join(schema.roles.sensitive): group} if group else {}
    inputs |= {name: _text(parsed.table, name) for name in read}
    row = parsed.values, groups, row_rng
    names = [decider.score_name, _CONSTANT, *inputs, _LIMIT]
    amounts = zip(
        names, [*scorer.terms(*row), scorer.scores(*row) - scorer.unlimited_scores(*row)], strict=True
    )
    return {name: float(a) for name, (a,) in amounts if a or name not in (_CONSTANT, _LIMIT)}, inputs


def _text(table: Table, name: str) -> str:
    return table.cells(name).texts[0]


def _influences(
    fitted: FittedMap, parsed: Parsed, groups: Ints, moved: list[str]
) -> dict[str, tuple[list[str], float]]:
    """For each of the `moved` columns, return its drivers and the share of random draws under which it changes."""
    schema = fitted.schema
    names = [column.name for column in schema.columns]
    draws = int(np.clip(_MOST_VALUES // len(names) ** 2, _FEWEST_DRAWS, _DRAWS))
    row_rng, record = RowGenerator.numbered(0, draws), np.repeat(parsed.values, draws, axis=0)
    places = [names.index(name) if name in names else len(names) for name in moved]
    is_ordered = np.array([*(column.kind not in ("category", "boolean") for column in schema.columns), True])[
        places
    ]

    def changes(before: Floats, groups: Ints) -> tuple[Mask, Floats]:
        """Whether each moved column changes under each draw, and by how much. The last column is a new score."""
        after = fitted.map_columns(before, groups, row_rng)[0]
        scores = fitted.decider.scorer.scores(after, groups, row_rng) if fitted.decider else np.zeros(draws)
        before, after = (
            np.column_stack([before, np.zeros(draws)])[:, places],
            np.column_stack([after, scores])[:, places],
        )
        is_changed = differs(before, after)
        return is_changed, np.where(is_ordered & ~np.isnan(after - before), after - before, is_changed)

    groups = np.repeat(groups, draws)
    is_changed, usual = changes(record, groups)
    effects = {}
    if fitted.needs_groups:
        others = 0 * groups if groups[0] > 0 else 1 + np.arange(draws) % (len(schema.groups) - 1)
        effects[" & ".join(schema.roles.sensitive)] = changes(record, others)[1] - usual
    for j, values in _other_values(fitted, row_rng):
        effects[names[j]] = (
            changes(np.where(np.arange(len(names)) == j, values[:, None], record), groups)[1] - usual
        )
    stacked = np.array(list(effects.values())).reshape(len(effects), draws, len(moved))
    sizes = np.abs(stacked.mean(axis=1))
    is_driver = (sizes > _LEAST_Z * stacked.std(axis=1) / draws**0.5) & (
        sizes > _LEAST_SHARE * sizes.max(axis=0, initial=0)
    )
    influences = {}
    for k, name in enumerate(moved):
        sources = list(effects)
        drivers = [sources[i] for i in np.argsort(-sizes[:, k]) if is_driver[i, k] and sources[i] != name]
        influences[name] = drivers[:_MOST_DRIVERS], float(is_changed[:, k].mean())
    return influences


def _other_values(fitted: FittedMap, row_rng: RowGenerator) -> Iterator[tuple[int, Floats]]:
    """Yield the index of each feature that the map reads directly, and a random value of it for every draw."""
    schema = fitted.schema
    # A column that a rule computes has no variable, or one that holds only its residual.
    probe = np.full((1, len(schema.columns)), np.pi)
    for variable, folded in zip(schema.variables, schema.fold(probe)[0], strict=True):
        encoder, uniforms = variable.encoder, row_rng.uniform("other", variable.column)
        if variable.column >= len(schema.columns) or variable.is_label or folded != np.pi:
            continue
        if isinstance(encoder, Discretiser):
            yield variable.column, encoder.value_at(uniforms, row_rng)
        elif len(encoder.values):
            yield variable.column, encoder.values[(uniforms * len(encoder.values)).astype(int)]
