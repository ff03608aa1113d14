"""Time and peak memory of I-EDL as episodes, width, episode size and the pool grow.

    python scripts/benchmark_scale.py

The features are synthetic clusters. Each case runs in a process of its own.
"""

import multiprocessing
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from timing import parser, peak_gigabytes, seconds, show

from fewshot_uq import run

# (classes, images a class, width), ways, shots, episodes
CASES = [
    ((20, 600, 512), 5, 5, 10_000),
    ((20, 600, 512), 5, 5, 100_000),
    ((20, 600, 2048), 5, 5, 10_000),
    ((160, 1250, 512), 5, 5, 10_000),
    ((100, 120, 512), 10, 20, 1000),
    ((100, 120, 2048), 10, 20, 1000),
    ((100, 120, 512), 50, 20, 40),
]


def write_pool(path: Path, classes: int, size: int, width: int, seed: int) -> None:
    rng, labels = np.random.default_rng(seed), np.repeat(np.arange(classes), size)
    rows = rng.standard_normal((len(labels), width), np.float32)
    rows += 0.25 * rng.standard_normal((classes, width), np.float32)[labels]
    np.savez(path, features=rows.clip(min=0), labels=labels)


def measure(settings: dict[str, Any]) -> tuple[float, float]:
    return seconds(run, **settings), peak_gigabytes()


def main() -> None:
    device, rows = parser(__doc__).parse_args().device, []
    # A fresh process for each task, since a process's peak memory never falls.
    with (
        tempfile.TemporaryDirectory() as folder,
        multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool,
    ):
        data = {
            "id": Path(folder, "id.npz"),
            "ood": Path(folder, "ood.npz"),
            "heads": "iedl",
            "protocol": "paper",
            "device": device,
        }
        for (classes, size, width), n_way, n_shot, episodes in CASES:
            pool.starmap(
                write_pool,
                [(data["id"], classes, size, width, 0), (data["ood"], 50, 60, width, 1)],
                2,
            )
            settings = data | {"ways": n_way, "shots": n_shot, "episodes": episodes}
            if not rows:
                pool.apply(measure, [settings | {"episodes": 10}])  # compiles
            rows.append(
                [
                    classes * size,
                    width,
                    f"{n_way}w{n_shot}s",
                    episodes,
                    *pool.apply(measure, [settings]),
                ]
            )
    show(rows, ["Pool", "Width", "Setting", "Episodes", "Seconds", "Peak GB"], device)


if __name__ == "__main__":
    main()
