"""The trade-offs that the trials reach: Figures 4 to 9, 15 to 21 and 23 to 34 of Fair Mapping."""

from collections.abc import Iterable

import pandas as pd
from matplotlib.figure import Figure

from experiments.entries import BASELINES, DIVERGENCES, ENTRIES, OURS, PAPER, VARIANTS
from experiments.pictures.panels import LABELS, grid, with_legend
from fairmap.report.drawing import colour
from fairmap.tuning.fronts import Trial, front
from fairmap.tuning.spaces import SPACES

_COMPARED = (PAPER, *BASELINES, *OURS)
_FAIR_MAPPING = SPACES["fm"].objectives
# The paper reports the share of all rows that AttGAN maps to the privileged group, and not its own objective.
_ATTGAN = ("fid_all", "pc_all")
# Fidelities crowd near 1, so 1 - fidelity is drawn on a logarithmic axis. Below this the axis is linear, to reach 0.
_LINEAR_BELOW = 1e-3


def front_pictures(trials: pd.DataFrame) -> dict[str, Figure]:
    """Return each picture of the trials, by the name of its file."""
    compared = _seen_from(trials, _COMPARED, _FAIR_MAPPING)
    variants = _seen_from(trials, VARIANTS, _FAIR_MAPPING)
    mapped_view, original_view = ["ber", "sacc", "pc_prot", "mi"], ["ber_og", "sacc_og", "pc_prot", "mi_og"]
    return {
        "fronts": _scatter(compared, "fid_priv", mapped_view),
        "fronts_og": _scatter(compared, "fid_priv", original_view),
        "variants": _scatter(variants, "fid_priv", mapped_view),
        "variants_og": _scatter(variants, "fid_priv", original_view),
        "divergences": _scatter(compared, "ber", DIVERGENCES),
        "divergences_og": _scatter(compared, "ber_og", DIVERGENCES),
        "divergences_fidelity": _scatter(compared, "fid_priv", DIVERGENCES),
        "perspective_wgan": _best_transformation(_seen_from(trials, _COMPARED, SPACES["wgan"].objectives)),
        "perspective_attgan": _scatter(_seen_from(trials, _COMPARED, _ATTGAN), "fid_all", ["pc_all"]),
        "perspective_gansan": _scatter(
            _seen_from(trials, _COMPARED, SPACES["gansan"].objectives), "fid_all", ["ber", "sacc", "mi"]
        ),
    }


def _seen_from(trials: pd.DataFrame, entries: Iterable[str], objectives: tuple[str, ...]) -> pd.DataFrame:
    """Return the trials on each entry's own Pareto front that no other trial there beats on the `objectives`.

    The paper calls this the perspective of the method that has those objectives.
    """
    kept = []
    for _, own in trials[trials["on_front"] & trials["entry"].isin(entries)].groupby(["table", "entry"]):
        candidates = [
            Trial(index, {}, row.to_dict(), None) for index, row in own[list(objectives)].iterrows()
        ]
        kept += [trial.number for trial in front(candidates, objectives)]
    return trials.loc[sorted(kept)]


def _scatter(trials: pd.DataFrame, across: str, measures: Iterable[str]) -> Figure:
    """Draw a column of panels for each table, and a row for each of the `measures` against the figure `across`."""
    tables, measures = list(trials["table"].unique()), list(measures)
    figure, panels = grid(len(measures), tables, sharex="col")
    is_fidelity = across.startswith("fid")
    for k, (entry, own) in enumerate(trials.groupby("entry", sort=False)):
        style = {"color": colour(k), "marker": "*" if entry in OURS else "osD^v<>"[k % 7], "label": entry}
        for table, column in zip(tables, panels.T, strict=True):
            rows = own[own["table"] == table]
            for measure, axes in zip(measures, column, strict=True):
                positions = 1 - rows[across] if is_fidelity else rows[across]
                axes.scatter(positions, rows[measure], s=90 if entry in OURS else 20, alpha=0.8, **style)
    for axes in panels[-1]:
        axes.set_xlabel(LABELS[across])
        if is_fidelity:
            axes.set_xscale("symlog", linthresh=_LINEAR_BELOW, linscale=0.4)
            axes.set_xlim(-0.2 * _LINEAR_BELOW, 0.5)
    for axes, measure in zip(panels[:, 0], measures, strict=True):
        axes.set_ylabel(LABELS[measure])
    return with_legend(figure)


def _best_transformation(trials: pd.DataFrame) -> Figure:
    """Draw each entry's best `pc_all` as a bar, because that is WGAN's only objective."""
    best = trials.pivot_table("pc_all", "entry", "table", "max", sort=False)
    best = best.loc[[entry for entry in ENTRIES if entry in best.index]]
    figure, (panels,) = grid(1, list(best), sharey="row")
    for axes, table in zip(panels, best, strict=True):
        axes.barh(best.index, best[table], color=[colour(k) for k in range(len(best))])
        axes.set(xlabel=LABELS["pc_all"], xlim=(0, 1))
    panels[0].invert_yaxis()
    return figure
