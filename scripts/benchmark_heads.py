"""Time every head, and `prototype` beside easyfsl's evaluation loop if that is installed.

    python scripts/benchmark_heads.py ID.npz OOD.npz VALIDATION.npz BASE.npz

Times are milliseconds an episode, from row numbers to metrics.
"""

import importlib.util
from dataclasses import replace
from operator import le
from unittest import mock

import numpy as np
import torch
from timing import SETTINGS, parser, prepared, seconds, show

from fewshot_uq.fewshot.stream import Batch, finished_pieces
from fewshot_uq.methods.base import Needs
from fewshot_uq.methods.catalogue import METHODS
from fewshot_uq.sampling.episode_set import EpisodeSet


def easyfsl_seconds(features: torch.Tensor, episodes: EpisodeSet, device: str) -> float:
    """Its cosine-to-the-mean classifier on the same features. It computes accuracy alone."""
    from easyfsl.datasets import FeaturesDataset
    from easyfsl.methods import SimpleShot
    from easyfsl.samplers import TaskSampler
    from easyfsl.utils import evaluate

    labels = episodes.inside.labels.tolist()
    dataset = FeaturesDataset(labels, features[: len(labels)], list(episodes.inside.classes))
    # It passes torch's Sampler an argument that newer versions no longer take.
    with mock.patch.object(
        torch.utils.data.Sampler, "__init__", lambda *_, **__: None, create=True
    ):
        sampler = TaskSampler(dataset, *episodes.setting, episodes.count)
    loader = torch.utils.data.DataLoader(
        dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn
    )
    return seconds(evaluate, SimpleShot(), loader, device, use_tqdm=False)


def main() -> None:
    options = parser(__doc__)
    for name in ("id", "ood", "outliers", "base"):
        options.add_argument(name)
    options.add_argument("--episodes", type=int, default=300)
    settings = vars(options.parse_args())
    on_features = Needs(outliers=True, base=True, calibration=True)
    names = [x for x, method in METHODS.items() if all(map(le, method.head().needs, on_features))]
    more = {"heads": names, "calibration": settings["outliers"], "protocol": "paper"}
    fitting, sets, workers = prepared(settings | more)

    def head_seconds(name: str, episodes: EpisodeSet) -> float:
        if not fitting.heads[name, episodes.setting.name].head.needs.outliers:
            episodes = replace(episodes, outliers=None)
        return seconds(list, finished_pieces(fitting, [Batch.whole(episodes, [name])], workers))

    times = {}
    for name in names:
        for episodes in sets:
            head_seconds(name, replace(episodes, count=10))  # compiles
        times[name] = np.array([head_seconds(name, episodes) for episodes in sets])
    if importlib.util.find_spec("easyfsl"):
        times["easyfsl's SimpleShot"] = np.array(
            [easyfsl_seconds(fitting.tasks.features, x, settings["device"]) for x in sets]
        )
    rows = [
        [name, *(1000 * x / settings["episodes"]), (x / times["iedl"]).max()]
        for name, x in times.items()
    ]
    show(
        rows, ["Head", *(f"{n}w{k}s" for n, k in SETTINGS), "Most times iedl's"], settings["device"]
    )


if __name__ == "__main__":
    main()
