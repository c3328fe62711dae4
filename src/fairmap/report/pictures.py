"""The report's charts. Each function draws on the empty Matplotlib figure that it is given."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fairmap.auditing.findings import Alternative
from fairmap.auditing.metrics.amounts import QUANTILE_LEVELS, AmountGaps
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.flipsets import GroupFlips
from fairmap.auditing.metrics.impact import APPROVED_SHARES, ImpactTable
from fairmap.auditing.metrics.protection import Protection
from fairmap.auditing.metrics.shapes import Distribution, Projection
from fairmap.auditing.metrics.statistics import KINDS, Statistic
from fairmap.auditing.metrics.swaps import ScaledRepair
from fairmap.auditing.metrics.trade_off import Point
from fairmap.report.drawing import ACCENT, AFTER, BEFORE, INK, colour, short
from fairmap.report.limits import FOUR_FIFTHS
from fairmap.report.numbers import amount
from fairmap.transport.correction_terms import CorrectionTerm
from fairmap.tuning.fronts import Trial

MOST_LEAKS = 12  # columns in the chart of what each column reveals
MOST_GROUPS = 8  # a chart of the user's model shows this many of the largest groups
_MOST_POINTS = 400  # in each panel of the chart of statistics
_TIMES = ("Before", "After")


def distribution(figure: Figure, histogram: Distribution) -> None:
    """Draw one column's distribution in each group, with one panel before mapping and, if there is one, one after.

    An ordered column is drawn as lines over its bins, and a categorical column as horizontal bars.
    """
    panels = figure.subplots(1, len(histogram.shares), sharex=True, sharey=True, squeeze=False)[0]
    positions = np.arange(len(histogram.labels))
    labels = [short(label, 16) for label in histogram.labels]
    for axes, time, shares in zip(panels, _TIMES, histogram.shares, strict=False):
        axes.set_title(time if len(panels) > 1 else "")
        for g, group_shares in enumerate(shares):
            if histogram.ordered:
                # Blanks have no place in the order, so their point is not joined to the line.
                joined = len(group_shares) - (histogram.labels[-1] == "(blank)")
                axes.plot(group_shares[:joined], color=colour(g), linewidth=1.3)
                axes.plot(group_shares, "o", color=colour(g), markersize=3)
            else:
                thickness = 0.8 / len(shares)
                axes.barh(positions - 0.4 + (g + 0.5) * thickness, group_shares, thickness, color=colour(g))
        if histogram.ordered:
            step = len(positions) // 5 + 1
            axes.set_xticks(
                positions[::-step], labels[::-step], rotation=30 if max(map(len, labels)) > 6 else 0
            )
        else:
            axes.set_yticks(positions, labels)
            axes.set_ylim(len(positions) - 0.5, -0.5)
        (axes.yaxis if histogram.ordered else axes.xaxis).set_major_formatter(PercentFormatter(1, 0))
    if histogram.ordered:
        panels[0].set_ylim(bottom=0)


def statistics(figure: Figure, compared: Sequence[Statistic]) -> None:
    """Draw each statistic's written value against its original one, with a panel for each kind."""
    titles = ("Means and shares", "Correlations", "Regression coefficients")
    for axes, kind, title in zip(figure.subplots(1, len(KINDS)), KINDS, titles, strict=True):
        own = sorted((s for s in compared if s.kind == kind), key=lambda s: s.shortfall)
        # Thinning evenly keeps the share of missed points, and keeps the page small.
        drawn = own[:: -(len(own) // _MOST_POINTS + 1)]
        axes.axline((0, 0), slope=1, color=BEFORE, linewidth=0.8, zorder=0)
        for is_missed, label, shade in ((False, "within its interval", AFTER), (True, "outside it", ACCENT)):
            points = [
                [(value - s.origin) / s.unit for value in (s.before, s.after)]
                for s in drawn
                if (s.shortfall > 1) == is_missed
            ]
            axes.scatter(*np.reshape(points, (-1, 2)).T, s=12, c=shade, alpha=0.7, linewidths=0, label=label)
        limits = (*axes.get_xlim(), *axes.get_ylim())
        axes.set(
            title=title, xlabel="Original", xlim=(min(limits), max(limits)), ylim=(min(limits), max(limits))
        )
    figure.axes[0].set_ylabel("Written")
    figure.axes[0].legend(loc="upper left", handletextpad=0)


def projection(figure: Figure, projected: Projection) -> None:
    """Draw a sample of the rows in two dimensions, coloured by group, before and after mapping."""
    panels = figure.subplots(1, len(projected.points), sharex=True, sharey=True, squeeze=False)[0]
    for axes, time, points in zip(panels, _TIMES, projected.points, strict=False):
        axes.scatter(*points.T, s=7, c=[colour(g) for g in projected.groups], alpha=0.6, linewidths=0)
        axes.set(title=time if len(panels) > 1 else "", xticks=[], yticks=[])
    figure.supxlabel("The direction that best separates the original groups", fontsize=9)


def leaking_columns(figure: Figure, protection: Protection) -> None:
    """Draw how far above chance an attacker gets from each column alone, for the columns that reveal the most."""
    axes = figure.subplots()
    leaks = protection.columns[:MOST_LEAKS]
    series = [("Before", BEFORE, [leak.before for leak in leaks])]
    if protection.after:
        series.append(("After", AFTER, [leak.after for leak in leaks]))
    for k, (name, shade, errors) in enumerate(series):
        advantages = [0 if error is None else protection.chance - error for error in errors]
        offset = (k - 0.5) * 0.4 if protection.after else 0.0
        axes.barh(np.arange(len(leaks)) + offset, advantages, 0.4, color=shade, label=name)
    axes.set_yticks(range(len(leaks)), [short(leak.column) for leak in leaks])
    axes.set(xlabel="Attacker's accuracy above chance, from one column", ylim=(len(leaks) - 0.4, -0.6))
    axes.set_xlim(0, max(axes.get_xlim()[1], 0.05))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    if protection.after:
        axes.legend(loc="lower right")


def trade_off(figure: Figure, points: Sequence[Point], chance: float) -> None:
    """Draw protection and cost against the amount of repair, with a line for each kind of partial repair."""
    measures = {"ber": "Attacker's balanced error", "moved_protected": "Mean change per protected value"}
    if points[0].accuracy is not None:
        measures |= {"parity_gap": "A model's parity gap", "accuracy": "A model's accuracy"}
    panels: Any = figure.subplots(len(measures) // 2, 2, sharex=True, squeeze=False)
    for axes, (measure, name) in zip(panels.flat, measures.items(), strict=True):
        for partial, shade, line in (("random", AFTER, "o-"), ("geometric", ACCENT, "s--")):
            curve = [(point.amount, getattr(point, measure)) for point in points if point.partial == partial]
            axes.plot(
                *zip(*curve, strict=True), line, color=shade, markersize=3.5, linewidth=1.3, label=partial
            )
        axes.set_title(name)
    panels[0, 0].axhline(chance, color=INK, linewidth=0.8, linestyle=":", label="chance")
    panels[0, 0].set_ylim(top=chance + 0.02)
    for axes in panels[-1]:
        axes.set_xlabel("Amount of repair")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


def gaps(figure: Figure, cases: dict[str, Rates]) -> None:
    """Draw the parity, true-positive and false-positive gaps of each set of decisions, with their intervals."""
    axes = figure.subplots()
    kinds = [
        ("parity_gap", "Parity", AFTER),
        ("true_positive_gap", "True-positive rate", ACCENT),
        ("false_positive_gap", "False-positive rate", BEFORE),
    ]
    for k, (kind, name, shade) in enumerate(kinds):
        case_gaps = [getattr(rates, kind) for rates in cases.values()]
        positions = [case + (k - 1) * 0.26 for case, gap in enumerate(case_gaps) if gap]
        defined = [gap for gap in case_gaps if gap]
        axes.barh(positions, [gap.value for gap in defined], 0.26, color=shade, label=name)
        axes.hlines(
            positions, [gap.low for gap in defined], [gap.high for gap in defined], INK, linewidth=0.8
        )
    axes.set_yticks(range(len(cases)), [name.replace(", ", ",\n") for name in cases])
    axes.set(xlabel="Gap between the highest and the lowest group", ylim=(len(cases) - 0.5, -0.5))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(loc="outside upper center", ncols=3)


def favourable_rates(figure: Figure, versions: Sequence[ImpactTable]) -> None:
    """Draw the largest categories' rates of favourable decisions, before the repair and, if there is one, after it."""
    axes = figure.subplots()
    largest = sorted(versions[0].categories, key=lambda category: -category.count)[:MOST_GROUPS]
    names, thickness = [category.category for category in largest], 0.8 / len(versions)
    for k, (table, time, shade) in enumerate(
        zip(versions, _TIMES, (BEFORE, AFTER)[-len(versions) :], strict=False)
    ):
        rates = {category.category: category.rate for category in table.categories}
        positions = np.arange(len(names)) - 0.4 + (k + 0.5) * thickness
        bars = axes.barh(
            positions, [rates.get(name, np.nan) for name in names], thickness, color=shade, label=time
        )
        axes.bar_label(bars, fmt="{:.0%}", padding=3)
    axes.set_yticks(range(len(names)), [short(name) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6))
    axes.margins(x=0.1)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    if versions[1:]:
        figure.legend(loc="outside upper center", ncols=2)


def cut_offs(figure: Figure, table: ImpactTable, approved: float | None) -> None:
    """Draw the impact ratio of the largest categories against the share of people approved.

    `approved` is the share at the user's cut-off, which is marked by a vertical line.
    """
    axes = figure.subplots()
    largest = sorted(table.categories, key=lambda category: -category.count)
    shown = [category for category in largest if not category.small] or largest
    for k, category in enumerate(shown[:MOST_GROUPS]):
        ratios = np.array(category.ratio_by_share, float)
        axes.plot(APPROVED_SHARES, ratios, color=colour(k), linewidth=1.4, label=short(category.category, 26))
    axes.axhline(FOUR_FIFTHS, color=INK, linewidth=0.8, linestyle=":", label="four fifths")
    if approved:
        axes.axvline(approved, color=BEFORE, linewidth=1, label="your cut-off")
    axes.set(xlabel="Share of people approved", ylabel="Impact ratio", xlim=(0, 1), ylim=(0, 1.04))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    # The labels are passed explicitly, because Matplotlib would skip a category that starts with an underscore.
    figure.legend(list(axes.lines), [str(line.get_label()) for line in axes.lines], loc="outside right upper")


def scaled_repairs(figure: Figure, curve: Sequence[ScaledRepair]) -> None:
    """Draw the bad rate against the impact ratio as the correction grows, and mark the repair that the user chose."""
    axes = figure.subplots()
    points = {point.scale: (point.impact_ratio, point.bad_rate) for point in curve}
    axes.plot(*zip(*points.values(), strict=True), "o-", color=AFTER, markersize=3.5, linewidth=1.3)
    for scale, name, shade in ((0.0, "no repair", INK), (1.0, "your repair", ACCENT)):
        if scale in points:
            axes.plot(*points[scale], "D", color=shade, markersize=7, label=name)
    for scale in (0.5, 1.5):
        if scale in points:
            axes.annotate(
                f"{scale:g} times",
                points[scale],
                (-5, 5),
                textcoords="offset points",
                ha="right",
                color=AFTER,
            )
    axes.axvline(FOUR_FIFTHS, color=INK, linewidth=0.8, linestyle=":", label="four fifths")
    axes.margins(0.12)
    axes.set(xlabel="Impact ratio of the group that fares worst", ylabel="Bad rate among approvals")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper center", ncols=3)


def predictions(figure: Figure, measured: AmountGaps) -> None:
    """Draw the largest groups' distributions of predictions, and beside those their errors with intervals."""
    curves, *panels = figure.subplots(1, 3, width_ratios=[3, 2, 2])
    largest = sorted(measured.groups, key=lambda group: -group.rows)
    # A tiny group's interval is so wide that it would flatten all the others.
    shown = ([group for group in largest if group.quantiles] or largest)[:MOST_GROUPS]
    for k, group in enumerate(shown):
        if group.quantiles:
            curves.plot(group.quantiles, QUANTILE_LEVELS, color=colour(k), linewidth=1.4)
        for axes, error in zip(panels, (group.mean_error, group.mean_absolute_error), strict=True):
            if error:
                axes.plot(error.value, k, "o", color=colour(k))
                axes.plot([error.low, error.high], [k, k], color=colour(k))
    if curves.lines:
        names = [short(group.group, 26) for group in shown]
        curves.legend(list(curves.lines), names, loc="lower right", handlelength=1.2)
    curves.set(xlabel="Prediction", ylabel="Share of the group up to that prediction", ylim=(0, 1))
    curves.yaxis.set_major_formatter(PercentFormatter(1, 0))
    panels[0].axvline(0, color=BEFORE, linewidth=0.8, zorder=0)
    for axes, name in zip(panels, ("Mean error", "Mean absolute error"), strict=True):
        axes.set(xlabel=name, ylim=(len(shown) - 0.5, -0.5), yticks=[])
    panels[0].set_yticks(range(len(shown)), [short(group.group, 26) for group in shown])
    for axes in figure.axes:
        axes.locator_params("x", nbins=4)
        axes.xaxis.set_major_formatter(lambda value, _: amount(value))


def classes(figure: Figure, by_class: dict[str, Rates]) -> None:
    """Draw a bar for each of the largest groups, divided into its shares of the classes."""
    axes, groups = figure.subplots(), next(iter(by_class.values())).groups
    shown = sorted((g for g, group in enumerate(groups) if group.rows), key=lambda g: -groups[g].rows)[
        :MOST_GROUPS
    ]
    starts = np.zeros(len(shown))
    bars: list[Any] = []
    for k, rates in enumerate(by_class.values()):
        shares = np.array([rates.groups[g].rate or 0 for g in shown])
        bars.append(axes.barh(range(len(shown)), shares, 0.7, starts, color=colour(k), edgecolor="white"))
        axes.bar_label(
            bars[-1], [f"{s:.0%}" if s >= 0.04 else "" for s in shares], label_type="center", color="white"
        )
        starts = starts + shares
    axes.set_yticks(range(len(shown)), [short(groups[g].group, 26) for g in shown])
    axes.set(xlim=(0, 1), ylim=(len(shown) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(bars, [short(name, 24) for name in by_class], loc="outside upper center", ncols=5)


def alternatives(figure: Figure, models: Sequence[Alternative]) -> None:
    """Draw each alternative model's accuracy against its worst impact ratio, labelled with its number in the table.

    A line joins the models that were trained on the mapped table at increasing amounts of repair.
    """
    axes = figure.subplots()
    points = [(k, model, model.impact_ratio.value) for k, model in enumerate(models, 1) if model.impact_ratio]
    axes.plot(
        *np.reshape(
            [(ratio, model.accuracy) for _, model, ratio in points if model.kind == "map"], (-1, 2)
        ).T,
        color=BEFORE,
        linewidth=1,
    )
    for needs, name, shade, mark in (
        (True, "needs the group", ACCENT, "s"),
        (False, "does not need it", AFTER, "o"),
        (None, "not known", INK, "D"),
    ):
        series = [(k, ratio, model.accuracy) for k, model, ratio in points if model.needs_group is needs]
        if series:
            axes.plot(*np.array(series)[:, 1:].T, mark, color=shade, markersize=6, label=name)
        for k, ratio, accuracy in series:
            # The numbers alternate above and below their points, so that those of close points do not overlap.
            axes.annotate(
                str(k),
                (ratio, accuracy),
                (0, 6 if k % 2 else -12),
                textcoords="offset points",
                color=shade,
                ha="center",
            )
    axes.axvline(FOUR_FIFTHS, color=INK, linewidth=0.8, linestyle=":", label="four fifths")
    axes.margins(0.1)
    axes.set(xlabel="Impact ratio of the group that fares worst", ylabel="Accuracy")
    figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handletextpad=0.3)


def flips(figure: Figure, groups: dict[str, GroupFlips]) -> None:
    """Draw the share of each group that is disadvantaged, and the share that is advantaged."""
    axes = figure.subplots()
    for offset, kind, shade in ((-0.2, "disadvantaged", ACCENT), (0.2, "advantaged", AFTER)):
        shares = [len(getattr(group, kind).rows) / group.rows for group in groups.values()]
        bars = axes.barh(np.arange(len(groups)) + offset, shares, 0.4, color=shade, label=kind)
        axes.bar_label(bars, fmt="{:.1%}", padding=3)
    axes.set_yticks(range(len(groups)), [short(name, 26) for name in groups])
    axes.set(xlim=(0, max(1.1 * axes.get_xlim()[1], 0.1)), ylim=(len(groups) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(loc="outside upper center", ncols=2)


def correction_term(figure: Figure, term: CorrectionTerm, reach: float) -> None:
    """Draw what one column adds to the score, on an axis that runs a little past -`reach` and `reach`.

    A numeric column is drawn as a step function, with one step for each range of values and a separate point for
    blanks. Any other column is drawn as a bar for each of the categories that add or subtract the most.
    """
    axes, limits = figure.subplots(), (-1.1 * reach or -1, 1.1 * reach or 1)
    if term.edges is None:
        places = np.sort(np.argsort(-np.abs(term.amounts), kind="stable")[:MOST_LEAKS])
        axes.barh(range(len(places)), np.take(term.amounts, places), color=AFTER)
        axes.set_yticks(range(len(places)), [short(term.cases[k]) for k in places])
        axes.axvline(0, color=BEFORE, linewidth=0.8)
        axes.set(xlim=limits, ylim=(len(places) - 0.4, -0.6), xlabel="Added to the score")
        return
    *steps, blank = term.amounts
    axes.axhline(0, color=BEFORE, linewidth=0.8)
    axes.stairs(steps, baseline=None, color=AFTER, linewidth=2)
    axes.plot(len(steps) * 1.1, blank, "o", color=AFTER)
    axes.set_xticks([*range(1, len(steps)), len(steps) * 1.1], [*map(amount, term.edges), "blank"])
    axes.tick_params("x", rotation=45 if len(steps) > 6 else 0)
    axes.set(ylim=limits, ylabel="Added to the score")


def front(
    figure: Figure, trials: Sequence[Trial], on_front: Sequence[int], selected: int, across: str, up: str
) -> None:
    """Plot a search's trials, with the metric named `across` on the x-axis and `up` on the y-axis.

    `on_front` has the numbers of the trials on the Pareto front, and `selected` is the number of the selected trial.
    """
    axes = figure.subplots()
    others = [trial.number for trial in trials if trial.figures and trial.number not in on_front]
    for name, numbers, shade, mark in (
        ("dominated", others, BEFORE, "."),
        ("Pareto front", on_front, AFTER, "o"),
        ("selected", [selected], ACCENT, "D"),
    ):
        points = [[trials[k].figures[key] for k in numbers] for key in (across, up)]
        axes.plot(*points, mark, color=shade, label=name)
    axes.set(xlabel=across, ylabel=up)
    axes.locator_params(nbins=5)
    figure.legend(loc="outside upper center", ncols=3)
