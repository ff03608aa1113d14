"""Classes' names, as a vision-language model has embedded them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel


class Wording(BaseModel):
    prompts: tuple[str, ...]
    words: dict[str, str]  # by class


@dataclass(frozen=True, eq=False)
class ClassText:
    wording: Wording
    embeddings: np.ndarray  # (classes, D) of length 1, in the order of `wording.words`
    scale: float  # the model's own, from cosines to logits

    def of(self, classes: Sequence[str]) -> "ClassText":
        rows = {name: row for row, name in enumerate(self.wording.words)}
        words = {name: self.wording.words[name] for name in classes}
        wording = Wording(prompts=self.wording.prompts, words=words)
        return ClassText(wording, self.embeddings[[rows[name] for name in classes]], self.scale)
