"""Data that give the answer away are put right, or refused."""

import numpy as np
import pytest
from helpers import blobs, pictures, write_folders
from PIL import Image

import fewshot_uq
from fewshot_uq import InputError
from fewshot_uq.config.fewshot import Config
from fewshot_uq.fewshot.inputs import open_inputs

INSIDE, (ROWS, LABELS) = blobs(), blobs(1)
SETTING = {"ways": 3, "shots": 2, "episodes": 10, "heads": "prototype"}


def opened(**settings):
    return open_inputs(Config.load(None, settings))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (ROWS / 100, "times as long"),
        (ROWS * 10, "times as long"),
        (ROWS / np.linalg.norm(ROWS, axis=1, keepdims=True), "length 1"),
        (ROWS - 0.1, "negative values"),
    ],
)
def test_ood_features_that_were_made_otherwise(rows, words):
    for inside, outside in (INSIDE, (rows, LABELS)), ((rows, LABELS), INSIDE):
        with pytest.raises(InputError, match=words):
            opened(id=inside, ood=outside)


def test_features_as_short_as_a_backbones_for_plain_colours_are_used():
    (outside,) = opened(id=INSIDE, ood=(ROWS / 3, LABELS)).ood.values()
    assert np.array_equal(outside.pool.items, ROWS / 3)


def test_classes_that_are_spelt_almost_alike():
    names = np.array(["ant", "Ant.", "a", "A", "b", "c", "d", "e"])[LABELS]
    with pytest.raises(InputError, match=r"classes 'ant' and 'Ant.' are spelt.*@all"):
        opened(id=(ROWS, names))
    assert len(opened(id={"source": (ROWS, names), "classes": "all"}).inside.pool.classes) == 8


def test_in_distribution_rows_are_left_out_of_an_ood_set():
    mixed = np.vstack([ROWS, INSIDE[0][::24]]), np.append(LABELS, np.arange(10) % 8)
    clean, found = (fewshot_uq.run(id=INSIDE, ood=x, **SETTING) for x in ((ROWS, LABELS), mixed))
    assert found.per_episode().equals(clean.per_episode())
    assert "less 10 image(s) that are also in" in found.table("markdown")


def test_in_distribution_classes_are_left_out_of_another_source():
    ours = INSIDE[0], np.array(["cat", "dog", *"abcdef"])[LABELS]
    theirs = ROWS, np.array(["Cat", "owl", *"ghijkl"])[LABELS]
    (outside,) = opened(id=ours, ood=theirs).ood.values()
    assert set(outside.pool.classes) == {"owl", *"ghijkl"}
    with pytest.raises(InputError, match=r"share the class.*--shift"):
        opened(id=ours, ood=(ROWS, ours[1]))
    counted = np.char.add("class_", LABELS.astype(str))
    (outside,) = opened(id=(INSIDE[0], counted), ood=(ROWS, counted)).ood.values()
    assert len(outside.pool.classes) == 8


@pytest.mark.parametrize(("mode", "ending"), [("L", "png"), ("RGB", "bmp"), ("RGBA", "tiff")])
def test_the_same_pixels_are_the_same_images_however_they_are_stored(mode, ending, tmp_path):
    grey = {name: x[..., 0] for name, x in pictures("xy").items()}
    for path in list(write_folders(tmp_path, grey).rglob("*.png")):
        image = Image.open(path).convert(mode)
        path.unlink()
        image.save(path.with_suffix(f".{ending}"))
    arrays = np.concatenate(list(grey.values())), np.arange(10) // 5
    with pytest.raises(InputError, match=r"share the class\(es\) x, y"):
        opened(id={"source": {"images": arrays[0], "labels": arrays[1]}}, ood=tmp_path)


def test_no_check_cries_wolf_on_the_reference_features(shared):
    files = {"id": "mini-imagenet-test.npz", "ood": "cub-novel.npz"}
    inputs = opened(**{key: shared / "reference" / name for key, name in files.items()})
    assert [len(x.labels) for x in inputs.layouts.values()] == [12000, 1663]
    assert all(x.groups is None for x in inputs.layouts.values())
