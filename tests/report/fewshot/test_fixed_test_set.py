"""Tables of CoOp's protocol."""

import numpy as np
import pandas as pd
import pytest
from helpers import blobs, pictures, write_folders
from reading import parsed
from scipy import stats
from tiny_clip import tiny_clip

import fewshot_uq


def run(out, classes, seed=0):
    rows, labels = blobs(seed, classes, 40, spread=1.5)
    sets = {
        "id": {"source": (rows[::2], labels[::2]), "name": f"{classes} blobs"},
        "test": (rows[1::2], labels[1::2]),
        "ood": {"source": blobs(9, 2, 20), "name": "far"},
    }
    return fewshot_uq.run(**sets, shots=2, heads="prototype,knn", out=out)


def test_data_sets_of_any_size_share_columns_and_an_average(cli, tmp_path):
    small, large = run(tmp_path / "a", 3), run(tmp_path / "b", 6)
    text = small.table("markdown")
    for words in ("2-shot<br>", "over 3 draws of the support set", "the 60 images", "chance is 60"):
        assert words in text
    assert "-way 2-shot" not in text
    cli("report", tmp_path / "a", interval="episodes").refused("fixed test set")

    draws = (small.per_episode(heads="knn").accuracy + large.per_episode(heads="knn").accuracy) / 2
    expected = f"{draws.mean():.2f} ± {stats.t.ppf(0.975, 2) * stats.sem(draws):.2f}"
    quoted = pd.DataFrame(
        {"dataset": ["6 blobs", "average"], "n_way": [6, "all"], "mean": [70, 80]}
    )
    rows = parsed(
        fewshot_uq.load_results(tmp_path / "a", tmp_path / "b").table(
            "markdown",
            mean_over="dataset",
            metrics="accuracy",
            heads="knn",
            quoted=quoted.assign(head="Theirs", n_shot=2, metric="accuracy", ci95=np.nan),
        )
    )
    _, ours, theirs = rows.values()
    assert (ours[2], theirs) == (expected, ["-", "70", "80"])


def test_a_test_set_of_other_images_is_never_joined(tmp_path):
    rows, labels = blobs(0, 3, 60)
    for name, part in {"a": 1, "b": 2}.items():
        test = rows[part::3], labels[part::3]
        fewshot_uq.run(
            id=(rows[::3], labels[::3]), test=test, shots=1, heads="knn", out=tmp_path / name
        )
    text = fewshot_uq.load_results(tmp_path / "a", tmp_path / "b").table("markdown")
    assert "features \\[a\\] on" in text and "features \\[b\\] on" in text


def test_zero_shot_has_no_interval_and_no_test(tmp_path):
    every = pictures(["ant", "bee", "cat"], size=8, pixels=40)
    sets = {
        key: write_folders(tmp_path / key, {name: x[part] for name, x in every.items()})
        for key, part in {"id": slice(4), "test": slice(4, None)}.items()
    }
    heads = ["zero-shot", {"head": "zero-shot", "name": "again"}]
    model = str(tiny_clip(tmp_path / "model"))
    results = fewshot_uq.run(**sets, backbone=model, heads=heads, shots=[0, 2])
    text = results.table("markdown", metrics="brier")
    header, ours, _, difference = parsed(text).values()
    assert [x.partition("<")[0] for x in header] == ["Zero-shot", "2-shot"]
    assert "±" not in ours[0] and "†" not in ours[0] and "± 0.00" in ours[1]
    assert difference[0] == "+0.00"
    assert "over 3 draws" in text and "no spread over draws" in text and "a photo of a" in text
    assert "±" not in results.table(shots=0) + results.table(shots=0, by_class=True)
    assert {"shots-accuracy-allway", "reliability"} <= set(results.figures(metrics="accuracy"))
    queries = results.to_dataframe(by_class=True, shots=0, heads="again")
    accuracy = results.to_dataframe(shots=0, metrics="accuracy")["mean"][0]
    assert queries.accuracy.mean() == pytest.approx(accuracy)
