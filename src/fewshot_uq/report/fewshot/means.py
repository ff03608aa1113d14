"""Figures of a table's means and differences."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from matplotlib.axes import Axes

from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report.fewshot.caption import intervals
from fewshot_uq.report.fewshot.comparison import Comparison, Place
from fewshot_uq.report.fewshot.selection import in_order
from fewshot_uq.report.fewshot.series import Series
from fewshot_uq.report.figures.lines import Point, draw_lines, flag
from fewshot_uq.report.figures.severity import severity_plots
from fewshot_uq.report.figures.style import Figure, Plot, add_legend, look, new_figure

Lines = dict[str, dict[str, Series]]
"""By name in the legend, then by tick."""


def _title(comparison: Comparison, place: Place) -> str:
    details = ", ".join(filter(None, [place.asked[1], comparison.titled(place.ood)]))
    return comparison.metric(place.asked[0]).title + (f" ({details})" if details else "")


def axis_label(comparison: Comparison, place: Place) -> str:
    return _title(comparison, place) + ", %" * METRICS[place.asked[0]].in_percent


def _name(place: Place) -> str:
    return " ".join([*place.asked, place.ood])


def about_bars(comparison: Comparison, lines: Lines | None = None) -> str:
    shown = (series for line in (lines or {}).values() for series in line.values())
    marks = " ! marks collapsed or failed fits." if any(x.is_flagged for x in shown) else ""
    return f"Bars: {intervals(comparison, 'the')}.{marks}"


def _as_point(series: Series) -> Point:
    return Point(series.estimate.mean, series.estimate.ci95, series.is_flagged)


def _line_figure(lines: Lines, order: list[str], ticks: list[str], **labels: str) -> Figure:
    figure = new_figure()
    points = {name: {t: _as_point(x) for t, x in line.items()} for name, line in lines.items()}
    handles = draw_lines(figure.add_subplot(**labels), points, order, ticks)
    add_legend(figure, handles, list(lines))
    return figure


def _dot_figure(by_row: dict[str, Series], order: list[str], **labels: str) -> Figure:
    figure = new_figure(0.75 + 0.17 * len(by_row))
    axes = figure.subplots()
    for y, (row, series) in enumerate(by_row.items()):
        mean, index = series.estimate.mean, order.index(row)
        axes.errorbar(mean, y, xerr=series.estimate.ci95, capsize=1.5, **look(index))
        if series.is_flagged:
            flag(axes, (mean, y), index)
    axes.set_yticks(range(len(by_row)), list(by_row))
    axes.grid(axis="y", color="0.9", linewidth=0.5)
    axes.set(ylim=(len(by_row) - 0.5, -0.5), **labels)
    return figure


def against_shots(comparison: Comparison) -> Iterator[Plot]:
    """With one shot count there is no line to draw, so each row gets a dot."""
    groups = defaultdict(list)
    for place in comparison.columns:
        groups[place.setting[0], place.asked, place.ood].append(place)
    for (n_way, _, _), places in groups.items():
        lines: Lines = {row: {} for row in comparison.rows}
        for place in places:
            for row, series in comparison.columns[place].items():
                lines[row][str(place.setting[1])] = series
        lines, title = {row: x for row, x in lines.items() if x}, _title(comparison, places[0])
        ticks = [str(place.setting[1]) for place in places]
        if len(ticks) > 1:
            about = f"{title} against shots, {n_way}-way"
            labels = {
                "xlabel": "Shots",
                "ylabel": axis_label(comparison, places[0]),
                "title": f"{n_way}-way",
            }
            figure = _line_figure(lines, comparison.rows, ticks, **labels)
        else:
            by_row = {row: line[ticks[0]] for row, line in lines.items()}
            setting = places[0].setting_title
            about = f"{title}, {setting}"
            figure = _dot_figure(
                by_row, comparison.rows, xlabel=axis_label(comparison, places[0]), title=setting
            )
        name = f"shots {_name(places[0])} {n_way}way"
        yield Plot(name, f"{about}. {about_bars(comparison, lines)}", figure)


def _draw_baseline(axes: Axes, comparison: Comparison, places: list[Place], lines: Lines) -> str:
    """If it is another head: a level for each setting, in that setting's colour."""
    settings, about = [next(iter(line.values())).setting for line in lines.values()], ""
    for place in filter(lambda place: place.setting in settings, places):
        series = comparison.columns[place].get(comparison.baseline or "")
        if series and not comparison.swept_values(series):
            colour = look(settings.index(place.setting))["color"]
            axes.axhline(series.estimate.mean, color=colour, linestyle=":", linewidth=0.8)
            about = f" Dotted: {comparison.baseline}."
    return about


