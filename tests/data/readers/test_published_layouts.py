"""Other projects' layouts, whose classes are not simply their folders."""

import json
import pickle
import shutil

import numpy as np
import pytest
from forms import assert_holds, opened, unsorted, write
from helpers import encoded, pictures, write_folders

from fewshot_uq import InputError

TRAIN, TEST = pictures(["cow", "elk"], 3, seed=1), pictures(["ant", "bee", "yak"], 3)
SPLITS = {"train": TRAIN, "test": TEST}


def bertinetto(root):
    write_folders(root / "data", TRAIN | TEST)
    for split, classes in SPLITS.items():
        write(root / "splits" / "bertinetto" / f"{split}.txt", "\r\n".join(classes))


def easyfsl(root):
    write_folders(root / "images", TRAIN | TEST)
    for split, classes in SPLITS.items():
        roots = [f"./data/own/images/{name}" for name in classes]
        write(root / f"{split}.json", json.dumps({"class_names": [*classes], "class_roots": roots}))


def feat_with_attributes(root):
    for split, classes in SPLITS.items():
        rows = [f"{file},{name},0,1,1" for file, name in unsorted(root / "images", classes)]
        write(root / "split" / f"{split}.csv", "\n".join(["filename, label, concepts", *rows]))


def coop(root):
    listing = {
        split: [[file, 0, name] for file, name in unsorted(root / "images", classes)]
        for split, classes in SPLITS.items()
    }
    unsorted(root / "annotations" / "trimaps", TEST)
    write(root / "split_zhou_Own.json", json.dumps(listing))


def tiny_imagenet(root):
    write_folders(root / "train", TRAIN)
    lines = [
        f"{file}\t{name}\t0\t0\t9\t9" for file, name in unsorted(root / "test" / "images", TEST)
    ]
    write(root / "test" / "test_annotations.txt", "\n".join(lines))


def s2m2(root):
    files = sorted(write_folders(root / "data", TEST).rglob("*.png"))
    content = {"label_names": [*TEST], "image_names": list(map(str, files))}
    write(
        root / "novel.json", json.dumps(content | {"image_labels": [80 + n // 3 for n in range(9)]})
    )


def ren_tiered(root):
    for split, classes in SPLITS.items():
        files = [
            np.frombuffer(encoded(x), np.uint8)[:, None] for xs in classes.values() for x in xs
        ]
        labels = np.arange(len(files)) // 3
        about = {"label_specific": labels, "label_general": labels // 2}
        write(root / f"{split}_images_png.pkl", pickle.dumps(files, 2))
        write(
            root / f"{split}_labels.pkl", pickle.dumps(about | {"label_specific_str": [*classes]})
        )


def feat_tiered(root):
    for split, classes in SPLITS.items():
        write(root / f"{split}_labels.pkl", pickle.dumps({"labels": [*np.repeat([*classes], 3)]}))
        np.savez(root / f"{split}_images.npz", images=np.concatenate(list(classes.values())))


def metaoptnet_fc100(root):
    for split, classes in SPLITS.items():
        content = {
            "data": np.concatenate(list(classes.values())),
            "labels": np.repeat([*classes], 3),
        }
        write(root / f"FC100_{split}.pickle", pickle.dumps(content))


@pytest.mark.parametrize(
    "layout",
    [
        bertinetto, easyfsl, feat_with_attributes, coop, tiny_imagenet, s2m2, ren_tiered,
        feat_tiered, metaoptnet_fc100,
    ],
)  # fmt: skip
def test_the_test_classes_are_found(layout, tmp_path):
    layout(tmp_path / "own")
    assert_holds(opened(tmp_path / "own"), TEST)


def test_an_openood_list_is_one_class_of_the_listed_images(tmp_path):
    entries = unsorted(tmp_path / "images_classic" / "texture", TEST)[:3]
    write(tmp_path / "lists" / "texture.txt", "".join(f"texture/{x} -1\n" for x, _ in entries))
    pool = opened(tmp_path / "lists" / "texture.txt", tmp_path / "images_classic")
    assert_holds(pool, {"-1": TEST["ant"]})


def test_a_listed_class_without_a_folder_is_refused(tmp_path):
    bertinetto(tmp_path)
    shutil.rmtree(tmp_path / "data" / "yak")
    with pytest.raises(InputError, match="yak"):
        opened(tmp_path)


@pytest.mark.parametrize("name", ["images.zip", "features.npz"])
def test_a_web_page_under_a_data_files_name(tmp_path, name):
    write(tmp_path / name, "\n<!DOCTYPE html><title>Quota exceeded</title>")
    with pytest.raises(InputError, match="web page"):
        opened(tmp_path / name)
