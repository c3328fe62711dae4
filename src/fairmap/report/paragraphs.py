"""The paragraphs that explain a verdict. Each is a generator of sentences, and is empty if it does not apply."""

from collections.abc import Iterator

from fairmap.auditing.data import FEWEST_JUDGED_ROWS
from fairmap.auditing.metrics.impact import worst_ratio
from fairmap.auditing.metrics.protection import Protection
from fairmap.messages import listed, quoted
from fairmap.methods.registry import POPULATION
from fairmap.report import readers
from fairmap.report.advice import Advice
from fairmap.report.limits import adds_to_fixed, is_revealing, works
from fairmap.report.numbers import amount, number, of, percent, with_interval
from fairmap.report.probabilities import what_alternatives_leave_open, what_is_known
from fairmap.report.record import Record
from fairmap.report.swaps import swap_sentences
from fairmap.report.verdict import what_reveals

# What to do when something that is not mapped reveals the group, by its role in the file.
_REMEDIES = {
    "label": "map the label (`run` does by default, and other commands do with --map-label), or leave it out "
    "with --drop",
    "kept": "map the column, or leave it out with --drop",
    "fixed": "remove it from --fixed if it may change, since the other columns are mapped conditionally on it and "
    "share its leak",
    "weight": "publish the table without the weights, or round them coarsely",
    "id": "give the rows new random ids, or leave the id out if the number of rows per person differs by group",
    "sensitive": "leave the column out of the file",
    "order": "shuffle the rows",
}


def paragraphs(record: Record, *, with_advice: bool = True) -> list[str]:
    """Return the paragraphs that apply to this audit."""
    kept = (
        [text for text in part if with_advice or not isinstance(text, Advice)] for part in _sentences(record)
    )
    return [" ".join(sentences) for sentences in kept if sentences]


def advice(record: Record) -> str:
    """Return, as one paragraph, the sentences that say which options to pass."""
    return " ".join(text for part in _sentences(record) for text in part if isinstance(text, Advice))


def _sentences(record: Record) -> list[Iterator[str]]:
    parts = [
        swap_sentences(record),
        _on_a_regression(record),
        best_alternative(record),
        what_is_known(record.findings),
        map(Advice, _missing_options(record)),
        map(Advice, _further_audits(record)),
        _scope(record),
    ]
    if protection := record.findings.protection:
        of_attackers = (_certificate, _protection, _neighbour, _cost, _decisions, _remaining_leaks)
        parts[:0] = [part(record, protection) for part in of_attackers]
    return parts


def _certificate(record: Record, protection: Protection) -> Iterator[str]:
    """State what is proved, and explain an attacker that seems to beat the proved bound."""
    certificate, attack = record.findings.certificate, protection.after
    if certificate:
        yield certificate.statement
    if certificate and certificate.gap is not None and attack and attack.leak > certificate.gap / 2:
        yield "The attacker does better on this file than the proof allows on average."
        if attack.above_chance:
            yield (
                "The reason is that an error above chance counts as the same distance below it. Each leaf of the "
                "map holds a fixed number of people from each group, so an attacker who is trained on the other "
                "people in this file does worse than chance."
            )
        else:
            yield "The difference is within sampling error."


def _protection(record: Record, protection: Protection) -> Iterator[str]:
    """Say how often the best attacker guesses the group, before and after mapping."""
    before, after = protection.before, protection.after
    if not protection.columns:
        return  # the table has only a label or carried columns, which the paragraph on the whole file covers
    for original, written in zip(
        record.findings.regressions_before, record.findings.regressions, strict=True
    ):
        mapped = f", and {number(written.r2)} from the mapped ones" if after else ""
        yield (
            f"A regressor's R² for {quoted(original.column)}, over its whole range or within either half, is at most "
            f"{number(original.r2)} from the original columns{mapped}. The groups below are bands of it."
        )
    yield (
        f"From the original columns, the best attacker guesses {listed(record.context.sensitive)} correctly "
        f"{percent(1 - before.ber.value)} of the time, with every group counted equally."
    )
    if after and after.above_chance:
        right, mirrored = (
            percent(1 - ber) for ber in (after.ber_by_attacker[after.attacker], after.ber.value)
        )
        yield (
            f"From the mapped columns, it is right only {right} of the time. That counts as {mirrored}, because "
            "guesses that are reliably wrong reveal the group too."
        )
    elif after:
        yield f"From the mapped columns, it is right {percent(1 - after.ber.value)} of the time."
    yield f"Random guessing scores {percent(1 - protection.chance)}."


