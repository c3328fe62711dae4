"""The sections of an audit's page. Each is there if the audit had its inputs."""

from collections.abc import Iterator
from dataclasses import replace

from markupsafe import Markup

from fairmap.auditing.metrics.impact import worst_category
from fairmap.auditing.metrics.protection import Protection
from fairmap.messages import printable
from fairmap.report import impact, pictures, publication, readers, tables
from fairmap.report.answers import answers
from fairmap.report.classes import class_grids
from fairmap.report.corrections import correction_grids
from fairmap.report.drawing import colour
from fairmap.report.graph_picture import causal_graph, layers_of
from fairmap.report.grid import Grid
from fairmap.report.key_figures import key_figures
from fairmap.report.page import Chart, Section, rendered
from fairmap.report.paragraphs import paragraphs
from fairmap.report.probabilities import check_grids
from fairmap.report.record import Record
from fairmap.report.swaps import swap_grids
from fairmap.report.verdict import is_about_rows

_SHOWN_DISTORTIONS = 12  # rows in the page's table of changed statistics; the JSON report has them all


def audit_page(record: Record) -> str:
    """Return the audit's page as HTML."""
    findings, protection = record.findings, record.findings.protection
    sections = [
        Section("", list(impact.shifts(findings))),
        *_for_an_analyst(record),
        Section("Findings in detail", [tables.summary(findings), *paragraphs(record, with_advice=False)]),
        *_on_own_outputs(record),
        *_on_decisions(record),
        *(_on_protection(record, protection) if protection else ()),
        *_on_cost(record),
        Section("Settings and versions", [tables.provenance(record.context)]),
        Section(
            "Detailed figures for every column and group",
            list(tables.details(findings, protection)) if protection else [],
            is_folded=True,
        ),
    ]
    charts = [part for section in sections for part in section.parts if isinstance(part, Chart)]
    lead = _lead_chart(record, charts)
    sections = [replace(s, parts=[part for part in s.parts if part is not lead]) for s in sections]
    top = {
        "level": record.verdict.level,
        "figures": key_figures(record),
        "lead": lead,
        "opening": publication.way_and_cost(record),
        "flags": record.verdict.flags,
        "answers": answers(record),
    }
    return rendered("audit", record.verdict.title, sections, **top)


def _lead_chart(record: Record, charts: list[Chart]) -> Chart | None:
    """Choose the chart that opens the page: the one that best shows what the title is about."""
    findings = record.findings
    of_decisions = (
        [pictures.predictions] if findings.regression else [pictures.classes, pictures.favourable_rates]
    )
    of_rows = [pictures.leaking_columns, pictures.projection]
    preferred = [*of_rows, *of_decisions] if is_about_rows(findings) else [*of_decisions, *of_rows]
    # Of two charts of one kind, the later shows the state after the repair.
    return next((chart for draw in preferred for chart in reversed(charts) if chart.draw is draw), None)


def _for_an_analyst(record: Record) -> Iterator[Section]:
    if record.statistics:
        caption = "Each statistic in the original and in the written table"
        yield Section(
            "For an analyst",
            [
                " ".join(readers.analyst(record.findings)),
                Chart(caption, pictures.statistics, [record.statistics], 3, 9),
                *readers.missed_grids(record.findings),
                *publication.distortions(record, _SHOWN_DISTORTIONS),
            ],
            "A point on the diagonal is unchanged. A mean is drawn as its place between the column's lowest and "
            "highest value. Each column is regressed on the five that it is most correlated with, and coefficients "
            "are in standard deviations.",
        )


def _on_own_outputs(record: Record) -> Iterator[Section]:
    """Yield the sections on the user's predictions of an amount, on their classes, and on whom a repair swaps."""
    findings, context = record.findings, record.context
    if (amounts := findings.amounts) and amounts.score:
        charts = [
            Chart(f"Each group's predictions and errors{when}", pictures.predictions, [gaps], 3, 10)
            for when, gaps in (("", amounts.before), (", after the repair", amounts.after))
            if gaps
        ]
        yield Section(
            f"Your predictions of “{context.label}”",
            [*charts, *impact.own_amounts(findings)],
            "An error is the prediction minus the label, so a positive mean error says that a group is predicted too "
            "high. The Kolmogorov-Smirnov (KS) distance is the widest vertical gap between two groups' curves: 0 means "
            "identical, and 1 means no overlap. Brackets and bars show 95% intervals.",
        )
    if classes := findings.classes:
        height = 1.2 + 0.3 * min(len(next(iter(classes.values())).groups), pictures.MOST_GROUPS)
        yield Section(
            "The classes, by group",
            [
                Chart("Each group's share of each class", pictures.classes, [classes], height, 10),
                *class_grids(findings),
            ],
            "Under parity, every group gets each class at the same rate. Under equal opportunity, the people who truly "
            "belong to a class are given it equally often in every group. Brackets show 95% intervals.",
        )
    if (swaps := findings.swaps) and not findings.regression:
        chart = Chart("The bad rate against the impact ratio", pictures.scaled_repairs, [swaps.curve], 3.2)
        scaled = (
            " The chart applies from none to one and a half times the correction, and approves the same share of "
            "people each time."
        )
        if findings.probabilities and findings.probabilities.is_fitted_on_them:
            scaled += " Its impact ratios come from the rows whose group is known."
        yield Section(
            "Whose decision the repair changes",
            [*([chart] if swaps.curve else []), *swap_grids(findings)],
            "The swap set is the people who are newly approved or newly declined. A bad rate is the share of people "
            "with an unfavourable outcome, and brackets show its 95% interval."
            + (scaled if swaps.curve else ""),
        )


