"""Running a few-shot benchmark from Python."""

import shutil
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_uq.config.fewshot import Config
from fewshot_uq.data.objects import Extracted
from fewshot_uq.fewshot.exports import export_features
from fewshot_uq.fewshot.runner import run_benchmark
from fewshot_uq.report.fewshot.experiments import read_experiments
from fewshot_uq.report.fewshot.results import Results
from fewshot_uq.results.provenance import Provenance, planned_cells
from fewshot_uq.results.shards import WHOLE, Shard
from fewshot_uq.results.store import EPISODES, check_usable
from fewshot_uq.runtime.executors import Workers, open_executor
from fewshot_uq.runtime.outputs import refuse_writing_into
from fewshot_uq.runtime.plugins import forget_plugins


def _with_protocol_of(folder: Path, config: Config) -> Config:
    """A folder keeps the protocol that it ran under, unless another is named."""
    stored = Provenance.read(folder / EPISODES.record)
    if stored is None or "protocol" in config.model_fields_set:
        return config
    return config.model_copy(update={"protocol": stored.experiment.protocol})


def run(
    config: str | Path | None = None,
    *,
    out: str | Path | None = None,
    shard: str | None = None,
    ray: str | None = None,
    **settings: Any,
) -> Results:
    """Run a benchmark. `settings` override `config`, a YAML file or a ready config's name.

    They are the keys of a config: `fewshot-uq run --help` lists them. Without `out`, the results
    folder is temporary and lasts as long as the object returned. `shard` is "I/N", and `ray` the
    address of a Ray cluster. Raises `InputError` for a mistake in the settings or the data.
    """
    forget_plugins()
    checked = Config.load(config, settings)
    share = Shard.parse(shard) if shard else WHOLE
    with ExitStack() as cleanup:
        if out is None:
            out = tempfile.mkdtemp(prefix="fewshot-uq-")
            cleanup.callback(shutil.rmtree, out, ignore_errors=True)
        folder = Path(out).expanduser().absolute()
        check_usable(folder, EPISODES)
        refuse_writing_into(folder, checked.input_paths())
        checked = _with_protocol_of(folder, checked)
        with open_executor(ray) as executor:
            workers = Workers(executor, executor.device(checked.device, checked.precision))
            provenance = run_benchmark(checked, folder, share, workers)
        (experiment,) = read_experiments([folder])
        experiment.provenance.cells = planned_cells(provenance.counts, experiment.provenance.cells)
        results = Results([experiment])
        weakref.finalize(results, cleanup.pop_all().close)
    return results


def extract(
    source: Any, *, out: str | Path | None = None, match: Any = None, **settings: Any
) -> tuple[np.ndarray, np.ndarray]:
    """A backbone's features (n, width) of a source's images, and each one's class name (n,).

    `run` takes the pair as a source, and then knows its backbone. `out` is an `.npz` file to
    write. `match` is a source to whose resolution the images are brought down, as OOD data's are.
    `settings` are the keys of a config that choose and prepare the backbone.
    """
    config = Config.load(None, settings | {"id": source, "ood": match})
    pool = export_features(config, Path(out).expanduser() if out else None)
    return Extracted.of(pool, config.id.label)