def _neighbour(record: Record, protection: Protection) -> Iterator[str]:
    """Say what a reader who knows some of the people learns, and what to do if that is their group."""
    yield from readers.neighbour(record.findings)
    lookup, publication = record.findings.lookup, record.context.publication
    if lookup and publication and publication.way != POPULATION and works(lookup.best.gain):
        yield Advice("The default of `run`, --method population, is made to stop such a reader.")
    elif lookup and publication and works(lookup.best.gain):
        yield (
            "The search finds a row close to the person's real one. To stop that, drop or coarsen the columns that "
            "single people out."
        )
    elif lookup and publication and works(lookup.gain_linked):
        yield Advice(
            f"To stop the look-up, leave {quoted(lookup.link)} out, or name the columns that others know with --fixed."
        )


def _cost(record: Record, protection: Protection) -> Iterator[str]:
    """Say what share of the values mapping changed, in protected and in privileged rows."""
    if cost := record.findings.cost:
        yield (
            f"The repair changed {percent(cost.protected.cells_changed)} of the values in protected rows, and "
            f"{percent(cost.privileged.cells_changed)} of those in the privileged group, "
            f"{quoted(record.findings.groups[0])}."
        )
    elif protection.after:
        yield "The two tables have no mapped column in common, so only protection is measured."
    yield from readers.analyst(record.findings)


def _decisions(record: Record, protection: Protection) -> Iterator[str]:
    """Compare the groups' rates of favourable labels, and give a model's parity gap before and after mapping."""
    findings, context, figures = record.findings, record.context, record.findings.headline
    if findings.labels is None or findings.classes:
        if context.label and not findings.amounts and not findings.classes:
            yield Advice("Name the favourable label with --favourable to measure the fairness of decisions.")
        return
    privileged, *others = findings.labels.groups
    others = [group for group in others if group.rows >= FEWEST_JUDGED_ROWS] or others
    lowest = min(others, key=lambda group: 1 if group.rate is None else group.rate)
    shares = [
        (percent(group.rate) if context.settings.get("weight") else of(group.favoured, group.rows))
        + f" in the group {quoted(group.group)}"
        for group in (lowest, privileged)
    ]
    yield (
        f"In the original labels, the favourable value {quoted(context.favourable)} goes to {' and '.join(shares)}. "
        f"The first rate divided by the second is {number(lowest.disparate_impact, 2)}."
    )
    gap, accuracy = (percent(figures[name]) for name in ("parity_gap_before", "accuracy_before"))
    model = "Your model" if findings.own_decisions else "A model trained on the original table"
    yield f"{model} has a parity gap of {gap} between the groups' favourable rates, at {accuracy} accuracy."
    yield f"Always predicting the most common label scores {percent(figures['accuracy_commonest'])}."
    if findings.cost:
        gap, accuracy = (percent(figures[name]) for name in ("parity_gap", "accuracy"))
        if len(findings.own_decisions) != 1:
            yield f"On the mapped rows, the model's parity gap is {gap}, at {accuracy} accuracy."
        changed = context.labels_changed
        yield f"{percent(changed)} of the labels were changed." if changed else "The labels are unchanged."
        yield "Accuracy is measured against the original labels, so correcting unfair labels lowers it too."


