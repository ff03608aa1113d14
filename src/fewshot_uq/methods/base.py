"""What a head is given, and what it gives back."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn

from fewshot_uq.compiled.products import combinations, inner_products
from fewshot_uq.compiled.scores import entropies
from fewshot_uq.config.options import Options
from fewshot_uq.dirichlet import measures
from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.metrics.ties import without_rounding_ties
from fewshot_uq.runtime.threads import unlocked_cached_property
from fewshot_uq.sampling.episodes import Setting
from fewshot_uq.sampling.sampler import Layout, draw_inside
from fewshot_uq.solvers.problem import Objective, Problem
from fewshot_uq.solvers.solver import Solver
from fewshot_uq.solvers.span import Span

if TYPE_CHECKING:
    from fewshot_uq.methods.evidential import EvidentialHead

Learned = dict[str, Tensor]


@dataclass(frozen=True)
class Classes:
    """Labelled features of classes that are never tested on."""

    features: Tensor  # (n, D)
    layout: Layout

    @property
    def labels(self) -> Tensor:
        """(n,), from 0."""
        return torch.from_numpy(self.layout.labels).long()

    def episodes(self, n_way: int, n_shot: int, n_query: int, count: int) -> tuple[Tensor, Tensor]:
        """Row numbers of support sets (E, N, K) and queries (E, N, Q), by torch's generator."""
        seed = int(torch.randint(2**62, (), device="cpu"))
        rows = draw_inside(self.layout, Setting(n_way, n_shot, n_query), seed, range(count))
        support, query = torch.from_numpy(rows).split([n_shot, n_query], 2)
        return support, query


def class_means(rows: Tensor, one_hot: Tensor) -> Tensor:
    """(E, M, D) and (M, N) -> (E, N, D)."""
    shares = (one_hot / one_hot.sum(0)).T
    return combinations(shares.expand(len(rows), -1, -1), rows)


def ranks_in_class(one_hot: Tensor) -> Tensor:
    """(M, N) -> (M,): 1 for each class's first image, 2 for its second, and so on."""
    return (one_hot.cumsum(0) * one_hot).sum(1)


class Validation(NamedTuple):
    """Further images of the episodes' classes, to choose a few weights on. None is tested."""

    features: Tensor  # (1, V, D): the same in every episode
    labels: Tensor  # (V,)


@dataclass(frozen=True)
class Task:
    """The support sets of E episodes, with M images of D features each."""

    support: Tensor  # (E, M, D), or normalised images (E, M, C, S, S) if the head needs them
    labels: Tensor  # (M,), from 0 to n_way - 1, the same in every episode
    n_way: int
    outliers: Tensor | None = None  # (E, any, D): OOD training data, for a head that asks for it
    solver: Solver = field(default_factory=Solver)
    base_mean: Tensor | None = None  # (D,): of the base classes' features, if a transform needs it
    learned: Learned = field(default_factory=dict)  # what the head's `learn` gave
    may_assume_balance: bool = True  # of the queries' classes. A user's own images have none.
    backbone: nn.Module | None = None  # (B, C, S, S) -> (B, D): a copy, if the head needs images
    text: Tensor | None = None  # (E, N, D): the classes' text embeddings, of length 1
    text_scale: float = 100.0  # the model's own, from cosines with those to logits
    validation: Validation | None = None  # where the run has some, for a head that needs text

    @unlocked_cached_property
    def span(self) -> Span:
        return Span(self.support)

    @property
    def one_hot(self) -> Tensor:
        """(M, N), in the features' dtype."""
        return torch.nn.functional.one_hot(self.labels, self.n_way).to(self.support.dtype)

    def class_means(self, rows: Tensor) -> Tensor:
        """(E, M, D) -> (E, N, D), for the support set or anything made from it."""
        return class_means(rows, self.one_hot)

    def by_class(self, rows: Tensor) -> Tensor:
        """(E, M, D) -> (E, N, K, D). A class with fewer than K images has rows of zeros."""
        ranks = ranks_in_class(self.one_hot).long() - 1
        padded = rows.new_zeros(len(rows), self.n_way, int(ranks.max()) + 1, rows.shape[2])
        padded[:, self.labels, ranks] = rows
        return padded

    def problem(self, objective: Objective, span: Span | None = None) -> Problem:
        return Problem(span or self.span, self.labels, self.n_way, objective)


def widened(values: Tensor) -> Tensor:
    """In float64, where scores near their limit do not round into ties."""
    return values.to(widest_float(values.device))


