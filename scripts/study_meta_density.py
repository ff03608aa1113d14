"""`meta-density` against its rivals in every cell, and how long it takes.

    python scripts/study_meta_density.py FOLDER...

Each folder is one backbone's, and holds base.npz, val.npz, test.npz and cub.npz from `extract`.
Times are of the processor, summed over threads.
"""

import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd
from timing import parser, prepared, show

import fewshot_uq
from fewshot_uq.fewshot.stream import Batch, finished_pieces

OURS = "meta-density"
SIMPLESHOT = {"head": "protonet", "transform": "base-center-unit", "name": "SimpleShot"}
RIVALS = ["iedl", "softmax", "prototype", "density", "density-auto", SIMPLESHOT]
LATER_RIVALS = ["metaqda", "gp", "mahalanobis"]
COLUMNS = {
    "Acc.": ("accuracy", ""),
    "Conf.": ("conf_aupr", ""),
    "CUB": ("ood_aupr", "cub"),
    "Held-out": ("ood_aupr", "held-out"),
}


def sources(folder: Path) -> dict[str, Any]:
    files = {"id": "test", "base": "base", "calibration": "val"}
    cub = {"source": folder / "cub.npz", "classes": "all", "name": "cub"}
    return {key: f"{folder / x}.npz@all" for key, x in files.items()} | {"ood": [cub, "held-out"]}


def costs(settings: dict[str, Any]) -> str:
    start = time.process_time()
    fitting, sets, workers = prepared(settings | {"heads": ["iedl", OURS]})
    learning = time.process_time() - start

    def fitting_time(head: str, episodes: Any) -> float:
        start = time.process_time()
        list(finished_pieces(fitting, [Batch.whole(episodes, [head])], workers))
        return time.process_time() - start

    ratios = [
        min(fitting_time(OURS, x) for _ in range(2))
        / min(fitting_time("iedl", x) for _ in range(2))
        for x in sets
    ]
    return f"It learns in {learning:.0f} s, then takes at most {max(ratios):.1f} times iedl's time."


def leads(frame: pd.DataFrame) -> Iterator[list[Any]]:
    """Over the best of `RIVALS`; then any later rival that is ahead of it."""
    for (n_way, n_shot), cells in frame.groupby(["n_way", "n_shot"]):
        means = cells.set_index(["metric", "ood", "head"])["mean"].sort_index()
        row, ahead = [f"{n_way}w{n_shot}s"], []
        for title, key in COLUMNS.items():
            own = means[key]
            row.append(own[OURS] - own.drop([OURS, *LATER_RIVALS]).max())
            if own[best := own[LATER_RIVALS].idxmax()] > own[OURS]:
                ahead.append(f"{best} {own[best] - own[OURS]:.1f} ({title})")
        yield [*row, means["pooled_ece", "", OURS], ", ".join(ahead)]


def main() -> None:
    options = parser(__doc__)
    options.add_argument("folders", nargs="+", type=Path)
    options.add_argument("--episodes", type=int, default=500)
    arguments = options.parse_args()
    for folder in arguments.folders:
        settings = sources(folder) | {"episodes": arguments.episodes, "device": arguments.device}
        with tempfile.TemporaryDirectory() as empty:
            os.environ["FEWSHOT_UQ_CACHE"] = empty
            print(f"## {folder.name}\n\n{costs(settings | {'episodes': 100})}\n")
            results = fewshot_uq.run(**settings, heads=[OURS, *RIVALS, *LATER_RIVALS])
        rows = list(leads(results.to_dataframe().query("headline or metric == 'pooled_ece'")))
        rows.append(["Mean", *pd.DataFrame(rows).iloc[:, 1:-1].mean(), ""])
        show(rows, ["Setting", *COLUMNS, "ECE", "Ahead of it"], arguments.device, 1)


if __name__ == "__main__":
    main()
