"""CoOp's protocol: all classes, a fixed test set, and an interval over draws of the support set."""

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import FEATURE_HEADS, blobs, pictures, write_folders
from scipy import stats
from scipy.special import softmax
from sklearn.metrics import log_loss, roc_auc_score

import fewshot_uq
from fewshot_uq import Head, InputError, Prediction
from fewshot_uq.fewshot import asking, fitting
from fewshot_uq.results.provenance import Provenance

ROWS, LABELS = blobs(classes=4, size=400, spread=1.5)
PLACE = np.arange(len(LABELS)) % 400
IS_TEST = (PLACE >= 100) & (PLACE < 150 + 50 * LABELS)  # classes of 50 to 200 images
OOD = blobs(1, 2, 45)


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    parts = {"id": PLACE < 30, "val": (PLACE >= 30) & (PLACE < 100), "test": IS_TEST}
    for name, is_in in parts.items():
        np.savez(folder / f"{name}.npz", features=ROWS[is_in], labels=LABELS[is_in])
    np.savez(folder / "ood.npz", features=OOD[0], labels=OOD[1])
    return {name: folder / f"{name}.npz" for name in [*parts, "ood"]} | {"shots": 3}


def summary(folder):
    return pd.read_csv(
        folder / "summary.csv", keep_default_na=False, na_values={"mean": "", "ci95": ""}
    )


def row(table, metric, score="", shift=""):
    (found,) = table.query("metric == @metric and score == @score and shift == @shift").itertuples()
    return found


def cosines(support, images):
    means = support.mean(1)
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    return images @ means.T / np.linalg.norm(images, axis=1, keepdims=True)


def test_every_test_image_is_a_query_and_the_interval_is_students(split, cli, tmp_path):
    assert cli("episodes", **split, out=tmp_path / "drawn").status == 0
    supports = np.load(tmp_path / "drawn" / "4w3s.npz")["support"]
    assert supports.shape == (3, 4, 3)
    expected = {"accuracy": [], "nll": [], "ood_auroc": []}
    for support in ROWS[PLACE < 30][supports]:
        inside, outside = (cosines(support, x) for x in (ROWS[IS_TEST], OOD[0]))
        expected["accuracy"].append(np.mean(inside.argmax(1) == LABELS[IS_TEST]))
        expected["nll"].append(log_loss(LABELS[IS_TEST], softmax(20 * inside, 1)))
        scores = np.r_[inside.max(1), outside.max(1)]
        expected["ood_auroc"].append(roc_auc_score(np.arange(590) < 500, scores))

    for name, source in {"drawn": {}, "replayed": {"episodes_from": tmp_path / "drawn"}}.items():
        fewshot_uq.run(**split, **source, heads="prototype", out=tmp_path / "runs" / name)
        table = summary(tmp_path / "runs" / name)
        for metric, values in expected.items():
            found = row(table, metric, "max_cosine" if metric == "ood_auroc" else "")
            assert (found.interval, found.n_episodes, found.n_way) == ("draws", 3, 4)
            assert found.mean == pytest.approx(100 * np.mean(values), abs=1e-3)
            half = stats.t.ppf(0.975, 2) * stats.sem(values)
            assert found.ci95 == pytest.approx(100 * half, abs=1e-3)


def test_blocks_change_no_figure_and_bound_what_a_head_sees(split, tmp_path, monkeypatch):
    sizes = []

    class Watching(Head):
        confidence_score = ood_score = "max_prob"

        def fit(self, task):
            def predict(query):
                sizes.append(query.shape[1])
                distances = torch.cdist(query, task.class_means(task.support))
                return Prediction.from_probabilities((-distances).double().softmax(2))

            return predict

    settings = split | {"heads": ["density", Watching]}
    settings |= {"shift": split["val"], "val": None, "steps": "conformal(threshold=0.2)"}
    fewshot_uq.run(**settings, out=tmp_path / "whole")
    monkeypatch.setattr(asking, "BLOCK", 170)
    monkeypatch.setattr(fitting, "SAMPLE_IMAGES", 100)
    assert max(sizes) == 590
    sizes.clear()
    fewshot_uq.run(**settings, out=tmp_path / "blocks")
    assert max(sizes) == 170
    whole, blocks = summary(tmp_path / "whole"), summary(tmp_path / "blocks")
    assert {"ece", "pooled_ece", "collapsed", "set_size", "shift_auroc"} <= set(whole["metric"])
    np.testing.assert_allclose(blocks[["mean", "ci95"]], whole[["mean", "ci95"]], atol=1e-3)
    with np.load(next((tmp_path / "blocks").glob("metrics/*density*/*.npz"))) as piece:
        assert piece["sample.probabilities"].shape == (1, 84 + 15, 4)
        assert np.array_equal(piece["sample.labels"][0], LABELS[IS_TEST][::6])


def test_every_head_runs(split, tmp_path):
    others = {key: blobs(seed, 10, 30) for seed, key in enumerate(["base", "calibration"], 5)}
    settings = split | others | {"outliers": blobs(7), "episodes": 2, "solver": "torch"}
    results = fewshot_uq.run(**settings, heads=FEATURE_HEADS, out=tmp_path / "out")
    accuracies = summary(tmp_path / "out").query("metric == 'accuracy'")
    assert len(accuracies) == len(FEATURE_HEADS)
    assert (accuracies["mean"] > 40).all()
    assert "±" in results.table()


