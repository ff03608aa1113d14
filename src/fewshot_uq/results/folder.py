"""Claiming a results folder for a run, and closing it with a summary."""

import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fewshot_uq.config.options import Options
from fewshot_uq.results import store
from fewshot_uq.results.pieces import Cell, missing_episodes
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.results.store import EPISODES, locked
from fewshot_uq.results.summary import summarise
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import write_text
from fewshot_uq.runtime.outputs import DISJOINT_FOLDER
from fewshot_uq.runtime.progress import log


def refuse_other_experiment(folder: Path, differences: Iterable[str]) -> None:
    if found := list(differences):
        raise InputError(
            f"{folder} holds a different experiment: {'; '.join(found[:4])}. "
            "Choose another --out, or continue it from its config.yaml."
        )


@contextmanager
def claimed(
    folder: Path, provenance: Provenance, config: Options, unchanged: Collection[Cell] = ()
) -> Iterator[None]:
    """Record a run in the folder, and summarise the folder at the end.

    The plug-ins of `unchanged` cells have been shown to give what is stored, whatever they sign.
    """
    whole = provenance
    with locked(folder):
        store.check_usable(folder, EPISODES)
        if stored := Provenance.read(folder / EPISODES.record):
            for cell in unchanged:
                stored.planned[cell].signature = None
            refuse_other_experiment(folder, stored.differences(provenance))
            if any(stored.counts.get(cell, 0) > n for cell, n in provenance.counts.items()):
                log.info("%s keeps its further episodes, but will now show only these.", folder)
            whole = stored.merged(provenance)
        whole.save(folder, config)
    try:
        yield
    except OSError:
        raise  # the same command can succeed later
    except Exception:
        _withdraw(folder, provenance.counts)
        raise
    _write_summary(folder)


def _withdraw(folder: Path, cells: Iterable[Cell]) -> None:
    """After a failure, forget those cells that have nothing stored, so that they block nothing."""
    with locked(folder):
        stored = Provenance.of(folder)
        empty = {cell for cell in cells if not any(cell.folder_in(folder).glob("*.npz"))}
        for cell in empty:
            shutil.rmtree(cell.folder_in(folder / DISJOINT_FOLDER), ignore_errors=True)
        stored.without(empty).save(folder)


def record(
    folder: Path, cell: Cell, engines: Collection[str] = (), steps: Collection[str] = ()
) -> None:
    """What has become known of a cell."""
    with locked(folder):
        stored = Provenance.of(folder)
        planned = stored.planned.get(cell)
        if planned and (set(engines) - set(planned.engines) or steps):
            planned.engines = sorted({*planned.engines, *engines})
            planned.steps = planned.steps or list(steps)
            stored.save(folder)


def _write_summary(folder: Path) -> None:
    """Summarise the folder's finished cells, if it has any."""
    with locked(folder):
        provenance = Provenance.of(folder)
        counts = provenance.counts.items()
        finished = {cell: n for cell, n in counts if not missing_episodes([folder], cell, n).any()}
        if finished:
            write_text(
                folder / store.SUMMARY_NAME, store.as_csv(summarise([folder], provenance, finished))
            )
