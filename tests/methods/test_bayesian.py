"""The Bayesian and distance heads, against their formulas with whole covariance matrices."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import multivariate_t
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import DotProduct, WhiteKernel
from sklearn.preprocessing import normalize
from tasks import QUERY, SUPPORT, close, head, learned

from fewshot_uq.methods.tasks import TaskBuilder

SIZES = pytest.mark.parametrize("sizes", [(3, 3, 3), (1, 1, 1), (2, 3, 1)])


def episode(text, sizes, numbers=None):
    """The head's prediction, and the support set, its labels and the queries as arrays."""
    rows = np.concatenate([3 * n + np.arange(size) for n, size in enumerate(sizes)])[::-1].copy()
    tasks = TaskBuilder(torch.cat([SUPPORT[0], QUERY[0]])).for_head(head(text), numbers or {})
    predict = head(text).fit(tasks.task(rows[None], rows // 3))
    found = predict(tasks.take(np.arange(9, 24)[None]))
    return found, SUPPORT[0, rows].numpy(), rows // 3, QUERY[0].numpy()


def squared_distances(images, mean, precision):
    return np.einsum("qi,ij,qj->q", images - mean, precision, images - mean)


@SIZES
def test_gp_is_scikit_learns_regression(sizes):
    found, support, labels, query = episode("gp(scale=2)", sizes)
    kernel = DotProduct(0, "fixed") + WhiteKernel(0.1, "fixed")
    process = GaussianProcessRegressor(kernel).fit(normalize(support), 2 * np.eye(3)[labels] - 1)
    means, deviations = process.predict(normalize(query), return_std=True)
    close(found.probabilities[0], softmax(2 * means, 1), 1e-7)
    close(found.uncertainty["variance"][0], deviations[:, 0] ** 2, 1e-7)


@SIZES
def test_mahalanobis_is_simple_cnaps(sizes):
    found, support, labels, query = episode("mahalanobis(ridge=0.5, scale=0.1)", sizes)
    of_task, ridge = np.cov(support.T), 0.5 * np.eye(48)
    distances = []
    for own in (support[labels == n] for n in range(3)):
        weight = len(own) / (len(own) + 1)
        of_class = np.cov(own.T) if len(own) > 1 else own.var(ddof=1)  # as in the authors' code
        precision = np.linalg.inv(weight * of_class + (1 - weight) * of_task + ridge)
        distances.append(squared_distances(query, own.mean(0), precision))
    background = squared_distances(query, support.mean(0), np.linalg.inv(of_task + ridge))
    close(found.probabilities[0], softmax(-0.1 * np.transpose(distances), 1), 1e-8)
    close(found.uncertainty["relative_distance"][0], np.min(distances, 0) - background, 1e-8)


@SIZES
@pytest.mark.parametrize("options", ["blend=0", "strategy=map"])
def test_metaqda_is_the_normal_inverse_wishart_posterior(sizes, options):
    numbers = learned("metaqda(episodes=10, learning_rate=0.01)")
    found, support, labels, query = episode(f"metaqda({options})", sizes, numbers)
    prior = {name: x.numpy() for name, x in numbers.items()}
    assert abs(prior["lower"]).max() > 0.01 < abs(prior["mean"]).max()
    support, query = (normalize(x - prior["centre"]) for x in (support, query))
    factor = np.tril(prior["lower"], -1) + np.diag(prior["diagonal"])
    kappa, nu, start = abs(prior["kappa"]) + 1e-6, prior["nu"], prior["mean"]
    logits = []
    for own in (support[labels == n] for n in range(3)):
        size = len(own)
        mean = (kappa * start + own.sum(0)) / (kappa + size)
        scale = factor @ factor.T + own.T @ own + kappa * np.outer(start, start)
        scale -= (kappa + size) * np.outer(mean, mean)
        freedom = nu + size - 48 + 1
        if options == "blend=0":
            shape = scale * (kappa + size + 1) / (kappa + size) / freedom
            logits.append(multivariate_t(mean, shape, freedom).logpdf(query))
        else:
            precision = (np.linalg.inv(scale / (nu + size + 48 + 2)) + np.eye(48)) / 2
            logits.append(-squared_distances(query, mean, precision))
    close(found.probabilities[0], softmax(np.transpose(logits), 1), 1e-7)
