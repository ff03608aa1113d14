"""torchvision's own classes, on small files in their layouts."""

import struct

import numpy as np
import pytest
import scipy.io
import torchvision
from forms import assert_holds, opened
from helpers import encoded, network_arrays, pictures, train_networks, write_folders

from fewshot_uq import InputError

IMAGES = np.random.default_rng(0).integers(0, 256, (6, 28, 28), np.uint8)
RGB = IMAGES[..., None].repeat(3, -1)


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    for name in ("EMNIST", "FashionMNIST", "Omniglot", "SVHN"):
        monkeypatch.setattr(getattr(torchvision.datasets, name), "download", pytest.fail)
    for name in ("Omniglot", "SVHN"):
        monkeypatch.setattr(getattr(torchvision.datasets, name), "_check_integrity", lambda _: True)


def write_idx(raw, prefix):
    raw.mkdir(parents=True)
    header = struct.pack(">4i", 2051, 6, 28, 28)
    (raw / f"{prefix}-images-idx3-ubyte").write_bytes(header + IMAGES.tobytes())
    labels = struct.pack(">2i", 2049, 6) + bytes([8, 8, 8, 1, 1, 1])
    (raw / f"{prefix}-labels-idx1-ubyte").write_bytes(labels)


def test_a_set_by_name_needs_only_the_split_that_is_read(tmp_path):
    write_idx(tmp_path / "FashionMNIST" / "raw", "t10k")
    for name in ("fashion-mnist", "FashionMNIST", "torchvision:FashionMNIST"):
        assert_holds(opened(name, tmp_path), {"Bag": RGB[:3], "Trouser": RGB[3:]})


def test_results_do_not_hide_the_set_that_they_are_named_after(tmp_path, monkeypatch):
    write_idx(tmp_path / "root" / "FashionMNIST" / "raw", "t10k")
    monkeypatch.chdir(tmp_path)
    train_networks(tmp_path / "fashion-mnist", network_arrays(tmp_path), methods="edl", epochs=1)
    assert opened("fashion-mnist", tmp_path / "root").classes == ("Bag", "Trouser")
    write_folders(tmp_path / "fashion-mnist", pictures(["mine"], 2))
    assert "mine" in opened("fashion-mnist@all", tmp_path / "root").classes


def test_a_set_whose_split_means_something_else(tmp_path):
    write_idx(tmp_path / "EMNIST" / "raw", "emnist-digits-test")
    assert_holds(opened("torchvision:EMNIST(split=digits)", tmp_path), {"1": RGB[3:], "8": RGB[:3]})
    with pytest.raises(InputError, match=r"EMNIST\(split=letters\)"):
        opened("torchvision:EMNIST", tmp_path)


def test_a_set_that_takes_a_splits_name(tmp_path):
    for split, labels in {"train": [3] * 6, "test": [1, 1, 1, 2, 2, 2]}.items():
        content = {"X": RGB.transpose(1, 2, 3, 0), "y": np.array(labels)[:, None]}
        scipy.io.savemat(tmp_path / f"{split}_32x32.mat", content)
    assert_holds(opened("svhn", tmp_path), {"1": RGB[:3], "2": RGB[3:]})
    assert_holds(opened("svhn@train", tmp_path), {"3": RGB})
    with pytest.raises(InputError, match="no val split"):
        opened("svhn@val", tmp_path)


def test_a_split_without_labels_gives_way_to_val(tmp_path, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.Places365, "_check_integrity", lambda *_: True)
    (tmp_path / "categories_places365.txt").write_text("alley 0\nbeach 1\n")
    (tmp_path / "places365_test.txt").write_text("0.png\n1.png\n")
    (tmp_path / "places365_val.txt").write_text("0.png 0\n1.png 1\n")
    (tmp_path / "val_large").mkdir()
    for n in range(2):
        (tmp_path / "val_large" / f"{n}.png").write_bytes(encoded(RGB[n]))
    pool = opened("torchvision:Places365", tmp_path)
    assert_holds(pool, {"alley": RGB[:1], "beach": RGB[1:2]})
    assert "val images" in pool.split
    with pytest.raises(InputError, match="with labels"):
        opened("torchvision:Places365(split=test)", tmp_path)


def test_lsun_gives_the_images_that_it_is_said_to(tmp_path, monkeypatch):
    def database(root, transform):
        return [(RGB[int(root.endswith("_val_lmdb"))], None)]

    monkeypatch.setattr(torchvision.datasets.lsun, "LSUNClass", database)
    for source, image, words in [
        ("LSUN", RGB[1], "val images"),
        ("LSUN@train", RGB[0], "training images"),
        ("LSUN(classes=train)", RGB[0], "train images"),
    ]:
        pool = opened(f"torchvision:{source}", tmp_path)
        np.testing.assert_array_equal(pool.items[0].fetch(), image)
        assert words in pool.split
        assert pool.classes[0].startswith("bedroom")


def test_a_set_that_cannot_be_downloaded_names_its_missing_file(tmp_path):
    with pytest.raises(InputError, match=r"test\.csv not found.*--data-root"):
        opened("torchvision:FER2013", tmp_path)


def test_omniglot_is_split_by_class_in_the_order_of_names(tmp_path):
    base = pictures(["Greek/character01", "Greek/character02"], 2)
    test = pictures(
        ["Angelic/character01", "Angelic/character10", "Tibetan/character01"], 2, seed=1
    )
    write_folders(tmp_path / "omniglot-py" / "images_background", base)
    write_folders(tmp_path / "omniglot-py" / "images_evaluation", dict(reversed(test.items())))
    assert_holds(opened("omniglot", tmp_path), test)
    assert_holds(opened("omniglot@train", tmp_path), base)
    assert_holds(opened("omniglot@all", tmp_path), dict(sorted((base | test).items())))
