"""Running a whole-network experiment from Python."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.config.specs import MethodSpec
from fewshot_uq.networks.runner import run_experiment
from fewshot_uq.networks.trained import TrainedNetwork
from fewshot_uq.report.names import require_known, stored_name
from fewshot_uq.report.networks.results import NetworkResults
from fewshot_uq.report.networks.rows import network_entries
from fewshot_uq.results.store import SUMMARY_NAME, locked
from fewshot_uq.runtime.devices import choose_device
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import write_text
from fewshot_uq.runtime.outputs import FIGURES_FOLDER
from fewshot_uq.runtime.plugins import forget_plugins


def _summarise(folder: Path) -> NetworkResults:
    """Write `summary.csv` and the figures of every finished method."""
    from fewshot_uq.report.figures import save_figures  # late, since it loads matplotlib

    with locked(folder):
        # Any that are unfinished have just been entered by another process.
        entries = [replace(x, planned=set()) for x in network_entries([folder]) if x.trained]
        results = NetworkResults(entries)
        write_text(folder / SUMMARY_NAME, results.table("csv"))
        save_figures(results._some_drawn({}), folder / FIGURES_FOLDER, drops_others=True)
    return results


def run_network(
    config: str | Path | None = None, *, out: str | Path, **settings: Any
) -> NetworkResults:
    """Train and test whole networks. `settings` override `config`, a file or a ready config.

    They are the keys of a config: `fewshot-uq network --help` lists them. What `out` already
    holds is kept or continued. Raises `InputError` for a mistake in the settings or the data,
    and when a loss diverges.
    """
    folder = Path(out).expanduser().absolute()
    forget_plugins()
    run_experiment(NetworkConfig.load(config, settings), folder)
    return _summarise(folder)


def _only(asked: str | None, known: list[str], what: str) -> str:
    known = list(dict.fromkeys(known))
    if asked is None and len(known) > 1:
        raise InputError(f"Say which {what} to load: {listed(map(repr, known), 20)}.")
    require_known([asked or known[0]], known, what)
    return asked or known[0]


def load_network(
    folder: str | Path,
    method: Any = None,
    *,
    seed: int | None = None,
    data: str | None = None,
    network: str | None = None,
    device: str = "auto",
) -> TrainedNetwork:
    """One trained network of a folder, by default the first seed's.

    `method` and `data` are names from `summary.csv`, and needed only where there are several.
    `network` is `model.py:factory`, if it was trained with one.
    """
    rows = [row for row in network_entries([Path(folder).expanduser()]) if row.trained]
    if not rows:
        raise InputError(f"{folder} has no finished network. Repeat the experiment's command.")
    labels = [row.label for row in rows]
    method = _only(method and stored_name(method, labels, MethodSpec), labels, "method")
    by_data = {row.plan.data: row for row in rows if row.label == method}
    row = by_data[_only(data, list(by_data), "data")]
    require_known([seed := min(row.trained) if seed is None else seed], row.trained, "seed")
    place = row.trained[seed].folder
    return TrainedNetwork._open(place, row.plan, row.data, network, choose_device(device))
