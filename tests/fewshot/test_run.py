"""A whole run: its figures, its folder and its table."""

import gc
import hashlib
import json
import pickle
import tempfile

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import blobs, snapshot, torch_optim_fit
from sklearn.metrics import average_precision_score

import fewshot_uq
from fewshot_uq.config.fewshot import Config
from fewshot_uq.data import published
from fewshot_uq.methods.iedl import IEDL
from fewshot_uq.report.figures import curves
from fewshot_uq.results.provenance import ExperimentRecord
from fewshot_uq.solvers.protocols import PAPER


@pytest.mark.parametrize("solver", ["auto", "torch"])
def test_every_episode_matches_plain_torch_and_scikit_learn(cli, tmp_path, solver):
    """Other ways, shots and episode counts than the reference results have."""
    inside, outside = blobs(0, width=128, spread=2.5), blobs(1, width=128, spread=2.5)
    for name, (rows, labels) in {"id": inside, "ood": outside}.items():
        np.savez(tmp_path / f"{name}.npz", features=rows, labels=labels)
    settings = {
        "id": tmp_path / "id.npz",
        "ood": tmp_path / "ood.npz",
        "ways": 4,
        "shots": 2,
        "episodes": 13,
        "seed": 7,
    }
    cli("episodes", **settings, out=tmp_path)
    found = fewshot_uq.run(
        **settings, heads="iedl", protocol="paper", solver=solver, precision="float64"
    ).per_episode()

    episodes, rows = np.load(tmp_path / "4w2s.npz"), torch.tensor(inside[0]).double()
    support = rows[episodes["support"].reshape(13, -1)]
    weights = torch_optim_fit(
        support, torch.arange(4).repeat_interleave(2), IEDL().objective(4, 2), PAPER
    )
    for i, weight in enumerate(weights):
        images = torch.cat(
            [rows[episodes["query"][i].ravel()], torch.tensor(outside[0][episodes["ood"][i]])]
        )
        alpha = (torch.nn.functional.softplus(images @ weight[:-1] + weight[-1]) + 1).numpy()
        correct = alpha[:60].argmax(1) == np.repeat(range(4), 15)
        expected = {
            "accuracy": correct.mean(),
            "conf_aupr:max_alpha": average_precision_score(correct, alpha[:60].max(1)),
            "ood_aupr:alpha0:ood.npz": average_precision_score(np.arange(120) < 60, alpha.sum(1)),
        }
        assert (found.loc[i, list(expected)] / 100).to_dict() == pytest.approx(expected, abs=1e-3)


def test_the_folder_keeps_the_contract(cli, features, tmp_path):
    outcome = cli("run", **features, out=tmp_path)
    summary = pd.read_csv(tmp_path / "summary.csv").fillna({"score": ""})
    contract = [
        "backbone",
        "head",
        "n_way",
        "n_shot",
        "metric",
        "score",
        "mean",
        "ci95",
        "n_episodes",
        "headline",
    ]
    assert list(summary)[:10] == contract
    headline = summary.query("headline and head == 'iedl'")
    assert list(headline.metric + ":" + headline.score) == [
        "accuracy:",
        "conf_aupr:max_alpha",
        "ood_aupr:alpha0",
    ]
    values = fewshot_uq.load_results(tmp_path).per_episode().query("head == 'iedl'").accuracy
    mean, interval = values.mean(), 1.96 * values.std() / 20**0.5
    assert list(headline.iloc[0][["mean", "ci95", "n_episodes"]]) == pytest.approx(
        [mean, interval, 20], abs=1e-6
    )
    assert f"{mean:.2f} ± {interval:.2f}" in outcome.out
    provenance = json.loads((tmp_path / "provenance.json").read_text())
    assert provenance["format_version"] == 3
    assert provenance["runs"][0]["versions"]["torch"] == torch.__version__.partition("+")[0]


def test_figures_do_not_depend_on_other_heads_or_ood_sets(features):
    alone = fewshot_uq.run(**features, heads="iedl").per_episode()
    rows, _ = blobs(3)
    others = [
        "held-out",
        features["ood"],
        {"source": (rows, np.zeros(len(rows))), "name": "unsorted"},
    ]
    together = fewshot_uq.run(**features | {"ood": others})
    found = together.per_episode().query("head == 'iedl'").reset_index(drop=True)
    pd.testing.assert_frame_equal(found[alone.columns], alone)
    assert all(name in together.table() for name in ("held-out", "ood.npz", "unsorted"))


def test_failed_fits_and_undefined_metrics_are_counted_not_zeroed(features):
    rows, labels = blobs(spread=0.1)
    rows[0] = 1e30  # overflows in the groups that have it in a support set
    results = fewshot_uq.run(**features | {"id": (rows, labels), "episodes": 200}, heads="edl")
    summary = results.to_dataframe().set_index(["metric", "score"])
    accuracy, auroc = summary.loc["accuracy", ""], summary.loc["conf_auroc", "max_alpha"]
    assert 0 < accuracy.n_failed == 200 - accuracy.n_episodes < 200
    assert accuracy["mean"] > 95
    assert auroc.n_undefined > 0
    assert auroc.n_undefined + auroc.n_failed + auroc.n_episodes == 200
    assert f"{accuracy.n_failed} non-finite" in results.table()


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"seed": 1}, "seed is 0 there and 1 here"),
        ({"queries": 5}, "n_query"),
        ({"ood": "held-out"}, "ood_data"),
        ({"precision": "float64"}, "precision"),
    ],
)
def test_another_experiment_is_refused_and_harms_nothing(cli, features, tmp_path, change, words):
    cli("run", **features, out=tmp_path)
    before = snapshot(tmp_path)
    cli("run", **features | change, out=tmp_path).refused("different experiment", words)
    assert snapshot(tmp_path) == before


