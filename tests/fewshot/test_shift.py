from pathlib import Path

import numpy as np
import pytest
from drawing import drawn
from helpers import blobs, pictures, write_folders
from scipy.stats import entropy
from sklearn.metrics import roc_auc_score

import fewshot_uq
from fewshot_uq import FewShotClassifier
from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.shift import Corruption
from fewshot_uq.data.corruptions import corrupted_pixels
from fewshot_uq.data.images import stored_image


@pytest.mark.parametrize(
    "text",
    [
        "shift: gaussian-noise:1,3, jpeg:2",
        "shift: [gaussian-noise:1,3, jpeg:2]",
        "shift:\n- Gaussian_Noise:3,1\n- jpeg: 2",
        "shift: {gaussian-noise: [1, 3], JPEG: 2}",
    ],
)
def test_ways_to_write_it(text, tmp_path):
    (tmp_path / "c.yaml").write_text(text)
    shifts = Config.load(tmp_path / "c.yaml", {"id": "a"}).shift
    assert [x.label for x in shifts] == ["gaussian-noise:1", "gaussian-noise:3", "jpeg:2"]


def test_queries_are_corrupted_and_the_support_set_is_not(images, cache):
    settings = images | {"heads": "prototype", "shift": "contrast:5"}
    frame = fewshot_uq.run(**settings).per_episode()
    plain = fewshot_uq.run(**settings | {"shift": None}).per_episode()
    assert frame[plain.columns].equals(plain)

    plan, corruption = drawn(settings), Corruption.labelled("contrast:5")
    paths, labels = sorted(images["id"].rglob("*.png")), np.arange(2).repeat(3)
    episodes = plan.episode_sets[0].take(range(3))
    for number, (support, query) in enumerate(zip(episodes.support, episodes.query, strict=True)):
        classifier = FewShotClassifier("prototype(scale=20)", backbone=images["backbone"])
        classifier.fit([paths[row] for row in support.flat], [0, 1])
        clean = [paths[row] for row in query.flat]
        shifted = [corrupted_pixels(stored_image(x, ""), corruption) for x in clean]
        probabilities, scores = classifier.predict_proba(shifted), classifier.score_samples
        expected = {
            "nll": -np.log(probabilities[range(6), labels]).mean(),
            "mean_entropy": entropy(probabilities, base=2, axis=1).mean(),
            "shift_auroc:max_cosine": roc_auc_score(
                np.arange(12) < 6, [*scores(clean), *scores(shifted)]
            ),
        }
        for column, value in expected.items():
            assert frame[f"{column}:contrast:5"][number] == pytest.approx(100 * value, abs=1e-3)


def test_features_are_cached_and_a_folder_repeats_its_run(
    cli, images, cache, tmp_path, monkeypatch
):
    settings, out = (
        images | {"heads": "prototype,tim", "shift": ["gaussian-noise:1,5", "jpeg:3"]},
        tmp_path / "a",
    )
    assert "Gaussian noise 5" in cli("run", **settings, out=out).out
    monkeypatch.setattr("fewshot_uq.data.corruptions.decode", None)
    again, results = fewshot_uq.run(out / "config.yaml"), fewshot_uq.load_results(out)
    assert again.per_episode().equals(results.per_episode())
    cli("run", **settings | {"shift": "gaussian-noise:1"}, out=out).refused(
        "different experiment", "shift"
    )

    figures = results.figures(figure="shift")
    assert list(figures) == ["shift-gaussian-noise-2w1s", "shift-jpeg-2w1s"]
    accuracy, *others = figures["shift-gaussian-noise-2w1s"].axes
    means = results.to_dataframe(heads="prototype", metrics="accuracy", shift="gaussian-noise")
    assert list(means["shift"]) == ["", "gaussian-noise:1", "gaussian-noise:5"]
    assert list(accuracy.lines[0].get_ydata()) == list(means["mean"])
    assert [x.get_ylabel() for x in others] == ["Pooled ECE, %", "Entropy, %", "Shift AUROC, %"]
    assert "JPEG" not in results.table(shift="none")
    assert "JPEG 3" in results.table("html", metrics="shift_auroc")
    assert not results.differences().duplicated(["head", "metric", "ood", "shift"]).any()
    cli("report", out, shift="gaussian-blur").refused("no shift")