def _on_decisions(record: Record) -> Iterator[Section]:
    """Yield the sections on adverse impact, on a repair's correction, on alternatives and on a numeric label."""
    findings, context = record.findings, record.context
    known_impact = findings.probabilities.known_impact if findings.probabilities else []
    curves = [
        Chart(
            f"Impact ratio of {table.subject} at every cut-off, by {' & '.join(table.columns)}",
            pictures.cut_offs,
            [table, context.approved],
        )
        for table in findings.adverse_impact
        if table.categories[0].ratio_by_share
    ]
    if findings.decision_tables and (worst := worst_category(findings.decision_tables[0])):
        versions = [
            t for version in findings.decision_tables for t in version if t.columns == worst[0].columns
        ]
        height = 1 + 0.2 * len(versions) * min(len(versions[0].categories), pictures.MOST_GROUPS)
        curves.insert(
            0,
            Chart(
                "Each group's share of favourable decisions", pictures.favourable_rates, [versions], height
            ),
        )
    yield Section(
        "Adverse impact" + (" of a prediction better than the median" if findings.regression else ""),
        [
            *map(impact.impact_grid, [*findings.adverse_impact, *known_impact]),
            *check_grids(findings),
            *curves,
        ],
        "The impact ratio is a category's rate of favourable decisions divided by the highest category's rate. A ratio "
        "under 0.8 fails the four-fifths rule, the usual test for adverse impact. Brackets show 95% intervals. The "
        "p-value comes from Fisher's exact test against the category with the highest rate. The shortfall is how many "
        "more people would need a favourable decision for the category to reach that rate.",
    )
    yield Section(
        "Your model's decisions, by group",
        [
            grid
            for model in findings.own_decisions
            if not model.classes and not findings.regression
            for grid in (
                tables.by_group(f"Decisions by {model.subject}", model.rates, errors=False),
                *impact.error_rates(model),
            )
        ],
    )
    terms = [term for term in context.correction if term.cases[1:]]
    reach = max((abs(amount) for term in terms for amount in term.amounts), default=0)
    blind = " The correction does not read the group, but these columns were chosen because they are proxies for it."
    yield Section(
        "The correction",
        [
            *(Chart(term.column, pictures.correction_term, [term, reach], 2.2) for term in terms),
            *correction_grids(context.correction),
        ],
        "The corrected score is the model's score plus one amount from each chart. All the charts have the same scale."
        + (blind if context.method.get("blind") else ""),
    )
    if findings.alternatives:
        chart = Chart(
            "Accuracy against the worst impact ratio", pictures.alternatives, [findings.alternatives], 3.6
        )
        yield Section(
            "Less discriminatory alternatives",
            [chart, *impact.alternatives(findings)],
            "Each model is fitted on two thirds of the audited rows and evaluated on the rest, with "
            f"{context.approved:.0%} of people approved. In the chart, a higher point is more accurate, and a point "
            "further to the right is fairer. The law may forbid using a person's group in a decision.",
        )
    if findings.amounts and not findings.amounts.score:
        yield Section(
            f"Predicting “{context.label}”",
            [impact.amounts(findings.amounts)],
            "Boosted trees predict the label of rows that they were not trained on. R² is the share of the original "
            "label's variance that they explain. The Kolmogorov-Smirnov (KS) distance compares a group's distribution "
            "with the privileged group's: 0 means identical, and 1 means no overlap.",
        )


