"""The layout and the axis labels that the pictures share."""

import numpy as np
from matplotlib.figure import Figure

LABELS = {
    "ber": "Balanced error",
    "ber_og": "Balanced error (og)",
    "sacc": "Attacker's accuracy",
    "sacc_og": "Attacker's accuracy (og)",
    "mi": "Mutual information",
    "mi_og": "Mutual information (og)",
    "pc_prot": "Protected rows\nclassified as privileged",
    "pc_all": "All rows\nclassified as privileged",
    "fid_priv": "1 - fidelity of privileged rows",
    "fid_all": "1 - fidelity of all rows",
    "from_original_privileged": "Divergence from\noriginal privileged rows",
    "from_mapped_privileged": "Divergence from\nmapped privileged rows",
    "from_original_protected": "Divergence from\noriginal protected rows",
    "accuracy": "Accuracy",
    "parity_gap": "Demographic parity gap",
    "true_positive_gap": "True-positive rate gap",
    "false_positive_gap": "False-positive rate gap",
    "rate": "Favourable rate",
    "true_positive_rate": "True-positive rate",
    "false_positive_rate": "False-positive rate",
}


def grid(rows: int, titles: list[str], **sharing: str) -> tuple[Figure, np.ndarray]:
    """Return a figure and its panels, with shape (rows, n_titles). Each column is headed by one of the `titles`."""
    figure = Figure((3.2 * max(len(titles), 3), 2.3 * rows + 1), layout="constrained")
    panels = figure.subplots(rows, len(titles), squeeze=False, **sharing)
    for axes, title in zip(panels[0], titles, strict=True):
        axes.set_title(title)
    for axes in panels.flat:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def with_legend(figure: Figure, columns: int = 5) -> Figure:
    """Add one legend above the panels, with each label once, and return the figure."""
    handles = {}
    for axes in figure.axes:
        artists, labels = axes.get_legend_handles_labels()
        handles |= dict(zip(labels, artists, strict=True))
    figure.legend(handles.values(), handles, loc="outside upper center", ncols=columns, frameon=False)
    return figure
