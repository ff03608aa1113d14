"""Opening results folders from Python, which needs no torch."""

from pathlib import Path

from fewshot_uq.report.fewshot.experiments import read_experiments
from fewshot_uq.report.fewshot.results import Results
from fewshot_uq.report.networks.results import NetworkResults
from fewshot_uq.report.networks.rows import network_entries


def load_results(folder: str | Path, *more: str | Path) -> Results:
    """Open results folders: one run, its shards, or several runs to compare."""
    return Results(read_experiments([Path(name).expanduser() for name in (folder, *more)]))


def load_network_results(folder: str | Path, *more: str | Path) -> NetworkResults:
    """Open the folders of whole-network experiments. Seeds of one method are joined."""
    return NetworkResults(network_entries([Path(name).expanduser() for name in (folder, *more)]))
