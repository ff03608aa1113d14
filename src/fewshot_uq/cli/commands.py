"""What each command does with its arguments."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from tabulate import tabulate

import fewshot_uq
from fewshot_uq.api.tuning import trials_folder
from fewshot_uq.cli.flags import as_settings
from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.files import list_configs
from fewshot_uq.config.options import Options
from fewshot_uq.config.source import HELD_OUT
from fewshot_uq.data.named import NAMED_SETS
from fewshot_uq.data.readers.registry import FORMS
from fewshot_uq.fewshot.exports import export_episodes
from fewshot_uq.methods.registry import METHODS, head_class, list_heads
from fewshot_uq.report.results import Report
from fewshot_uq.report.written import is_our_report
from fewshot_uq.results.store import EPISODES, NETWORKS, as_csv, kind_of
from fewshot_uq.runtime.devices import keep_freed_memory
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import write_text
from fewshot_uq.steps import step_classes

_FORMAT_OF_SUFFIX = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".html": "html"}


def run_command(config: str | None, out: Path, **flags: Any) -> None:
    results = fewshot_uq.run(config, out=out, **as_settings(config, flags))
    if "shard" in flags:
        print(f"Shard {flags['shard']} is in {out}. To join the shards: fewshot-uq report DIR...")
    else:
        print(f"\n{results.table()}\nResults are in {out}.")


def network_command(config: str | None, out: Path, **flags: Any) -> None:
    keep_freed_memory()
    results = fewshot_uq.run_network(config, out=out, **as_settings(config, flags))
    print(f"\n{results.table()}\nResults and figures are in {out}.")


def pretrain_command(config: str | None, out: Path, **flags: Any) -> None:
    keep_freed_memory()
    fewshot_uq.pretrain(config, out=out, **flags)


def _open_results(folders: list[str], flags: Collection[str]) -> Report:
    are_networks = {kind_of(Path(name).expanduser()) for name in folders} - {None} == {NETWORKS}
    kind = NETWORKS if are_networks else EPISODES
    results = getattr(fewshot_uq, kind.loader)(*folders)
    known = list(results._selection_model.model_fields)
    if not are_networks:
        known.append("differences")
    if foreign := [flag for flag in flags if flag not in known]:
        raise InputError(f"--{foreign[0]} does not apply to {kind.title} results.")
    return results


def report_command(
    folders: list[str],
    format: Any = None,
    out: Path | None = None,
    figures: Path | None = None,
    differences: bool = False,
    **selection: Any,
) -> None:
    results = _open_results(folders, [*selection, "differences"] if differences else selection)
    format = format or _FORMAT_OF_SUFFIX.get(out.suffix.casefold() if out else "")
    if out and format is None and out.suffix.casefold() not in ("", ".txt"):
        raise InputError(f"{out} does not end in {listed(_FORMAT_OF_SUFFIX)}, .txt. Set --format.")
    if differences and format not in (None, "csv"):
        raise InputError("--differences writes CSV. The other formats show them as Δ rows.")
    if out and kind_of(out.parent) and out.name in (*EPISODES.names, *NETWORKS.names):
        raise InputError(f"{out} belongs to a results folder. Choose another --out.")
    if out and out.exists() and not is_our_report(out):
        raise InputError(f"{out} exists, and is not a report of ours. Choose another --out.")
    if "figure" in selection and not figures and format != "html":
        raise InputError("--figure chooses among the figures. Say where they go: --figures DIR.")
    if differences and isinstance(results, fewshot_uq.Results):
        text = as_csv(results.differences(**selection), "%.6g")
    else:
        text = results.table(format or "terminal", **selection)
    if figures:
        results.save_figures(figures, **selection)
    if out:
        write_text(out, text)
    else:
        print(text, end="")


def tune_command(config: str | None, out: Path, **flags: Any) -> None:
    print(f"\n{fewshot_uq.tune(config, out=out, **as_settings(config, flags))}")
    print(f"Every trial is in {trials_folder(out)}. To test: fewshot-uq run {out} --out DIR")


def predict_command(**flags: Any) -> None:
    from fewshot_uq.cli.predict import predict  # late, since it loads scikit-learn

    print(predict(**as_settings(None, flags)))


def extract_command(source: str, out: Path, **flags: Any) -> None:
    features, _ = fewshot_uq.extract(source, out=out, **as_settings(None, flags))
    print(f"Wrote {len(features):,} x {features.shape[1]} features to {out}.")


def episodes_command(config: str | None, out: Path, **flags: Any) -> None:
    for path, fingerprints in export_episodes(Config.load(config, flags), out).items():
        print(path, *(f"{key}={value}" for key, value in fingerprints.items()))


def _described(kinds: Mapping[str, type[Options] | None]) -> list[list[str]]:
    return [
        [name, (kind.__doc__ or "").partition("\n")[0], ", ".join(kind.model_fields)]
        for name, kind in kinds.items()
        if kind
    ]


def list_command(kind: str | None) -> None:
    heads = _described({name: head_class(name) for name in list_heads()})
    methods = _described({name: method.network for name, method in METHODS.items()})
    data_sets = [[name, known.about] for name, known in NAMED_SETS.items()]
    data_sets.append([HELD_OUT, "OOD only: the classes outside each episode"])
    configs = [
        [name, path.read_text("utf-8").partition("\n")[0].lstrip("# "), command]
        for command in ("run", "network", "pretrain")
        for name, path in list_configs(command).items()
    ]
    tables = {
        "heads": (["Head", "", "Options"], heads),
        "methods": (["Network method", "", "Options"], methods),
        "steps": (["Step", "", "Options"], _described(step_classes())),
        "datasets": (["Data set", ""], data_sets),
        "forms": (["Form", ""], [[name, form.__doc__ or ""] for name, form in FORMS.items()]),
        "configs": (["Config", "", "Command"], configs),
    }
    shown = [tables[kind]] if kind else tables.values()
    texts = (tabulate(rows, top, maxcolwidths=[None, 60, 30][: len(top)]) for top, rows in shown)
    print("\n\n".join(texts))
