"""A backbone as the user names it."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PositiveFloat

from fewshot_uq.config.options import LIST, Options, Text, option
from fewshot_uq.runtime.outputs import BACKBONE_RECORD
from fewshot_uq.runtime.plugins import absolute_reference

HUB_PREFIXES = ("hf-hub:", "hf_hub:", "local-dir:")  # timm's
DEFAULT_BACKBONE = "resnet18.a1_in1k"
BACKBONE = "backbone"
CROP = "keep this central share of an image's shorter side, such as 0.875; or none"

Crop = Annotated[float, Field(ge=0.25, le=1)] | Literal["none"]
Precision = Literal["float32", "bfloat16", "float16"]
_Spread = PositiveFloat
ImageSize = Annotated[int, Field(ge=8, le=4096)]
Leakage = Annotated[
    Literal["yes", "no", "unknown"],
    BeforeValidator(lambda x: {"true": "yes", "false": "no"}.get(str(x).lower(), str(x).lower())),
]


def is_timm(name: str) -> bool:
    return name.startswith(("timm/", *HUB_PREFIXES))


def is_code(name: str) -> bool:
    """Whether it has the form of `model.py:factory` or `package:factory`."""
    return ":" in name and not is_timm(name)


class BackboneSpec(Options):
    model: Text
    checkpoint: Path | None = None
    checkpoint_key: Text | None = None  # which network to take from a checkpoint that has several
    family: Text | None = option(
        "whose code saved the checkpoint: rfs, feat, ...", None, "NAME", BACKBONE
    )
    crop: Crop | None = option(CROP, None, "SHARE", BACKBONE)
    layer: Text | None = option("take the features of this inner module", None, "NAME", BACKBONE)
    projected: bool | None = option("take CLIP's projected embedding", group=BACKBONE)
    open_clip: bool | None = option("load it through open_clip, as prompts do", group=BACKBONE)
    extraction_precision: Precision | None = option(
        "(default: 16 bits where they are quicker and harmless)", group=BACKBONE
    )
    name: Text | None = None  # in results
    image_size: ImageSize | None = None
    mean: Annotated[tuple[float] | tuple[float, float, float], LIST] | None = None
    std: Annotated[tuple[_Spread] | tuple[_Spread, _Spread, _Spread], LIST] | None = None
    saw_test_classes: Leakage | None = None
    module: Annotated[Any, Field(exclude=True, repr=False)] = None  # set when given as an object

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        value = value if isinstance(value, dict) else {"model": value}
        model = value.get("model")
        if hasattr(model, "state_dict"):
            return value | {"model": f"<{type(model).__name__}>", "module": model}
        return value | ({"model": str(model)} if isinstance(model, Path) else {})

    def with_text(self) -> Self:
        return self.model_copy(update={"open_clip": True})

    def defaulting_to(self, precision: Precision | None) -> Self:
        chosen = self.extraction_precision or precision
        return self.model_copy(update={"extraction_precision": chosen})

    def absolute(self) -> Self:
        """With its paths absolute, under the same label."""
        checkpoint = self.checkpoint and self.checkpoint.absolute()
        moved = self.model_copy(
            update={"model": absolute_reference(self.model), "checkpoint": checkpoint}
        )
        return moved if moved.label == self.label else moved.model_copy(update={"name": self.label})

    @property
    def label(self) -> str:
        model = self.model.strip("<>")
        if ".py:" in model or Path(model).is_absolute() or Path(model, BACKBONE_RECORD).is_file():
            model = Path(model).name
        if self.checkpoint:
            model += f" ({self.checkpoint.name})"
        embedding = "open_clip" if self.open_clip else "projected" if self.projected else None
        parts = [model, self.family, self.layer, embedding]
        model = ", ".join(filter(None, [*parts, f"crop {self.crop}" if self.crop else None]))
        return self.name or model + (f" at {self.image_size} px" if self.image_size else "")
