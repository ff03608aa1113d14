"""Figures of a table's means and differences."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes

from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report.entries import grouped
from fewshot_uq.report.fewshot.caption import has_intervals, intervals
from fewshot_uq.report.fewshot.comparison import Comparison, Difference
from fewshot_uq.report.fewshot.selection import in_order
from fewshot_uq.report.fewshot.series import Series
from fewshot_uq.report.figures.lines import draw_lines, flag
from fewshot_uq.report.figures.severity import severity_plots
from fewshot_uq.report.figures.style import Figure, Plot, add_legend, look, new_figure
from fewshot_uq.report.table import Place

Lines = dict[str, dict[str, Series]]
"""By name in the legend, then by tick."""


def _title(comparison: Comparison, place: Place) -> str:
    return comparison.heading(place, place.asked.score, comparison.titled(place.ood))


def _axis_label(comparison: Comparison, place: Place) -> str:
    title = _title(comparison, place)
    return f"{title}, %" if METRICS[place.asked.metric].in_percent else title


def _name(place: Place) -> str:
    return " ".join([*place.asked, place.ood])


def _about_bars(comparison: Comparison) -> str:
    is_flagged = any(entry.is_flagged for entry in comparison.entries)
    marks = " ! marks collapsed or failed fits." if is_flagged else ""
    bars = f"Bars: {intervals(comparison, 'the')}." if has_intervals(comparison) else ""
    return bars + marks


def _line_figure(lines: Lines, order: list[str], ticks: list[str], **labels: str) -> Figure:
    figure = new_figure()
    points = {name: {t: x.point for t, x in line.items()} for name, line in lines.items()}
    handles = draw_lines(figure.add_subplot(**labels), points, order, ticks)
    add_legend(figure, handles, list(lines))
    return figure


def _dot_figure(by_row: dict[str, Series], order: list[str], **labels: str) -> Figure:
    figure = new_figure(0.75 + 0.17 * len(by_row))
    axes = figure.subplots()
    for y, (row, series) in enumerate(by_row.items()):
        mean = series.estimate.mean
        index = order.index(row)
        axes.errorbar(mean, y, xerr=series.estimate.ci95, capsize=1.5, **look(index))
        if series.is_flagged:
            flag(axes, (mean, y), index)
    axes.set_yticks(range(len(by_row)), list(by_row))
    axes.grid(axis="y", color="0.9", linewidth=0.5)
    axes.set(ylim=(len(by_row) - 0.5, -0.5), **labels)
    return figure


def against_shots(comparison: Comparison) -> Iterator[Plot]:
    """With one shot count there is no line to draw, so each row gets a dot."""
    for places in grouped(
        comparison.columns, lambda place: (place.setting[0], place.asked, place.ood)
    ):
        first = places[0]
        n_way = first.setting[0] or "all"
        title = _title(comparison, first)
        label = _axis_label(comparison, first)
        columns = {str(place.setting[1]): comparison.columns[place] for place in places}
        lines: Lines = {
            row: {shots: column[row] for shots, column in columns.items() if row in column}
            for row in comparison.rows
            if any(row in column for column in columns.values())
        }
        if len(places) > 1:
            about = f"{title} against shots, {n_way}-way"
            labels = {"xlabel": "Shots", "ylabel": label, "title": f"{n_way}-way"}
            figure = _line_figure(lines, comparison.rows, list(columns), **labels)
        else:
            about = f"{title}, {first.setting_title}"
            by_row = {row: comparison.columns[first][row] for row in lines}
            figure = _dot_figure(by_row, comparison.rows, xlabel=label, title=first.setting_title)
        name = f"shots {_name(first)} {n_way}way"
        yield Plot(name, f"{about}. {_about_bars(comparison)}", figure)


def _draw_baseline(axes: Axes, comparison: Comparison, places: list[Place], lines: Lines) -> str:
    """If it is another head: a level for each setting, in that setting's colour."""
    settings: list[tuple[int, ...]] = [next(iter(x.values())).setting for x in lines.values()]
    about = ""
    for place in filter(lambda place: place.setting in settings, places):
        series = comparison.columns[place].get(comparison.baseline or "")
        if series and not comparison.swept_values(series):
            colour = look(settings.index(place.setting))["color"]
            axes.axhline(series.estimate.mean, color=colour, linestyle=":", linewidth=0.8)
            about = f" Dotted: {comparison.baseline}."
    return about