def _remaining_leaks(record: Record, protection: Protection) -> Iterator[str]:
    """Say what still reveals the group, and what the user can do about it."""
    context, impossible = record.context, record.findings.impossible
    revealing = (
        leak
        for leak in protection.columns
        if is_revealing(leak.after if protection.after else leak.before, protection)
    )
    if columns := sorted(revealing, key=lambda leak: leak.after or 0)[:5]:
        names = (
            quoted(leak.column) + (f" (by its {leak.through})" if leak.through != "value" else "")
            for leak in columns
        )
        verb = "still reveal" if protection.after else "reveal"
        yield f"These columns {verb} the group the most: {', '.join(names)}."
    if impossible and impossible.rules:
        yield (
            f"{percent(impossible.share)} of the mapped protected rows could not be real, because they break "
            f"a rule that real rows follow. The rule broken most often is that {impossible.rules[0].rule}."
        )
    file = protection.whole_file
    scope = ", including the rows that the map was fitted on" if context.held_out else ""
    picked_out = f"{percent(file.identified)} of a protected group" if file.identified else "nobody"
    yield (
        f"From the whole file{scope}, the best attacker is right {percent(1 - file.ber.value)} of the time, "
        f"and picks out {picked_out} with 95% precision."
    )
    if protection.by_fixed and protection.with_fixed:
        yield (
            "From the columns that were left as they are, an attacker is right "
            f"{percent(1 - protection.by_fixed.ber.value)} "
            "of the time. With the mapped columns too, it is right "
            f"{percent(1 - protection.with_fixed.ber.value)} of the "
            f"time, so those add {'to the leak' if adds_to_fixed(protection) else 'nothing clear'}."
        )
    columns_by_role: dict[str, list[str]] = {}
    for leak in record.verdict.revealing:
        if not (context.graph and leak.role == "fixed"):
            yield f"{what_reveals(leak, context)}."
            columns_by_role.setdefault(leak.role, []).append(leak.column)
    for role, leaking in columns_by_role.items():
        through = listed(leaking) if len(leaking) == 1 else f"each of {listed(leaking)}"
        yield Advice(f"To stop the leak through {through}, {_REMEDIES[role]}.")
    if context.shuffled and not (context.publication and context.publication.way == POPULATION):
        yield "The order of the rows could have revealed the group, so they were shuffled."
    if record.verdict.has("leak"):
        yield from map(Advice, _ways_to_publish(record, protection))


def _ways_to_publish(record: Record, protection: Protection) -> Iterator[str]:
    """Suggest the options with which a table that failed the gate could be published."""
    context = record.context
    if record.findings.certificate:
        roles = [f"--{role}" for role in ("id", "keep", "fixed") if context.settings.get(role)]
        if roles:
            yield f"The proof would cover the mapped columns without {' and '.join(roles)}."
        return
    if context.graph:
        yield (
            "The graph may lack an arrow into a mapped column, or between columns that follow a rule. To publish the "
            "table as it is, say how much protection is enough with --require, as in 'ber>=0.3'."
        )
        return
    if context.passes_without:
        yield f"With {listed(context.passes_without)} left out by --drop, a new map passed the audit."
    else:
        error = (protection.after or protection.whole_file).ber.value
        yield (
            "No columns were found whose removal lets the table pass. To publish it as it is, say how "
            f"much protection is enough, as in --require 'ber>={max(error - 0.05, 0):.2f}'."
        )
    yield (
        "With --method sequential and without --no-fallback, `run` uses exact matching, which keeps every column "
        "but changes privileged rows too."
    )


def _limits(record: Record, protection: Protection) -> Iterator[str]:
    """Say that the table is not anonymous, and which rows the attackers saw."""
    findings, context = record.findings, record.context
    rows = sum(findings.rows)
    publication = context.publication
    if publication and publication.way == POPULATION:
        yield "This is not anonymisation: the rows are new, but they are put together from real people's values."
    elif findings.certificate and findings.cost and context.method.get("amount", 1) == 1:
        # With a continuous attribute, the people of every band may supply rows.
        person = "person" if context.settings.get("continuous") else "privileged person"
        yield f"This is not anonymisation: every mapped row is a real {person}'s row."
    elif publication:
        unchanged = of(publication.counted_rows - publication.rows_changed, publication.counted_rows)
        whose = "sampled" if publication.counted_rows < context.table_rows else "written"
        yield f"This is not anonymisation: {unchanged} {whose} rows are unchanged."
    elif findings.cost:
        yield f"This is not anonymisation: {of(findings.cost.all.untouched, rows)} audited rows are unchanged."
    elif protection.after:
        yield "This is not anonymisation."
    elif findings.shifts is not None and not findings.own_decisions:
        yield (
            "The map was not applied, so these figures describe the original rows. To audit the mapped table, "
            "pass it too."
        )
    sample = f"a sample of {of(rows, context.offered_rows)}" if rows < context.offered_rows else f"{rows:,}"
    scope = " that the map was not fitted on" if context.held_out else ""
    yield f"The attackers' and the models' figures come from {sample} rows{scope}."
    if protection.after and not context.held_out and not context.published:
        yield "They may be in-sample figures, because the map may have been fitted on these rows."


