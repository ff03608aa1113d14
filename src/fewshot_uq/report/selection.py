"""The entries, metrics, OOD sets and shifts that a report's options pick."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Generic

from fewshot_uq.config.networks import OodSource
from fewshot_uq.config.report import Selection
from fewshot_uq.metrics.catalogue import METRICS, OF_SHIFTS, POOLED, Column
from fewshot_uq.report.entries import Asked, E
from fewshot_uq.report.names import require_known, shifts_meant, stored_name, titles
from fewshot_uq.runtime.errors import InputError, listed, suggestion

ONLY_OF_SHIFTS = "These metrics are of shifted images. Choose a --shift."
_NEEDS = {
    **dict.fromkeys(["coverage", "set_size"], "--steps conformal"),
    **dict.fromkeys(OF_SHIFTS, "--shift"),
    "open_accuracy": "a transductive head and OOD data",
    "pooled_ece": "each episode's confidence gaps",
}


class Selected(Generic[E]):
    """`entries` are finished, and this report's own: it gives them titles."""

    def __init__(self, entries: list[E], options: Selection) -> None:
        known = [name for entry in entries for name in entry.oods]
        oods = tuple(stored_name(item, known, OodSource) for item in options.ood)
        require_known(oods, known, "OOD set")
        self.entries = entries
        self.options: Any = options.model_copy(update={"ood": oods})
        self.shifts = shifts_meant(options.shift, (x for entry in entries for x in entry.shifts))
        self.require(options.metrics)
        if not any(self.lists(column) for entry in entries for column in entry.columns):
            raise InputError(ONLY_OF_SHIFTS)

    def _matches(self, entry: E, asked: Asked) -> list[Column]:
        wanted = asked.metric, asked.score or entry.own_score(asked.metric)
        oods = self.options.ood or entry.oods
        return [x for x in entry.columns if x[:2] == wanted and x.ood in ("", *oods)]

    def require(self, metrics: Iterable[str]) -> None:
        """Refuse a metric or score that no entry has."""
        for name in metrics:
            metric = (asked := Asked.parse(name)).metric
            if any(self._matches(entry, asked) for entry in self.entries):
                continue
            columns = [x for entry in self.entries for x in entry.columns if x.metric == metric]
            need = "OOD data" if METRICS[metric].is_ood else _NEEDS.get(metric)
            if need and not columns:
                raise InputError(f"{metric} needs {need}, and these results were run without.")
            hint = ""
            if scores := sorted({x.score for x in columns if x.score}):
                near = suggestion(name, [f"{metric}:{score}" for score in scores])
                hint = f" {near} Its scores are {listed(map(repr, scores), 20)}."
            raise InputError(f"These results have no metric '{name}'.{hint}")

    def give_titles(self, unselected: Iterable[str]) -> None:
        """`--rename` may also name what is in the results but not shown."""
        usual = {k: title for entry in self.entries for k, title in entry.usual_titles().items()}
        found = titles(usual, self.options.rename, unselected)
        for entry in self.entries:
            entry.titles = found

    def lists(self, column: Column) -> bool:
        """Whether a data frame has it. There a metric without a score stands for every score."""
        metrics, oods = self.options.metrics, self.options.ood
        if metrics and not {column.metric, f"{column.metric}:{column.score}"} & set(metrics):
            return False
        return column.shift in ("", *self.shifts) and (not oods or column.ood in ("", *oods))

    def measures(
        self, entries: Sequence[E], metrics: Iterable[str], shifts: Sequence[str]
    ) -> Iterator[tuple[E, Asked, Column]]:
        """What a table of these shifts shows. A metric is pooled if every entry allows."""
        can_pool = all(Column("pooled_ece") in entry.columns for entry in entries)
        pooled = POOLED if can_pool else {}
        for entry in entries:
            for asked in map(Asked.parse, dict.fromkeys(metrics)):
                stored = asked._replace(metric=pooled.get(asked.metric, asked.metric))
                for column in self._matches(entry, stored):
                    if column.shift in ("", *shifts):
                        yield entry, asked, column
