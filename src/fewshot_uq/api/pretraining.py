"""Pretraining a backbone from Python."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.pretraining.runner import run_pretraining
from fewshot_uq.report.figures import drawn, save_figures
from fewshot_uq.report.figures.learning import learning_curves
from fewshot_uq.report.figures.style import Plot
from fewshot_uq.runtime.outputs import FIGURES_FOLDER
from fewshot_uq.training.history import Epoch


def pretrain(config: str | Path | None = None, *, out: str | Path, **settings: Any) -> Path:
    """Train a backbone on base classes. Returns its folder, which `backbone=` takes.

    `settings` override `config`, a file or a ready config: `fewshot-uq pretrain --help` lists
    them. What `out` already holds is continued. Raises `InputError` for a mistake in the settings
    or the data, and when the loss diverges.
    """
    checked = PretrainConfig.load(config, settings)
    folder = Path(out).expanduser().absolute()
    title = f"{checked.network} on {checked.id.label}"

    def plots(history: list[Epoch]) -> Iterator[Plot]:
        about = "Few-shot error on the validation classes, marked at the epoch that is kept."
        figure = learning_curves(title, {checked.objective: [history]}, "accuracy")
        yield Plot("learning", f"{title}. {about}", figure)

    def draw(history: list[Epoch]) -> None:
        save_figures(drawn(plots(history)), folder / FIGURES_FOLDER)

    run_pretraining(checked, folder, draw)
    return folder
