"""The transductive heads and k-NN against oracles, and what a transductive head is shown."""

from typing import ClassVar

import numpy as np
import pytest
import torch
from easyfsl.methods import PTMAP, TIM
from helpers import blobs
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import normalize
from tasks import LABELS, OUTLIERS, QUERY, SUPPORT, close, predict

import fewshot_uq
from fewshot_uq import Head, Prediction
from fewshot_uq.report.fewshot.selection import select_entries

MIXED = torch.cat([QUERY, OUTLIERS], 1)
UNIT = {"feature_normalization": 2}


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ("tim", TIM(use_softmax=True, **UNIT)),
        (
            "tim(transform=none,learning_rate=0.02,steps=20,scale=4,support_weight=0.3,"
            "marginal_weight=2,conditional_weight=0.7)",
            TIM(
                torch.nn.Identity(),
                True,
                fine_tuning_lr=0.02,
                fine_tuning_steps=20,
                temperature=4,
                cross_entropy_weight=0.3,
                marginal_entropy_weight=2,
                conditional_entropy_weight=0.7,
            ),
        ),
        ("pt-map", PTMAP(**UNIT)),
        (
            "pt-map(steps=3,rate=0.5,scale=2,power=0.8)",
            PTMAP(
                fine_tuning_steps=3,
                fine_tuning_lr=0.5,
                lambda_regularization=2,
                power_factor=0.8,
                **UNIT,
            ),
        ),
    ],
)
def test_probabilities_are_easyfsls(ours, theirs):
    for episode, found in enumerate(predict(ours, query=MIXED).probabilities):
        theirs.process_support_set(SUPPORT[episode], LABELS)
        expected = theirs(MIXED[episode])
        close(found, expected / expected.sum(1, keepdim=True), 1e-8)


def test_pt_map_shares_any_number_of_images_equally_at_any_scale():
    close(
        predict("pt-map(scale=1)", query=MIXED[:, :7]).probabilities.sum(1),
        torch.full((4, 3), 7 / 3).double(),
        1e-4,
    )
    assert predict("pt-map(transform=none)", lambda x: 1e4 * x).probabilities.isfinite().all()


def test_oslo_follows_its_papers_updates():
    found = predict("oslo(steps=3,lambda_s=0.2,scale=1)", query=MIXED)
    for episode in range(4):
        rows = np.vstack([SUPPORT[episode], MIXED[episode]])
        support, query = np.split(normalize(rows - rows.mean(0)), [9])
        sums = support.reshape(3, 3, -1).sum(1)
        means, z = sums, np.full((len(query), 3), 1 / 3)
        for _ in range(3):
            cosines = query @ normalize(means).T
            xi = 1 / (1 + np.exp(-(z * cosines).sum(1, keepdims=True) / 0.2))
            z = normalize(np.exp(xi * cosines / 0.1), "l1")
            means = sums + (xi * z).T @ query
        close(found.certainty["inlier"][episode], xi[:, 0], 1e-9)
        close(
            found.probabilities[episode], normalize(np.exp(query @ normalize(means).T), "l1"), 1e-9
        )


@pytest.mark.parametrize(
    ("name", "count"), [("knn", 3), ("knn(neighbors=1)", 1), ("knn(neighbors=50)", 9)]
)
def test_knn_is_scikit_learns(name, count):
    found = predict(name, query=MIXED)
    close(
        found.probabilities, predict("prototype(transform=unit)", query=MIXED).probabilities, 1e-9
    )
    for support, query, distances in zip(
        SUPPORT, MIXED, found.uncertainty["knn_distance"], strict=True
    ):
        search = NearestNeighbors(n_neighbors=count).fit(normalize(support))
        close(distances, search.kneighbors(normalize(query))[0].mean(1), 1e-7)


class Witness(Head):
    transductive = True
    confidence_score = ood_score = "max_prob"
    shown: ClassVar = []

    def fit(self, task):
        def predict(query):
            self.shown.append(query[..., -1].long().numpy())
            centred = query[..., :-1] - query[..., :-1].mean(1, keepdim=True)
            means = task.class_means(task.support[..., :-1])
            return Prediction.from_probabilities((0.3 * centred @ means.mT).softmax(-1))

        return predict


def marked(seed, first):
    """Each row's last feature is a number for its class."""
    rows, labels = blobs(seed)
    return {"source": (np.column_stack([rows, first + labels]), labels), "name": f"from {first}"}


def test_a_head_sees_the_queries_alone_and_then_with_each_ood_set_in_no_order():
    Witness.shown.clear()
    sets = {"id": marked(0, 10), "ood": [marked(1, 20), marked(2, 30)]}
    results = fewshot_uq.run(**sets, heads=Witness, ways=3, shots=2, episodes=200)
    *_, alone, first, second = (x for x in Witness.shown if len(x) == 200)
    assert [sorted(set(x.ravel() // 10)) for x in (alone, first, second)] == [[1], [1, 2], [1, 3]]
    assert (np.sort(first)[:, :45] == np.sort(alone)).all()
    assert (np.abs((first >= 20).mean(0) - 0.5) < 0.15).all()
    assert (alone[:, 1:] == alone[:, :-1]).mean() == pytest.approx(14 / 44, abs=0.02)
    assert "depend on the other" not in results.table()


@pytest.mark.parametrize("head", ["oslo", Witness])
def test_only_its_ood_figures_depend_on_the_ood_data(features, head):
    settings = features | {"heads": head, "ood": [features["ood"], "held-out"]}
    both, one, none = (
        fewshot_uq.run(**settings | {"ood": ood}).per_episode()
        for ood in (settings["ood"], "held-out", "none")
    )
    assert both[one.columns].equals(one)
    assert both[none.columns].equals(none)
    assert not both["open_accuracy:held-out"].equals(both.accuracy)


def test_curves_use_the_scores_that_the_queries_had_in_each_mix(features):
    results = fewshot_uq.run(**features | {"ood": [features["ood"], "held-out"]}, heads="oslo")
    sample = select_entries(results._experiments, results._options({}))[0].sample()
    scores, frame = sample.certainty("ood_auroc"), results.per_episode()
    for ood, outside in sample.outside.items():
        mixes = np.hstack([scores[:, sample.beside(ood)], scores[:, outside]])
        expected = [100 * roc_auc_score(np.arange(90) < 45, x) for x in mixes]
        assert list(frame[f"ood_auroc:inlier:{ood}"]) == pytest.approx(expected, abs=0.5)


def test_tables_mark_them_and_rank_them_apart(features):
    results = fewshot_uq.run(**features, heads="oslo,protonet,pt-map,density")
    page = results.table("markdown", metrics="nll", baseline="OSLO")
    rows = [line.split("|")[1:3] for line in page.splitlines()[2:6]]
    assert [name.strip() for name, _ in rows] == ["ProtoNet", "Density", "OSLO §", "PT-MAP §"]
    assert [sum("**" in cell for _, cell in part) for part in (rows[:2], rows[2:])] == [1, 1]
    assert "§ Transductive: uses the other queries, and is ranked apart" in page
    assert "Δ PT-MAP §" in page
    assert "Transductive" in results.table("latex", heads="oslo", notes=False)
    frame = results.to_dataframe()
    assert set(frame[frame.transductive]["head"]) == {"oslo", "pt-map"}
