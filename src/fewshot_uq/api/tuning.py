"""Tuning heads from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.files import config_text
from fewshot_uq.config.options import as_list
from fewshot_uq.fewshot.trials import TRIALS_NAME
from fewshot_uq.fewshot.tuning import Outcome, search_options
from fewshot_uq.report.page import html_tables
from fewshot_uq.report.text import terminal_table
from fewshot_uq.report.trials import TrialsTable
from fewshot_uq.results.store import as_csv
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import write_text
from fewshot_uq.runtime.outputs import refuse_writing_into
from fewshot_uq.runtime.plugins import forget_plugins
from fewshot_uq.runtime.progress import log

_TABLE_NAME = "trials.csv"


class Tuning:
    """What `tune` found. It prints as a table of what was tried and chosen."""

    def __init__(self, outcome: Outcome, per_setting: bool) -> None:
        self._outcome = outcome
        self._per_setting = per_setting

    @property
    def heads(self) -> list[Any]:
        """With the chosen options, as `run` takes them."""
        return [
            spec.model_dump(exclude_none=True) | ({"head": spec.code} if spec.code else {})
            for spec in self._outcome.config.heads
        ]

    @property
    def trials(self) -> pd.DataFrame:
        """One row for each candidate, backbone and setting, with every metric in percent."""
        return pd.DataFrame(self._outcome.trials)

    def _table(self) -> TrialsTable:
        outcome = self._outcome
        return TrialsTable(self.trials, outcome.metrics, outcome.about, self._per_setting)

    def __str__(self) -> str:
        return terminal_table(self._table()) + "\n"

    def _repr_html_(self) -> str:
        return html_tables([self._table()])


def trials_folder(config_path: Path) -> Path:
    return config_path.with_name(f"{config_path.stem}.trials")


def _space(search: Mapping[str, Any] | str | Sequence[str]) -> dict[str, list[Any]]:
    """From a mapping, or from texts such as `lambda1=0.01,0.1`."""
    texts = [search] if isinstance(search, str) else search
    pairs = texts.items() if isinstance(texts, Mapping) else (x.partition("=")[::2] for x in texts)
    space: dict[str, list[Any]] = {}
    for option, given in pairs:
        if not (values := as_list(given.replace("|", ",") if isinstance(given, str) else given)):
            raise InputError(f"--search {option}: give it values, as in OPTION=A,B.")
        space.setdefault(option.strip(), []).extend(values)
    return space


def _write_config(outcome: Outcome, path: Path) -> None:
    config = outcome.config
    text = f"# {ascii(outcome.about)[1:-1]}\n{config_text(config, outcome.left_out)}"
    if path.exists() and path.read_bytes() != text.encode():
        raise InputError(
            f"{path} exists, and differs from this search's result. Delete or move it, and repeat "
            "the command: the trials are kept."
        )
    write_text(path, text)
    objects = [spec.code for spec in config.heads] + [x.data for x in (config.id, *config.ood)]
    if any(x is not None for x in [*objects, *(spec.module for spec in config.backbone or ())]):
        log.warning("%s cannot hold Python objects. Give them to run again, beside it.", path)


def _check_writable(path: Path, *configs: Config) -> None:
    refuse_writing_into(path, [given for config in configs for given in config.input_paths()])
    folder = trials_folder(path)
    for taken in (path, folder / _TABLE_NAME):
        if taken.exists() and not (folder / TRIALS_NAME).is_file():
            raise InputError(f"{taken} exists. Delete it, or choose another --out.")


def tune(
    config: str | Path | None = None,
    *,
    out: str | Path | None = None,
    search: Mapping[str, Any] | str | Sequence[str] | None = None,
    metrics: str | Sequence[str] = (),
    per_setting: bool = False,
    val_id: Any = None,
    val_ood: Any = None,
    episodes: int | None = None,
    **settings: Any,
) -> Tuning:
    """Search heads' options on validation classes. `config` and `settings` are as for `run`.

    `search` gives values by option, and `episodes` counts those of validation. `out` is a YAML
    file that gets the config for the test. Every trial is kept beside it, and never repeated.
    """
    forget_plugins()
    checked = Config.load(config, settings)
    path = Path(out).expanduser() if out else None
    folder = trials_folder(path) if path else None
    named = {"id": val_id, "ood": val_ood, "episodes": episodes}
    named = {key: value for key, value in named.items() if value is not None}
    if path:
        _check_writable(path, Config.checked(dict(checked) | named, "Validation settings"), checked)
    space = _space(search or {})
    outcome = search_options(checked, named, space, as_list(metrics), per_setting, folder)
    tuning = Tuning(outcome, per_setting)
    if path:
        write_text(trials_folder(path) / _TABLE_NAME, as_csv(tuning.trials))
        _write_config(outcome, path)
    return tuning
