"""Each head against an oracle."""

import json

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.metrics.pairwise import cosine_similarity
from tasks import LABELS, OUTLIERS, QUERY, SUPPORT, close, head, predict

import fewshot_uq
from fewshot_uq.methods.members import feature_masks


def sklearn_regression(rows, penalty):
    """The bias is one more feature, so that it is penalised too."""
    rows = np.c_[rows, np.ones(len(rows))]
    model = LogisticRegression(
        C=1 / (penalty * (rows**2).sum(1).mean()), fit_intercept=False, tol=1e-10
    )
    return model.fit(rows, LABELS)


def with_ones(rows):
    return np.c_[rows, np.ones(len(rows))]


def test_softmax_is_scikit_learns_logistic_regression():
    model, found = sklearn_regression(SUPPORT[0], 0.02), predict("softmax(penalty=0.02)")
    close(found.probabilities[0], model.predict_proba(with_ones(QUERY[0])))
    close(
        found.uncertainty["energy"][0],
        -torch.tensor(model.decision_function(with_ones(QUERY[0]))).logsumexp(1),
    )


def assert_members(prediction, members):
    members = torch.tensor(np.array(members)).transpose(0, 1)
    close(prediction.probabilities[0], members.mean(1))
    expected = fewshot_uq.dirichlet.ensemble_mutual_information(members)
    torch.testing.assert_close(
        prediction.uncertainty["mutual_information"][0], expected, rtol=0.02, atol=1e-6
    )
    assert expected.min() > 1e-4


def test_the_ensemble_averages_regressions_on_feature_subsets():
    masks = feature_masks(SUPPORT, 4, 0.5, 0)[0]
    assert masks.sum(1).tolist() == [24] * 4
    members = [
        sklearn_regression(SUPPORT[0] * m, 0.02).predict_proba(with_ones(QUERY[0] * m))
        for m in masks
    ]
    assert_members(predict("ensemble(penalty=0.02, members=4, share=0.5)"), members)


def test_dropout_samples_masks_over_a_fit_with_dropouts_penalty():
    rows = torch.tensor(with_ones(SUPPORT[0]))
    penalties = 0.02 * rows.square().sum(1).mean() + torch.cat(
        [SUPPORT[0].square().sum(0) / 3, torch.zeros(1)]
    )
    model = LogisticRegression(C=1, fit_intercept=False, tol=1e-10).fit(
        rows / penalties.sqrt(), LABELS
    )
    dropped = [with_ones(QUERY[0] * mask * 2) for mask in feature_masks(SUPPORT, 16, 0.5, 0)[0]]
    members = [model.predict_proba(x / penalties.sqrt().numpy()) for x in dropped]
    assert_members(predict("dropout(penalty=0.02, rate=0.5)"), members)


def test_prototype_is_the_cosine_to_the_class_mean():
    cosines = cosine_similarity(QUERY[0], SUPPORT[0].view(3, 3, -1).mean(1))
    close(predict("prototype").certainty["max_cosine"][0], cosines.max(1), 1e-9)
    close(
        predict("prototype(scale=7)").probabilities[0], torch.tensor(7 * cosines).softmax(1), 1e-9
    )


def test_density_is_kernel_ridge_times_closeness():
    support, query = (
        np.sign(x) * np.abs(x) ** 0.75 for x in (SUPPORT[0].numpy() - 0.2, QUERY[0].numpy() - 0.2)
    )
    correlations = np.corrcoef(np.vstack([support, query]))
    ridge = KernelRidge(1.0, kernel="precomputed").fit(correlations[:9, :9], np.eye(3)[LABELS])
    shares = torch.tensor(22 * 3**-0.25 * ridge.predict(correlations[9:, :9])).softmax(1)
    standardised = (support - support.mean(1, keepdims=True)) / support.std(1, keepdims=True)
    nearest = np.corrcoef(standardised.reshape(3, 3, -1).mean(1), query)[3:, :3].max(
        1, keepdims=True
    )
    expected = 1 + torch.tensor(1000 * np.exp(0.5 * (nearest - 1))) * shares
    close(predict("density", lambda x: x - 0.2).alpha[0], expected, 1e-9)


