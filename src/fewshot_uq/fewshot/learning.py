"""Learning across tasks: once for each head and backbone, and kept under its content."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import safetensors.torch
import torch

from fewshot_uq.fewshot.features import Features
from fewshot_uq.fewshot.fitting import Fitting
from fewshot_uq.methods.base import Head, Learned
from fewshot_uq.methods.dry_run import TriedHeads
from fewshot_uq.methods.registry import code_digest, revision_of
from fewshot_uq.methods.tasks import TaskBuilder, learn
from fewshot_uq.runtime.files import cache_folder, replacing, text_digest
from fewshot_uq.runtime.outputs import LEARNED_FOLDER
from fewshot_uq.runtime.probes import are_same_outlines, outline
from fewshot_uq.runtime.progress import log

_OUTLINE = "fewshot_uq.features"  # of the features that it was learned from


def _read(path: Path, expected: list[float]) -> Learned | None:
    """None if it is absent or damaged, or if the backbone's code now gives other features."""
    with suppress(OSError, KeyError, safetensors.SafetensorError):
        tensors = safetensors.torch.load(path.read_bytes())
        if are_same_outlines(tensors[_OUTLINE].tolist(), expected):
            return tensors
    return None


def _write(path: Path, tensors: Learned) -> None:
    with replacing(path) as file:
        file.write(safetensors.torch.save(tensors))


@dataclass
class Learner:
    """What the results folder holds comes first, then the cache, and only then the head's work."""

    features_on: Callable[[str], Features]  # a backbone
    seed: int
    folder: Path | None = None
    _by_file: dict[str, Learned] = field(default_factory=dict)

    def blank_tasks(self, backbone: str, head: Head, width: int) -> TaskBuilder:
        """What a plug-in needs for its dry run."""
        learned = self._tensors(backbone, head)
        if head.needs_images:
            return replace(self.features_on(backbone).image_tasks, learned=learned)
        return TaskBuilder(torch.empty(0, width), learned=learned)

    def _tensors(self, backbone: str, head: Head) -> Learned:
        if not head.learns:
            return {}
        features = self.features_on(backbone)
        code = type(head).__name__, revision_of(head), code_digest(head)
        data = features.identity(head.needs)
        name = f"{text_digest(code, head.model_dump_json(), data, self.seed)}.safetensors"
        if name not in self._by_file:
            self._by_file[name] = self._found_or_learned(name, head, features)
        return {key: x for key, x in self._by_file[name].items() if key != _OUTLINE}

    def _found_or_learned(self, name: str, head: Head, features: Features) -> Learned:
        seen = features.base if head.needs_base else features.calibration
        assert seen is not None
        expected = outline(seen.features[:256].numpy())
        for folder in filter(None, [self.folder, cache_folder()]):
            if found := _read(folder / LEARNED_FOLDER / name, expected):
                return found
        log.info("%s is learning across tasks.", type(head).__name__)
        tensors = learn(head, features.base, features.calibration, self.seed)
        tensors[_OUTLINE] = torch.tensor(expected)
        _write(cache_folder() / LEARNED_FOLDER / name, tensors)
        return tensors

    def fitting(self, backbone: str, heads: TriedHeads) -> Fitting:
        """For these heads, each with what it has learned."""
        features = self.features_on(backbone)
        sees_only_images = all(tried.head.needs_images for tried in heads.values())
        shared = features.image_tasks if sees_only_images else features.tasks
        own = {}
        by_options = {}  # a head's settings share its embedding
        for key, tried in heads.items():
            head = tried.head
            if head.has_own_features:
                options = key[0], head.model_dump_json()
                if options not in by_options:
                    tasks = features.image_tasks if head.needs_images else shared
                    by_options[options] = tasks.for_head(head, self._tensors(backbone, head))
                own[key] = by_options[options]
        return Fitting(shared, features.offsets, heads, own)

    def store_learned(self) -> None:
        """Put what has been used into the results folder."""
        assert self.folder is not None
        for name, tensors in self._by_file.items():
            path = self.folder / LEARNED_FOLDER / name
            if not _read(path, tensors[_OUTLINE].tolist()):
                _write(path, tensors)
