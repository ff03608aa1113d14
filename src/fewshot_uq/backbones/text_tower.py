"""Embedding classes' names in prompts, each class cached under its sentences."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from fewshot_uq.config.text import NAME
from fewshot_uq.data.class_text import ClassText, Wording
from fewshot_uq.runtime.errors import InputError, import_extra
from fewshot_uq.runtime.files import cache_folder, replacing, text_digest
from fewshot_uq.runtime.progress import progress_bar

_CACHE_FORMAT = 1


def import_open_clip() -> ModuleType:
    return import_extra("open_clip", "A vision-language model", package="open_clip_torch")


@dataclass(frozen=True)
class TextTower:
    model: Any  # open_clip's, whole
    tokenizer: Callable[[list[str]], Tensor]

    @cached_property
    def weights(self) -> str:
        """A digest of all but the image tower."""
        digest = hashlib.sha256()
        for name, tensor in self.model.named_parameters():
            if not name.startswith("visual."):
                digest.update(tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy())
        return digest.hexdigest()

    @cached_property
    def _key(self) -> str:
        return text_digest(self.weights, sorted({type(x).__name__ for x in self.model.modules()}))

    @torch.inference_mode()
    def _embedding(self, sentences: list[str]) -> np.ndarray:
        """(D,): the direction of the mean of the sentences' directions."""
        tokens = self.tokenizer(sentences)
        name = text_digest(tokens.tolist())
        path = cache_folder() / f"text-{_CACHE_FORMAT}" / self._key / f"{name}.npy"
        with suppress(OSError, ValueError, EOFError):
            return np.load(path)
        each = self.model.encode_text(tokens, normalize=True)
        embedding = normalize(each.mean(0), dim=0).numpy()
        with replacing(path) as file:
            np.save(file, embedding)
        return embedding

    def embed(self, wording: Wording) -> ClassText:
        words = wording.words.values()
        rows = [
            self._embedding([prompt.replace(NAME, own) for prompt in wording.prompts])
            for own in progress_bar("Embedding class names", len(words), "class", iterable=words)
        ]
        if len(rows) > 1 and all(np.array_equal(row, rows[0]) for row in rows):
            raise InputError(
                "All classes read alike to the model. Give them different names, and put "
                f"{NAME} early in a long prompt, since the model cuts off its end."
            )
        return ClassText(wording, np.stack(rows), self.model.logit_scale.exp().item())
