"""One look for every figure: a column wide, legible at that size, and safe for the colour-blind."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.figure
from matplotlib.artist import Artist

COLUMN_INCHES = 3.3
# Okabe and Ito's palette without its yellow. Markers and dashes tell apart what it cannot.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_MARKERS = "os^vDPX<>ph*dH8"
DASHES = ("-", "--", ":")
# Undated, so that equal figures are equal files; and signed, so that we know them again.
_METADATA = {
    "pdf": {"Creator": "fewshot-uq", "CreationDate": None},
    "png": {"Software": "fewshot-uq"},
}
SETTINGS: Any = {
    "font.size": 8,
    "axes.titlesize": 8,
    "legend.fontsize": 7,
    "xtick.labelsize": 7,
    "ytick.labelsize": 7,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "lines.linewidth": 1.1,
    "lines.markersize": 3.2,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "text.parse_math": False,  # a $ in a name is a $
    "text.usetex": False,
    "savefig.dpi": 250,
}


@contextmanager
def in_style() -> Iterator[None]:
    with matplotlib.rc_context(SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "All-NaN")  # an undefined interval has no bar
        yield


class Figure(matplotlib.figure.Figure):
    """Keeps its style when the user saves it, and shows in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with in_style():
            super().savefig(*arguments, **options)

    def as_bytes(self, kind: str, **options: Any) -> bytes:
        file = io.BytesIO()
        self.savefig(file, format=kind, metadata=_METADATA[kind], **options)
        return file.getvalue()

    def _repr_png_(self) -> bytes:
        return self.as_bytes("png", dpi=150)


class Plot(NamedTuple):
    name: str  # for its file
    caption: str
    figure: Figure


def look(index: int) -> dict[str, Any]:
    return {
        "color": COLOURS[index % len(COLOURS)],
        "marker": _MARKERS[index % len(_MARKERS)],
        "linestyle": DASHES[index // len(COLOURS) % len(DASHES)],
    }


def dodge(index: int, count: int) -> float:
    """The share of the axis by which a line is moved aside, so that no marker hides another."""
    return (index - (count - 1) / 2) * min(0.025, 0.08 / count)


def new_figure(height: float = 2.3, columns: float = 1) -> Figure:
    return Figure(figsize=(columns * COLUMN_INCHES, height), layout="constrained")


def add_legend(figure: Figure, handles: Sequence[Artist], labels: Sequence[str]) -> None:
    """Below the axes, in room that is added for it."""
    room = round(56 * figure.get_figwidth() / COLUMN_INCHES)  # in letters
    columns = max(1, min(len(labels), room // (max(map(len, labels)) + 6)))
    figure.set_figheight(figure.get_figheight() + 0.15 * -(-len(labels) // columns) + 0.1)
    figure.legend(handles, labels, loc="outside lower center", ncols=columns, columnspacing=1.2)