def against_swept_options(comparison: Comparison) -> Iterator[Plot]:
    """A line for each setting, and for each value of any other swept option."""
    sweep, groups = comparison.sweep, defaultdict(list)
    for place in comparison.columns:
        groups[place.asked, place.ood].append(place)
    for option, places in itertools.product(sweep.options if sweep else (), groups.values()):
        assert sweep is not None
        lines: Lines = defaultdict(dict)
        for place in places:
            for series in filter(comparison.swept_values, comparison.columns[place].values()):
                values, folder = comparison.swept_values(series), series.entry.folder_suffix
                others = [f"{comparison.titled(k)}={x}" for k, x in values.items() if k != option]
                line = ", ".join([place.setting_title, *others]) + folder
                lines[line][values[option]] = series
        if not lines:
            continue
        ticks = in_order(dict.fromkeys(tick for line in lines.values() for tick in line))
        title, against = _title(comparison, places[0]), comparison.titled(option)
        labels = {
            "xlabel": against,
            "ylabel": axis_label(comparison, places[0]),
            "title": comparison.titled(sweep.of),
        }
        figure = _line_figure(lines, list(lines), ticks, **labels)
        about = f"{title} against {against}. {about_bars(comparison, lines)}"
        about += _draw_baseline(figure.axes[0], comparison, places, lines)
        yield Plot(f"sweep {sweep.of} {option} {_name(places[0])}", about, figure)


def against_severity(comparison: Comparison) -> Iterator[Plot]:
    by_setting, shifts = defaultdict(list), {x: comparison.titled(x) for x in comparison.shifts}
    for place in comparison.columns:
        by_setting[place.setting].append(place)
    for (n_way, n_shot), places in by_setting.items():
        cells = (
            (axis_label(comparison, place), row, series.column.shift, _as_point(series))
            for place in places
            for row, series in comparison.columns[place].items()
        )
        for plot in severity_plots(cells, shifts, comparison.rows, places[0].setting_title):
            about = f"{plot.caption} The support set is clean. {about_bars(comparison)}"
            yield Plot(f"{plot.name} {n_way}w{n_shot}s", about, plot.figure)


def paired_differences(comparison: Comparison) -> Iterator[Plot]:
    groups = defaultdict(list)
    for place in dict.fromkeys(place for _, place in comparison.differences):
        groups[place.asked, place.ood].append(place)
    rows = [row for row in comparison.rows if row != comparison.baseline]
    for places in groups.values():
        figure, marks = new_figure(0.9 + len(rows) * (0.1 + 0.04 * len(places))), {}
        axes, title = figure.subplots(), _title(comparison, places[0])
        axes.axvline(0, color="0.5", linewidth=0.6)
        for index, place in enumerate(places):
            found = {y: comparison.differences.get((row, place)) for y, row in enumerate(rows)}
            points = [
                (d.estimate.mean, y + 0.8 * ((index + 0.5) / len(places) - 0.5), d.estimate.ci95)
                for y, d in found.items()
                if d
            ]
            x, y, errors = zip(*points, strict=True)
            for point, difference in zip(points, filter(None, found.values()), strict=True):
                if not difference.is_tested:
                    flag(axes, point[:2], index)
            style = look(index)
            style["linestyle"] = ""
            marks[place.setting_title] = axes.errorbar(x, y, xerr=errors, **style).lines[0]
        for band in range(0, len(rows), 2):
            axes.axhspan(band - 0.5, band + 0.5, color="0.95", zorder=0)
        axes.set_yticks(range(len(rows)), rows)
        axes.set(
            ylim=(len(rows) - 0.5, -0.5),
            xlabel=f"Points above {comparison.baseline}",
            title=title,
        )
        add_legend(figure, list(marks.values()), list(marks))
        about = f"{title} less {comparison.baseline}'s, paired. {about_bars(comparison)}"
        yield Plot(f"differences {_name(places[0])}", about, figure)
