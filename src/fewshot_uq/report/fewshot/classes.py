"""Where a head fails: each class's accuracy and confusions, and the OOD classes that get in."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fewshot_uq.data.splits import readable_name
from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.report.entries import Asked
from fewshot_uq.report.fewshot import caption
from fewshot_uq.report.fewshot.grouping import tables_of
from fewshot_uq.report.fewshot.series import CellEntry, Series
from fewshot_uq.report.fewshot.table import ComparisonTable
from fewshot_uq.report.layout import Block, Figure, Group, Table
from fewshot_uq.report.selection import Selected
from fewshot_uq.results.pieces import ANSWERED, GROUP, OOD_ADMITTED, QUERIES_ADMITTED, read_counts
from fewshot_uq.runtime.errors import InputError

_ROWS_A_PAGE = 40
_HEADINGS = {
    "accuracy": "Acc.",
    "taken_for": "Most often taken for",
    "taken_for_ood": "Taken for OOD",
    "let_in": "Let in",
}


def shares_by_class(units: pd.DataFrame, name: str) -> pd.DataFrame:
    """By class, from its `hits` and `images` in each episode or group: a ratio and its interval."""
    by_class = units.groupby("class")
    totals = by_class.sum()
    share = totals["hits"] / totals["images"]
    residuals = units["hits"] - units["images"].mul(share, level="class")
    squares = (residuals**2).groupby("class").sum()
    freedom = (by_class.size() - 1).replace(0, np.nan)
    error = np.sqrt(squares * (freedom + 1) / freedom) / totals["images"]
    return 100 * pd.DataFrame({name: share, f"{name}_ci95": stdtrit(freedom, 0.975) * error})


def _class_names(classes: Sequence[str]) -> pd.Series:
    """In words, unless two would then be alike."""
    names = pd.Series(map(readable_name, classes))
    return names.mask(names.duplicated(keep=False), pd.Series(classes))


class ClassCounts:
    """A cell's counts, added up a file at a time."""

    def __init__(self, entry: CellEntry) -> None:
        self.entry = entry
        self.names = _class_names(entry.data.classes)
        units, answers = [], []
        for rows in read_counts(entry.experiment.folders, entry.cell, entry.n_episodes):
            counts = pd.DataFrame(rows, columns=["unit", "kind", "class", "answer", "images"])
            counts["unit"] //= GROUP if entry.estimated_as == "groups" else 1
            is_answer = counts["kind"] == ANSWERED
            # A hit is a right answer, a query that is turned away, or an OOD image let in.
            hit = counts["class"].where(is_answer, (counts["kind"] != QUERIES_ADMITTED).astype(int))
            counts["hits"] = counts["images"].where(counts["answer"] == hit, 0)
            units.append(counts.groupby(["kind", "class", "unit"])[["hits", "images"]].sum())
            answers.append(counts[is_answer].groupby(["class", "answer"])["images"].sum())
        self.units = pd.concat(units).groupby(["kind", "class", "unit"]).sum()
        self.answers = pd.concat(answers).groupby(["class", "answer"]).sum()
        if self.answers.empty:
            raise InputError(f"Every fit of {entry.cell} failed. Pick other cells with --heads.")

    @cached_property
    def mistakes(self) -> pd.DataFrame:
        """Each `class` and wrong `answer`, as a `share` of the class's queries: largest first."""
        shares = 100 * self.answers / self.answers.groupby("class").transform("sum")
        found = shares.rename("share").reset_index().query("`class` != answer")
        return found.sort_values("share", ascending=False, kind="stable")

    def frame(self, ood: str) -> pd.DataFrame:
        """Of an OOD set's classes, or else of the queries': the worst first, in percent."""
        if ood:
            units = self.units.loc[OOD_ADMITTED + self.entry.oods.index(ood)]
            found = shares_by_class(units, "let_in").sort_values(
                "let_in", ascending=False, kind="stable"
            )
            names = _class_names(self.entry.provenance.data.ood[ood].classes)
        else:
            units = self.units.loc[ANSWERED]
            found = shares_by_class(units, "accuracy").sort_values("accuracy", kind="stable")
            names = self.names
            commonest = self.mistakes.drop_duplicates("class").set_index("class")
            found["taken_for"] = commonest["answer"].map(names)
            found["taken_for_share"] = commonest["share"].reindex(found.index, fill_value=0)
            found = found.join(shares_by_class(self.units.loc[QUERIES_ADMITTED], "taken_for_ood"))
        found["n_images"] = units["images"].groupby("class").sum()
        return found.rename(index=names).reset_index()


