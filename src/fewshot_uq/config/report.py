"""What a report shows. An empty selection means everything."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveInt, model_validator

from fewshot_uq.config.options import LIST, Options, Text, option
from fewshot_uq.config.shift import Shifts
from fewshot_uq.config.source import Source, as_sources

Interval = Literal["episodes", "groups", "disjoint", "draws"]
Format = Literal["terminal", "markdown", "latex", "csv", "html"]
LAYOUT, WORDING, SELECTION = "layout", "wording", "selection"

# Each is a name in the results, or whatever the run was given in its place.
_Named = Annotated[tuple[Any, ...], LIST]
_WholeNamed = Annotated[tuple[Any, ...], BeforeValidator(as_sources)]  # a comma belongs to the name


def _as_renames(value: Any) -> Any:
    """A mapping as pairs. Text is split later, when the stored names are known."""
    if isinstance(value, dict):
        return list(value.items())
    return [value] if isinstance(value, str) else value


def _none_as_source(value: Any) -> Any:
    """So that it is not taken for a mistyped corruption."""
    items = as_sources(value)
    return [Source(source=x) if isinstance(x, str) and x == "none" else x for x in items]


def _fit_for_latex(label: str) -> str:
    if not re.fullmatch(r"[-+\w:./ ]+", label):
        raise ValueError("a label may hold letters, digits, spaces and - + _ : . /")
    return label


class Selection(Options):
    metrics: Annotated[tuple[str, ...], LIST] = option(
        "(default: accuracy,conf_aupr,ood_aupr)", (), "METRIC[:SCORE],...", LAYOUT
    )
    published: bool | None = option("add the papers' figures (default: as run)", group=LAYOUT)
    quoted: _WholeNamed = option(
        "CSV of papers' head,n_way,n_shot,metric,mean,ci95", (), "FILE", LAYOUT, repeats=True
    )
    decimals: Annotated[int, Field(ge=0, le=6)] = option("after the point", 2, "COUNT", LAYOUT)
    wrap: PositiveInt | None = option(
        "the most columns side by side; 6 suits a one-column paper", None, "COUNT", LAYOUT
    )
    figure: Annotated[tuple[str, ...], LIST] = option(
        "draw only these kinds, such as shots,roc", (), "KIND,...", LAYOUT
    )
    rename: Annotated[tuple[str | tuple[Any, Text], ...], BeforeValidator(_as_renames)] = option(
        "a head, backbone or data set: iedl=Ours", (), "NAME=TITLE", WORDING, repeats=True
    )
    caption: Text | None = option("in place of ours; warnings stay", None, "TEXT", WORDING)
    label: Annotated[Text, AfterValidator(_fit_for_latex)] | None = option(
        "for \\ref; further tables get -2, -3, ...", None, "KEY", WORDING
    )
    notes: bool = option("explain the metrics and data under each table", True, group=WORDING)
    ood: _WholeNamed = option("repeat for several", (), "NAME", SELECTION, repeats=True)
    shift: Annotated[Shifts, BeforeValidator(_none_as_source)] = option(
        "as in run, or none", (), "SHIFT", SELECTION, repeats=True
    )


class EpisodeSelection(Selection):
    rows: Literal["head", "backbone", "ood"] = option("what a row is", "head", group=LAYOUT)
    columns: Annotated[tuple[Literal["dataset", "backbone"], ...], LIST] = option(
        "dataset, backbone or both: side by side in one table", (), "WHAT,...", LAYOUT
    )
    mean_over: Annotated[tuple[Literal["run", "ood", "dataset", "shift"], ...], LIST] = option(
        "run: one row for several seeds; ood, dataset, shift: an Average", (), "WHAT,...", LAYOUT
    )
    by_class: bool = option("each class's accuracy and confusions", False, group=LAYOUT)
    sweeps: bool | None = option(
        "give a sweep its own table (default: unless --heads names its members)", group=LAYOUT
    )
    baseline: Any = option("for Δ rows, or none (default: edl or the first)", None, "ROW", LAYOUT)
    interval: Interval | None = option(
        "what the ± covers (default: groups where episodes share a solver run, else episodes)",
        group=LAYOUT,
    )
    heads: _Named = option("in this order", (), "HEAD,...", SELECTION)
    backbone: _WholeNamed = option("repeat for several", (), "NAME", SELECTION, repeats=True)
    ways: Annotated[tuple[int, ...], LIST] = option("classes an episode", (), "N,...", SELECTION)
    shots: Annotated[tuple[int, ...], LIST] = option("images a class", (), "K,...", SELECTION)

    @model_validator(mode="after")
    def _by_class_stands_alone(self) -> Self:
        others = "metrics", "quoted", "mean_over", "columns", "baseline", "interval", "shift"
        if self.by_class and (given := [key for key in others if getattr(self, key)]):
            raise ValueError(f"--by-class lists single cells, without {given[0]}. Drop one.")
        if self.by_class and self.rows != "head":
            raise ValueError("--by-class has classes as rows. Drop --rows.")
        return self


class NetworkSelection(Selection):
    methods: _Named = option("of whole networks, in this order", (), "METHOD,...", SELECTION)
