"""This project's own meta-learned Dirichlet head.

Base classes give statistics: a centre, the directions in which a class scatters, class means and a
bank of images. The backbone fits those classes too well to show how new ones behave, so 27 numbers
are learned on episodes of calibration classes, in which further classes play the unknown.
"""

import math
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn.functional import cross_entropy, softplus

from fewshot_uq.compiled.products import combinations, inner_products
from fewshot_uq.methods.base import (
    Classes,
    Learned,
    Prediction,
    Predictor,
    Task,
    unit_length,
    widened,
)
from fewshot_uq.methods.cholesky import cholesky, solved
from fewshot_uq.methods.density import embedded
from fewshot_uq.methods.text_prior import TextPrior
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.progress import progress_bar

_POWERS = 0.5, 1.0  # of the features. The one that gives the lower loss is kept.
_WIDTH = 256  # the leading directions that are kept
_MOST_BASE_ROWS = 12_800
_BANK = 512
_FEWEST_CLASSES = 4  # two known and two unknown
_QUERIES = 8  # of a class
_LEARNING_RATE = 0.05
# Steps take turns between two lists of (ways, shots, episodes).
_LESSONS = ((5, 1, 6), (5, 5, 3), (8, 20, 1)), ((5, 1, 6), (8, 5, 3), (5, 20, 1))
_LARGEST_LOG_ODDS = 30
# Of the plain correlation with the nearest class, in the odds. It is what tells another data set's
# images, which calibration classes cannot teach, so it is fixed.
_CORRELATION_WEIGHT = 12
_CORRELATION_POWER = 0.75  # as in `density`
_START = {
    "spectrum": [0.0, 0.0, 0.0],  # a direction's weight, from its variances within and between
    "stretch": [-5.3],  # along the base classes' means, as a logarithm
    "sharpness": [2.0, 2.0],  # of the nearness to the bank and to those means, as logarithms
    "ridge": [1.0, 0.0],  # against the support set's own scatter, by its size
    "hubness": [0.0, 0.0],  # a class in a crowded place attracts too many queries
    "scale": [2.0, 0.0, 0.0],  # by shots and ways
    "known": [[1.0, 0.0, 0.0, 0.0, 0.0], [0.0] * 5],  # the weights of the cues, by shots
    "blend": [[0.5, -1.5], [0.0, 0.0]],  # of those with the correlation
}


def _powered(features: Tensor, power: float) -> Tensor:
    return features if power == 1 else unit_length(features.sign() * features.abs() ** power)


def _log_relative(variances: Tensor) -> Tensor:
    return (variances / variances.mean().clamp_min(1e-30)).clamp_min(1e-6).log()


def _statistics(base: Classes, power: float) -> Learned:
    chosen = torch.randperm(len(base.features))[:_MOST_BASE_ROWS]
    rows = _powered(base.features[chosen], power)
    centre = rows.mean(0)
    rows = unit_length(rows - centre)
    labels = base.labels[chosen].unique(return_inverse=True)[1]
    sizes = labels.bincount()[:, None]
    # Only so many directions have a scatter within classes.
    width = max(1, min(_WIDTH, len(rows) - len(sizes)))
    leading = torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -width:]
    rows = rows @ leading
    means = rows.new_zeros(len(sizes), rows.shape[1]).index_add(0, labels, rows) / sizes
    scatter = (rows - means[labels]).double()
    within, rotation = (x.to(rows) for x in torch.linalg.eigh(scatter.T @ scatter))
    means = means @ rotation
    within = _log_relative(within)
    return {
        "power": rows.new_tensor(power),
        "centre": centre,
        "basis": leading @ rotation,
        "means": means,
        "bank": rows[:_BANK] @ rotation,
        "variances": torch.stack([within, within**2 / 5, _log_relative(means.square().mean(0))]),
    }


def _projected(features: Tensor, learned: Learned) -> Tensor:
    centred = _powered(features, float(learned["power"])) - learned["centre"]
    return unit_length(centred) @ learned["basis"]


def _embedded(plain: Tensor, projected: Tensor, learned: Learned) -> Tensor:
    """(n, D + W + 2): `plain`, a direction, and its nearness to the bank and to the base means."""
    means = learned["means"]
    weights = (learned["spectrum"] @ learned["variances"]).exp()
    stretch = learned["stretch"].exp() / (len(means) * means.square().mean()).clamp_min(1e-30)

    def direction(rows: Tensor) -> Tensor:
        return unit_length((rows + stretch * (rows @ means.T @ means)) * weights)

    directions = direction(projected)
    nearness = [
        (sharpness * directions @ direction(others).T).logsumexp(1, keepdim=True) / sharpness
        for others, sharpness in zip(
            (learned["bank"], means), learned["sharpness"].exp(), strict=True
        )
    ]
    return torch.cat([plain, directions, *nearness], 1)


class _Answer(NamedTuple):
    logits: Tensor  # (E, N, Q)
    near_odds: Tensor  # (E, Q): the log odds of a known class, against others of the same data
    odds: Tensor  # (E, Q): the same, with the plain correlation


