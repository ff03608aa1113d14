"""The heads that know classes by name, against their formulas in NumPy."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch
from other_device import DEVICE, OtherDevice, apple_device
from scipy.special import log_softmax, softmax
from tasks import head, learned

from fewshot_uq import InputError
from fewshot_uq.methods.custom import head_of_loss
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.solvers.solver import Solver

N, EACH, WIDTH, SCALE = 4, 40, 12, 30.0
RNG = np.random.default_rng(0)
CENTRES = RNG.normal(size=(N, WIDTH))
ROWS = 2 + CENTRES.repeat(EACH, 0) + 1.2 * RNG.normal(size=(N * EACH, WIDTH))
LABELS = np.arange(N).repeat(EACH)
BY_CLASS = np.arange(N * EACH).reshape(N, EACH)
VAL, QUERY = BY_CLASS[:, 12:32].ravel(), BY_CLASS[:, 32:].ravel()


def unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


X, TEXT = unit(ROWS), unit(2 + CENTRES + RNG.normal(size=(N, WIDTH)))
ZERO_SHOT = SCALE * X @ TEXT.T
TASKS = TaskBuilder(
    torch.tensor(ROWS), Solver(prefers_kernel=False), text=torch.tensor(TEXT), text_scale=SCALE
)


def supports(n_shot):
    return np.stack([BY_CLASS[:, :n_shot], BY_CLASS[:, 6 : 6 + n_shot]])


def predict(own, support, tasks=TASKS, labels=None):
    own = head(own) if isinstance(own, str) else own
    queries = tasks.take(np.tile(QUERY, (len(support), 1)))
    return own.fit_transformed(tasks.task(support, labels))(queries)


def cache(support, alpha, beta):
    return (
        alpha * np.exp(-beta * (1 - X @ X[support.ravel()].T)) @ np.eye(N)[LABELS[support.ravel()]]
    )


def discriminant(support, alpha):
    means = X[support].mean(1)
    covariance = np.cov((X[support] - means[:, None]).reshape(-1, WIDTH).T)
    shrunk = (support.size - 1) * covariance + np.trace(covariance) * np.eye(WIDTH)
    weights = means @ (WIDTH * np.linalg.pinv(shrunk))
    return alpha * (X @ weights.T - (weights * means).sum(1) / 2)


BETAS, ALPHAS = np.linspace(0.1, 12, 200, False), np.linspace(0.1, 5, 20, False)
SEARCHES = {
    "tip-adapter": (cache, [(alpha, beta) for beta, alpha in itertools.product(BETAS, ALPHAS)]),
    "gda": (discriminant, [(10.0**power,) for power in range(-4, 3)]),
}


@pytest.mark.parametrize("name", ["zero-shot", "tip-adapter", "gda"])
def test_without_shots_all_are_zero_shot(name):
    found = predict(name, supports(0))
    np.testing.assert_allclose(found.probabilities[1], softmax(ZERO_SHOT[QUERY], 1))
    np.testing.assert_allclose(found.certainty["mcm"][1], softmax(X @ TEXT.T, 1).max(1)[QUERY])


@pytest.mark.parametrize("n_shot", [2, 5])  # fewer rows than features, and more
@pytest.mark.parametrize("name", SEARCHES)
def test_weights_are_the_first_best_on_validation_images(name, n_shot):
    formula, grid = SEARCHES[name]
    found = predict(name, supports(n_shot), replace(TASKS, validation=(VAL, LABELS[VAL])))
    for support, probabilities in zip(supports(n_shot), found.probabilities, strict=True):
        every = [ZERO_SHOT + formula(support, *weights) for weights in grid]
        best = max(every, key=lambda logits: (logits.argmax(1) == LABELS)[VAL].sum())
        np.testing.assert_allclose(probabilities, softmax(best[QUERY], 1), atol=1e-9)


@pytest.mark.parametrize("name", SEARCHES)
def test_else_they_are_chosen_by_leaving_out_one_shot(name):
    formula, grid = SEARCHES[name]
    support = supports(3)[1]

    def likelihood(weights):
        folds = (ZERO_SHOT + formula(np.delete(support, k, 1), *weights) for k in range(3))
        return sum(np.trace(log_softmax(x[support[:, k]], 1)) for k, x in enumerate(folds))

    expected = ZERO_SHOT + formula(support, *max(grid, key=likelihood))
    found = predict(name, supports(3)).probabilities[1]
    np.testing.assert_allclose(found, softmax(expected[QUERY], 1), atol=1e-9)


def test_one_shot_and_given_weights_need_no_search():
    for text, weights in {"tip-adapter": (1, 5.5), "tip-adapter(alpha=3, beta=2)": (3, 2)}.items():
        expected = softmax(ZERO_SHOT + cache(supports(1)[0], *weights), 1)[QUERY]
        np.testing.assert_allclose(predict(text, supports(1)).probabilities[0], expected)
    nearest = (X[QUERY] @ X[supports(1)[0, :, 0]].T).argmax(1)
    assert np.array_equal(
        predict("gda(alpha=1e6)", supports(1)).probabilities[0].argmax(1), nearest
    )


@pytest.mark.parametrize("name", SEARCHES)
def test_a_class_without_images_is_still_answered(name):
    support = np.r_[BY_CLASS[0, :6], BY_CLASS[1, :2], BY_CLASS[2, :1]]
    answers = predict(name, support[None], labels=LABELS[support]).probabilities[0].argmax(1)
    assert set(answers.tolist()) == set(range(N))


def log_loss(alpha, labels):
    return (alpha.sum(1) / alpha.gather(1, labels[:, None])[:, 0]).log()


@pytest.mark.parametrize("name", ["edl", "iedl(transform=center)", "meta-density(steps=10)", "own"])
def test_the_text_prior_follows_bayes_rule(name):
    plain = head_of_loss(log_loss)() if name == "own" else head(name)
    numbers = learned(name, WIDTH) if plain.learns else {}
    informed = plain.model_copy(update={"text_prior": 0.5})
    before, after = (predict(x, supports(2), TASKS.for_head(x, numbers)) for x in (plain, informed))
    expected = softmax(np.log(before.probabilities.numpy()) + 0.5 * ZERO_SHOT[QUERY], 2)
    np.testing.assert_allclose(after.probabilities, expected)
    agreement = N * (before.probabilities.numpy() * softmax(0.5 * ZERO_SHOT[QUERY], 1)).sum(2)
    np.testing.assert_allclose(after.certainty["alpha0"] / before.certainty["alpha0"], agreement)
    assert (plain.needs.text, informed.needs.text) == (False, True)
    assert "text_prior" not in plain.model_dump()
    assert informed.model_dump()["text_prior"] == 0.5


@pytest.mark.parametrize("name", ["tip-adapter(beta=3)", "gda", "edl(text_prior=1)"])
def test_the_gpu_code_stays_on_its_device(name):
    with OtherDevice():
        found = predict(name, supports(3), TASKS.to(DEVICE)).probabilities.cpu()
    np.testing.assert_allclose(found, predict(name, supports(3)).probabilities, atol=3e-3)


@pytest.mark.parametrize("name", ["tip-adapter", "gda"])
def test_it_needs_no_float64(name):
    single = replace(TASKS, features=TASKS.features.float(), text=TASKS.text.float())
    with apple_device():
        found = predict(name, supports(3), single.to(DEVICE)).probabilities.cpu()
    np.testing.assert_allclose(found, predict(name, supports(3)).probabilities, atol=3e-3)


def test_a_transform_is_refused():
    with pytest.raises(InputError, match="no transform"):
        head("zero-shot(transform=center)")
