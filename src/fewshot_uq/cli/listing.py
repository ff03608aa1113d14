"""`fewshot-uq list`: the names that other commands take."""

from collections.abc import Mapping

from tabulate import tabulate

from fewshot_uq.cli.outlines import Outline, outline, step_outlines
from fewshot_uq.config.files import list_configs
from fewshot_uq.config.source import HELD_OUT
from fewshot_uq.data.catalogue import NAMED_SETS
from fewshot_uq.data.readers.registry import FORMS
from fewshot_uq.methods.catalogue import METHODS, list_heads
from fewshot_uq.metrics.catalogue import METRICS


def _table(headings: list[str], rows: list[list[str]]) -> str:
    return tabulate(rows, headings, maxcolwidths=[None, 60, 30][: len(headings)])


def _described(heading: str, outlines: Mapping[str, Outline]) -> str:
    rows = [[name, x.summary, ", ".join(x.options)] for name, x in outlines.items()]
    return _table([heading, "", "Options"], rows)


def _built_in(place: str) -> Outline:
    file, name = place.split(":")
    return outline(f"fewshot_uq.methods.{file}", name)


def _installed(name: str) -> Outline:
    from fewshot_uq.methods.registry import head_class  # late, since it loads torch

    kind = head_class(name)
    return Outline((kind.__doc__ or "").partition("\n")[0], list(kind.model_fields))


def _heads() -> str:
    outlines = {name: _built_in(method.head_at) for name, method in METHODS.items()}
    outlines |= {name: _installed(name) for name in list_heads() if name not in METHODS}
    return _described("Head", outlines)


def _methods() -> str:
    outlines = {name: _built_in(x.network_at) for name, x in METHODS.items() if x.network_at}
    return _described("Network method", outlines)


def _steps() -> str:
    return _described("Step", step_outlines())


def _metrics() -> str:
    return _table(["Metric", ""], [[name, x.title + x.arrow] for name, x in METRICS.items()])


def _data_sets() -> str:
    rows = [[name, known.about] for name, known in NAMED_SETS.items()]
    rows.append([HELD_OUT, "OOD only: the classes outside each episode"])
    return _table(["Data set", ""], rows)


def _forms() -> str:
    return _table(["Form", ""], [[name, form.__doc__ or ""] for name, form in FORMS.items()])


def _configs() -> str:
    rows = [
        [name, path.read_text("utf-8").partition("\n")[0].lstrip("# "), command]
        for command in ("run", "network", "pretrain")
        for name, path in list_configs(command).items()
    ]
    return _table(["Config", "", "Command"], rows)


_TABLES = {
    "heads": _heads,
    "methods": _methods,
    "steps": _steps,
    "metrics": _metrics,
    "datasets": _data_sets,
    "forms": _forms,
    "configs": _configs,
}


def list_command(kind: str | None) -> None:
    kinds = [kind] if kind else list(_TABLES)
    print("\n\n".join(_TABLES[name]() for name in kinds))