def test_a_copy_of_the_data_stands_in_row_for_row(features):
    rows, labels = blobs()
    order = np.argsort(-labels, kind="stable")
    copy = {"source": (2 * rows[order], labels[order]), "name": "doubled"}
    frame = fewshot_uq.run(**features, heads="prototype", shift=[copy]).per_episode()
    assert list(frame["nll:doubled"]) == pytest.approx(list(frame.nll))
    assert (frame["shift_auroc:max_cosine:doubled"] == 50).all()


@pytest.mark.parametrize("balance", [None, 5])
def test_another_source_gives_queries_of_the_same_classes(balance):
    rows, labels = blobs(size=60, spread=0.1)
    is_other, names = np.arange(480) % 60 < 25, np.array(list("abcdefgh"))[labels]
    is_ours = ~is_other & (labels > 1)
    shift = [{"source": (rows[is_other], names[is_other]), "name": "other"}]
    settings = {"ways": 3, "shots": 1, "queries": 5, "episodes": 30, "query_balance": balance}
    results = fewshot_uq.run(
        id=(rows[is_ours], names[is_ours]), shift=shift, heads="knn", **settings
    )
    frame = results.per_episode()
    assert (frame["accuracy:other"] == 100).all()
    assert (frame["nll:other"] != frame.nll).all()
    assert list(results.figures(figure="shift")) == ["shift-sources-3w1s"]


def test_mistakes(refuses, features, images, tmp_path):
    refuses(features | {"shift": "jpeg"}, "holds features")
    refuses(images | {"shift": "jpeg:0,6"}, "from 1 to 5")
    refuses(images | {"shift": "gausian-noise"}, "'gaussian-noise'")
    refuses(images | {"shift": "fog:1"}, "no corruption", "contrast")
    refuses(images | {"shift": "jpeg:1,1"}, "twice")
    refuses(images | {"shift": images["ood"]}, "lacks ant")


def shifted_queries(inside, other, **settings):
    """Support rows (E, N K), and the features of the shifted queries (E, N Q, D)."""
    settings = {"ways": 3, "shots": 5, "queries": 4, "episodes": 50} | settings
    plan = drawn({"id": inside, "shift": [other], **settings})
    episodes = plan.episode_sets[0].take(range(50))
    (shifted,) = plan.inputs.shifted.values()
    return episodes.support.reshape(50, -1), shifted.pool.items[episodes.shifted[0].reshape(50, -1)]


ORDERS = {
    "stacked": np.tile(np.arange(240), 3),
    "interleaved": np.arange(240).repeat(3),
    "shuffled": np.random.default_rng(0).permutation(240),
    "stacked and shuffled": np.random.default_rng(0).permutation(720) % 240,
    "a part": np.flatnonzero(np.arange(240) % 3),
}


@pytest.mark.parametrize("noise", [0, 0.1])
@pytest.mark.parametrize("order", ORDERS.values(), ids=ORDERS)
def test_no_query_is_a_copy_of_a_support_image(order, noise):
    rows, labels = blobs()
    copies = rows[order] + np.random.default_rng(0).normal(0, noise, (len(order), 24))
    original = {x.tobytes(): row for x, row in zip(copies.astype("f4"), order, strict=True)}
    for support, queries in zip(
        *shifted_queries((rows, labels), (copies, labels[order])), strict=True
    ):
        shown = [original[x.tobytes()] for x in queries]
        assert set(support).isdisjoint(shown)
        assert list(labels[shown]) == list(labels[support[::5]].repeat(4))


def test_copies_that_cannot_all_be_matched_are_refused():
    (rows, labels), order = blobs(), ORDERS["stacked and shuffled"]
    noise = np.random.default_rng(0).normal(size=(720, 24)) * np.tile([0.05, 2], 360)[:, None]
    with pytest.raises(fewshot_uq.InputError, match="copy of a support image"):
        shifted_queries((rows, labels), (rows[order] + noise, labels[order]))


def test_renamed_and_reordered_image_files_are_matched_by_their_pixels(images, tmp_path):
    clean = pictures(["ant", "bee", "cat"], 12)
    dim = write_folders(tmp_path / "dim", {name: x[::-1] // 2 for name, x in clean.items()})
    settings = images | {"id": write_folders(tmp_path / "clean", clean), "shift": dim}
    inputs = drawn(settings).inputs
    names = [Path(x.name).stem for x in inputs.shifted["dim"].pool.items]
    assert names == 3 * [str(11 - n) for n in range(12)]