@dataclass(eq=False)
class ClassTable(Table):
    """Of one cell: the queries' classes, or one OOD set's."""

    whole: ComparisonTable  # of the one figure that it breaks down
    counts: ClassCounts
    frame: pd.DataFrame
    options: Any
    shifts = ()
    row_title = "Class"

    def __post_init__(self) -> None:
        (self.series,) = self.whole.measures
        ood = self.series.title_along("ood")
        setting = self.whole.place_of(self.series).setting_title
        cell = f"{self.series.title_along('head')}, {setting}"
        self.title = f"{cell}, {self.whole.title}, by class{f' of {ood}' if ood else ''}"
        self.stem = f"{self.whole.stem} {self.series.entry.label} {self.series.entry.cell.setting}"

    def as_frame(self) -> pd.DataFrame:
        keys = self.series.entry.labels | {"ood": self.series.column.ood}
        return pd.DataFrame(keys, self.frame.index).join(self.frame)

    def groups(self) -> list[Group]:
        columns = [key for key in _HEADINGS if key in self.frame]
        return [Group(self.series.title_along("head"), columns)]

    def header(self, column: str) -> str:
        return _HEADINGS[column]

    def blocks(self) -> list[Block]:
        rows: Block = {}
        for row in self.frame.to_dict("records"):
            shares = (key for key in _HEADINGS if f"{key}_ci95" in row)
            own = {key: self.figure(row[key], row[f"{key}_ci95"]) for key in shares}
            if row.get("taken_for_share"):
                share = self.figure(row["taken_for_share"]).mean
                own["taken_for"] = Figure(f"{row['taken_for']} ({share})", is_text=True)
            rows[row["class"]] = own
        return [rows]

    def pages(self) -> list[Self]:
        starts = range(0, len(self.frame), _ROWS_A_PAGE)
        pages = [replace(self, frame=self.frame[n : n + _ROWS_A_PAGE]) for n in starts]
        for page in pages[1:]:
            page.options = self.options.model_copy(update={"label": None, "caption": "Continued."})
        return pages

    def summary(self, marks: tuple[str, str]) -> str:
        if self.series.entry.is_undrawn:
            return "Percent of each class's test images, the worst first."
        over = f"{self.series.entry.n_episodes:,} episodes"
        return f"Percent of each class's images in {over}, with 95% intervals, the worst first."

    def warnings(self) -> Iterator[str]:
        return caption.warnings(self.whole)

    def troubles(self) -> Iterator[str]:
        return caption.troubles(self.whole)

    def notes(self) -> Iterator[str]:
        entry = self.series.entry
        yield (
            f"An image is taken for OOD if, by {entry.ood_score}, it falls short of the threshold "
            "that admits 95% of its episode's queries, as for FPR95. Others are let in."
        )
        units = "groups of ten episodes" if entry.estimated_as == "groups" else "episodes"
        if not entry.is_undrawn:
            yield f"± is a Student-t interval over the {units} that hold the class."

    def plots(self, kinds: Sequence[str]) -> Iterator[Any]:
        from fewshot_uq.report.figures.confusions import confusion_plot

        if "confusions" in kinds and not self.series.column.ood and len(self.counts.mistakes):
            yield confusion_plot(self.counts.mistakes, self.counts.names)

    def pictured_episode(self) -> Any:
        return None if self.series.column.ood else self.whole.pictured_episode()


def class_tables(selected: Selected[CellEntry]) -> Iterator[ClassTable]:
    options = selected.options
    alone = options.model_copy(update={"sweeps": False, "published": False})
    for entry in selected.entries:
        counts = ClassCounts(entry)
        oods = [ood for ood in options.ood or entry.oods if ood in entry.oods]
        let_in = (Column("ood_fpr95", entry.ood_score, ood) for ood in oods)
        for column in [Column("accuracy"), *let_in]:
            series = Series(entry, Asked(column.metric, ""), column)
            (whole,) = tables_of([series], alone.model_copy(update={"metrics": [column.metric]}))
            yield ClassTable(whole, counts, counts.frame(column.ood), options)