def _on_protection(record: Record, protection: Protection) -> Iterator[Section]:
    """Yield the sections on the causal graph, on the groups' distributions and on the attacks."""
    findings = record.findings
    if graph := record.context.graph:
        layers, mapped = layers_of(graph), graph.affected(record.context.settings.get("fixed", ()))
        size = 2.4 + 0.45 * max(map(len, layers)), max(1.6 * len(layers), 7)
        yield Section(
            "The causal graph",
            [Chart("Causes are to the left of their effects", causal_graph, [graph, mapped], *size)],
            "The map undoes the effect of the group along the blue arrows. Every other column stays as it is. The "
            "result is fair only as far as this graph is right, which the table itself cannot show.",
        )
    key = Markup('<span class="key"><i style="background: {}"></i>{} ({:,} rows)</span> ')
    names = [f"{findings.groups[0]}, privileged", *findings.groups[1:]]
    parts: list[str | Chart] = [
        Markup().join(
            key.format(colour(g), printable(name), findings.rows[g]) for g, name in enumerate(names)
        ),
        *(
            Chart(histogram.column, pictures.distribution, [histogram], 2.3)
            for histogram in record.distributions
        ),
    ]
    if record.projection:
        parts.append(
            Chart("All columns together, in two dimensions", pictures.projection, [record.projection])
        )
    yield Section(
        "The groups" + (", before and after" if findings.cost else ""),
        parts,
        "Each colour is one group. Where a column hides the group, all the colours have the same distribution. A "
        "column's chart shows the share of each group's rows in each category or bin. A bin is labelled with its "
        "lower edge.",
    )
    height = 0.9 + 0.25 * min(len(protection.columns), pictures.MOST_LEAKS)
    chart = Chart("How much each column reveals the group", pictures.leaking_columns, [protection], height)
    yield Section(
        "Protection",
        [
            *([chart] if protection.columns else []),
            *tables.protection(findings, protection),
            *readers.lookup_grids(findings),
        ],
        "An attacker is a model that is trained to guess a row's group. Each attacker is scored by three-fold "
        "cross-validation on the audited rows. Its balanced error is its error rate within each group, averaged over "
        "the groups. Brackets show 95% intervals, widened because the strongest of several attackers is reported. "
        "“Picked out with 95% precision” is the largest share of a protected group that an attacker can separate from "
        "the privileged group while being right 95% of the time, with both groups weighted equally.",
    )


def _on_cost(record: Record) -> Iterator[Section]:
    """Yield the sections on how much the rows changed, and on the measures that the research papers define."""
    findings, context = record.findings, record.context
    yield Section(
        "Cost",
        list(tables.cost(findings)),
        "A changed category counts as a change of 1. For a number, the change is the share of rows that lie between "
        "its old and its new value. Fidelity is 1 minus the mean squared change, with numbers scaled from 0 to 1 and "
        "categories one-hot encoded.",
    )
    if findings.trade_off:
        arguments, height = [findings.trade_off, findings.headline["chance"]], 4 if findings.fairness else 2.4
        full = "the map's full repair" if context.method else "the mapped table as it was given"
        yield Section(
            "Choosing the amount of repair",
            [Chart("Protection against cost", pictures.trade_off, arguments, height)],
            "At an amount of 0.5, random repair maps half of the rows in full, and geometric repair moves every row "
            f"half of the way. An amount of 1 is {full}. These charts use boosted trees as the only attacker, and may "
            "use fewer rows than the main figures.",
        )
    yield Section(
        "Example rows",
        list(_example_grid(record)),
        "These rows come from the audited table, so share this page only with those who may see it. Changed values "
        "are highlighted.",
    )
    if findings.fairness and (cases := tables.cases(findings)):
        use_cases = (
            " In data publishing, a model learns from mapped rows and decides on mapped rows. In fair classification, "
            "it learns from mapped rows and decides on original ones. In local sanitisation, it learns from original "
            "rows and decides on mapped ones."
        )
        yield Section(
            "A model's fairness in the papers' use cases",
            [
                Chart("Gaps between groups", pictures.gaps, [cases], 1 + 0.5 * len(cases)),
                *tables.fairness(findings),
            ],
            f"The favourable value of “{context.label}” is “{context.favourable}”. Disparate impact is the lowest "
            "favourable rate of any protected group, divided by the privileged group's rate. A gap is the highest "
            "group's rate minus the lowest group's. The parity gap compares the rates of favourable decisions."
            + (use_cases if findings.cost else ""),
        )
    yield Section("Resemblance to the privileged group", list(tables.transformation(findings)))


def _example_grid(record: Record) -> Iterator[Grid]:
    """Yield a table with two rows for each example, in which the changed values are marked."""
    rows: list[list[str]] = []
    for example in record.examples:
        texts = example.texts.values()
        marked = (
            new if new == old else Markup("<mark>{}</mark>").format(printable(new) or "(blank)")
            for old, new in texts
        )
        rows += [[example.group, "before", *(old for old, _ in texts)], ["", "after", *marked]]
    if rows:
        yield Grid("", ["Group", "", *record.examples[0].texts], rows, wraps=True)
