"""Time MAML beside learn2learn's, on its Conv-4 at 84 px, 5-way 1-shot, one thread.

    python scripts/benchmark_maml.py [--device cuda]

Both start from the same weights, and normalise the queries by their own batch unless a row says
otherwise. Run scripts/install_learn2learn.py first.
"""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from timing import parser, seconds, show
from torch.nn.functional import cross_entropy

from fewshot_uq.backbones.families import from_family
from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.methods.base import Task
from fewshot_uq.methods.maml import MAML
from fewshot_uq.pretraining.objectives import MetaLearning
from fewshot_uq.runtime.devices import keep_freed_memory
from fewshot_uq.sampling.learn2learn import import_learn2learn
from fewshot_uq.sampling.sampler import Layout
from fewshot_uq.training.processes import ALONE

WAYS, QUERIES, EPISODES, RATE = 5, 15, 1, 0.01


def milliseconds(function: Callable[[], object], repeats: int, device: torch.device) -> float:
    """An episode, at best."""

    def to_the_end() -> None:
        function()
        torch.get_device_module(device).synchronize()

    return 1000 * min(seconds(to_the_end) for _ in range(repeats)) / EPISODES


def compared(steps: int, repeats: int, device: torch.device) -> list[list[Any]]:
    l2l = import_learn2learn()
    theirs = l2l.algorithms.MAML(l2l.vision.models.MiniImagenetCNN(WAYS), RATE)
    with tempfile.TemporaryDirectory() as folder:
        torch.save(theirs.state_dict(), file := Path(folder, "model.pt"))
        ours: Any = from_family(BackboneSpec(model="conv4", checkpoint=file)).module
    ours.inner = ours.inner._replace(steps=steps, rate=RATE)
    ours.eval().to(device, memory_format=torch.channels_last)
    theirs.to(device)
    images = torch.rand(EPISODES, WAYS, 1 + QUERIES, 3, 84, 84, device=device)
    support, query = (part.flatten(1, 2).contiguous() for part in images.split([1, QUERIES], 2))
    labels = torch.arange(WAYS, device=device)

    def learn2learn(trains: bool, first_order: bool) -> None:
        for shown, asked in zip(support, query, strict=True):
            learner = theirs.clone(first_order=first_order)
            for _ in range(steps):
                learner.adapt(cross_entropy(learner(shown), labels))
            with torch.set_grad_enabled(trains):
                loss = cross_entropy(learner(asked), labels.repeat_interleave(QUERIES))
            if trains:
                loss.backward()

    @torch.no_grad()
    def test(statistics: str) -> None:
        MAML(statistics=statistics).fit(Task(support, labels, WAYS, backbone=ours))(query)

    def train(first_order: bool, statistics: str = "queries") -> None:
        options = {"first_order": first_order, "statistics": statistics, "queries": QUERIES}
        config = PretrainConfig(id="none", network="conv4", objective="maml", **options)
        layout = Layout("none", np.arange(WAYS).repeat(1 + QUERIES), tuple("abcde"))
        objective = MetaLearning(ours, 0, config, layout, ALONE).to(device)
        ours.classifier.load_state_dict(theirs.module.classifier.state_dict())
        objective(images.flatten(0, 2), labels).backward()

    work = {
        "Test": (lambda: learn2learn(False, True), lambda: test("queries")),
        "Test, support statistics": (lambda: learn2learn(False, True), lambda: test("support")),
        "Meta-training": (lambda: learn2learn(True, False), lambda: train(False)),
        "The same, support statistics": (
            lambda: learn2learn(True, False),
            lambda: train(False, "support"),
        ),
        "First-order": (lambda: learn2learn(True, True), lambda: train(True)),
    }
    rows = []
    for name, functions in work.items():
        slow, quick = (milliseconds(function, repeats, device) for function in functions)
        rows.append([name, steps, slow, quick, slow / quick])
    return rows


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--repeats", type=int, default=5)
    arguments = options.parse_args()
    device = torch.device(arguments.device)
    torch.set_num_threads(1)
    keep_freed_memory()  # for both
    rows = [row for steps in (1, 5) for row in compared(steps, arguments.repeats, device)]
    show(rows, ["", "Steps", "learn2learn, ms", "maml, ms", "Ratio"], arguments.device, 1)


if __name__ == "__main__":
    main()
