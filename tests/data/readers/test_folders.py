"""Classes are the level at which the images lie, unless a file labels them."""

import json

import pytest
from forms import assert_holds, offered, opened, unsorted, write
from helpers import pictures, write_folders
from hypothesis import given
from hypothesis import strategies as st

from fewshot_uq import InputError

CLASSES = pictures(["ant", "bee", "cow", "elk"], 4, pixels=2)


def renamed(*names):
    return dict(zip(names, CLASSES.values(), strict=True))


@given(
    above=st.lists(st.sampled_from(["data", "2750", "images", "my set"]), max_size=3),
    below=st.sampled_from(["", "/images"]),
    beside=st.sets(st.sampled_from(["imdb/about.json", "labels/notes.txt", "tools/a.csv"])),
)
def test_wrappers_and_folders_without_images_are_no_classes(tmp_path_factory, above, below, beside):
    root = tmp_path_factory.mktemp("nested")
    write_folders(root.joinpath(*above), {name + below: x for name, x in CLASSES.items()})
    for name in beside:
        write(root / name, "{}")
    assert_holds(opened(root), CLASSES)


@pytest.mark.parametrize(
    "names",
    [
        ("insects/ant", "insects/bee", "mammals/cow", "mammals/elk"),
        ("a/character01", "a/character02", "b/character01", "b/character02"),
        ("a/abbey", "a/arena/indoor", "a/arena/outdoor", "b/barn"),
    ],
)
def test_classes_are_the_folders_that_hold_the_images(tmp_path, names):
    assert_holds(opened(write_folders(tmp_path, renamed(*names))), renamed(*names))


@pytest.mark.parametrize("inner", [("", "/more"), ("/batch1", "/batch2"), ("/train", "/test")])
def test_parts_of_a_class_stay_in_it(tmp_path, inner):
    write_folders(tmp_path, renamed(*(name + part for name in ("ant", "bee") for part in inner)))
    assert opened(tmp_path).class_sizes.tolist() == [8, 8]


@pytest.mark.parametrize("inner", [("cat", "dog"), ("kind01", "kind02")])
def test_two_levels_that_could_both_be_the_classes(tmp_path, inner):
    nested = renamed(*(f"{outer}/{name}" for outer in ("photo", "sketch") for name in inner))
    outer, both = offered(write_folders(tmp_path, nested))
    assert opened(outer).classes == ("photo", "sketch")
    assert_holds(opened(both), nested)


def test_folders_of_patients_in_a_class_are_groups(tmp_path):
    write_folders(tmp_path, renamed("a/patient1", "a/patient2", "b/patient3", "b/patient4"))
    pool = opened(tmp_path)
    assert pool.classes == ("a", "b")
    assert pool.groups.tolist() == [x.name.split("/")[-2] for x in pool.items]


def test_what_is_left_out_is_said(tmp_path):
    write_folders(tmp_path, CLASSES | {"wasp": []})
    write(tmp_path / "ant" / "0.heic", "x")
    write(tmp_path / "overview.png", "x")
    assert_holds(pool := opened(tmp_path), CLASSES)
    assert all(words in pool.form for words in ("wasp", "1 .heic", "1 image(s) at another"))


def listed_beside(root, header, cells):
    write_folders(root, CLASSES)
    rows = [f"{name}/{n}.png,{cells(name, n)}" for name in CLASSES for n in range(4)]
    write(root / "metadata.csv", "\n".join([f"file,{header}", *rows]))
    return root


def test_a_file_of_labels_outranks_the_folders(tmp_path):
    listed_beside(tmp_path, "label", lambda name, n: "xy"[n % 2])
    assert opened(tmp_path).classes == ("x", "y")
    assert_holds(opened(f"class-folders:{tmp_path}"), CLASSES)


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("label", lambda name, n: [*CLASSES].index(name)),
        ("width,height", lambda name, n: f"{64 + n % 2},{48 + n // 2}"),
        ("kind,camera", lambda name, n: f"{name.upper()},{'xy'[n % 2]}"),
    ],
)
def test_a_file_that_agrees_or_has_no_classes_changes_nothing(tmp_path, header, cells):
    assert_holds(pool := opened(listed_beside(tmp_path, header, cells)), CLASSES)
    assert "classes not from metadata.csv" in pool.form


def test_a_chosen_column_names_the_classes_though_it_agrees(tmp_path):
    listed_beside(tmp_path, "kind", lambda name, n: name.upper())
    assert opened(f"{tmp_path}@label=kind").classes == ("ANT", "BEE", "COW", "ELK")


def test_a_column_that_may_or_may_not_outrank_the_folders(tmp_path):
    by_column, by_folder = offered(listed_beside(tmp_path, "stage", lambda name, n: "xy"[n % 2]))
    assert opened(by_column).classes == ("x", "y")
    assert_holds(opened(by_folder), CLASSES)


def test_a_file_beside_class_folders_gives_their_groups(tmp_path):
    pool = opened(listed_beside(tmp_path, "patient", lambda name, n: f"{name}{n // 2}"))
    assert_holds(pool, CLASSES)
    assert pool.groups.tolist() == [f"{name}{n // 2}" for name in CLASSES for n in range(4)]


@pytest.mark.parametrize("where", ["labels.jsonl", "meta/labels.jsonl", "train/metadata.jsonl"])
def test_a_file_labels_the_images_of_a_split_folder(tmp_path, where):
    records = [{"file_name": x, "kind": y} for x, y in unsorted(tmp_path / "train", CLASSES)]
    unsorted(tmp_path / "test", pictures("q"))
    write(tmp_path / where, "\n".join(map(json.dumps, records)))
    assert_holds(opened(f"{tmp_path}@train"), CLASSES)
    assert opened(tmp_path).classes == ("test",)
    assert_holds(opened(f"{tmp_path}@all"), CLASSES)


def test_labels_that_cannot_be_read_are_not_passed_over(tmp_path):
    unsorted(tmp_path / "photos", CLASSES)
    write(tmp_path / "labels.xlsx", b"PK" * 99)
    (regardless,) = offered(tmp_path)
    assert opened(regardless).classes == ("photos",)


def test_several_files_of_labels(tmp_path):
    entries = unsorted(tmp_path / "images", CLASSES)
    for split, its in {"train": entries[:8], "test": entries[8:]}.items():
        write(tmp_path / f"fine_{split}.txt", "\n".join(map(" ".join, its)))
    assert opened(tmp_path).classes == ("cow", "elk")
    assert_holds(opened(f"{tmp_path}@all"), CLASSES)
    write(tmp_path / "coarse_test.txt", "\n".join(f"{x} {y < 'c'}" for x, y in entries))
    with pytest.raises(InputError, match=r"coarse_test.* Name one"):
        opened(tmp_path)


@pytest.mark.parametrize("names", [("Training", "Final_Test"), ("seg_train/x", "seg_test/x")])
def test_folders_whose_names_differ_in_a_split(tmp_path, names):
    write_folders(tmp_path / names[0], pictures("pq"))
    write_folders(tmp_path / names[1], CLASSES)
    assert_holds(opened(tmp_path), CLASSES)


def test_an_unlabelled_split_in_a_folder_of_images_is_no_class(tmp_path):
    write_folders(tmp_path / "train", CLASSES)
    write_folders(tmp_path / "test", {"images": CLASSES["ant"]})
    assert_holds(opened(f"{tmp_path}@all"), CLASSES)
