"""What is known of how some features were made."""

from pydantic import BaseModel


class FeatureOrigin(BaseModel):
    """As a features file records it. Features that were made elsewhere have none of it."""

    backbone: str | None = None  # its label
    fingerprint: str | None = None
    weights: str | None = None
    probe: list[float] | None = None
    image_size: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    crop: float | None = None
    saw_test_classes: str | None = None
    resolution: list[int] | None = None  # of the images: their median width and height
    skipped: dict[str, str] = {}  # unreadable images, and why
    published_file: str | None = None  # which of the I-EDL authors' files it is
