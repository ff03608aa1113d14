"""Decoding any ordinary image to 8-bit RGB, the way a viewer would show it."""

import hashlib
import io
import re
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from fewshot_uq.data.pool import Pool, StoredImage, image_pool
from fewshot_uq.runtime.errors import InputError

MAX_PIXELS = 150_000_000
IMAGE_SUFFIXES = frozenset(
    ".avif .bmp .gif .jfif .jp2 .jpe .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp".split()  # noqa: SIM905
)
# Whatever a file is called, these decoders alone see it. Pillow's EPS reader starts a program.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "JPEG2000", "PPM", "TIFF", "WEBP", "AVIF")
# Cameras and scanners put 8 to 14 bits into 16, and 32 bits are often only a wide container.
_WHITES = tuple(2**bits - 1 for bits in (8, 10, 12, 14, 16, 31))
_WHITE_OF_16_BITS = 65535
# Pillow's colour images keep the high byte of 16 bits. An image of the low ones is in their `info`.
_LOW_BYTES = "fewshot_uq.low_bytes"


def _opened_file(content: bytes) -> Image.Image:
    Image.init()
    try:
        image = Image.open(io.BytesIO(content), formats=[f for f in _FORMATS if f in Image.OPEN])
    except Image.UnidentifiedImageError:
        raise ValueError("it is not an image" if content else "the file is empty") from None
    except Image.DecompressionBombError:
        image = None
    if image is None or image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels, which is the limit")
    return image


def _low_bytes(content: bytes, high: Any) -> Image.Image | None:
    """Of a file of 16-bit colour: what Pillow reads when it is told the wrong byte order."""
    arguments = high.tile[0].args if high.format in ("PNG", "TIFF") and high.tile else ""
    raw_mode = arguments if isinstance(arguments, str) else arguments[0]
    if not (match := re.fullmatch(r"(RGB[AX]?;16)([BLN])", raw_mode)):
        return None
    is_big_endian = match[2] == "B" or (match[2] == "N" and sys.byteorder == "big")
    swapped = match[1] + ("L" if is_big_endian else "B")
    low: Any = _opened_file(content)
    low.tile = [
        tile._replace(args=swapped if isinstance(tile.args, str) else (swapped, *tile.args[1:]))
        for tile in low.tile
    ]
    return low


def open_image(content: bytes | np.ndarray) -> Image.Image:
    """The image, with only its header read."""
    if not isinstance(content, np.ndarray):
        image = _opened_file(content)
        low = _low_bytes(content, image)
    elif content.dtype == np.uint16:
        image, low = (Image.fromarray(x.astype(np.uint8)) for x in np.divmod(content, 256))
    else:
        return Image.fromarray(content)
    if low is not None:
        image.info[_LOW_BYTES] = low
    return image


def _deep_values(image: Image.Image) -> np.ndarray | None:
    """Upright integers (H, W, C), if it has more than 8 bits a channel."""
    if _LOW_BYTES in image.info:
        parts = image, image.info[_LOW_BYTES]
        high, low = (np.asarray(ImageOps.exif_transpose(x), np.uint16) for x in parts)
        return np.atleast_3d(256 * high + low)
    if not image.mode.startswith("I"):
        return None
    return np.asarray(ImageOps.exif_transpose(image))[..., None]


def _least_white(values: np.ndarray, levels: tuple[int, ...] = _WHITES) -> int:
    brightest = values.max(initial=0)
    if not (values.min(initial=0) >= 0 and brightest <= levels[-1]):
        raise ValueError(f"its values lie outside 0 to {levels[-1]}")
    return next(level for level in levels if brightest <= level)


def _eight_bits(values: np.ndarray, white: int) -> np.ndarray:
    return np.rint(np.minimum(values * (255 / white), 255)).astype(np.uint8)


def _is_transparent(image: Image.Image, values: np.ndarray) -> np.ndarray:
    """(H, W): where it has the colour that the file calls transparent."""
    return (values == np.array(image.info.get("transparency", -1))).all(2)


def own_white(image: Image.Image) -> int | None:
    """White at the least depth that holds its values. None for an ordinary 8-bit image."""
    if (values := _deep_values(image)) is None:
        return None
    return _least_white(values[~_is_transparent(image, values), :3])


