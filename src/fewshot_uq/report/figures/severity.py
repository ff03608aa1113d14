"""Each metric against the severity of a shift."""

from collections import defaultdict
from collections.abc import Iterator

from matplotlib.artist import Artist

from fewshot_uq.config.shift import CORRUPTIONS, Corruption
from fewshot_uq.report.figures.lines import Points, draw_lines
from fewshot_uq.report.figures.style import Figure, Plot, add_legend, new_figure
from fewshot_uq.report.table import Place, ResultTable

_MOST_SIDE_BY_SIDE = 4


def _ticks_by_kind(shifts: dict[str, str]) -> dict[str, dict[str, str]]:
    """By corruption, or "sources" for all the others: each shift's tick. Clean images lead."""
    found: dict[str, dict[str, str]] = {}
    for shift, title in shifts.items():
        if known := Corruption.labelled(shift):
            found.setdefault(known.corruption, {"": "0"})[shift] = str(known.severity)
        else:
            found.setdefault("sources", {"": "Clean"})[shift] = title
    return found


def _figure(panels: dict[str, Points], rows: list[str], ticks: list[str], xlabel: str) -> Figure:
    n_rows = -(-len(panels) // _MOST_SIDE_BY_SIDE)
    n_columns = -(-len(panels) // n_rows)
    figure = new_figure(0.2 + 1.75 * n_rows, 2 if n_columns > 2 else 1)
    handles: dict[str, Artist] = {}
    for number, (label, lines) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(n_rows, n_columns, number, xlabel=xlabel, ylabel=label)
        ordered = {row: lines[row] for row in rows if row in lines}
        handles |= dict(zip(ordered, draw_lines(axes, ordered, rows, ticks), strict=True))
    add_legend(figure, list(handles.values()), list(handles))
    return figure


def severity_plots(
    table: ResultTable, labels: dict[Place, str], rows: list[str], of: str
) -> Iterator[Plot]:
    """One for each kind of shift. `labels` has the columns to draw, each with its axis label."""
    shifts = {name: table.titled(name) for name in table.shifts}
    for kind, ticks in _ticks_by_kind(shifts).items():
        panels: dict[str, Points] = defaultdict(lambda: defaultdict(dict))
        for place in filter(lambda place: place.shift in ticks, labels):
            for row, measure in table.columns[place].items():
                panels[labels[place]][row][ticks[place.shift]] = measure.point
        is_corruption = kind in CORRUPTIONS
        order = sorted(ticks.values()) if is_corruption else list(ticks.values())
        figure = _figure(panels, rows, order, "Severity" if is_corruption else "Source")
        figure.suptitle(title := f"{CORRUPTIONS.get(kind, 'Other sources')}, {of}", fontsize=8)
        yield Plot(f"shift {kind}", f"{title}.", figure)
