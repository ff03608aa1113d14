"""From what a classifier is given to features, made in the way that the support set's were."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Self

import pandas as pd

from fewshot_uq.backbones.backbone import Backbone, load_backbone
from fewshot_uq.backbones.class_words import wording_of
from fewshot_uq.backbones.extraction import extract
from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.config.options import LIST, Options
from fewshot_uq.config.text import ClassNames, Prompts
from fewshot_uq.data.class_text import ClassText
from fewshot_uq.data.data_set import refuse_mixed_features
from fewshot_uq.data.examples import are_images, as_rows
from fewshot_uq.data.feature_origin import BackboneIdentity
from fewshot_uq.data.objects import unlabelled_images
from fewshot_uq.data.pool import Pool, class_name, natural_key
from fewshot_uq.data.readers.contents import as_numpy
from fewshot_uq.data.screening import screen
from fewshot_uq.runtime.devices import choose_device
from fewshot_uq.runtime.errors import InputError

Label = str | bool | int | float


def opened(X: Any) -> Any:
    """A pool, unless it is features in memory."""
    rows = as_rows(X)
    return unlabelled_images(rows) if are_images(rows) else rows


class Words(Options):
    """What a vision-language model is told."""

    classes: Annotated[tuple[Label, ...], LIST] | None
    prompt: Prompts | None
    class_names: ClassNames | None


def stored_text(support: Any, classes: list[str], words: Words) -> ClassText | None:
    """That of a features file, if it has all the classes and no other words are asked for."""
    if not isinstance(support, Pool) or not support.text or words.prompt or words.class_names:
        return None
    return support.text.of(classes) if set(classes) <= set(support.text.wording.words) else None


@dataclass(frozen=True)
class Encoder:
    identity: BackboneIdentity = field(default_factory=BackboneIdentity)
    width: int = 0  # of the features, unless they were given in memory
    backbone: Backbone | None = None  # unless features are all that is needed
    resolution: tuple[int, int] | None = None
    white: int = 0  # in images of more than 8 bits

    @classmethod
    def of(cls, support: Any, backbone: Any, image_size: int | None, embeds_text: bool) -> Self:
        """For a support set that has been `opened`. The model is loaded only if it is needed."""
        pool = support if isinstance(support, Pool) else None
        if not (embeds_text or (pool and pool.has_images)):
            return cls(pool.origin, pool.items.shape[1]) if pool else cls()
        spec = BackboneSpec.checked(backbone, "backbone").absolute()
        spec = spec.with_text() if embeds_text else spec
        if pool is None:
            return cls.loaded(spec, image_size)
        screened = screen(pool)
        spec = spec.defaulting_to(pool.origin.extraction_precision)
        return cls.loaded(spec, image_size, screened.resolution, screened.white)

    @classmethod
    def loaded(
        cls,
        spec: BackboneSpec,
        image_size: int | None,
        resolution: tuple[int, int] | None = None,
        white: int = 0,
    ) -> Self:
        backbone = load_backbone(spec, image_size, resolution)
        return cls(backbone.identity, backbone.probe.shape[1], backbone, resolution, white)

    def text(self, classes: list[str], words: Words) -> ClassText:
        """Its rows follow `classes`. A list of words follows those given, or else a source's."""
        assert self.backbone is not None
        assert self.backbone.text_tower is not None
        order = [*map(class_name, words.classes or sorted(classes, key=natural_key))]
        wording = wording_of(order, words.prompt, words.class_names)
        return self.backbone.text_tower.embed(wording).of(classes)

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
                "the classifier": (self.width, self.identity),
                "the source": (pool.items.shape[1], pool.origin),
            }
            refuse_mixed_features([], makers)
        return pool.items
