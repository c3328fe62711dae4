"""Render Matplotlib figures as inline SVG in the report's style, without changing Matplotlib's global settings."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib as mpl
from markupsafe import Markup
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from fairmap.messages import printable

INK, BEFORE, AFTER, ACCENT = "#1f2933", "#9aa5b1", "#0b6aa2", "#d55e00"
# The list starts with six of Okabe and Ito's colours, which colour-blind readers can distinguish.
_COLOURS = [
    "#0072b2",
    "#d55e00",
    "#009e73",
    "#cc79a7",
    "#e69f00",
    "#56b4e9",
    "#222222",
    "#8c6d31",
    "#7b4fa3",
    "#999999",
    "#b2182b",
    "#b5b82a",
]
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.titley": 1.0,  # Otherwise Matplotlib measures every tick label to place the title.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": BEFORE,
    "xtick.color": BEFORE,
    "ytick.color": BEFORE,
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
}


def colour(group: int) -> str:
    return _COLOURS[group % len(_COLOURS)]


def short(text: str, longest: int = 22) -> str:
    """Return the text with control characters escaped, and with its middle cut out if it is over `longest` long."""
    text = printable(text)
    return text if len(text) <= longest else text[: longest - 8] + "…" + text[-7:]


def drawn(name: str, draw: Callable[[Figure], None], height: float = 2.6, width: float = 5.2) -> Markup:
    """Call `draw` on a new figure, and return the figure as an <svg> element. `height` and `width` are in inches.

    `name` salts the ids inside the SVG, so each figure on a page needs a different one.
    """
    buffer = io.StringIO()
    with mpl.rc_context(_STYLE | {"svg.hashsalt": name}), warnings.catch_warnings():
        # The browser renders the text, so it does not matter if Matplotlib's font lacks some of its characters.
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        figure = Figure((width, height), dpi=72, layout="constrained")
        canvas: Any = FigureCanvasSVG(figure)
        draw(figure)
        for axes in figure.axes:
            for axis in (axes.xaxis, axes.yaxis):
                if not axis.get_label_text():
                    axis.set_label_coords(0, 0)  # Placing even an empty label would measure every tick label.
        # `savefig` would draw the figure twice, the first time only to lay it out.
        canvas.print_svg(buffer, metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    svg = buffer.getvalue()
    # The markup is safe to embed, because Matplotlib has escaped the user's text inside it.
    return Markup(svg[svg.index("<svg") :])
