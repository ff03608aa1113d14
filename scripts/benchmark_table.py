"""Check parity and time the 12-cell table beside the plain PyTorch yardstick, on a CPU or a GPU.

    python scripts/benchmark_table.py REFERENCE [--device cuda]

REFERENCE is a folder laid out as docs/development.md describes. Each time runs from the
features files to a finished results folder. The exit status is 1 if parity fails.
"""

import io
import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from timing import SETTINGS, parser, peak_gigabytes, seconds, show, show_first_result

import fewshot_uq

KEYS = ["head", "n_way", "n_shot"]


def distance_from_parity(reference: Path, data: dict[str, Any]) -> float:
    """The furthest that a mean lies outside the authors' float32-to-float64 interval."""
    found = fewshot_uq.run(**data, episodes_from=reference / "episodes").to_dataframe()
    expected = pd.read_csv(reference / "expected.csv", keep_default_na=False)
    both = expected.merge(found, "left", [*KEYS, "metric", "score"])
    theirs = both[["float32", "float64"]]
    return float(
        (both["mean"] - both["mean"].clip(theirs.min(axis=1), theirs.max(axis=1)))
        .abs()
        .max(skipna=False)
    )


def main() -> int:
    options = parser(__doc__)
    options.add_argument("reference", type=Path)
    options.add_argument("--episodes", type=int, default=10_000)
    options.add_argument("--baseline-episodes", type=int, default=50)
    arguments = options.parse_args()
    reference, device, episodes = arguments.reference, arguments.device, arguments.episodes
    data = {
        "id": reference / "mini-imagenet-test.npz",
        "ood": reference / "cub-novel.npz",
        "device": device,
        "protocol": "paper",
    }

    distance = distance_from_parity(reference, data)  # which also warms everything up
    print(f"Parity: at most {distance:.2f} points outside the authors' interval (0.6 is allowed).")
    show_first_result(data)

    command = [
        sys.executable,
        reference / "baseline.py",
        f"--episodes={arguments.baseline_episodes}",
        f"--device={device}",
    ]
    baseline = (
        pd.read_csv(io.StringIO(subprocess.check_output(command, text=True)))
        .set_index(KEYS)
        .seconds_per_episode
    )
    rows = []
    for n_way, n_shot in SETTINGS:
        for head in ("edl", "iedl"):
            ours = seconds(
                fewshot_uq.run, **data, heads=head, ways=n_way, shots=n_shot, episodes=episodes
            )
            rows.append(
                [f"{n_way}w{n_shot}s {head}", baseline[head, n_way, n_shot] * episodes, ours]
            )
    rows.append(["Sum of the cells", baseline.sum() * episodes, sum(row[2] for row in rows)])
    rows.append(
        [
            "The table as one run",
            baseline.sum() * episodes,
            seconds(fewshot_uq.run, **data, episodes=episodes),
        ]
    )
    header = [f"{episodes:,} episodes", "Yardstick, s", "fewshot-uq, s", "Times as fast"]
    show([[*row, row[1] / row[2]] for row in rows], header, device, 1)
    print(f"Peak memory: {peak_gigabytes():.2f} GB.")
    return 0 if distance <= 0.6 else 1


if __name__ == "__main__":
    sys.exit(main())
