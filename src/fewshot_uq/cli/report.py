"""`fewshot-uq report`: from results folders to a table, a page or figures."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import fewshot_uq
from fewshot_uq.report.results import Report
from fewshot_uq.report.written import is_our_report
from fewshot_uq.results.store import EPISODES, NETWORKS, as_csv, kind_of
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import write_text

_FORMAT_OF_SUFFIX = {".md": "markdown", ".tex": "latex", ".csv": "csv", ".html": "html"}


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
