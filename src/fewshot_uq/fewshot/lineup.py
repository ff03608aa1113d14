"""A run's heads, with sweeps spelt out and each head's options for each setting."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.fewshot.features import FeatureSource
from fewshot_uq.fewshot.learning import Learner
from fewshot_uq.methods.base import Head, Needs
from fewshot_uq.methods.catalogue import METHODS
from fewshot_uq.methods.dry_run import TriedHeads, try_out
from fewshot_uq.methods.evidential import EvidentialHead
from fewshot_uq.methods.registry import build_head, option_name, swept_options
from fewshot_uq.results.provenance import OptionValues, Sweep
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.progress import log
from fewshot_uq.sampling.episodes import (
    MAX_SUPPORT_IMAGES,
    MAX_SUPPORT_LOGITS,
    Setting,
    is_large_fit,
)


@dataclass(frozen=True)
class NamedHead:
    """One row of a table."""

    spec: HeadSpec
    usual: Head
    per_setting: dict[str, Head]  # by key of the spec's `per_setting`

    @classmethod
    def of(cls, spec: HeadSpec) -> "NamedHead":
        options = spec.per_setting or {}
        per_setting = {key: build_head(spec.with_options(own)) for key, own in options.items()}
        return cls(spec, build_head(spec), per_setting)

    @property
    def variants(self) -> list[Head]:
        return [self.usual, *self.per_setting.values()]

    def at(self, n_way: int, n_shot: int) -> Head:
        return build_head(self.spec.at(n_way, n_shot)) if self.per_setting else self.usual

    @property
    def options(self) -> OptionValues:
        """As the head has checked them, so that their spelling does not count."""
        return self.usual.model_dump(mode="json")

    @property
    def options_per_setting(self) -> dict[str, OptionValues]:
        found = {}
        for key, given in (self.spec.per_setting or {}).items():
            head = self.per_setting[key]
            names = {option_name(type(head), name) for name in given}
            found[key] = head.model_dump(mode="json", include=names)
        return found


class Lineup(NamedTuple):
    heads: dict[str, NamedHead]  # by label. A head that is named in several ways is fitted once.
    sweeps: list[Sweep]

    @property
    def needs(self) -> Needs:
        return Needs.of_any(variant for head in self.heads.values() for variant in head.variants)


def _as_text(value: object) -> str:
    """Alike for 5, "5" and 5.0."""
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _sweep(spec: HeadSpec, swept: dict[str, list[Any]], members: list[NamedHead]) -> Sweep:
    values = {
        x.spec.label: {
            name: _as_text(getattr(x.usual, option_name(type(x.usual), name))) for name in swept
        }
        for x in members
    }
    if fixed := swept.keys() & spec.varying:
        raise InputError(f"{spec.label_of_sweep(swept)}: '{fixed.pop()}' is set per setting too.")
    if len(set(map(repr, values.values()))) < len(members):
        raise InputError(f"The sweep {spec.label_of_sweep(swept)} has a value twice. Drop one.")
    return Sweep(of=spec.without(swept).label, options=tuple(swept), values=values)


def _identity(head: NamedHead) -> tuple[object, ...]:
    return head.spec.head, id(head.spec.code), head.options, head.options_per_setting


def _check_support(head: NamedHead, n_way: int, n_shot: int) -> None:
    there = head.at(n_way, n_shot)
    if n_shot == 0 and there.needs_support:
        raise InputError(
            f"{head.spec.label} needs a support set, so it cannot run at 0 shots. Run those with "
            "--heads zero-shot, in a command of their own with the same --out."
        )
    if is_large_fit(n_way, n_shot) and not there.takes_any_support:
        able = [name for name, method in METHODS.items() if method.head.takes_any_support]
        raise InputError(
            f"For {head.spec.label}, {n_way}-way {n_shot}-shot episodes are past the limits of "
            f"{MAX_SUPPORT_IMAGES:,} support images and {MAX_SUPPORT_LOGITS:,} for ways x ways x "
            f"shots, which its memory grows with. Use fewer ways or shots, or {listed(able)}."
        )


def _check(head: NamedHead, settings: Sequence[tuple[int, int]], protocol: str) -> None:
    for n_way, n_shot in settings:
        _check_support(head, n_way, n_shot)
        head.at(n_way, n_shot).check_ways(n_way)
    sets_penalty = any("penalty" in variant.model_fields_set for variant in head.variants)
    if sets_penalty and protocol == "paper" and isinstance(head.usual, EvidentialHead):
        raise InputError(
            f"{head.spec.label}: the paper protocol has no penalty. "
            "Drop the option, or use --protocol converged."
        )


def line_up(
    specs: Iterable[HeadSpec], settings: Sequence[tuple[int, int]], protocol: str
) -> Lineup:
    """`settings` are ways and shots. It needs no data, so what it refuses is refused at once."""
    found = Lineup({}, [])
    for spec in specs:
        swept = swept_options(spec)
        members = list(map(NamedHead.of, spec.members(swept)))
        if swept:
            found.sweeps.append(_sweep(spec, swept, members))
        for head in members:
            if _identity(found.heads.setdefault(head.spec.label, head)) != _identity(head):
                raise InputError(f"heads: '{head.spec.label}' appears twice. Drop or rename one.")
            _check(head, settings, protocol)
    return found


def tried_heads(
    heads: dict[str, NamedHead],
    settings: Sequence[Setting],
    sources: Collection[FeatureSource],
    learner: Learner,
) -> TriedHeads:
    """Each head as it is in each setting, tried at every backbone's width."""
    by_width = {source.width: source.label for source in sources}
    found: TriedHeads = {}
    for label, head in heads.items():
        tried = {}
        for setting in settings:
            _check_support(head, *setting[:2])  # the number of all ways is known only now
            there = head.at(*setting[:2])
            labels = np.repeat(np.arange(setting.n_way), setting.n_shot)
            for width, backbone in by_width.items():
                blank = partial(learner.blank_tasks, backbone, there, width)
                tried[setting.name] = try_out(there, label, labels, setting.n_way, blank)
        transductive = any(x.transductive for x in tried.values())  # a row is ranked as one
        found |= {(label, name): replace(x, transductive=transductive) for name, x in tried.items()}
        plain = [setting for setting in settings if not head.spec.own_options(*setting[:2])]
        if head.per_setting and plain:
            log.info("%s has no per_setting entry for %s.", label, listed(plain))
    return found