def _fitted(task: Task) -> Callable[[Tensor], _Answer]:
    """For embedded images."""
    numbers = task.learned
    widths = [len(numbers["centre"]), numbers["basis"].shape[1], 2]
    size = len(task.labels)
    by_shots = torch.tensor([1, (size / task.n_way) ** -0.5]).to(task.support)
    averages = task.class_means(task.support)
    plain_means, means, nearness = averages.split(widths, 2)
    plain_means = unit_length(plain_means)
    crowding = nearness[..., :1]

    discriminants = means
    if size > task.n_way:  # shrink the directions in which the support set scatters
        scatter = task.support.split(widths, 2)[1] - means[:, task.labels]
        ridge = (numbers["ridge"][0] + numbers["ridge"][1] * math.log(size / 25)).exp()
        gram = widened(inner_products(scatter, scatter))
        factor = cholesky(gram + ridge * torch.eye(size).to(gram))
        shares = solved(factor, widened(inner_products(means, scatter)).mT)
        discriminants = means - combinations(shares.mT.to(scatter), scatter)
    lengths = (discriminants * means).sum(2, keepdim=True).clamp_min(1e-12).sqrt()
    scale = (numbers["scale"][:2] @ by_shots + numbers["scale"][2] * math.log(task.n_way / 5)).exp()
    weights = scale * discriminants / lengths
    biases = -scale * (numbers["hubness"] @ by_shots) * (crowding - crowding.mean(1, keepdim=True))

    def answer(images: Tensor) -> _Answer:
        plain, directions, nearness = images.split(widths, 2)
        logits = widened(inner_products(weights, directions) + biases)
        energy = logits.logsumexp(1) - math.log(task.n_way)
        places = [(logits.softmax(1) * crowding).sum(1), *nearness.unbind(2)]
        cues = torch.stack([energy, *(5 * x for x in places), torch.ones_like(energy)], 2)
        near = (cues * (by_shots @ numbers["known"])).sum(2)
        share, offset = by_shots @ numbers["blend"]
        correlation = inner_products(plain_means, plain).amax(1)
        odds = share * near.detach() + 5 * offset + _CORRELATION_WEIGHT * correlation
        return _Answer(logits, near, odds)

    return answer


def _loss(rows: Tensor, drawn: tuple[Tensor, Tensor], learned: Learned) -> Tensor:
    """The log loss of the class, and that of known against unknown, so both are calibrated."""
    support, queries = drawn
    n_way = support.shape[1] // 2
    labels = torch.arange(n_way).repeat_interleave(support.shape[2])
    answer = _fitted(Task(rows[support[:, :n_way].flatten(1)], labels, n_way, learned=learned))
    logits, *both_odds = answer(rows[queries.flatten(1)])
    truth = torch.arange(n_way).repeat_interleave(queries.shape[2]).expand(len(support), -1)
    known, unknown = torch.stack(both_odds).chunk(2, 2)
    of_classes = cross_entropy(logits.chunk(2, 2)[0], truth)
    return of_classes + (softplus(-known) + softplus(unknown)).mean()


class MetaDensity(TextPrior):
    """A Dirichlet head that learns across tasks. Its alpha0 carries the odds of a known class."""

    needs_base: ClassVar[bool] = True
    needs_calibration: ClassVar[bool] = True
    confidence_score: ClassVar[str] = "max_prob"

    steps: PositiveInt = 200
    budget: PositiveFloat = 100.0  # each class's evidence, where known and unknown are even

    def _trained(self, statistics: Learned, classes: Classes) -> tuple[float, Learned]:
        """The mean loss of the later steps, and the statistics with their numbers."""
        projected = _projected(classes.features, statistics)
        plain = embedded(classes.features, _CORRELATION_POWER)
        numbers = {name: projected.new_tensor(x).requires_grad_() for name, x in _START.items()}
        learned = statistics | numbers
        optimizer = torch.optim.Adam(numbers.values(), _LEARNING_RATE)
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, self.steps)
        smallest = int(classes.layout.sizes.min())
        n_query = min(_QUERIES, smallest // 2)
        losses = []
        for step in progress_bar("Learning", self.steps, "step", iterable=range(self.steps)):
            loss = projected.new_zeros(())
            for ways, shots, count in _LESSONS[step % 2]:
                n_way = min(ways, len(classes.layout.classes) // 2)
                n_shot = min(shots, smallest - n_query)
                drawn = torch.cat(classes.episodes(2 * n_way, n_shot, n_query, count), 2)
                used, places = drawn.unique(return_inverse=True)
                rows = _embedded(plain[used], projected[used], learned)
                loss = loss + _loss(rows, places.split([n_shot, n_query], 2), learned)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            schedule.step()
            losses.append(loss.detach())
        return float(torch.stack(losses[self.steps // 2 :]).mean()), learned

    def learn(self, base: Classes | None, calibration: Classes | None) -> Learned:
        assert base is not None
        assert calibration is not None
        if len(calibration.layout.classes) < _FEWEST_CLASSES or calibration.layout.sizes.min() < 2:
            raise InputError(
                f"meta-density needs {_FEWEST_CLASSES} calibration classes or more, "
                "each with two images or more."
            )
        candidates = []
        for power in _POWERS:
            with torch.random.fork_rng([]):  # both get the same episodes
                candidates.append(self._trained(_statistics(base, power), calibration))
        return min(candidates, key=lambda candidate: candidate[0])[1]

    def embed(self, features: Tensor, learned: Learned) -> Tensor:
        plain = embedded(features, _CORRELATION_POWER)
        return _embedded(plain, _projected(features, learned), learned)

    def fit(self, task: Task) -> Predictor:
        answer = _fitted(task)

        def predict(query: Tensor) -> Prediction:
            logits, _, log_odds = answer(query)
            odds = log_odds.clamp(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS).exp()
            evidence = task.n_way * self.budget * odds[:, None] * logits.softmax(1)
            return Prediction.from_alpha((1 + evidence).mT)

        return predict
