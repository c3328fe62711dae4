"""Gordaliza et al.'s picture of partial repair."""

import pandas as pd
from matplotlib.figure import Figure

from experiments.pictures.panels import grid, with_legend
from fairmap.report.drawing import colour


def partial_repairs(repairs: pd.DataFrame) -> Figure:
    """Draw each model's disparate impact, with its 95% interval, and its error, against the amount of repair."""
    cases = dict(list(repairs.groupby(["table", "model"], sort=False)))
    figure, panels = grid(2, [", ".join(case) for case in cases], sharex="col")
    for rows, (top, bottom) in zip(cases.values(), panels.T, strict=True):
        for k, (kind, own) in enumerate(rows.groupby("partial", sort=False)):
            top.plot(own["amount"], own["impact"], color=colour(k), label=f"{kind} repair")
            top.fill_between(own["amount"], own["low"], own["high"], color=colour(k), alpha=0.15, linewidth=0)
            bottom.plot(own["amount"], own["error"], color=colour(k))
        bottom.set_xlabel("Amount of repair")
    panels[0, 0].set_ylabel("Disparate impact")
    panels[1, 0].set_ylabel("Error")
    return with_legend(figure)
