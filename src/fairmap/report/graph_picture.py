"""Draw a causal graph, with causes to the left of their effects."""

import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import FancyArrowPatch

from fairmap.arrays import Floats
from fairmap.report.drawing import ACCENT, AFTER, BEFORE, INK, short
from fairmap.table.causal_graph import CausalGraph

_SHADES = {"sensitive": ACCENT, "mapped": AFTER, "resolving": "#009e73", "left as it is": BEFORE}
# The curvatures that are tried for an arrow, as `rad` of Matplotlib's "arc3" style, with the straightest first.
_BENDS = sorted(np.arange(-8, 9) / 25, key=abs)
_NODE_SIZE = np.array([0.75, 0.22])  # half the width and the height of a node and its margin, in inches


def layers_of(graph: CausalGraph) -> list[list[str]]:
    """Group the nodes into layers. Layer k has the nodes whose longest path from a root has k arrows."""
    depths: dict[str, int] = {}
    for name, parents in graph.parents.items():
        depths[name] = max((depths[parent] + 1 for parent in parents), default=0)
    return [[name for name in depths if depths[name] == depth] for depth in range(max(depths.values()) + 1)]


def causal_graph(figure: Figure, graph: CausalGraph, mapped: list[str]) -> None:
    """Draw the nodes, coloured by what the map does with them. `mapped` lists the columns that it may change."""
    axes, layers, boxes, places = figure.subplots(), layers_of(graph), {}, {}
    fates = (
        dict.fromkeys(mapped, "mapped")
        | dict.fromkeys(graph.resolving, "resolving")
        | dict.fromkeys(graph.sensitive, "sensitive")
    )
    for depth, layer in enumerate(layers):
        for k, name in enumerate(layer):
            # The layers are staggered, so that an arrow which skips some does not run through their nodes.
            places[name] = (
                depth,
                (k + 0.5 + 0.36 * (-1) ** depth * (0 < depth < len(layers) - 1)) / len(layer),
            )
            style = {
                "boxstyle": "round,pad=0.4",
                "facecolor": "white",
                "edgecolor": _SHADES[fates.get(name, "left as it is")],
                "linewidth": 2,
            }
            boxes[name] = axes.text(
                *places[name], short(name, 18), ha="center", va="center", color=INK, bbox=style
            )
    for child, parents in graph.parents.items():
        for parent in parents:
            is_undone = fates.get(parent) in ("sensitive", "mapped") and fates.get(child) == "mapped"
            bend = _clearest_bend(places, parent, child, figure.get_size_inches() / (len(layers), -1.1))
            arrow = FancyArrowPatch(
                places[parent],
                places[child],
                patchA=boxes[parent].get_bbox_patch(),
                patchB=boxes[child].get_bbox_patch(),
                arrowstyle="-|>",
                mutation_scale=10,
                connectionstyle=f"arc3,rad={bend}",
                color=AFTER if is_undone else BEFORE,
                linewidth=0.9,
                zorder=4,
            )
            axes.add_artist(arrow)
    axes.set(xlim=(-0.5, len(layers) - 0.5), ylim=(1.05, -0.05))
    axes.axis("off")
    keys = [Line2D([], [], color=shade, linewidth=2, label=fate) for fate, shade in _SHADES.items()]
    figure.legend(handles=keys, loc="outside lower center", ncols=len(keys))


def _clearest_bend(places: dict[str, tuple[int, float]], parent: str, child: str, inches: Floats) -> float:
    """Return the smallest of `_BENDS` at which the arrow from `parent` to `child` crosses the fewest other nodes.

    `places` has each node's (x, y) in data coordinates, and `inches` has the inches per unit along each axis.
    """
    start, end = places[parent] * inches, places[child] * inches
    others = (
        np.reshape([place for name, place in places.items() if name not in (parent, child)], (-1, 2)) * inches
    )
    along = np.linspace(0, 1, 40)[:, None]

    def obstacles(bend: float) -> int:
        curve = start + along * (end - start) + 2 * along * (1 - along) * bend * (end - start)[::-1] * (1, -1)
        is_off_page = (np.abs(curve[:, 1] / inches[1] - 0.5) > 0.54).any()
        return int((np.abs(curve[:, None] - others) < _NODE_SIZE).all(axis=2).any(axis=0).sum() + is_off_page)

    return min(_BENDS, key=obstacles)
