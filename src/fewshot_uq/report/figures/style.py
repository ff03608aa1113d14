"""One look for every figure: a column wide, legible at that size, and safe for the colour-blind."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from matplotlib.artist import Artist
from matplotlib.figure import Figure

COLUMN_INCHES = 3.3
# Okabe and Ito's palette without its yellow. Markers and dashes tell apart what it cannot.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS, _DASHES = "os^vDPX<>ph*dH8", ("-", "--", ":")
SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a $ in a name is a $
    "text.usetex": False,
    "savefig.dpi": 250,
}


class Plot(NamedTuple):
    name: str  # for its file
    caption: str
    figure: Figure


def look(index: int) -> dict[str, Any]:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": _DASHES[index // len(COLOURS) % len(_DASHES)],
    }


def new_figure(height: float = 2.3) -> Figure:
    return Figure(figsize=(COLUMN_INCHES, height), layout="constrained")


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Below the axes, in room that is added for it."""
    columns = max(1, min(len(labels), 56 // (max(map(len, labels)) + 6)))
    figure.set_figheight(figure.get_figheight() + 0.15 * -(-len(labels) // columns) + 0.1)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.2)
