"""What is known of how some features were made."""

from typing import Self

from pydantic import BaseModel, model_validator

from fewshot_uq.config.backbone import Precision
from fewshot_uq.runtime.probes import are_same_outlines


class BackboneIdentity(BaseModel):
    """Of the backbone that made some features, as far as it is known."""

    fingerprint: str | None = None
    weights: str | None = None
    probe: list[float] | None = None
    extraction_precision: Precision | None = None

    @model_validator(mode="after")
    def _is_float32_unless_stated(self) -> Self:
        if self.fingerprint and not self.extraction_precision:
            self.extraction_precision = "float32"
        return self

    @property
    def weights_as_used(self) -> str | None:
        """The digest of the weights, and the precision that they are rounded to, if any."""
        if self.extraction_precision in (None, "float32"):
            return self.weights
        return f"{self.weights} {self.extraction_precision}"

    def is_same_backbone(self, other: "BackboneIdentity") -> bool:
        """By weights and answers where both have those: a library's upgrade moves a fingerprint."""
        if self.extraction_precision != other.extraction_precision:
            return False
        if self.weights is None or other.weights is None:
            return self.fingerprint == other.fingerprint
        has_same_answers = are_same_outlines(self.probe or [], other.probe or [])
        return self.weights == other.weights and has_same_answers


class FeatureOrigin(BackboneIdentity):
    """As a features file records it. Features that were made elsewhere have none of it."""

    backbone: str | None = None  # its label
    image_size: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    crop: float | None = None
    saw_test_classes: str | None = None
    resolution: list[int] | None = None  # of the images: their median width and height
    skipped: dict[str, str] = {}  # unreadable images, and why
    published_file: str | None = None  # which of the I-EDL authors' files it is
