"""What tuning has tried: measured once, and kept so that the search can go on later."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from fewshot_uq.config.options import call_text
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.fewshot.features import FeatureSource
from fewshot_uq.fewshot.inputs import Inputs
from fewshot_uq.fewshot.learning import Learner
from fewshot_uq.fewshot.lineup import NamedHead, tried_heads
from fewshot_uq.fewshot.plugins import Plugins
from fewshot_uq.fewshot.progress import Progress
from fewshot_uq.fewshot.records import head_record
from fewshot_uq.fewshot.stream import Batch, finished_pieces, joined_by_batch
from fewshot_uq.methods.base import Head
from fewshot_uq.methods.dry_run import TriedHeads
from fewshot_uq.metrics.catalogue import METRICS, own_score
from fewshot_uq.results.pieces import Piece
from fewshot_uq.results.provenance import Experiment, HeadRecord, OptionValues, Signature
from fewshot_uq.runtime.executors import Workers
from fewshot_uq.runtime.files import text_digest
from fewshot_uq.runtime.probes import are_same_outlines
from fewshot_uq.runtime.stored import Stored
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.solvers.solver import Solver
from fewshot_uq.steps import Step

TRIALS_NAME = "trials.json"


class Trial(BaseModel):
    """One head with one choice of options, on one backbone and setting."""

    head: str
    options: OptionValues
    backbone: str
    setting: str
    probe: list[float]  # of the backbone, whose imports no digest covers
    signature: Signature | None = None  # of a plug-in
    means: dict[str, float] = {}  # in percent, by the head's own scores, where they are defined
    n_failed: int = 0

    def is_of_the_same_code(self, other: "Trial") -> bool:
        is_same_head = (
            self.signature.matches(other.signature) if self.signature else not other.signature
        )
        return is_same_head and are_same_outlines(self.probe, other.probe)


class Trials(Stored):
    format_version: int = 2
    by_digest: dict[str, Trial] = {}  # noqa: RUF012


def _means(piece: Piece, head: Head) -> dict[str, float]:
    means = {}
    piece = piece.pooled()
    for metric in METRICS:
        wanted = metric, own_score(metric, head.confidence_score, head.ood_score)
        values = piece.values[:, [column[:2] == wanted for column in piece.columns]]
        if np.isfinite(values).any():
            means[metric] = METRICS[metric].factor * float(np.nanmean(values))
    return {metric: mean for metric, mean in means.items() if np.isfinite(mean)}


def _digest(
    experiment: Experiment, head: HeadRecord, source: FeatureSource, episodes: EpisodeSet
) -> str:
    """Of all that decides a trial's figures, but code. Stored trials lie under it, so its form is
    fixed: a field that is added with a default leaves it as it is.
    """
    experiment_fields = experiment.model_dump(mode="json", exclude_defaults=True)
    head_fields = head.model_dump(mode="json", exclude_defaults=True) | {"code": None}
    drawn = episodes.setting, episodes.count, episodes.origin
    backbone = source.label, source.record.weights
    parts = [(experiment_fields, head_fields), drawn, backbone]
    return text_digest(json.dumps(parts, sort_keys=True))


@dataclass(kw_only=True)
class Validator:
    """Measures candidates on validation episodes. With a folder, each trial is stored at once."""

    experiment: Experiment
    inputs: Inputs
    sources: list[FeatureSource]
    learner: Learner
    solver: Solver
    steps: Sequence[Step]
    workers: Workers
    folder: Path | None
    n_reused: int = 0
    _seen: set[str] = field(default_factory=set)
    _progress: Progress = field(default_factory=Progress)

    @cached_property
    def _trials(self) -> Trials:
        return (self.folder and Trials.read(self.folder / TRIALS_NAME)) or Trials()

    def _fit(self, heads: TriedHeads, backbone: str, episodes: EpisodeSet) -> dict[str, Piece]:
        fitting = replace(
            self.learner.fitting(backbone, heads), steps=dict.fromkeys(heads, self.steps)
        )
        batch = Batch.whole(episodes, [name for name, _ in heads])
        stream = self._progress.bars(finished_pieces(fitting, [batch], self.workers))
        (pieces,) = joined_by_batch(stream)
        return pieces

    def _signature(self, head: TriedHeads, backbone: str, episodes: EpisodeSet) -> Signature | None:
        """Only a trial that is stored needs one."""
        if not self.folder:
            return None
        ((name, _),) = head
        plugins = Plugins(head, self.solver, lambda x: self.learner.fitting(x, head), self.workers)
        return plugins.signature(backbone, name, episodes)

    def measure(
        self,
        label: str,
        specs: list[HeadSpec],
        source: FeatureSource,
        episodes: EpisodeSet,
        metrics: list[str],
    ) -> list[Trial]:
        """A stored trial serves if it is of the same code, and has these metrics."""
        known = self._trials.by_digest
        setting = episodes.setting
        digests = []
        new: dict[str, tuple[str, Trial]] = {}  # by digest: its name in the stream, and its record
        to_fit: TriedHeads = {}
        for spec in specs:
            head = NamedHead.of(spec.at(setting.n_way, setting.n_shot))
            name = call_text(head.spec.head, head.spec.options)
            tried = tried_heads({name: head}, [setting], [source], self.learner)
            transductive = tried[name, setting.name].transductive
            record = head_record(head, transductive, self.inputs, source)
            digests.append(digest := _digest(self.experiment, record, source, episodes))
            if digest in self._seen:
                continue
            self._seen.add(digest)
            trial = Trial(
                head=label,
                options=head.options,
                backbone=source.label,
                setting=setting.name,
                probe=source.record.probe or [],
                signature=self._signature(tried, source.label, episodes),
            )
            old = known.get(digest)
            if (
                old
                and trial.is_of_the_same_code(old)
                and (old.n_failed or old.means.keys() >= set(metrics))
            ):
                self.n_reused += 1
            else:
                new[digest] = name, trial
                to_fit |= tried

        if new:
            pieces = self._fit(to_fit, source.label, episodes)
            for digest, (name, trial) in new.items():
                trial.means = _means(pieces[name], to_fit[name, setting.name].head)
                trial.n_failed = pieces[name].n_failed
                known[digest] = trial
            if self.folder:
                self._trials.write(self.folder / TRIALS_NAME)
        return [known[digest] for digest in digests]
