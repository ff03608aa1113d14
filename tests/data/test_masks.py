"""Segmentation masks beside the images are not read as images."""

import numpy as np
import pytest
from forms import opened, write
from helpers import encoded, pictures

CLASSES = pictures(["benign", "malignant"], 3, pixels=48)


def disc(number, white=255):
    y, x = np.indices((48, 48))
    return (white * (np.hypot(y - 20, x - 24) < 5 * number)).astype(np.uint8)  # the first is empty


def write_pairs(root, image_name, other_name, other):
    written = []
    for name, images in CLASSES.items():
        for n, image in enumerate(images):
            written.append(str(path := root / image_name.format(name=name, n=n)))
            write(path, encoded(image))
            write(root / other_name.format(name=name, n=n), other(image, n))
    return written


@pytest.mark.parametrize(
    ("image", "mask", "white", "form"),
    [
        ("{name}/{name} ({n}).png", "{name}/{name} ({n})_mask.png", 255, ""),
        ("{name}/{n}.png", "{name}/{n}_Annotation_1.png", 2, ""),
        ("{name}/{n}.jpg", "{name}/{n}.png", 1, ""),
        ("{name}/image_{n}.png", "{name}/target_{n}.png", 255, ""),
        ("{name}/{name}{n}.png", "masks/{name}{n}.png", 255, ""),
        ("{name}/images/{n}.png", "{name}/masks/{n}.png", 255, "class-folders:"),
    ],
)
def test_masks_are_left_out_and_counted(tmp_path, image, mask, white, form):
    images = write_pairs(tmp_path, image, mask, lambda _, n: encoded(disc(n, white)))
    pool = opened(f"{form}{tmp_path}")
    assert [x.name for x in pool.items] == images
    assert pool.classes == tuple(CLASSES)
    assert "without 6 masks" in pool.form


def test_masks_saved_as_jpeg(tmp_path):
    def mask(_, n):
        return encoded(disc(n).repeat(8, 0).repeat(8, 1), "JPEG")

    images = write_pairs(tmp_path, "{name}/{n}.png", "{name}/{n}_gt.jpg", mask)
    assert [x.name for x in opened(tmp_path).items] == images


@pytest.mark.parametrize("other", ["{name}/{n}_mask.png", "with_mask_{name}/{n}.png"])
def test_photographs_stay_whatever_they_are_called(tmp_path, other):
    write_pairs(tmp_path, "{name}/{n}.png", other, lambda image, _: encoded(image[::-1]))
    assert len(opened(tmp_path).items) == 12


def test_drawings_stay(tmp_path):
    write_pairs(
        tmp_path / "a", "{name}/{n}.png", "{name}_drawn/{n}.png", lambda _, n: encoded(disc(n))
    )
    for name in "1", "1_flip", "2", "2_flip":
        write(tmp_path / "b" / f"{name}.png", encoded(disc(len(name))))
    assert len(opened(tmp_path / "a").items) == 12
    assert len(opened(tmp_path / "b").items) == 4