def against_swept_options(comparison: Comparison) -> Iterator[Plot]:
    """A line for each setting, and for each value of any other swept option."""
    if (sweep := comparison.sweep) is None:
        return
    groups = grouped(comparison.columns, lambda place: (place.asked, place.ood))
    for option, places in itertools.product(sweep.options, groups):
        lines: Lines = defaultdict(dict)
        for place in places:
            for series in filter(comparison.swept_values, comparison.columns[place].values()):
                values = comparison.swept_values(series)
                others = [f"{comparison.titled(k)}={x}" for k, x in values.items() if k != option]
                line = ", ".join([place.setting_title, *others]) + series.entry.folder_suffix
                lines[line][values[option]] = series
        if not lines:
            continue
        ticks = in_order(dict.fromkeys(tick for line in lines.values() for tick in line))
        title = _title(comparison, places[0])
        against = comparison.titled(option)
        labels = {
            "xlabel": against,
            "ylabel": _axis_label(comparison, places[0]),
            "title": comparison.titled(sweep.of),
        }
        figure = _line_figure(lines, list(lines), ticks, **labels)
        about = f"{title} against {against}. {_about_bars(comparison)}"
        about += _draw_baseline(figure.axes[0], comparison, places, lines)
        yield Plot(f"sweep {sweep.of} {option} {_name(places[0])}", about, figure)


def against_severity(comparison: Comparison) -> Iterator[Plot]:
    for places in grouped(comparison.columns, lambda place: place.setting):
        labels = {place: _axis_label(comparison, place) for place in places}
        n_way, n_shot = places[0].setting
        for plot in severity_plots(comparison, labels, comparison.rows, places[0].setting_title):
            about = f"{plot.caption} The support set is clean. {_about_bars(comparison)}"
            yield Plot(f"{plot.name} {n_way or 'all-'}w{n_shot}s", about, plot.figure)


def _draw_differences(axes: Axes, found: dict[float, Difference], index: int) -> Artist:
    """By their height. Returns the handle for a legend."""
    for y, difference in found.items():
        if difference.is_flagged:
            flag(axes, (difference.estimate.mean, y), index)
    means, errors = zip(*((x.estimate.mean, x.estimate.ci95) for x in found.values()), strict=True)
    style: dict[str, Any] = look(index) | {"linestyle": ""}
    return axes.errorbar(means, list(found), xerr=errors, **style)[0]


def paired_differences(comparison: Comparison) -> Iterator[Plot]:
    compared = dict.fromkeys(place for _, place in comparison.differences)
    rows = [row for row in comparison.rows if row != comparison.baseline]
    for places in grouped(compared, lambda place: (place.asked, place.ood)):
        title = _title(comparison, places[0])
        figure = new_figure(0.9 + len(rows) * (0.1 + 0.04 * len(places)))
        axes = figure.add_subplot(xlabel=f"Points above {comparison.baseline}", title=title)
        axes.axvline(0, color="0.5", linewidth=0.6)
        handles = []
        for index, place in enumerate(places):
            aside = 0.8 * ((index + 0.5) / len(places) - 0.5)
            found = {
                y + aside: comparison.differences[row, place]
                for y, row in enumerate(rows)
                if (row, place) in comparison.differences
            }
            handles.append(_draw_differences(axes, found, index))
        for band in range(0, len(rows), 2):
            axes.axhspan(band - 0.5, band + 0.5, color="0.95", zorder=0)
        axes.set_yticks(range(len(rows)), rows)
        axes.set_ylim(len(rows) - 0.5, -0.5)
        add_legend(figure, handles, [place.setting_title for place in places])
        about = f"{title} less {comparison.baseline}'s, paired. {_about_bars(comparison)}"
        yield Plot(f"differences {_name(places[0])}", about, figure)
