"""Means with error bars, joined by lines over named ticks."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from fewshot_uq.report.entries import Point
from fewshot_uq.report.figures.style import dodge, look

Points = dict[str, dict[str, Point]]
"""By name in the legend, then by tick."""


def flag(axes: Axes, place: tuple[float, float], index: int) -> None:
    axes.annotate("!", place, (3, 2), textcoords="offset points", color=look(index)["color"])


def _places(ticks: Sequence[str]) -> np.ndarray:
    """From 0 to 1: by value or by its logarithm, whichever leaves more room; else evenly."""
    scales = []
    with suppress(ValueError), np.errstate(all="ignore"):
        values = np.array(ticks, float)
        scales = [(x - x[0]) / (x[-1] - x[0]) for x in (values, np.log(values))]
    roomy = [x for x in scales if np.isfinite(x).all() and np.diff(x).min() > 0.3 / len(ticks)]
    return max(roomy, key=lambda x: np.diff(x).min(), default=np.linspace(0, 1, len(ticks)))


def draw_lines(axes: Axes, lines: Points, order: list[str], ticks: list[str]) -> list[Artist]:
    """A line's place in `order` fixes its look. Returns the handles for a legend."""
    place_of = dict(zip(ticks, _places(ticks), strict=True))
    handles = []
    for number, (name, line) in enumerate(lines.items()):
        index = order.index(name)
        aside = dodge(number, len(lines))
        shown = {place_of[tick] + aside: line[tick] for tick in ticks if tick in line}
        means, errors, _ = zip(*shown.values(), strict=True)
        handles.append(axes.errorbar(list(shown), means, errors, capsize=1.5, **look(index))[0])
        for x, point in shown.items():
            if point.is_flagged:
                flag(axes, (x, point.mean), index)
    axes.set_xticks(
        list(place_of.values()), ticks, rotation=45 if len("  ".join(ticks)) > 42 else 0
    )
    return handles