def best_alternative(record: Record) -> Iterator[str]:
    """Yield the recommendation: the most accurate alternative that meets the requirements on held-out rows."""
    if not (alternatives := record.findings.alternatives):
        return
    required = " and ".join(alternatives[0].requirements)
    own = next((model for model in alternatives if model.kind == "own"), None)
    best = max(
        (model for model in alternatives if not model.unmet), key=lambda model: model.accuracy, default=None
    )
    if best is None:
        meets = "is shown to meet" if alternatives[0].judged_by else "meets"
        yield f"None of the alternatives that were tried {meets} {required} on a held-out third of the rows."
    elif best is own:
        yield f"Keep your score: on a held-out third of the rows, it is the most accurate model that meets {required}."
    else:
        needs = {True: ", and it needs", False: ", and it does not need", None: ", and it may need"}
        against = f" against your score's {number(own.accuracy)}" if own else ""
        yield (
            f"The most accurate alternative that meets {required} is number {alternatives.index(best) + 1}, "
            f"{best.name}: its held-out accuracy is {number(best.accuracy)}{against}{needs[best.needs_group]} "
            f"each person's group{' probabilities' if best.judged_by else ''} in order to decide."
        )
        if own:
            yield (
                f"Its AUC is {number(best.auc)}. Your score has {number(own.auc)} on the same rows, a difference of "
                f"{with_interval(best.auc_gain)}."
            )
        if best.file:
            yield f"Its map is alternatives/{best.file}."
    yield from what_alternatives_leave_open(alternatives)


def _on_a_regression(record: Record) -> Iterator[str]:
    """Say whose amounts the user's model gets wrong on average, and how to equalise the groups' predictions."""
    if not (amounts := record.findings.regression) or not amounts.score:
        return
    errors = [(group, group.mean_error) for group in amounts.written.groups if group.mean_error]
    for word, sign in (("high", 1), ("low", -1)):
        sure = [(g, e) for g, e in errors if min(sign * (e.low or 0), sign * (e.high or 0)) > 0]
        if sure:
            names = (f"{quoted(group.group)} (by {amount(abs(error.value))})" for group, error in sure[:4])
            yield f"On average, the predictions are too {word} for {', '.join(names)}."
    if record.verdict.level == "fail" and not amounts.after and not record.findings.probabilities:
        yield Advice(
            "ScoreRepair gives every group the same distribution of predictions, with the least change. Where the "
            "groups' labels differ, it makes their mean errors differ instead."
        )


def _missing_options(record: Record) -> Iterator[str]:
    """Say which option would let the audit judge decisions, or judge them at the right cut-off."""
    findings, versions = record.findings, record.findings.decision_tables
    if findings.regression or findings.classes:
        return
    if not versions:
        if not record.context.label and not findings.probabilities:
            yield (
                "To audit decisions, name your model's column with --score or --decision, or an outcome with --label "
                "and --favourable."
            )
    elif not worst_ratio(versions[-1]) and not any(
        table.unrated or not table.categories[1:] for table in versions[-1]
    ):
        yield "The model gives nobody the favourable decision. Set its cut-off with --approve."
    elif findings.own_decisions and not findings.own_decisions[-1].approved:
        yield "Pass the share of people that you approve with --approve."


def _further_audits(record: Record) -> Iterator[str]:
    """Say how to get what an audit of the user's decisions left out."""
    if record.findings.protection or record.findings.probabilities:
        return
    if (
        record.findings.alternatives is None
        and not record.findings.regression
        and not record.findings.classes
    ):
        needs = (
            "" if record.context.favourable is not None else "name the label and its favourable value, and "
        )
        option = "--alternatives (alternatives=True in Python)"
        yield f"To search for less discriminatory alternatives, {needs}pass {option}."
    yield "To see how well the other columns reveal the group, pass --attackers fast (attackers='fast' in Python)."


def _scope(record: Record) -> Iterator[str]:
    """Say which rows the figures come from, and what the report does not establish."""
    context, protection = record.context, record.findings.protection
    yield from (
        _limits(record, protection) if protection else [f"The figures count all {context.table_rows:,} rows."]
    )
    if context.settings.get("weight"):
        yield "The figures are weighted, and their intervals use the effective sample size."
    if cost := context.method.get("held_out"):
        yield f"When the repair was fitted, it was cross-validated. {cost}"
    if protection and record.verdict.proved_gap is None:
        yield "The attackers' results are evidence, not proof: a stronger attacker might do better."
    yield "Nothing here is a legal verdict."
