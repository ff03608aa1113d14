"""Features are the matrix, and labels the vector that is as long, in its file or beside it."""

import numpy as np
import pandas as pd
import pytest
import torch
from forms import offered, opened
from helpers import blobs
from hypothesis import given
from hypothesis import strategies as st

from fewshot_uq import InputError

ROWS, LABELS = blobs(classes=4, size=6, width=5)
NAMES = st.lists(
    st.from_regex("[b-dj-n]{3,7}", fullmatch=True), min_size=9, max_size=9, unique=True
)


def assert_is_ours(pool):
    np.testing.assert_array_equal(pool.items, ROWS)
    np.testing.assert_array_equal(pool.labels, LABELS)


@given(names=NAMES, order=st.permutations(range(5)), is_one_hot=st.booleans())
def test_keys_may_have_any_names_and_order(names, order, is_one_hot):
    paths = [f"{n}.jpg" for n in range(24)]
    values = [
        ROWS,
        np.eye(4)[LABELS] if is_one_hot else LABELS,
        paths,
        np.arange(24),
        np.array(0.9),
    ]
    assert_is_ours(opened({"source": {names[n]: values[n] for n in order}}))


@given(
    names=NAMES, delimiter=st.sampled_from(",;\t"), has_header=st.booleans(), at=st.integers(0, 5)
)
def test_a_table_may_have_any_names_and_a_column_of_text(
    tmp_path_factory, names, delimiter, has_header, at
):
    frame = pd.DataFrame(ROWS, columns=names[:5])
    frame.insert(at, names[5], LABELS)
    frame.insert(5 - at, names[6], [f"seen by {chr(97 + n)}" for n in range(24)])
    path = tmp_path_factory.mktemp("table") / "f.csv"
    frame.to_csv(path, sep=delimiter, header=has_header, index=False)
    assert_is_ours(pool := opened(path))
    assert "without the column" in pool.form


@pytest.mark.parametrize(
    ("own", "labels", "others"),
    [
        ("test_f.pt", "test_l.pt", ["val_l.pt"]),
        ("testX.npy", "testY.npy", ["trainY.npy"]),
        ("xtest.npy", "ytest.npy", ["ytrain.npy"]),
        ("feats2.npy", "labels2.npy", ["labels1.npy", "labels.npy"]),
        ("test_clip_features.npy", "test_labels.txt", ["test_predictions.npy"]),
    ],
)
def test_labels_are_in_the_sibling_whose_name_is_nearest(tmp_path, own, labels, others):
    for name, values in {own: ROWS, labels: LABELS, **dict.fromkeys(others, LABELS[::-1])}.items():
        if name.endswith(".pt"):
            torch.save(torch.tensor(values.copy()), tmp_path / name)
        elif name.endswith(".txt"):
            np.savetxt(tmp_path / name, values, "%d")
        else:
            np.save(tmp_path / name, values)
    assert_is_ours(pool := opened(tmp_path / own))
    assert f"label={labels.partition('.')[0]}" in pool.form


@pytest.mark.parametrize("number", ["(0.5)", '"1,000.5"', "0.5-"])
def test_numbers_in_another_spelling_are_not_left_out_as_text(tmp_path, number):
    (tmp_path / "f.csv").write_text("u,v,w,label\n" + f"1.5,2.5,{number},a\n" * 4, "utf-8")
    with pytest.raises(InputError, match="line 2, column 'w'"):
        opened(tmp_path / "f.csv")


def test_a_table_of_numbers_takes_its_labels_from_beside_it(tmp_path):
    np.savetxt(tmp_path / "vectors.tsv", ROWS, delimiter="\t")
    np.savetxt(tmp_path / "metadata.tsv", LABELS, "%d")
    assert_is_ours(opened(tmp_path / "vectors.tsv"))


@pytest.mark.parametrize(
    "content",
    [
        (ROWS, LABELS, np.arange(24)),
        list(zip(ROWS, LABELS.tolist(), strict=True)),
        [{"z": row, "kind": label} for row, label in zip(ROWS, LABELS.tolist(), strict=True)],
    ],
)
def test_tuples_and_records(tmp_path, content):
    torch.save(content, tmp_path / "f.pt")
    assert_is_ours(opened(tmp_path / "f.pt"))


def test_two_matrices_of_features_are_not_two_classes():
    with pytest.raises(InputError, match="image_features; text_features"):
        opened({"source": {"image_features": ROWS, "text_features": ROWS}})


def test_another_sets_labels_are_not_borrowed(tmp_path):
    np.save(tmp_path / "ood_features.npy", ROWS)
    np.save(tmp_path / "id_labels.npy", LABELS)
    pd.DataFrame(ROWS).assign(label=LABELS).to_csv(tmp_path / "id.csv")
    with pytest.raises(InputError, match="no 'labels'"):
        opened(tmp_path / "ood_features.npy")


def test_a_folder_with_two_files_for_each_split(tmp_path):
    for split, rows in {"val": -ROWS, "test": ROWS}.items():
        np.save(tmp_path / f"{split}_f.npy", rows)
        np.save(tmp_path / f"{split}_l.npy", LABELS)
    assert_is_ours(opened(tmp_path))


def test_two_matrices_or_two_vectors_are_refused_with_what_to_type(tmp_path):
    np.savez(path := tmp_path / "f.npz", pooled=ROWS, logits=-ROWS, kind=LABELS, site=LABELS % 2)
    assert_is_ours(opened(offered(offered(path)[0])[0]))
