"""Every form of features gives the same pool."""

import pickle
from collections import defaultdict

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.io
import torch
from forms import opened
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st

import fewshot_uq

ROWS, LABELS = blobs(classes=12, size=4, width=6)
TABLE = pd.DataFrame(ROWS).add_prefix("dim_").assign(Label=LABELS)


def plain_hdf5(path):
    with h5py.File(path, "w") as file:
        file["features"], file["labels"] = ROWS, LABELS


def feature_pickle(path):
    by_class = defaultdict(list)
    for row, label in zip(ROWS, LABELS, strict=True):
        by_class[label].append(row)
    path.write_bytes(pickle.dumps(by_class, protocol=5 if path.suffix == ".pkl" else 2))


def padded_hdf5(path):
    with h5py.File(path, "w") as file:
        file["all_feats"], file["all_labels"] = (
            np.pad(ROWS, ((0, 5), (0, 0))),
            np.pad(LABELS, (0, 5)),
        )
        file["count"] = [len(ROWS)]


FEATURE_FORMS = {
    "f.pkl": feature_pickle,
    "f.plk": feature_pickle,
    "f.hdf5": padded_hdf5,
    "f.parquet.gzip": lambda p: pd.DataFrame(
        {"embedding": list(ROWS), "class_name": LABELS.astype(str)}
    ).to_parquet(p, compression="gzip"),
    "f.npz": lambda p: np.savez(p, features=ROWS.astype(np.float64), labels=LABELS.astype(float)),
    "f.safetensors": lambda p: safetensors.numpy.save_file({"features": ROWS, "labels": LABELS}, p),
    "f.pt": lambda p: torch.save({"features": torch.tensor(ROWS), "labels": LABELS}, p),
    "pair.PT": lambda p: torch.save((torch.tensor(ROWS)[..., None, None], torch.tensor(LABELS)), p),
    "plain.h5": plain_hdf5,
    "wide.parquet": lambda p: TABLE.to_parquet(p),
    "column.npz": lambda p: np.savez(p, X=ROWS[:, None], y=LABELS[:, None]),
    "one-hot.npz": lambda p: np.savez(p, embeddings=ROWS, targets=np.eye(12)[LABELS]),
    "unnamed.npz": lambda p: np.savez(p, ROWS, LABELS),
    "named-rows.npz": lambda p: np.savez(p, features=ROWS, labels=LABELS + 7, classes=LABELS),
    "splits.npz": lambda p: np.savez(p, x_train=-ROWS, y_train=LABELS, x_test=ROWS, y_test=LABELS),
}
# A shorter file of these forms is a whole one, with fewer rows or arrays.
OPEN_ENDED_FORMS = {
    "f.csv": lambda p: TABLE.to_csv(p, index=False),
    "reversed.csv": lambda p: TABLE.iloc[:, ::-1].to_csv(p, index=False),
    "indexed.csv": lambda p: TABLE.to_csv(p),
    "german.csv": lambda p: TABLE.to_csv(p, sep=";", decimal=",", encoding="utf-8-sig"),
    "files.tsv": lambda p: TABLE.assign(filename="gone.jpg").to_csv(p, sep="\t", index=False),
    "splits.csv": lambda p: pd.concat(
        [TABLE.assign(split="train", dim_0=9), TABLE.assign(split="test")]
    ).to_csv(p, index=False),
    "rows.mat": lambda p: scipy.io.savemat(p, {"features": ROWS, "labels": LABELS}),
    "columns.mat": lambda p: scipy.io.savemat(p, {"fea": ROWS.T, "gnd": LABELS[:, None] * 1.0}),
    "test_features.npy": lambda p: (
        np.save(p, ROWS),
        np.save(p.with_name("test_labels.npy"), LABELS),
        np.save(p.with_name("train_labels.npy"), LABELS[::-1]),
    ),
}


@pytest.mark.parametrize("name", FEATURE_FORMS | OPEN_ENDED_FORMS)
def test_every_feature_form_gives_the_same_pool(name, tmp_path):
    (FEATURE_FORMS | OPEN_ENDED_FORMS)[name](tmp_path / name)
    pool = opened(tmp_path / name)
    np.testing.assert_array_equal(pool.items, ROWS)
    np.testing.assert_array_equal(pool.labels, LABELS)
    assert pool.classes == tuple(map(str, range(12)))


@pytest.mark.parametrize("name", FEATURE_FORMS)
@given(share=st.floats(0, 0.98))
def test_a_file_cut_short_is_refused(name, tmp_path_factory, share):
    path = tmp_path_factory.mktemp("cut") / name
    FEATURE_FORMS[name](path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(fewshot_uq.InputError, match=name):
        opened(path)


def test_a_folder_of_two_arrays(tmp_path):
    np.save(tmp_path / "features.npy", ROWS)
    with pytest.raises(fewshot_uq.InputError, match="no 'labels'"):
        opened(tmp_path / "features.npy")
    np.save(tmp_path / "labels.npy", LABELS)
    np.testing.assert_array_equal(opened(tmp_path).items, ROWS)


def test_minus_one_is_no_class_unless_it_is_one_of_two():
    pool = opened((ROWS, LABELS - 1))
    assert pool.classes == tuple(map(str, range(11)))
    assert "without 4 rows labelled -1" in pool.form
    assert len(opened((ROWS, np.sign(LABELS - 5.5))).classes) == 2


@pytest.mark.parametrize(
    ("arrays", "words"),
    [
        ({"train": ROWS, "val": ROWS, "test": ROWS}, "splits .* without labels"),
        ({"features": ROWS, "labels": LABELS, "classes": LABELS // 2}, "not as the labels do"),
        ({"features": np.ones((48, 6, 5, 5)), "labels": LABELS}, "Pool them"),
        ({"features": ROWS, "labels": np.ones((48, 3))}, "one class for each row"),
    ],
)
def test_arrays_that_could_be_misread_are_refused(tmp_path, arrays, words):
    np.savez(tmp_path / "f.npz", **arrays)
    with pytest.raises(fewshot_uq.InputError, match=words):
        opened(tmp_path / "f.npz")


def test_a_cell_that_is_no_number_is_found(tmp_path):
    (tmp_path / "f.csv").write_text("f0,f1,label\n1,2,a\n3,oops,b\n")
    with pytest.raises(fewshot_uq.InputError, match="line 3, column 'f1': 'oops'"):
        opened(tmp_path / "f.csv")
