"""Searching heads' options on validation classes, one option at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.data.opening import located
from fewshot_uq.fewshot.trials import Trial, Validator
from fewshot_uq.fewshot.validation import tested_sources, validation_config
from fewshot_uq.methods.evidential import EvidentialHead
from fewshot_uq.methods.registry import build_head, class_of, option_name, swept_options
from fewshot_uq.metrics.catalogue import HEADLINE, METRICS, POOLED, check_metrics
from fewshot_uq.runtime.errors import InputError, MissingSplitError, listed, suggestion
from fewshot_uq.runtime.progress import log
from fewshot_uq.sampling.episode_set import EpisodeSet

_ROUNDS = 3
_MOST_COLLAPSED = 1  # percent, as in tables

Space = dict[str, list[Any]]
"""The values to try, by option."""


class Outcome(NamedTuple):
    config: Config  # for the test, with the best options
    left_out: set[str]  # its keys that name validation data
    about: str
    metrics: list[str]
    trials: list[dict[str, Any]]  # a row for each candidate, backbone and setting


def _merit(trial: Trial, metrics: list[str]) -> float:
    """The mean of the metrics, signed so that higher is better. Failure and collapse veto."""
    has_collapsed = trial.means.get("collapsed", 0) >= _MOST_COLLAPSED
    if trial.n_failed or has_collapsed or not set(metrics) <= trial.means.keys():
        return -np.inf
    signs = [1 if METRICS[metric].higher_is_better else -1 for metric in metrics]
    return float(np.mean(np.multiply(signs, [trial.means[metric] for metric in metrics])))


class _Tunable(NamedTuple):
    start: HeadSpec  # a candidate too, which wins ties
    space: Space
    label: str  # as it was given, which no other head has


def _tunable(spec: HeadSpec, search: Space, protocol: str) -> _Tunable:
    """The values asked for, or else the head's own for options that are not set, all checked."""
    kind = class_of(spec)
    swept = swept_options(spec)
    space = {k: x for k, x in kind.search_space.items() if k not in {*spec.options, *spec.varying}}
    if search or swept:
        space = {name: values for name, values in search.items() if name in kind.model_fields}
        space |= {option_name(kind, k): [*x, *space.get(k, ())] for k, x in swept.items()}
    if issubclass(kind, EvidentialHead) and protocol == "paper":
        space.pop("penalty", None)
    needed = {k: x[0] for k, x in space.items() if kind.model_fields[k].is_required()}
    start = spec.model_copy(update={"options": needed | spec.options})
    start = start.with_options({name: values[0] for name, values in swept.items()})
    space = {
        name: [getattr(build_head(start.with_options({name: x})), name) for x in values]
        for name, values in space.items()
    }
    return _Tunable(start, space, spec.label_of_sweep(swept))


@dataclass
class _Search:
    """For one head, over some settings."""

    validator: Validator
    label: str
    start: HeadSpec
    space: Space
    episode_sets: list[EpisodeSet]
    metrics: list[str]
    tried: dict[str, tuple[dict[str, Any], list[Trial]]] = field(default_factory=dict)
    chosen: dict[str, Any] = field(default_factory=dict)

    def _values(self, spec: HeadSpec) -> dict[str, Any]:
        head = build_head(spec)
        return {name: getattr(head, name) for name in self.space}

    def _merits(self, specs: list[HeadSpec]) -> list[float]:
        """Averaged over backbones and settings."""
        by_place = [
            self.validator.measure(self.label, specs, source, episodes, self.metrics)
            for source in self.validator.sources.values()
            for episodes in self.episode_sets
        ]
        by_spec = list(map(list, zip(*by_place, strict=True)))
        for spec, trials in zip(specs, by_spec, strict=True):
            self.tried[repr(self._values(spec))] = self._values(spec), trials
        return [float(np.mean([_merit(x, self.metrics) for x in trials])) for trials in by_spec]

    def best(self) -> dict[str, Any]:
        """The options that differ from the start's."""
        where = listed(episodes.setting for episodes in self.episode_sets)
        log.info("%s at %s: searching %s.", self.label, where, listed(self.space))
        changes: dict[str, Any] = {}
        for name in [*self.space] * _ROUNDS:
            candidates = [changes, *(changes | {name: value} for value in self.space[name])]
            merits = self._merits(list(map(self.start.with_options, candidates)))
            changes = candidates[int(np.argmax(merits))]
        if not np.isfinite(max(merits)):
            raise InputError(
                f"Every option tried for {self.label} has failed or collapsed fits, or lacks "
                f"one of {listed(self.metrics)}. Widen --search, or choose other --metrics."
            )
        self.chosen = self._values(self.start.with_options(changes))
        return changes

    def rows(self) -> Iterator[dict[str, Any]]:
        for values, trials in self.tried.values():
            options = ", ".join(f"{k}={'default' if x is None else x}" for k, x in values.items())
            for trial in trials:
                yield (
                    {"head": self.label, "options": options}
                    | {"backbone": trial.backbone, "setting": trial.setting}
                    | {"chosen": values == self.chosen, "merit": _merit(trial, self.metrics)}
                    | {"n_failed": trial.n_failed, **trial.means}
                )