def test_postnets_evidence_is_the_count_times_a_density():
    latent, postnet = (
        np.random.default_rng(0).normal(size=(5, 3)) * 2,
        head("postnet(separation=2, budget=50)"),
    )
    densities = [
        multivariate_normal(2 * centre).pdf(latent) * (2 * np.pi) ** 1.5 for centre in np.eye(3)
    ]
    close(postnet.concentration(torch.tensor(latent), 4), 1 + 4 * 50 * np.stack(densities, 1), 1e-9)


@pytest.mark.parametrize(
    ("name", "precision"), [("kl-pn(penalty=1e-4)", 1000), ("rkl-pn(penalty=1e-6)", 103)]
)
def test_prior_networks_reach_their_targets(name, precision):
    close(predict(name, query=SUPPORT).alpha.sum(-1) / precision, torch.ones(4, 9).double(), 0.1)
    close(predict(name, query=OUTLIERS).alpha, torch.ones(4, 9, 3).double(), 0.05)


def test_r_edl_takes_the_published_settings():
    def numbers(name, *setting):
        filled = head(name).for_setting(*setting)
        return filled.lambda1, filled.prior_weight, filled.kappa

    assert numbers("redl", 10, 1) == (0.1, 0.8, 2)
    assert numbers("reedl", 5, 1) == (0.01, 0.2, 1)
    assert numbers("reedl(kappa=3)", 3, 15) == (0.005, 1.2, 3)


def test_re_edl_has_no_trigamma_weights_and_no_kl_term():
    alpha = torch.tensor([[3.5, 1.5, 0.5]]).double()  # evidence 3, 1, 0 over a prior of 0.5
    q = alpha[0] / torch.tensor([3 + 2 * 1 + 1.5, 1 + 2 * 3 + 1.5, 0 + 2 * 4 + 1.5])
    log_determinant = (alpha[0].polygamma(1).diag() - alpha.sum().polygamma(1)).logdet()
    found = head("reedl(prior_weight=0.5, lambda1=0.1, kappa=2)").loss(alpha, LABELS[:1], 0.9)
    close(found[0], ((torch.tensor([1, 0, 0]) - q) ** 2).sum() - 0.1 * log_determinant, 1e-7)


def test_re_edl_results_of_the_wrong_formula_are_flagged_and_not_continued(features, tmp_path):
    assert "trigamma" not in fewshot_uq.run(**features, heads="reedl", out=tmp_path).table()
    record = json.loads((path := tmp_path / "provenance.json").read_text())
    del record["heads"]["reedl"]["revision"]
    path.write_text(json.dumps(record | {"format_version": 1}))
    assert "trigamma" in fewshot_uq.load_results(tmp_path).table()
    with pytest.raises(fewshot_uq.InputError, match="'reedl' revision"):
        fewshot_uq.run(**features, heads="reedl", out=tmp_path)


@pytest.mark.parametrize("evidence", ["exp", "relu"])
def test_other_kinds_of_evidence_learn(features, evidence):
    results = fewshot_uq.run(**features, heads=f"edl,edl(evidence={evidence})").to_dataframe()
    default, other = results.query("metric == 'accuracy'")["mean"]
    assert default != other > 70


def test_transforms_use_the_support_sets_mean():
    def by_hand(x):
        return torch.nn.functional.normalize(x - SUPPORT.mean(1, keepdim=True), dim=-1)

    close(predict("kl-pn(transform=center-unit)").alpha, predict("kl-pn", by_hand).alpha, 1e-9)


def test_the_converged_protocol_reports_convergence(features):
    results = fewshot_uq.run(**features, heads="iedl,edl(evidence=relu)", protocol="converged")
    smooth, kinked = results.to_dataframe().query("metric == 'converged'")["mean"]
    assert smooth == 100 > kinked
    assert "did not converge" in " ".join(results.table().split())
