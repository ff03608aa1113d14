"""Columns that say which rows show one thing, such as a patient."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from forms import offered, opened, write
from helpers import blobs, pictures, write_folders

from fewshot_uq.data.pool import feature_pool
from fewshot_uq.data.readers.arrays import write_features

ROWS, LABELS = blobs(classes=4, size=24, width=3)
THINGS = np.arange(96) // 3
CODES = [f"P{n:02}" for n in THINGS]


def table(tmp_path, **columns):
    frame = pd.DataFrame(ROWS, columns=["u", "v", "w"]).assign(label=LABELS, **columns)
    frame.to_csv(tmp_path / "f.csv", index=False)
    return tmp_path / "f.csv"


def test_groups_follow_their_images_through_splits(tmp_path):
    write_folders(tmp_path / "images", pictures("abcd", 4))
    for split, names in {"train": "ba", "test": "dc"}.items():
        rows = [f"{name}/{n}.png,{name}{n // 2},{name}" for n in (3, 1, 2, 0) for name in names]
        write(tmp_path / f"{split}.csv", "\n".join(["filename,patient_id,label", *rows]))
    assert " ".join(opened(f"{tmp_path}@d,a").groups) == "a0 a0 a1 a1 d0 d0 d1 d1"


@pytest.mark.parametrize(
    "column",
    [
        {"PatientID": THINGS},
        {"subject": np.arange(96) % 3},
        {"who": CODES},
        {"animal_id": np.arange(96) % 32},
        {"group": THINGS},
        {"patient": THINGS // 2, "lesion_id": THINGS},
    ],
)
def test_a_group_is_found_in_a_table_and_among_arrays(tmp_path, column):
    np.savez(tmp_path / "f.npz", features=ROWS, labels=LABELS, **column)
    for pool in opened(table(tmp_path, **column)), opened(tmp_path / "f.npz"):
        np.testing.assert_array_equal(pool.items, ROWS)
        assert pool.groups.tolist() == list(map(str, next(iter(column.values()))))


@pytest.mark.parametrize(
    "column",
    [
        {"sex": ["m", "f"] * 48},
        {"age": THINGS + 20},
        {"years": THINGS + 20},
        {"patient_age": THINGS + 20},
        {"site_id": np.arange(96) % 12},
        {"scanner": [f"S{n % 12}" for n in range(96)]},
        {"fold": np.arange(96) % 10},
        {"group": LABELS // 2},
        {"group": ["control", "treated"] * 48},
        {"subject": LABELS},
        {"fine_label": CODES},
        {"variety": ["abcdefghijkl"[n // 8] for n in range(96)]},
        {"patient": np.arange(96)},
    ],
)
def test_other_columns_are_no_groups(column):
    assert opened({"source": {"features": ROWS, "labels": LABELS} | column}).groups is None


def test_the_user_names_the_group_or_says_that_there_is_none(tmp_path):
    path = table(tmp_path, patient=CODES, slide=np.arange(96) % 24, camera=["x", "y"] * 48)
    by_patient, _, by_none = offered(path)
    assert opened(by_patient).groups.tolist() == CODES
    assert not any(opened(by_none).groups)
    assert set(opened(f"{path}@group=camera").groups) == {"x", "y"}


@pytest.mark.parametrize(("groups", "version"), [(["010", "", "NA"], 2), (None, 1)])
def test_a_features_file_is_of_version_2_only_with_groups(tmp_path, groups, version):
    write_features(tmp_path / "f.npz", feature_pool([[1], [2], [3]], "bab", "", "").grouped(groups))
    with np.load(tmp_path / "f.npz") as file:
        assert json.loads(str(file["fewshot_uq"]))["format_version"] == version
    np.testing.assert_array_equal(opened(tmp_path / "f.npz").groups, groups)


def test_a_stored_features_file_with_groups_opens_whole():
    pool = opened(Path(__file__).parents[2] / "formats" / "3" / "grouped-features.npz")
    assert pool.items.tolist() == np.arange(12).reshape(6, 2).tolist()
    assert pool.class_of_rows.tolist() == ["010", "010", "010", "NA", "NA", "NA"]
    assert pool.groups.tolist() == ["p1", "p1", "", "p2", "p2", "p3"]
    assert (pool.split, pool.origin.resolution) == ("all classes", [8, 8])
