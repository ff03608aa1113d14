"""What tuning has tried: measured once, and kept so that the search can go on later."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.options import call_text
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.fewshot.draws import draw_episodes
from fewshot_uq.fewshot.episode_plan import wanted_settings
from fewshot_uq.fewshot.features import FeatureSource, feature_sources
from fewshot_uq.fewshot.inputs import open_inputs
from fewshot_uq.fewshot.learning import Learner
from fewshot_uq.fewshot.lineup import NamedHead, line_up, tried_heads
from fewshot_uq.fewshot.plugins import Plugins
from fewshot_uq.fewshot.progress import Progress
from fewshot_uq.fewshot.records import experiment_record, head_record
from fewshot_uq.fewshot.stream import Batch, finished_pieces, joined
from fewshot_uq.methods.base import Head
from fewshot_uq.methods.dry_run import TriedHeads
from fewshot_uq.metrics.catalogue import METRICS, own_score
from fewshot_uq.results.pieces import Piece
from fewshot_uq.results.provenance import ExperimentRecord, HeadRecord, OptionValues, Signature
from fewshot_uq.runtime.executors import Executor, Workers
from fewshot_uq.runtime.files import text_digest
from fewshot_uq.runtime.probes import are_same_outlines
from fewshot_uq.runtime.stored import Stored
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.solvers.solver import Solver
from fewshot_uq.steps import build_steps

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

    def serves_for(self, other: "Trial", metrics: list[str]) -> bool:
        """Whether it is of the same code, and has these metrics."""
        has_metrics = self.n_failed > 0 or self.means.keys() >= set(metrics)
        is_same_head = (
            other.signature.matches(self.signature) if other.signature else not self.signature
        )
        return has_metrics and is_same_head and are_same_outlines(other.probe, self.probe)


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
    experiment: ExperimentRecord, head: HeadRecord, source: FeatureSource, episodes: EpisodeSet
) -> str:
    """Of all that decides a trial's figures, but code. Stored trials lie under it, so its form is
    fixed: a field that is added with a default leaves it as it is.
    """
    experiment_fields = experiment.model_dump(mode="json", exclude_defaults=True)
    head_fields = head.model_dump(mode="json", exclude_defaults=True) | {"code": None}
    drawn = episodes.setting, episodes.count, episodes.origin
    backbone = source.label, source.record.weights_as_used
    parts = [(experiment_fields, head_fields), drawn, backbone]
    return text_digest(json.dumps(parts, sort_keys=True))


class Validator:
    """Measures candidates on validation episodes. With a folder, each trial is stored at once."""

    def __init__(self, config: Config, folder: Path | None) -> None:
        """`config` names validation classes where a run's names those of the test."""
        executor = Executor()
        self.workers = workers = Workers(executor, executor.device(config.device, config.precision))
        lineup = line_up(config.heads, wanted_settings(config), config.protocol)
        self.steps = build_steps(config.steps)
        self.inputs = inputs = open_inputs(config, lineup.needs)
        draws = draw_episodes(config, inputs)
        self.episode_sets = [draw.test for draw in draws]
        self.sources = {source.label: source for source in feature_sources(inputs, config)}
        self.solver = solver = Solver(config.protocol, prefers_kernel=config.solver == "auto")
        features_on = cache(lambda x: self.sources[x].features(inputs, config, solver, workers))
        self.learner = Learner(features_on, config.seed)
        self.experiment = experiment_record(config, inputs, draws, self.steps, workers.device)
        self.folder = folder
        self.n_reused = 0
        self._stored = (folder and Trials.read(folder / TRIALS_NAME)) or Trials()
        self._seen: dict[tuple[str, ...], Trial] = {}
        self._progress = Progress()

    def _fit(self, heads: TriedHeads, backbone: str, episodes: EpisodeSet) -> dict[str, Piece]:
        fitting = replace(
            self.learner.fitting(backbone, heads), steps=dict.fromkeys(heads, self.steps)
        )
        batch = Batch.whole(episodes, [name for name, _ in heads])
        return joined(self._progress.bars(finished_pieces(fitting, [batch], self.workers)))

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
        setting = episodes.setting
        trials = []
        new: dict[str, tuple[str, Trial]] = {}  # by digest: its name in the stream, and its record
        to_fit: TriedHeads = {}
        for spec in specs:
            head = NamedHead.of(spec.at(setting.n_way, setting.n_shot))
            # With the label, since two plug-ins of one name have the same digests.
            key = label, repr(head.options), source.label, setting.name
            if key not in self._seen:
                name = call_text(head.spec.head, head.spec.options)
                tried = tried_heads({name: head}, [setting], [source], self.learner)
                transductive = tried[name, setting.name].transductive
                record = head_record(head, transductive, self.inputs, source)
                digest = _digest(self.experiment, record, source, episodes)
                trial = Trial(
                    head=label,
                    options=head.options,
                    backbone=source.label,
                    setting=setting.name,
                    probe=source.record.probe or [],
                    signature=self._signature(tried, source.label, episodes),
                )
                old = self._stored.by_digest.get(digest)
                if old and old.serves_for(trial, metrics):
                    trial = old
                    self.n_reused += 1
                else:
                    new[digest] = name, trial
                    to_fit |= tried
                self._seen[key] = trial
            trials.append(self._seen[key])

        if new:
            pieces = self._fit(to_fit, source.label, episodes)
            for name, trial in new.values():
                trial.means = _means(pieces[name], to_fit[name, setting.name].head)
                trial.n_failed = pieces[name].n_failed
            if self.folder:
                self._stored.by_digest |= {digest: trial for digest, (_, trial) in new.items()}
                self._stored.write(self.folder / TRIALS_NAME)
        return trials
