"""What tuning tried and chose, as a table."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fewshot_uq.config.report import Selection
from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report.layout import Block, Figure, Group, Table

_MERIT = "merit"


class TrialsTable(Table):
    """Candidates as rows, and a group of columns for each setting, or one for all together."""

    row_title = "Candidate"
    options = Selection()

    def __init__(
        self, trials: pd.DataFrame, metrics: list[str], about: str, per_setting: bool
    ) -> None:
        self.title = about.removesuffix(".")
        self._metrics = [*metrics, _MERIT]
        searches = trials.setting if per_setting else ", ".join(trials.setting.unique())
        named = trials.assign(search=searches, row=trials["head"] + ": " + trials.options)
        by_candidate = named.groupby(["search", "row"], sort=False)
        self._means = by_candidate[[*self._metrics, "chosen"]].mean()

    def groups(self) -> Iterator[Group]:
        for search in self._means.index.unique("search"):
            yield Group(search, [(search, metric) for metric in self._metrics], room=2)

    def header(self, column: tuple[str, str]) -> str:
        _, name = column
        return "Merit" if name == _MERIT else METRICS[name].title + METRICS[name].arrow

    def blocks(self) -> list[Block]:
        rows: Block = defaultdict(dict)
        for (search, row), means in self._means.iterrows():
            for metric in self._metrics:
                figure = Figure("failed") if np.isinf(means[metric]) else self.figure(means[metric])
                is_choice = means.chosen > 0 and metric == _MERIT
                rows[row][search, metric] = figure._replace(rank=int(is_choice))
        return [rows]

    def summary(self, marks: tuple[str, str]) -> str:
        return f"Each head's choice is {marks[0]}."

    def warnings(self) -> Iterator[str]:
        yield "These are validation figures, on which the choice was made."

    def notes(self) -> Iterator[str]:
        yield "Merit is the mean of the metrics in percent, negated where lower is better."