def _tunables(config: Config, search: Space) -> list[_Tunable]:
    options = [name for spec in config.heads for name in class_of(spec).model_fields]
    if unknown := [option for option in search if option not in options]:
        hint = suggestion(unknown[0], options)
        raise InputError(f"No head here has the option '{unknown[0]}'. {hint}")
    tunables = [_tunable(spec, search, config.protocol) for spec in config.heads]
    if not any(tunable.space for tunable in tunables):
        raise InputError(
            "There is nothing to search. Name values with --search OPTION=A,B. "
            "The evidential heads' penalty counts only under --protocol converged."
        )
    return tunables


def _distinct(specs: list[HeadSpec], tunables: list[_Tunable]) -> list[HeadSpec]:
    """Those whose labels would clash go by the ones that they were given."""
    uses = Counter(spec.label for spec in specs)
    return [
        spec if uses[spec.label] == 1 else spec.model_copy(update={"name": tunable.label})
        for spec, tunable in zip(specs, tunables, strict=True)
    ]


def _tuned(
    validator: Validator, tunable: _Tunable, label: str, metrics: list[str], per_setting: bool
) -> tuple[HeadSpec, list[_Search]]:
    start, space, _ = tunable
    if not space:
        return start, []
    if not per_setting:
        start = start.without(space).with_options(start.options)  # one value for all settings
        search = _Search(validator, label, start, space, validator.episode_sets, metrics)
        return start.with_options(search.best()), [search]
    own = dict(start.per_setting or {})
    searches = []
    for episodes in validator.episode_sets:
        key = episodes.setting.name
        there = start.at(*episodes.setting[:2])
        search = _Search(validator, label, there, space, [episodes], metrics)
        search.best()
        searches.append(search)
        own[key] = own.get(key, {}) | {k: x for k, x in search.chosen.items() if x is not None}
    return start.model_copy(update={"per_setting": {k: x for k, x in own.items() if x}}), searches


def search_options(
    config: Config,
    named: dict[str, Any],
    search: Space,
    metrics: list[str],
    per_setting: bool,
    folder: Path | None,
) -> Outcome:
    """`named` overrides `config` for validation, and `folder` keeps the trials."""
    check_metrics(metrics, with_scores=False)
    metrics = [POOLED.get(metric, metric) for metric in metrics]
    if unranked := [x for x in metrics if METRICS[x].higher_is_better is None]:
        raise InputError(
            f"Neither more nor less {unranked[0]} is better, so it cannot be tuned for."
        )
    tunables = _tunables(config, search)
    heads = _distinct([tunable.start for tunable in tunables], tunables)
    needs_outliers = any(build_head(spec).needs_outliers for spec in heads)
    validation = validation_config(config, named | {"heads": heads}, needs_outliers)
    try:
        validator = Validator(validation, folder)
    except MissingSplitError as error:
        raise InputError(
            f"{error.fact} Tuning needs classes of its own: name them with --val-id, --val-ood "
            "and, for Prior Networks, --outliers."
        ) from error
    has_ood = bool(validator.inputs.ood)
    metrics = metrics or [x for x in HEADLINE if has_ood or not METRICS[x].is_ood]
    if not has_ood and (lacking := [x for x in metrics if METRICS[x].is_ood]):
        raise InputError(f"{lacking[0]} needs OOD data. Name some with --ood or --val-ood.")
    tested = tested_sources(config, validator.inputs, named)
    stems = _distinct([tunable.start.without(tunable.space) for tunable in tunables], tunables)
    found = [
        _tuned(validator, tunable, stem.label, metrics, per_setting)
        for tunable, stem in zip(tunables, stems, strict=True)
    ]
    rows = [row for _, searches in found for search in searches for row in search.rows()]
    if validator.n_reused:
        log.info("%s stored trial(s) were used again.", f"{validator.n_reused:,}")
    data = listed(data.label for data in validator.inputs.distinct)
    count = max(episodes.count for episodes in validator.episode_sets)
    about = f"Tuned for {listed(metrics)} on {data}, {count} episodes a setting."
    best = tuple(_distinct([spec for spec, _ in found], tunables))
    tuned = located(config.model_copy(update=tested | {"heads": best}))
    return Outcome(tuned, {"id", "ood"} - set(tested), about, metrics, rows)