@dataclass(frozen=True)
class Prediction:
    """A head's answers for Q images in each of E episodes. Scores have shape (E, Q)."""

    probabilities: Tensor  # (E, Q, N)
    certainty: dict[str, Tensor] = field(default_factory=dict)  # higher means more certain
    uncertainty: dict[str, Tensor] = field(default_factory=dict)  # higher means less certain
    alpha: Tensor | None = None  # (E, Q, N), if the head gives a Dirichlet
    converged: Tensor | None = None  # (E,) bool, if the head was solved to a tolerance
    sets: Tensor | None = None  # (E, Q, N) bool: the classes that a conformal step leaves open

    @classmethod
    def from_alpha(cls, alpha: Tensor, converged: Tensor | None = None) -> Self:
        """With every measure of a Dirichlet as a score."""
        alpha = widened(alpha)
        largest = measures.max_alpha(alpha)
        total = measures.alpha0(alpha)
        entropy, distributional, differential = entropies(alpha)
        certainty = {"max_alpha": largest, "alpha0": total, "max_prob": largest / total}
        uncertainty = {
            "entropy": entropy,
            "expected_entropy": entropy - distributional,
            "mutual_information": distributional,
            "differential_entropy": differential,
        }
        return cls(alpha / total[..., None], certainty, uncertainty, alpha, converged)

    @classmethod
    def from_probabilities(cls, probabilities: Tensor, converged: Tensor | None = None) -> Self:
        """With `max_prob` and `entropy` as scores."""
        entropy = measures.categorical_entropy(probabilities)
        certainty = {"max_prob": probabilities.amax(-1)}
        return cls(probabilities, certainty, {"entropy": entropy}, None, converged)

    def with_scores(
        self,
        certainty: dict[str, Tensor] | None = None,
        uncertainty: dict[str, Tensor] | None = None,
    ) -> Self:
        certainty = self.certainty | (certainty or {})
        uncertainty = self.uncertainty | (uncertainty or {})
        return replace(self, certainty=certainty, uncertainty=uncertainty)

    def _mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With each tensor that has an axis of images changed."""
        tensors = {"probabilities": self.probabilities, "alpha": self.alpha, "sets": self.sets}
        changed: dict[str, Any] = {k: change(x) for k, x in tensors.items() if x is not None}
        for kind in ("certainty", "uncertainty"):
            changed[kind] = {name: change(x) for name, x in getattr(self, kind).items()}
        return replace(self, **changed)

    @classmethod
    def joined(cls, parts: Sequence["Prediction"], axis: int = 1) -> Self:
        """The images of one after another's, or along axis 0 their episodes."""

        def whole(tensors: list[Any]) -> Any:
            return None if tensors[0] is None else torch.cat(tensors, axis)

        def by_name(scores: list[dict[str, Tensor]]) -> dict[str, Tensor]:
            return {name: whole([part[name] for part in scores]) for name in scores[0]}

        return cls(
            probabilities=whole([part.probabilities for part in parts]),
            certainty=by_name([part.certainty for part in parts]),
            uncertainty=by_name([part.uncertainty for part in parts]),
            alpha=whole([part.alpha for part in parts]),
            converged=whole([part.converged for part in parts]) if axis == 0 else None,
        )

    def of_images(self, images: Tensor | slice) -> Self:
        """The same ones in every episode, or with a tensor (E, any) each episode's own."""
        if isinstance(images, slice) or images.ndim == 1:
            return self._mapped(lambda x: x[:, images])
        episodes = torch.arange(len(images), device=images.device)[:, None]
        return self._mapped(lambda x: x[episodes, images])

    def scores_by_kind(self) -> dict[str, Tensor]:
        """Named as they are stored: `certainty.<score>` or `uncertainty.<score>`."""
        kinds = {"certainty": self.certainty, "uncertainty": self.uncertainty}
        return {f"{kind}.{name}": x for kind, own in kinds.items() for name, x in own.items()}

    def signed_scores(self) -> dict[str, Tensor]:
        """Every score, signed so that higher means more certain."""
        return self.certainty | {name: -score for name, score in self.uncertainty.items()}

    def ranking_scores(self) -> dict[str, Tensor]:
        """The signed scores, for metrics that use only their order."""
        return without_rounding_ties(self.signed_scores())


Predictor = Callable[[Tensor], Prediction]
"""From features (E, Q, D). Only a transductive head's answer may depend on the other images."""


Transform = Literal["none", "unit", "center", "center-unit", "base-center", "base-center-unit"]


class _Normalisation(NamedTuple):
    origin: Literal["support", "base"] | None  # whose mean is subtracted
    to_unit_length: bool


_TRANSFORMS: dict[Transform, _Normalisation] = {
    "none": _Normalisation(None, False),
    "unit": _Normalisation(None, True),
    "center": _Normalisation("support", False),
    "center-unit": _Normalisation("support", True),
    "base-center": _Normalisation("base", False),
    "base-center-unit": _Normalisation("base", True),
}