def test_steps_are_fitted_on_the_validation_images(split, tmp_path):
    fewshot_uq.run(**split, heads="prototype", steps="temperature,conformal", out=tmp_path / "a")
    assert row(summary(tmp_path / "a"), "coverage").mean == pytest.approx(90, abs=4)
    other = split | {"test": (ROWS[PLACE >= 380], LABELS[PLACE >= 380])}
    fewshot_uq.run(**other, heads="prototype", steps="temperature,conformal", out=tmp_path / "b")
    first, second = (Provenance.of(tmp_path / x).cells[0].steps for x in "ab")
    assert first == second


def test_a_shifted_source_is_used_whole(split, tmp_path):
    settings = split | {"heads": "prototype", "val": None}
    fewshot_uq.run(**settings, shift=split["val"], out=tmp_path / "a")
    fewshot_uq.run(**settings | {"test": split["val"]}, out=tmp_path / "b")
    shifted = row(summary(tmp_path / "a"), "accuracy", shift="val.npz")
    assert shifted.mean == row(summary(tmp_path / "b"), "accuracy").mean


def test_images_with_a_corruption_and_a_head_that_sees_them(images, tmp_path):
    every = pictures(["ant", "bee", "cat"], size=9)
    test = write_folders(tmp_path / "test", {name: x[5:] for name, x in every.items()})
    pool = write_folders(tmp_path / "pool", {name: x[:5] for name, x in every.items()})
    settings = images | {"id": pool, "test": test, "ways": "all", "queries": None, "episodes": 2}
    heads = ["prototype", "finetune(steps=2)"]
    fewshot_uq.run(**settings, heads=heads, shift="gaussian-noise:1", out=tmp_path / "out")
    table = summary(tmp_path / "out").query("metric == 'accuracy' and head == 'prototype'")
    assert len(table) == 2
    assert (table["mean"] > 80).all()


def test_all_ways_without_a_test_set_are_the_number_of_classes(features):
    settings = features | {"heads": "prototype"}
    every, eight = (fewshot_uq.run(**settings | {"ways": x}).to_dataframe() for x in ("all", 8))
    assert every.equals(eight)


def test_tuning_sees_only_validation_images(split):
    found = []
    for test in split["test"], (ROWS[PLACE >= 380], LABELS[PLACE >= 380]):
        tuned = fewshot_uq.tune(**split | {"test": test, "ood": None}, heads="prototype")
        found.append(tuned.trials)
    assert found[0].equals(found[1])


def test_a_few_repeats_leave_the_support_pool_and_more_are_refused(tmp_path):
    test = ROWS[PLACE >= 200], LABELS[PLACE >= 200]

    def run(is_repeated):
        is_in = (PLACE < 100) | is_repeated
        fewshot_uq.run(
            id=(ROWS[is_in], LABELS[is_in]), test=test, shots=1, heads="knn", out=tmp_path
        )

    with pytest.raises(InputError, match="overlaps"):
        run(PLACE >= 395)
    run(np.arange(1600) == 399)
    data = Provenance.of(tmp_path).data
    assert (data.id.rows, data.test.rows) == (400, 800)


def test_a_pool_of_one_image_a_class_is_not_taken_for_the_tests_originals(split):
    pool = ROWS[PLACE == 0], LABELS[PLACE == 0]
    results = fewshot_uq.run(id=pool, test=split["test"], shots=1, heads="prototype")
    assert results.to_dataframe()["mean"][0] > 25


def test_altered_copies_and_shared_patients_are_refused(tmp_path):
    pool = ROWS[PLACE < 50], LABELS[PLACE < 50]
    with pytest.raises(InputError, match="overlaps"):
        fewshot_uq.run(id=pool, test=(pool[0] + 0.01, pool[1]), shots=1)
    for name, is_in in {"pool": PLACE < 50, "test": PLACE >= 350}.items():
        patients = np.char.add("p", (LABELS * 5 + PLACE % 5).astype(str))[is_in]
        np.savez(tmp_path / name, features=ROWS[is_in], labels=LABELS[is_in], patient=patients)
    sources = {"id": tmp_path / "pool.npz", "test": tmp_path / "test.npz"}
    with pytest.raises(InputError, match="overlaps"):
        fewshot_uq.run(**{k: f"{x}@group=patient" for k, x in sources.items()}, shots=1)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ood": "held-out"}, "no class is left"),
        ({"ways": 3}, "all 4 classes"),
        ({"queries": 5}, "Drop queries"),
        ({"shots": 0}, "needs a support set"),
        ({"shots": 31}, "needs 31 images a class"),
        ({"test": None}, "val goes with test"),
        ({"val": None, "steps": "temperature"}, "--val"),
        ({"test": blobs(3, 5)}, "which id.npz lacks"),
    ],
)
def test_what_cannot_be_done_is_refused(split, change, words):
    with pytest.raises(InputError, match=words):
        fewshot_uq.run(**split | change)


def test_a_support_set_past_the_limits_is_for_some_heads():
    rows, labels = blobs(classes=260, size=17, width=32, spread=0.1)
    is_test = np.arange(len(rows)) % 17 == 0
    settings = {"id": (rows[~is_test], labels[~is_test]), "test": (rows[is_test], labels[is_test])}
    with pytest.raises(InputError, match=r"For edl, 260-way 16-shot .* prototype"):
        fewshot_uq.run(**settings, shots=16, heads="edl")
    results = fewshot_uq.run(**settings, shots=16, episodes=1, heads="prototype")
    assert results.to_dataframe(metrics="accuracy")["mean"][0] == 100
