"""From what a classifier is given to features, made in the way that the support set's were."""

from dataclasses import dataclass, field
from typing import Any, Self

import pandas as pd

from fewshot_uq.backbones.backbone import Backbone, load_backbone
from fewshot_uq.backbones.extraction import extract
from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.data.data_set import refuse_mixed_features
from fewshot_uq.data.examples import are_images, as_rows
from fewshot_uq.data.objects import unlabelled_images
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.readers.contents import as_numpy
from fewshot_uq.data.screening import screen
from fewshot_uq.runtime.devices import choose_device
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.stored import Facts


def opened(X: Any) -> Any:
    """A pool, unless it is features in memory."""
    rows = as_rows(X)
    return unlabelled_images(rows) if are_images(rows) else rows


@dataclass(frozen=True)
class Encoder:
    facts: Facts = field(default_factory=dict)  # of the backbone, if it is known
    width: int = 0  # of the features, unless they were given in memory
    backbone: Backbone | None = None  # if the support set is images
    resolution: tuple[int, int] | None = None
    white: int = 0  # in images of more than 8 bits

    @classmethod
    def of(cls, support: Any, backbone: Any, image_size: int | None) -> Self:
        """For a support set that has been `opened`."""
        if not isinstance(support, Pool):
            return cls()
        if not support.has_images:
            return cls(support.facts, support.items.shape[1])
        screened = screen(support)
        spec = BackboneSpec.checked(backbone, "backbone").absolute()
        loaded = load_backbone(spec, image_size, screened.resolution)
        width = loaded.probe.shape[1]
        return cls(loaded.facts(screened), width, loaded, screened.resolution, screened.white)

    def features(self, X: Any, device: str) -> Any:
        """(n, D), still to be validated."""
        pool = opened(X)
        if not isinstance(pool, Pool):
            return pool if isinstance(pool, pd.DataFrame) else as_numpy(pool)  # its columns count
        if pool.has_images:
            if self.backbone is None:
                raise InputError("This classifier was fitted on features, so it takes no images.")
            screened = screen(pool, least_white=self.white)
            return extract(self.backbone, screened, choose_device(device), self.resolution).items
        if self.width:
            makers = {
                "the support set": (self.width, self.facts),
                "the other source": (pool.items.shape[1], pool.facts),
            }
            refuse_mixed_features([], makers)
        return pool.items
