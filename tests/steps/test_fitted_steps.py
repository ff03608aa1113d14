"""Temperatures and conformal thresholds that are fitted on other classes."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs, network_arrays

import fewshot_uq
from fewshot_uq import FewShotClassifier, InputError, Prediction
from fewshot_uq.steps.conformal import Conformal
from fewshot_uq.steps.temperature import Temperature

BOTH = "temperature,conformal(level=0.8)"


def simulated(episodes, queries, seed=0):
    """Calibrated probabilities and their labels. Episodes differ much in how hard they are."""
    random = torch.Generator().manual_seed(seed)
    ease = 4 * torch.rand(episodes, 1, 1, generator=random) ** 2
    probabilities = (
        (ease * torch.randn(episodes, queries, 5, generator=random)).double().softmax(-1)
    )
    labels = probabilities.flatten(0, 1).multinomial(1, generator=random)
    return probabilities, labels.view(episodes, queries)


@pytest.mark.parametrize("value", [0.05, 1, 7])
def test_a_known_temperature_is_found(value):
    probabilities, labels = simulated(400, 100)
    distorted = (value * probabilities.log()).softmax(-1)
    assert Temperature().fitted(distorted, labels).value == pytest.approx(value, rel=0.03)


@pytest.mark.parametrize(("level", "episodes"), [(0.9, 9), (0.9, 40), (0.5, 3), (0.8, 100)])
def test_coverage_holds_over_exchangeable_episodes(level, episodes):
    """Each episode's queries are all alike here, which is the worst case for pooling them."""
    probabilities, labels = (x.repeat_interleave(7, 1) for x in simulated(3000 * (episodes + 1), 1))
    covered = []
    for p, y in zip(probabilities.split(episodes + 1), labels.split(episodes + 1), strict=True):
        step = Conformal(level=level).fitted(p[1:], y[1:])
        covered.append(float(step(Prediction(p[:1])).sets[0, 0, y[0, 0]]))
    noise = 3 * np.sqrt(level * (1 - level) / 3000)
    assert level - noise < np.mean(covered) < level + 1 / (episodes + 1) + noise


@pytest.fixture(scope="module")
def settings(tmp_path_factory):
    """Test and calibration classes from one population, many enough to be alike."""
    folder = tmp_path_factory.mktemp("classes")
    for seed, name in enumerate(["id", "calibration"]):
        rows, labels = blobs(seed, 150, 30, spread=1.7)
        np.savez(folder / f"{name}.npz", features=rows, labels=labels)
    paths = {path.stem: path for path in folder.iterdir()}
    return paths | {"ways": 4, "shots": 3, "queries": 5, "episodes": 500, "steps": BOTH}


@pytest.mark.parametrize("balance", [None, 1])
def test_every_head_is_calibrated_and_covered_by_steps_of_its_own(settings, balance):
    heads = "prototype(scale=1),prototype(scale=100),oslo(scale=1)"
    results = fewshot_uq.run(**settings, heads=heads, query_balance=balance)
    means = results.to_dataframe().groupby("metric")["mean"].agg(list)
    assert means.coverage == pytest.approx([80] * 3, abs=2.5)
    assert max(means.pooled_ece) < 4
    assert means.set_size[0] == pytest.approx(means.set_size[1], abs=0.01)
    assert 1 < means.set_size[0] < 3
    page = results.table("markdown")
    assert all(x in page for x in ("Coverage", "sizes in classes", "1,000 episodes of calibration"))


def test_they_never_depend_on_test_data_and_are_kept_for_resuming(settings, features, tmp_path):
    def run(out, **changes):
        results = fewshot_uq.run(**settings | {"heads": "knn"} | changes, out=tmp_path / out)
        return results, json.loads((tmp_path / out / "provenance.json").read_text())

    whole, record = run("whole")
    assert run("other", id=features["id"])[1]["cells"][0]["steps"] == record["cells"][0]["steps"]
    for number in range(2):
        run(f"shard{number}", shard=f"{number}/2")
    joined = fewshot_uq.load_results(tmp_path / "shard0", tmp_path / "shard1")
    assert joined.per_episode().equals(whole.per_episode())

    _, record = run("resumed", episodes=100)
    assert run("resumed")[0].per_episode().equals(whole.per_episode())
    record["cells"][0]["steps"][1] = "conformal(level=0.8, threshold=0)"
    (tmp_path / "resumed" / "provenance.json").write_text(json.dumps(record))
    assert (run("resumed", episodes=510)[0].per_episode().set_size[500:] == 4).all()


def test_mistakes(cli, refuses, settings, tmp_path):
    refuses(settings | {"calibration": settings["id"]}, "share the class", "--calibration")
    refuses(settings | {"heads": "kl-pn", "outliers": settings["calibration"]}, "on its outliers")
    refuses(settings | {"steps": "conformal(level=0.9999)"}, "9,999 calibration episodes")
    refuses(settings | {"steps": "conformal(level=90)"}, "less than 1")
    refuses(settings | {"ways": 150}, "limited to 444")
    cli("network", **network_arrays(tmp_path), steps="temperature", out=tmp_path / "n").refused(
        "few-shot"
    )
    plain = fewshot_uq.run(**settings | {"steps": None, "episodes": 10}, heads="knn")
    with pytest.raises(InputError, match="--steps conformal"):
        plain.table(metrics="coverage")


def test_the_classifier_covers_new_images_of_unequal_classes():
    (rows, labels), calibration = blobs(0, 120, 100, spread=1.2), blobs(1, 150, 30, spread=1.2)
    covered, place = [], np.arange(len(labels)) % 100
    for first in range(0, 120, 4):
        is_own = (first <= labels) & (labels < first + 4)
        is_support = is_own & (place <= labels % 4)
        classifier = FewShotClassifier("prototype", steps=BOTH)
        classifier.fit(rows[is_support][::-1], labels[is_support][::-1], calibration=calibration)
        sets = classifier.predict_set(rows[is_new := is_own & ~is_support])
        covered.append(sets[range(len(sets)), labels[is_new] - first].mean())
    assert np.mean(covered) == pytest.approx(0.8, abs=0.03)
    assert np.array_equal(pickle.loads(pickle.dumps(classifier)).predict_set(rows[is_new]), sets)
    with pytest.raises(InputError, match="pass calibration"):
        classifier.fit(rows[:200], labels[:200])
    with pytest.raises(InputError, match="over 100 examples"):
        classifier.fit(rows[:200], labels[:200], calibration=calibration)
    with pytest.raises(InputError, match="need a step"):
        FewShotClassifier().fit(rows[:200], labels[:200]).predict_set(rows[:1])


def test_predict_writes_the_sets(cli, settings, tmp_path):
    rows, labels = blobs(2, 3, 4, spread=1.2)
    np.savez(tmp_path / "support.npz", features=rows, labels=np.array(["a", "b", "c"])[labels])
    sources = {"support": tmp_path / "support.npz", "query": settings["id"]}
    cli(
        "predict",
        **sources,
        steps=BOTH,
        calibration=settings["calibration"],
        out=tmp_path / "p.csv",
    )
    frame = pd.read_csv(tmp_path / "p.csv").fillna({"set": ""})
    is_in = np.array([[name in text.split(" | ") for name in "abc"] for text in frame.set])
    probabilities = frame[["p_a", "p_b", "p_c"]].to_numpy()
    assert probabilities[is_in].min() > probabilities[~is_in].max()
    assert list(frame.set_size) == list(is_in.sum(1))
