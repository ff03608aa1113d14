"""Images of more than 8 bits."""

import struct
import zlib

import numpy as np
import pytest
from helpers import encoded
from PIL import Image

from fewshot_uq.data.images import at_depth, content_digest, decode, stored_image
from fewshot_uq.data.pool import StoredImage, image_pool
from fewshot_uq.data.screening import screen

RGB = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREY = RGB[..., 0]


def widened(pixels, bits):
    return np.rint(pixels * ((2**bits - 1) / 255)).astype(np.uint16)


def colour_png(values):
    """Pillow cannot write 16-bit colour. Each row is stored as differences from the one above."""
    rows = values.astype(">u2").view(np.uint8).reshape(len(values), -1)
    body = b"".join(b"\2" + row.tobytes() for row in np.diff(rows, axis=0, prepend=np.uint8(0)))
    header = struct.pack(
        ">IIBBBBB", *values.shape[1::-1], 16, {3: 2, 4: 6}[values.shape[2]], 0, 0, 0
    )
    chunks = b"IHDR" + header, b"IDAT" + zlib.compress(body), b"IEND"
    framed = (struct.pack(">I", len(x) - 4) + x + struct.pack(">I", zlib.crc32(x)) for x in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def colour_tiff(values, is_deflated):
    body = values.astype("<u2").tobytes()
    body = zlib.compress(body) if is_deflated else body
    tags = {256: values.shape[1], 257: len(values), 258: 16, 259: 8 if is_deflated else 1, 262: 2}
    tags |= {273: 8 + 2 + 12 * 9 + 4, 277: 3, 278: len(values), 279: len(body)}
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return b"II*\0" + struct.pack("<IH", 8, 9) + entries + bytes(4) + body


def stored(content):
    if isinstance(content, bytes):
        return StoredImage("", lambda: content)
    return stored_image(content, "")


FORMS = {
    "grey png": (GREY, encoded),
    "grey tiff": (GREY, lambda x: encoded(x, "TIFF")),
    "grey array": (GREY, lambda x: x),
    "int32 array": (GREY, lambda x: x.astype(np.int32)),
    "pil": (GREY, Image.fromarray),
    "colour png": (RGB, colour_png),
    "opaque png": (RGB, lambda x: colour_png(np.dstack([x, np.full(GREY.shape, 65535)]))),
    "colour tiff": (RGB, lambda x: colour_tiff(x, False)),
    "deflated tiff": (RGB, lambda x: colour_tiff(x, True)),
    "colour array": (RGB, lambda x: x),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_depth_gives_the_pixels_of_8_bits(form):
    pixels, save = FORMS[form]
    for bits in 8, 10, 12, 14, 16:
        found = decode(stored(save(widened(pixels, bits))))
        np.testing.assert_array_equal(found, Image.fromarray(pixels).convert("RGB"))


@pytest.mark.parametrize("form", FORMS)
def test_a_dark_image_takes_the_depth_that_it_is_given(form):
    pixels, save = FORMS[form]
    image = stored(save(widened(pixels // 8, 12)))
    digest = content_digest(image.fetch())
    scaled, new_digest = at_depth(image, digest, 4095)
    np.testing.assert_array_equal(decode(scaled), Image.fromarray(pixels // 8).convert("RGB"))
    assert new_digest not in (digest, at_depth(image, digest, 65535)[1])


@pytest.mark.parametrize("bits", [12, 16])
@pytest.mark.parametrize("form", FORMS)
def test_depth_is_judged_over_the_data_set(form, bits):
    pixels, save = FORMS[form]
    originals = [pixels // 8, pixels]
    images = [stored(save(widened(x, bits))) for x in originals]
    found = screen(image_pool(images, "ab", "", ""))
    for image, original in zip(found.pool.items, originals, strict=True):
        np.testing.assert_array_equal(decode(image), Image.fromarray(original).convert("RGB"))
    dark = image_pool(images[:1], "a", "", "")
    assert screen(dark).digests[0] != found.digests[0]
    assert screen(dark, least_white=found.white).digests[0] == found.digests[0]


@pytest.mark.parametrize("bits", [12, 16])
def test_the_transparent_grey_of_a_16_bit_png_is_white(bits):
    values, expected = widened(GREY // 2 + 100, bits), GREY // 2 + 100
    values[0, 0], expected[0, 0] = 7, 255
    found = decode(stored(encoded(values, transparency=7)))
    np.testing.assert_array_equal(found.convert("L"), expected)
