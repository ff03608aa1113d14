"""What every experiment's results offer: a data frame, tables, figures and a page."""

import html
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, get_args

import pandas as pd

from fewshot_uq.config.report import Format, Selection
from fewshot_uq.metrics.catalogue import check_metrics
from fewshot_uq.report.latex import latex_table
from fewshot_uq.report.page import html_page, html_tables
from fewshot_uq.report.quoted import read_quoted
from fewshot_uq.report.selection import ONLY_OF_SHIFTS, Selected
from fewshot_uq.report.table import ResultTable, require_placed
from fewshot_uq.report.text import markdown_table, terminal_table
from fewshot_uq.results.store import as_csv
from fewshot_uq.runtime.errors import InputError, listed, unknown

if TYPE_CHECKING:  # whatever draws is imported late, since matplotlib is slow to load
    from matplotlib.figure import Figure

    from fewshot_uq.report.figures.style import Plot

_WRITERS = {"terminal": terminal_table, "markdown": markdown_table, "latex": latex_table}


class Origin(NamedTuple):
    """How some folders' results were made."""

    title: str
    lines: dict[str, str]
    machine: Any  # with `device`, `device_name` and `versions`
    record: Any  # as JSON


class Report(ABC):
    """Keywords are the options of `fewshot-uq report`.

    A method raises `InputError` if something that it would show is unfinished or damaged.
    """

    _selection_model: ClassVar[type[Selection]]
    _page_title: ClassVar[str]
    _figure_kinds: ClassVar[tuple[str, ...]]

    def _options(self, selection: dict[str, Any]) -> Any:
        options = self._selection_model.checked(selection, "Report")
        check_metrics(options.metrics)
        if lacking := [kind for kind in options.figure if kind not in self._figure_kinds]:
            raise unknown("kind of figure", lacking[0], self._figure_kinds)
        return options

    @abstractmethod
    def _selected(self, selection: dict[str, Any]) -> Selected: ...

    @abstractmethod
    def _tables_of(self, selected: Selected) -> Sequence[ResultTable]: ...

    @abstractmethod
    def _origins(self, tables: Sequence[Any]) -> Iterable[Origin]: ...

    def _tables(self, selection: dict[str, Any]) -> Sequence[Any]:
        selected = self._selected(selection)
        if not (tables := self._tables_of(selected)):
            raise InputError(ONLY_OF_SHIFTS)
        if rows := [row for file in selected.options.quoted for row in read_quoted(file)]:
            for table in tables:
                table.quoted = rows
            require_placed(rows, tables)
        return tables

    @abstractmethod
    def _measured(self, selection: dict[str, Any]) -> pd.DataFrame: ...

    def to_dataframe(self, **selection: Any) -> pd.DataFrame:
        """The rows of `summary.csv`, in percent. Those of `quoted` follow, marked in a column."""
        frame = self._measured(selection)
        if not self._options(selection).quoted:
            return frame
        rows = []
        for table in self._tables(selection | {"published": False}):
            for row, place, beside in table.quotes:
                names = table.names_of(beside)
                found = row.model_dump() | {"dataset": names["dataset"], "ood": place.ood}
                found |= {"method": row.head, "data": names["dataset"], "shift": place.shift}
                kept = (*frame, "ci95", "source", "cite")
                rows.append({key: found[key] for key in kept if key in found} | {"quoted": True})
        return pd.concat(
            [frame.assign(quoted=False), pd.DataFrame(rows).drop_duplicates()], ignore_index=True
        )

    def table(self, format: Format = "terminal", **selection: Any) -> str:
        """Tables with their captions. `html` is a whole page, with figures and provenance."""
        if format not in get_args(Format):
            raise unknown("format", format, get_args(Format))
        if format == "csv":
            return as_csv(self.to_dataframe(**selection))
        tables = self._tables(selection)
        if len(tables) > 1:
            for number, table in enumerate(tables, 1):
                table.tell_apart(number)
        if format != "html":
            return "\n\n".join(map(_WRITERS[format], tables)) + "\n"
        sections = [(x, self._drawn([x], stand_alone=False), x.pictured_episode()) for x in tables]
        return html_page(self._page_title, sections, self._origins(tables))

    def _drawn(self, tables: Sequence[ResultTable], stand_alone: bool = True) -> "list[Plot]":
        """Away from its table, a figure's caption repeats the warnings."""
        from fewshot_uq.report.figures import drawn

        def plots(table: ResultTable) -> "Iterator[Plot]":
            stem = table.stem if any(other.stem != table.stem for other in tables) else ""
            warnings = table.all_warnings() if stand_alone else ""
            asked = table.options.figure or self._figure_kinds
            kinds = [kind for kind in asked if (kind == "shift") == bool(table.shifts)]
            for plot in table.plots(kinds):
                caption = f"{table.title}. {plot.caption} {warnings}".rstrip()
                yield plot._replace(name=f"{stem} {plot.name}", caption=caption)

        return drawn(plot for table in tables for plot in plots(table))

    def _some_drawn(self, selection: dict[str, Any]) -> "list[Plot]":
        if plots := self._drawn(tables := self._tables(selection)):
            return plots
        kinds = listed(tables[0].options.figure)
        raise InputError(f"These results have nothing to draw as {kinds}. Choose another --figure.")

    def figures(self, **selection: Any) -> "dict[str, Figure]":
        """Matplotlib figures, by the names that their files would have."""
        return {plot.name: plot.figure for plot in self._some_drawn(selection)}

    def save_figures(self, folder: str | Path, **selection: Any) -> list[Path]:
        """Write the figures as PDF and PNG, and return the paths."""
        from fewshot_uq.report.figures import save_figures

        return save_figures(self._some_drawn(selection), Path(folder).expanduser())

    def _repr_html_(self) -> str:
        try:
            return html_tables(self._tables({}))
        except InputError as error:  # a shard, say, which is no fault of the notebook's cell
            return html.escape(str(error))

    def __str__(self) -> str:
        return self.table()