class Needs(NamedTuple):
    """What a head must be given beyond the support set's features."""

    outliers: bool = False
    base: bool = False
    calibration: bool = False
    images: bool = False  # in place of features, and the backbone with them
    text: bool = False  # the classes' names, embedded

    @classmethod
    def of_any(cls, heads: Iterable["Head"]) -> Self:
        return cls(*map(any, zip(*(head.needs for head in heads), strict=True)))


def unit_length(features: Tensor) -> Tensor:
    return torch.nn.functional.normalize(features, dim=-1)


def cosines_to(unit_rows: Tensor, images: Tensor) -> Tensor:
    """(E, M, D) of length 1 and (E, Q, D) of any length -> (E, M, Q)."""
    lengths = images.norm(dim=-1).clamp_min(1e-12)[:, None]
    return inner_products(unit_rows, images).div_(lengths)


class Head(Options):
    """A few-shot method. Its fields are its options, and it holds no fitted state."""

    confidence_score: ClassVar[str] = "max_alpha"  # the two scores that tables show
    ood_score: ClassVar[str] = "alpha0"
    needs_outliers: ClassVar[bool] = False
    needs_base: ClassVar[bool] = False  # the two kinds of classes that `learn` may be given
    needs_calibration: ClassVar[bool] = False
    needs_images: ClassVar[bool] = False
    needs_text: ClassVar[bool] = False
    needs_support: ClassVar[bool] = True  # else it runs at 0 shots too
    takes_any_support: ClassVar[bool] = False  # if its memory grows only in step with it
    sets_statistics: ClassVar[bool] = False  # of batch norm, so the backbone may have none
    transductive: ClassVar[bool] = False  # whether an answer may depend on the other images
    search_space: ClassVar[dict[str, list[Any]]] = {}  # what `tune` tries by default

    transform: Transform = "none"

    @property
    def needs(self) -> Needs:
        centers_on_base = _TRANSFORMS[self.transform].origin == "base"
        return Needs(
            outliers=self.needs_outliers,
            base=self.needs_base or centers_on_base,
            calibration=self.needs_calibration,
            images=self.needs_images,
            text=self.needs_text,
        )

    @property
    def learns(self) -> bool:
        return self.needs_base or self.needs_calibration

    @property
    def has_own_features(self) -> bool:
        """Whether its tasks differ from those that the other heads share."""
        return self.learns or self.needs_images or type(self).embed is not Head.embed

    @property
    def keeps_features(self) -> bool:
        """Whether what `embed` gives is to be followed by the features as they were."""
        return False

    @model_validator(mode="after")
    def _learns_what_it_declares(self) -> Self:
        if self.learns != (type(self).learn is not Head.learn):
            raise ValueError("`learn` goes together with needs_base or needs_calibration = True.")
        if self.learns and self.transform != "none":
            raise ValueError("a head that learns across tasks takes no transform.")
        if not (self.needs_support or self.needs_text):
            raise ValueError("a head without a support set needs the classes' names: needs_text.")
        if self.needs_text and self.transform != "none":
            raise ValueError("a head that needs text takes no transform, which would part the two.")
        if self.needs_images and (self.transform != "none" or type(self).embed is not Head.embed):
            raise ValueError("a head that sees images takes no transform, and has no `embed`.")
        return self

    def learn(self, base: Classes | None, calibration: Classes | None) -> Learned:
        """Once for each backbone, from the classes that it needs. `fit` gets `task.learned`."""
        return {}

    def embed(self, features: Tensor, learned: Learned) -> Tensor:
        """(n, D) -> (n, any): what `fit` and its predictor see. It is done once an image."""
        return features

    @abstractmethod
    def fit(self, task: Task) -> Predictor:
        """Fit every episode of the task."""

    def inner_loss(self) -> "tuple[EvidentialHead, float] | None":
        """The loss that an option names, and its KL weight."""
        return None

    def check_ways(self, n_way: int) -> None:
        """Raise `InputError` if the options do not suit this many classes."""

    def fit_transformed(self, task: Task) -> Predictor:
        """`fit`, behind the feature transform."""
        if self.transform == "none":
            return self.fit(task)
        origin, to_unit_length = _TRANSFORMS[self.transform]
        mean = task.base_mean if origin == "base" else task.support.mean(1, keepdim=True)
        assert mean is not None

        def transformed(features: Tensor) -> Tensor:
            features = features - mean if origin else features
            return unit_length(features) if to_unit_length else features

        outliers = None if task.outliers is None else transformed(task.outliers)
        predict = self.fit(replace(task, support=transformed(task.support), outliers=outliers))
        return lambda query: predict(transformed(query))
