"""One pass over a pool before the long work: fingerprints, sizes and unreadable images."""

import hashlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import PIL.Image

from fewshot_uq.data.images import at_depth, content_digest, decode, open_image, own_white, to_rgb
from fewshot_uq.data.pool import Pool, StoredImage
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import cache_folder, text_digest, write_text
from fewshot_uq.runtime.progress import log, progress_bar

Value = TypeVar("Value")
_THUMBNAIL_SIDE = 8


@dataclass(frozen=True)
class Screened:
    pool: Pool
    digests: list[bytes]  # of each row as it is stored: the key of what is computed from it
    identities: list[bytes]  # of each row's pixels, however they are stored, or of its features
    resolution: tuple[int, int] | None  # the images' median width and height
    skipped: dict[str, str]  # unreadable images, and why
    largest: tuple[int, int] = (0, 0)  # width and height
    is_grey: bool = False  # every image
    white: int = 0  # the value of white, in images of more than 8 bits
    origin: str | None = None  # the same for every split of one file, folder or named set
    left_out: tuple[str, ...] = ()  # rows that would have leaked, in words

    @cached_property
    def fingerprint(self) -> str:
        """Covers the content and class of every row, in order."""
        labels = self.pool.labels.astype("<i8").tobytes()
        return hashlib.sha256(b"".join(self.digests) + labels).hexdigest()[:24]

    def take(self, rows: np.ndarray) -> Self:
        return replace(
            self,
            pool=self.pool.take(rows),
            digests=[self.digests[row] for row in rows],
            identities=[self.identities[row] for row in rows],
        )

    @cached_property
    def vectors(self) -> np.ndarray:
        """(n, D), for telling which rows look alike: the features, or tiny RGB images."""
        if not self.pool.has_images:
            return self.pool.items
        found = _remembered(_thumbnail, list(self.pool.items), self.digests, "Comparing images")
        return np.array([np.frombuffer(bytes.fromhex(x), np.uint8) for x in found], np.float32)


class _Decoded(NamedTuple):
    width: int
    height: int
    is_grey: bool
    identity: str  # in hexadecimal
    white: int | None  # if it has more than 8 bits


def _for_each(
    function: Callable[[StoredImage], Value], images: Sequence[StoredImage], what: str
) -> list[Value]:
    batches = [images[start : start + 64] for start in range(0, len(images), 64)]
    values: list[Value] = []
    with ThreadPoolExecutor() as threads, progress_bar(what, len(images), "image") as bar:
        for batch in threads.map(lambda batch: [function(image) for image in batch], batches):
            values += batch
            bar.update(len(batch))
    return values


def _digest(image: StoredImage) -> bytes:
    try:
        return content_digest(image.fetch())
    except OSError as error:  # reported with the other unreadable images
        return content_digest(str(error).encode(errors="replace"))


def _decoded_or_fault(stored: StoredImage) -> _Decoded | str:
    try:
        opened = open_image(stored.fetch())
        white = own_white(opened)
        image = to_rgb(opened)
    except Exception as error:  # Pillow's decoders raise many kinds
        return str(error) or type(error).__name__
    pixels = np.asarray(image)
    is_grey = all(np.array_equal(pixels[..., 0], pixels[..., channel]) for channel in (1, 2))
    return _Decoded(image.width, image.height, is_grey, content_digest(pixels).hex(), white)


def _thumbnail(stored: StoredImage) -> str:
    return decode(stored).resize((_THUMBNAIL_SIDE,) * 2, PIL.Image.Resampling.BOX).tobytes().hex()


def _remembered(
    function: Callable[[StoredImage], object],
    images: Sequence[StoredImage],
    digests: list[bytes],
    what: str,
) -> list[Any]:
    """The function's value for each image, as JSON, through the cache."""
    content = hashlib.sha256(b"".join(digests)).hexdigest()
    key = text_digest(PIL.__version__, function.__name__, content)
    note = cache_folder() / "screened-4" / f"{key}.json"
    try:
        return json.loads(note.read_text())
    except (OSError, ValueError):
        text = json.dumps(_for_each(function, images, what))
        write_text(note, text)
        return json.loads(text)


def screen(pool: Pool, skip_corrupt: bool = False, least_white: int = 0) -> Screened:
    """`least_white` is that of earlier images, which these must be decoded like."""
    if not pool.has_images:
        resolution = pool.origin.resolution
        digests = [content_digest(row.tobytes()) for row in pool.items]
        return Screened(
            pool,
            digests=digests,
            identities=digests,
            resolution=(resolution[0], resolution[1]) if resolution else None,
            skipped=pool.origin.skipped,
        )

    images = list(pool.items)
    digests = _for_each(_digest, images, "Reading images")
    found = _remembered(_decoded_or_fault, images, digests, "Checking images")
    faults = {images[row].name: why for row, why in enumerate(found) if isinstance(why, str)}
    if faults:
        name, why = next(iter(faults.items()))
        if not skip_corrupt or len(faults) == len(images):
            others = f", nor can {len(faults) - 1} more" if len(faults) > 1 else ""
            raise InputError(
                f"{name} cannot be read ({why}){others}. "
                "Replace it, or pass --skip-corrupt to leave such images out."
            )
        log.warning("Skipped %d unreadable image(s), such as %s (%s).", len(faults), name, why)
    rows = [row for row, outcome in enumerate(found) if not isinstance(outcome, str)]
    decoded = [_Decoded(*found[row]) for row in rows]
    # One depth for all, so that a dark image is not stretched more than its neighbours.
    white = max(least_white, *(image.white or 0 for image in decoded))
    items = pool.items.copy()
    for row, image in zip(rows, decoded, strict=True):
        if image.white:
            items[row], digests[row] = at_depth(items[row], digests[row], white)
    sizes = np.array([(image.width, image.height) for image in decoded])
    width, height = np.rint(np.median(sizes, axis=0))
    return Screened(
        replace(pool, items=items).take(np.array(rows)),
        digests=[digests[row] for row in rows],
        identities=[bytes.fromhex(image.identity) for image in decoded],
        resolution=(int(width), int(height)),
        skipped=faults,
        largest=tuple(sizes.max(0).tolist()),
        is_grey=all(image.is_grey for image in decoded),
        white=white,
    )
