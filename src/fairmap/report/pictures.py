"""The report's pictures."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from fairmap.auditing.findings import Alternative
from fairmap.auditing.metrics.decisions import Rates
from fairmap.auditing.metrics.impact import APPROVED_SHARES, ImpactTable
from fairmap.auditing.metrics.protection import Protection
from fairmap.auditing.metrics.shapes import Distribution, Projection
from fairmap.auditing.metrics.trade_off import Point
from fairmap.report.drawing import ACCENT, AFTER, BEFORE, INK, colour, short
from fairmap.report.impact import FOUR_FIFTHS
from fairmap.tuning.fronts import Trial

MOST_LEAKS = 12
_MOST_CURVES = 8
_TIMES = ("Before", "After")


def distribution(figure: Figure, found: Distribution) -> None:
    panels = figure.subplots(1, len(found.shares), sharex=True, sharey=True, squeeze=False)[0]
    places, labels = np.arange(len(found.labels)), [short(label, 16) for label in found.labels]
    for axes, time, shares in zip(panels, _TIMES, found.shares, strict=False):
        axes.set_title(time if len(panels) > 1 else "")
        for g, group_shares in enumerate(shares):
            if found.ordered:
                joined = len(group_shares) - (found.labels[-1] == "(blank)")
                axes.plot(group_shares[:joined], color=colour(g), linewidth=1.3)
                axes.plot(group_shares, "o", color=colour(g), markersize=3)
            else:
                thickness = 0.8 / len(shares)
                axes.barh(places - 0.4 + (g + 0.5) * thickness, group_shares, thickness, color=colour(g))
        if found.ordered:
            step = len(places) // 5 + 1
            axes.set_xticks(places[::-step], labels[::-step], rotation=30 * (max(map(len, labels)) > 6))
        else:
            axes.set_yticks(places, labels)
            axes.set_ylim(len(places) - 0.5, -0.5)
        (axes.yaxis if found.ordered else axes.xaxis).set_major_formatter(PercentFormatter(1, 0))
    if found.ordered:
        panels[0].set_ylim(bottom=0)


def projection(figure: Figure, found: Projection) -> None:
    panels = figure.subplots(1, len(found.points), sharex=True, sharey=True, squeeze=False)[0]
    for axes, time, points in zip(panels, _TIMES, found.points, strict=False):
        axes.scatter(*points.T, s=7, c=[colour(g) for g in found.groups], alpha=0.6, linewidths=0)
        axes.set(title=time if len(panels) > 1 else "", xticks=[], yticks=[])
    figure.supxlabel("The direction that best parts the original groups", fontsize=9)


def leaking_columns(figure: Figure, found: Protection) -> None:
    axes, leaks = figure.subplots(), found.columns[:MOST_LEAKS]
    series = [
        ("Before", BEFORE, [leak.before for leak in leaks]),
        ("After", AFTER, [leak.after for leak in leaks]),
    ]
    for k, (name, shade, errors) in enumerate(series[: 1 + bool(found.after)]):
        edges = [0 if error is None else found.chance - error for error in errors]
        axes.barh(
            np.arange(len(leaks)) + (k - 0.5) * 0.4 * bool(found.after), edges, 0.4, color=shade, label=name
        )
    axes.set_yticks(range(len(leaks)), [short(leak.column) for leak in leaks])
    axes.set(xlabel="Right guesses above chance, from one column alone", ylim=(len(leaks) - 0.4, -0.6))
    axes.set_xlim(0, max(axes.get_xlim()[1], 0.05))
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    if found.after:
        axes.legend(loc="lower right")


def trade_off(figure: Figure, points: Sequence[Point], chance: float) -> None:
    measures = {"ber": "Attacker's balanced error", "moved_protected": "Mean change a protected cell"}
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
        axes.set_xlabel("Amount")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=3)


def gaps(figure: Figure, cases: dict[str, Rates]) -> None:
    axes = figure.subplots()
    kinds = [
        ("parity_gap", "Parity", AFTER),
        ("true_positive_gap", "True positives", ACCENT),
        ("false_positive_gap", "False positives", BEFORE),
    ]
    for k, (kind, name, shade) in enumerate(kinds):
        found = [(place, gap) for place, rates in enumerate(cases.values()) if (gap := getattr(rates, kind))]
        places = [place + (k - 1) * 0.26 for place, _ in found]
        axes.barh(places, [gap.value for _, gap in found], 0.26, color=shade, label=name)
        axes.hlines(places, [gap.low for _, gap in found], [gap.high for _, gap in found], INK, linewidth=0.8)
    axes.set_yticks(range(len(cases)), [name.replace(", ", ",\n") for name in cases])
    axes.set(xlabel="Gap between the highest and the lowest group", ylim=(len(cases) - 0.5, -0.5))
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    figure.legend(loc="outside upper center", ncols=3)


def cut_offs(figure: Figure, table: ImpactTable, approved: float | None) -> None:
    axes = figure.subplots()
    largest = sorted(table.categories, key=lambda each: -each.count)
    for k, each in enumerate(
        [each for each in largest if not each.small][:_MOST_CURVES] or largest[:_MOST_CURVES]
    ):
        ratios = np.array(each.ratio_by_share, float)
        axes.plot(APPROVED_SHARES, ratios, color=colour(k), linewidth=1.4, label=short(each.category, 26))
    axes.axhline(FOUR_FIFTHS, color=INK, linewidth=0.8, linestyle=":", label="four fifths")
    if approved:
        axes.axvline(approved, color=BEFORE, linewidth=1, label="your cut-off")
    axes.set(
        xlabel="Share of people approved", ylabel="Rate over the highest rate", xlim=(0, 1), ylim=(0, 1.04)
    )
    axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
    # Given in full, since Matplotlib leaves out a label that starts with an underscore.
    figure.legend(list(axes.lines), [str(line.get_label()) for line in axes.lines], loc="outside right upper")


def alternatives(figure: Figure, found: Sequence[Alternative]) -> None:
    """Each point carries its number in the table."""
    axes = figure.subplots()
    points = [(k, each, each.impact_ratio.value) for k, each in enumerate(found, 1) if each.impact_ratio]
    axes.plot(
        *np.reshape([(ratio, each.auc) for _, each, ratio in points if each.kind == "map"], (-1, 2)).T,
        color=BEFORE,
        linewidth=1,
    )
    for needs, name, shade, mark in (
        (True, "needs the group to decide", ACCENT, "s"),
        (False, "does not", AFTER, "o"),
        (None, "not known", INK, "D"),
    ):
        own = [(k, ratio, each.auc) for k, each, ratio in points if each.needs_group is needs]
        if own:
            axes.plot(*np.array(own)[:, 1:].T, mark, color=shade, markersize=6, label=name)
        for k, ratio, auc in own:
            # Above and below in turn, so that the numbers of close points stay apart.
            axes.annotate(
                str(k),
                (ratio, auc),
                (0, 6 if k % 2 else -12),
                textcoords="offset points",
                color=shade,
                ha="center",
            )
    axes.axvline(FOUR_FIFTHS, color=INK, linewidth=0.8, linestyle=":", label="four fifths")
    axes.margins(0.1)
    axes.set(xlabel="Impact ratio of the group that fares worst", ylabel="AUC")
    figure.legend(loc="outside upper center", ncols=4, columnspacing=1, handletextpad=0.3)


def front(
    figure: Figure, trials: Sequence[Trial], on_front: Sequence[int], selected: int, across: str, up: str
) -> None:
    axes = figure.subplots()
    others = [trial.number for trial in trials if trial.figures and trial.number not in on_front]
    for name, numbers, shade, mark in (
        ("beaten", others, BEFORE, "."),
        ("front", on_front, AFTER, "o"),
        ("selected", [selected], ACCENT, "D"),
    ):
        points = [[trials[k].figures[key] for k in numbers] for key in (across, up)]
        axes.plot(*points, mark, color=shade, label=name)
    axes.set(xlabel=across, ylabel=up)
    axes.locator_params(nbins=5)
    figure.legend(loc="outside upper center", ncols=3)