def test_a_folder_knows_every_option_that_moves_figures():
    """A new option belongs in `ExperimentRecord`, unless it fits one of these."""
    known_elsewhere = {
        "the data's fingerprints": "id ood test val base calibration outliers shift data_root "
        "skip_corrupt equal_class_sizes",
        "the backbone's record": "backbone image_size saw_test_classes",
        "the heads' records": "heads prompt class_names",
        "the episodes' records": "ways shots queries query_balance ood_share episodes sampler "
        "episodes_from",
        "no figure": "format_version show_published",
    }
    unrecorded = Config.model_fields.keys() - ExperimentRecord.model_fields.keys()
    assert unrecorded == set(" ".join(known_elsewhere.values()).split())


def test_a_name_cannot_become_a_formula_or_a_path(features, tmp_path):
    name = "=1+1/../é"
    results = fewshot_uq.run(**features, heads={"head": "edl", "name": name}, out=tmp_path)
    assert name in results.table()
    assert set(pd.read_csv(tmp_path / "summary.csv")["head"]) == {f"'{name}"}
    assert len(list((tmp_path / "metrics").iterdir())) == 1


def test_the_published_config_recognises_the_authors_files(cli, tmp_path, monkeypatch):
    for seed, name in enumerate([published.ID_FILE, published.OOD_FILE]):
        rows, labels = blobs(seed)
        by_class = {label: list(rows[labels == label][: 30 - label]) for label in range(8)}
        (tmp_path / name).write_bytes(pickle.dumps(by_class))
    settings = {"ways": 5, "shots": 1, "episodes": 10}
    cli("run", "published", **settings, out=tmp_path / "a").refused("features.tar", "--data-root")
    strangers = cli("run", "published", **settings, data_root=tmp_path, out=tmp_path / "a").out
    assert "184 rows" in strangers  # every class is cut to the smallest, 23
    assert "not comparable" in " ".join(strangers.split())

    names = {
        hashlib.md5(path.read_bytes()).hexdigest(): path.name for path in tmp_path.glob("*.pkl")
    }
    monkeypatch.setattr(published, "FILE_OF_MD5", names)
    theirs = cli("run", "published", **settings, data_root=tmp_path, out=tmp_path / "b").out
    assert "63.82 ± 0.20" in theirs
    assert "saw the test classes: no" in " ".join(theirs.split())
    assert "comparable" not in theirs


def test_a_temporary_folder_goes_with_its_results_or_with_a_failure(
    features, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    results = fewshot_uq.run(**features)
    assert list(tmp_path.glob("fewshot-uq-*")) == results.folders
    del results
    gc.collect()

    with pytest.raises(fewshot_uq.InputError):
        fewshot_uq.run(**features | {"shots": 500})
    assert not list(tmp_path.glob("fewshot-uq-*"))


class Sharpened(fewshot_uq.Head):
    confidence_score = ood_score = "max_prob"

    scale: float = 1.0

    def fit(self, task):
        means = task.class_means(task.support)

        def predict(query):
            logits = -self.scale * torch.cdist(query, means).double()
            return fewshot_uq.Prediction.from_probabilities(logits.softmax(-1))

        return predict


def test_probabilities_that_round_to_one_are_still_ranked(tmp_path):
    """Between two classes, the scale of the logits cannot change the order of the images."""
    rows, labels = blobs(0, width=16, spread=3)
    np.savez(tmp_path / "id.npz", features=rows, labels=labels)
    data = {"id": tmp_path / "id.npz", "ood": "held-out", "ways": 2, "shots": 1, "episodes": 20}
    soft, sharp = (
        fewshot_uq.run(**data, heads=[Sharpened(scale=scale)])
        .to_dataframe()
        .query("score == 'max_prob'")["mean"]
        for scale in (1, 60)
    )
    assert sharp.tolist() == pytest.approx(soft.tolist(), abs=0.02)


def test_curves_rank_such_images_as_the_table_does(tmp_path):
    rows, labels = blobs(0, width=16, spread=3)
    np.savez(tmp_path / "id.npz", features=rows, labels=labels)
    data = {"id": tmp_path / "id.npz", "ood": "held-out", "ways": 2, "shots": 1, "episodes": 20}
    results = fewshot_uq.run(**data, heads=[Sharpened(scale=100)])
    means = results.per_episode().mean(numeric_only=True) / 100
    (entry,) = results._selected({}).entries
    sample = entry.sample()
    assert (sample.score("max_prob") == 1).mean() > 0.5
    assert curves.risk_coverage(sample)[1].mean() == pytest.approx(means["aurc:max_prob"], abs=1e-6)
    false_positives, true_positives = curves.receiver_operating(sample, "held-out")
    area = np.trapezoid(true_positives, false_positives)
    assert area == pytest.approx(means["ood_auroc:max_prob:held-out"], abs=0.005)
