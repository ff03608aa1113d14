"""Methods on the same data as one table: means and standard deviations over seeds."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report.entries import Asked
from fewshot_uq.report.layout import Block, Figure, Group
from fewshot_uq.report.names import distinct
from fewshot_uq.report.networks import caption
from fewshot_uq.report.networks.rows import OverSeeds
from fewshot_uq.report.quoted import QuotedRow
from fewshot_uq.report.table import Place, ResultTable, describe_steps

_SHORT_SCORES = {
    "mutual_information": "mutual inf.",
    "differential_entropy": "diff. entropy",
    "expected_entropy": "exp. entropy",
}
_IEDL = "Deng et al. (ICML 2023, Table 3; mean of 5 runs)"
# Measured with Posterior Network's published weights: see results/networks/README.md.
_RATIO_CAVEAT = (
    "The published figures of Posterior Network on MNIST fit five OOD images to each test image, "
    "which lowers AUPR, and those of dropout and the Prior Networks may share that."
)
_TRAINING = Group("Training", ["Seeds", "Epochs"], room=1, is_aside=True)


class NetworkTable(ResultTable[OverSeeds]):
    """Of one set-up and one data set. Nothing is marked as best: a few seeds cannot tell."""

    row_title = "Method"
    published: ClassVar = {
        "prior-networks.csv": "Malinin and Gales (NeurIPS 2018)",
        "iedl-networks.csv": _IEDL,
    }

    def row_of(self, measure: OverSeeds) -> str:
        return measure.entry.title

    def place_of(self, measure: OverSeeds) -> Place:
        return Place(measure.asked, measure.column.ood, measure.column.shift)

    def order(self, measure: OverSeeds) -> tuple[int, ...]:
        """By shift, metric, OOD set and then score."""
        asked = list(map(Asked.parse, self.options.metrics))
        return (
            ["", *self.shifts].index(measure.column.shift),
            [x.metric for x in asked].index(measure.asked.metric),
            ["", *self.options.ood].index(measure.column.ood),
            asked.index(measure.asked),
        )

    def names_of(self, measure: OverSeeds) -> dict[str, str]:
        entry = measure.entry
        return {"dataset": entry.data.train.name, "backbone": entry.plan.training.network}

    def takes_published(self, row: QuotedRow, measure: OverSeeds) -> bool:
        """Beside the same method and score, and with noise only on their scale of pixels."""
        training = measure.entry.plan.training
        is_their_scale = not training.noise or training.pixel_range == [-1, 1]
        return is_their_scale and (row.head, row.score) == (training.method, measure.column.score)

    def _group_title(self, place: Place) -> str:
        metric = METRICS[place.asked.metric]
        title = ", ".join(filter(None, [metric.title, self.titled(place.ood)])) + metric.arrow
        return self.shift_title(place) or (title if metric.positive else "Test")

    def groups(self) -> list[Group]:
        by_title = itertools.groupby(self.columns, self._group_title)
        groups = [Group(title, list(members)) for title, members in by_title]
        return groups if self.shifts else [_TRAINING, *groups]

    def header(self, column: Place | str) -> str:
        if isinstance(column, str):
            return column
        metric = METRICS[column.asked.metric]
        score = _SHORT_SCORES.get(column.asked.score, column.asked.score)
        if metric.positive and not self.shifts:  # the group's title names the metric
            return score or "own score"
        return self.heading(column, score) + metric.arrow

    def blocks(self) -> list[Block]:
        rows: Block = {}
        for entry in self.entries:
            epochs = [len(each.result.history) for each in entry.trained.values()]
            span = distinct([min(epochs), max(epochs)], " to ")
            rows[entry.title] = {"Seeds": Figure(str(len(epochs))), "Epochs": Figure(span)}
        for place, column in self.columns.items():
            for row, measure in column.items():
                rows[row][place] = self.figure(*measure.point[:2])
        return [rows, self.quoted_rows()]

    def summary(self, marks: tuple[str, str]) -> str:
        return "Percent; mean ± standard deviation over seeds, which is no confidence interval."

    notes = caption.notes
    troubles = caption.troubles

    def warnings(self) -> Iterator[str]:
        yield from (note.rstrip(".") + "." for entry in self.entries for note in entry.notes)
        yield from describe_steps([(entry.title, entry.steps) for entry in self.entries])
        if self.entries[0].plan.training.pretrained:
            yield "Training began from pretrained weights, which may have seen the OOD classes."
        shown = {place.asked for place in self.columns}
        if absent := distinct(x for x in self.options.metrics if Asked.parse(x) not in shown):
            yield f"No method here has {absent}."
        yield from self.describe_quoted()
        built_in = [quote.row for quote in self.quotes if quote.row.is_built_in]
        if papers := distinct((row.source for row in built_in), " and "):
            yield f"‡ Published by {papers}, from their own training."
        # The I-EDL paper's code gives its figures for EDL and I-EDL, and none of the others.
        if any(x.source == _IEDL and x.head not in ("edl", "iedl") for x in built_in):
            yield _RATIO_CAVEAT

    def plots(self, kinds: Sequence[str]) -> Iterator[Any]:
        from fewshot_uq.report.networks.figures import network_plots

        return network_plots(self, kinds)
