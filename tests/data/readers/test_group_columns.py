"""Columns that say which rows show one thing, such as a patient."""

from forms import opened
from helpers import pictures, write_folders

from fewshot_uq.data.pool import feature_pool
from fewshot_uq.data.readers.arrays import write_features


def test_groups_follow_their_images(tmp_path):
    write_folders(tmp_path, pictures("ab", 4))
    rows = [f"{name}/{n}.png,{name}{n // 2},{name}" for n in (3, 1, 2, 0) for name in "ba"]
    (tmp_path / "list.csv").write_text("\n".join(["filename,patient_id,label", *rows]))
    assert opened(tmp_path / "list.csv").groups.tolist() == [
        "a0",
        "a0",
        "a1",
        "a1",
        "b0",
        "b0",
        "b1",
        "b1",
    ]


def test_a_features_file_keeps_its_groups(tmp_path):
    pool = feature_pool([[1], [2], [3]], "bab", "", "").grouped(["010", "", "NA"])
    write_features(tmp_path / "f.npz", pool)
    assert opened(tmp_path / "f.npz").groups.tolist() == ["010", "", "NA"]