def _pixels(image: Image.Image, white: int) -> np.ndarray:
    """uint8 (H, W) or (H, W, C) of an image of more than 8 bits."""
    values = _deep_values(image)
    assert values is not None
    if image.format and _LOW_BYTES in image.info and white == _WHITE_OF_16_BITS:
        colour = (values[..., :3] // 256).astype(np.uint8)  # as Pillow shows it
    else:
        colour = _eight_bits(values[..., :3], white)
    colour[_is_transparent(image, values)] = 255
    alpha = values[..., 3:]  # may have all 16 bits where the colours do not
    pixels = np.dstack([colour, _eight_bits(alpha, max(white, _least_white(alpha)))])
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def at_depth(image: StoredImage, digest: bytes, white: int) -> tuple[StoredImage, bytes]:
    """An image of more than 8 bits with its data set's white, and the digest that it has then."""
    scaled = StoredImage(image.name, lambda: _pixels(open_image(image.fetch()), white))
    if isinstance(content := image.fetch(), np.ndarray):
        return scaled, content_digest(scaled.fetch())
    if white == _WHITE_OF_16_BITS and "transparency" not in open_image(content).info:
        return scaled, digest  # the file's content alone says what its pixels are
    return scaled, content_digest(digest + str(white).encode())


def to_rgb(image: Image.Image) -> Image.Image:
    """Upright, 8 bits a channel, and on white where it is transparent."""
    # Pillow's own conversion would clip wider values at 255.
    if white := own_white(image):
        image = Image.fromarray(_pixels(image, white))
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        values = np.asarray(image, np.float64)
        image = Image.fromarray(_eight_bits(values, _least_white(values, (1, 255))))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def decode(image: StoredImage) -> Image.Image:
    return to_rgb(open_image(image.fetch()))


def content_digest(content: bytes | np.ndarray) -> bytes:
    if isinstance(content, np.ndarray):
        content = str(content.shape).encode() + content.tobytes()
    return hashlib.sha256(content).digest()[:16]


def white_level(values: np.ndarray, where: object) -> int:
    """The value that stands for white in an array of pixels: 1, 255 or 65535."""
    if values.dtype == np.uint8:
        return 255
    is_integer = values.dtype.kind in "ui"
    highest = _WHITE_OF_16_BITS if is_integer else 255
    if not (values.min() >= 0 and values.max() <= highest):
        raise InputError(
            f"{where}: pixel values run from {values.min():.3g} to {values.max():.3g}. Give them "
            "from 0 to 1 or 0 to 255, without normalisation: the backbone's own is applied."
        )
    if not is_integer:
        return 1 if values.max() <= 1 else 255
    has_16_bits = values.dtype.name == "uint16" or values.max() > 255
    return _WHITE_OF_16_BITS if has_16_bits else 255


def as_pixels(values: np.ndarray, white: int, where: object) -> np.ndarray:
    """(H, W) or (H, W, C) from one image with its channels first, last or absent.

    It is uint8, but 16 bits stay uint16: how many are in use is judged over the whole data set.
    """
    if values.ndim == 3 and values.shape[-1] not in (1, 3, 4):
        values = values.transpose(1, 2, 0)
    if values.ndim == 3 and values.shape[-1] == 1:
        values = values[..., 0]
    if values.ndim != 2 and (values.ndim != 3 or values.shape[-1] not in (3, 4)):
        raise InputError(f"{where}: an array of shape {values.shape} is not an image.")
    if values.dtype != np.uint8:
        if not 0 <= values.min() <= values.max() <= white:
            raise InputError(f"{where}: pixel values lie outside 0 to {white}.")
        if white == _WHITE_OF_16_BITS:
            return np.ascontiguousarray(values, np.uint16)
        values = _eight_bits(values.astype(np.float32), white)
    return np.ascontiguousarray(values)


def pixels_of(image: Image.Image) -> np.ndarray:
    """uint8 (H, W, 3), or uint16 of a 16-bit image."""
    if image.mode.startswith("I;16") and not image.has_transparency_data:
        return np.dstack([np.asarray(ImageOps.exif_transpose(image), np.uint16)] * 3)
    return np.asarray(to_rgb(image))


def stored_image(image: Any, name: str) -> StoredImage:
    """From a path, a PIL image or an array."""
    if isinstance(image, StoredImage):
        return image
    if isinstance(image, str | Path):
        return StoredImage(str(image), Path(image).read_bytes)
    values = pixels_of(image) if isinstance(image, Image.Image) else np.asarray(image)
    return StoredImage(name, partial(as_pixels, values, white_level(values, name), name))


def array_pool(images: Any, labels: Iterable[object], form: str, where: object) -> Pool:
    """Images from one array (n, H, W[, C]) or (n, C, H, W)."""
    try:
        images = np.asarray(images)
    except ValueError as error:
        raise InputError(f"{where}: the images in one array must have one size.") from error
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "uifb":
        raise InputError(f"{where}: an array of shape {images.shape} does not hold images.")
    if images.dtype.kind in "ui" and (images.min(), images.max()) == (0, 1):  # black and white
        images = images.astype(bool)
    white = white_level(images, where)
    as_pixels(images[0], white, where)
    stored = [
        StoredImage(f"{where}, row {row}", partial(as_pixels, image, white, where))
        for row, image in enumerate(images)
    ]
    return image_pool(stored, labels, form, where)
