"""A Dirichlet head that takes its scales from each support set.

Images are compared by correlation, as in `density`, after the directions in which the support set
scatters have been shrunk. Cross-validation then says how far the class scores can be trusted, and
the likeness of different classes says how far away an unrelated image lies. The constants are the
same for every backbone, and were chosen on validation classes alone.
"""

from dataclasses import dataclass
from typing import Annotated, ClassVar, NamedTuple, Self

import torch
from pydantic import Field, PositiveFloat
from torch import Tensor

from fewshot_uq.compiled.products import inner_products
from fewshot_uq.methods.base import Head, Prediction, Predictor, Task, widened
from fewshot_uq.methods.density import embedded
from fewshot_uq.methods.scaling import left_out_of_folds, likeliest_factor
from fewshot_uq.runtime.devices import on_host_for_apple

_MEANS_WEIGHT = 2  # in the scatter, each class mean counts as this many images
_CONTRAST = 0.5  # the most that the distance to the other classes offsets that to the nearest
_FOLDS = 10
_USUAL_JITTER, _USUAL_PAIRS = 0.1, 2  # a prior for the jitter, and its weight
_GUESS, _GUESS_WEIGHT = 6.0, 10.0  # of the logits' scale; the weight is its log's precision
_TINY = 1e-9
_lu_factor = on_host_for_apple(torch.linalg.lu_factor_ex)
_lu_solve = on_host_for_apple(torch.linalg.lu_solve)


class _Likeness(NamedTuple):
    """Of support images from different classes. Each is (E, 1, 1)."""

    spread: Tensor  # 1 less their mean correlation
    jitter: Tensor  # the correlations' standard deviation, in units of the spread

    @classmethod
    def of(cls, gram: Tensor, one_hot: Tensor) -> Self:
        differ = 1 - one_hot @ one_hot.T
        pairs = differ.sum() / 2
        spread = (((1 - gram) * differ).sum((1, 2), keepdim=True) / (2 * pairs)).clamp_min(_TINY)
        squares = (((1 - gram) / spread - 1).square() * differ).sum((1, 2), keepdim=True) / 2
        variance = (squares + _USUAL_PAIRS * _USUAL_JITTER**2) / (pairs - 1 + _USUAL_PAIRS)
        return cls(spread, variance.sqrt())


@dataclass(frozen=True)
class _Discriminant:
    """Class means under the metric (1 + scatter / ridge)^-1, from inner products alone.

    An image is given by `kernel` (E, any, M), its inner products with the support set.
    """

    scatter: Tensor  # (M, M): the scatter matrix is support^T scatter support
    factors: tuple[Tensor, Tensor]  # LU of gram scatter + ridge
    means: Tensor  # (E, M, N): kernel @ means is an image's inner product with each class mean
    squares: Tensor  # (E, 1, N): of the means' lengths
    trust: Tensor  # in those lengths: none at one shot, where they are noise

    @classmethod
    def of(cls, gram: Tensor, members: Tensor, ridge: Tensor) -> Self:
        """`members` (M, N) is one-hot, or all zero for an image that is left out."""
        shares = members / members.sum(0)
        scatter = members.sum(1).diag() + shares @ (_MEANS_WEIGHT * shares - members).T
        system = gram @ scatter
        system.diagonal(dim1=1, dim2=2).add_(ridge[:, 0])
        lu, pivots, _ = _lu_factor(system)
        means = shares - scatter @ _lu_solve(lu, pivots, plain := gram @ shares)
        squares = (plain * means).sum(1, keepdim=True).clamp_min(_TINY)
        return cls(scatter, (lu, pivots), means, squares, 1 - members.shape[1] / members.sum())

    def scores(self, kernel: Tensor) -> Tensor:
        """(E, any, N)."""
        return kernel @ self.means / self.squares ** (self.trust / 2)

    def squared_distances(self, kernel: Tensor) -> Tensor:
        """(E, any, N), of images of unit length."""
        shrunk = _lu_solve(*self.factors, kernel.mT).mT * (kernel @ self.scatter)
        return 1 - shrunk.sum(2, keepdim=True) + self.squares - 2 * kernel @ self.means


def _held_out_scores(gram: Tensor, one_hot: Tensor, ridge: Tensor, folds: int) -> Tensor:
    """(E, M, N): each support image's, from a fit without it. Zero if it is alone in its class."""
    scores = torch.zeros_like(gram[..., : one_hot.shape[1]])
    for is_out in left_out_of_folds(one_hot, folds)[..., None]:
        scores += is_out * _Discriminant.of(gram, one_hot * ~is_out, ridge).scores(gram)
    return scores


class DensityAuto(Head):
    """As density, but with its scales taken from each support set."""

    confidence_score: ClassVar[str] = "max_prob"
    search_space: ClassVar = {"power": [0.5, 0.75, 1.0], "ridge": [1.0, 3.0, 10.0]}

    power: Annotated[float, Field(gt=0, le=2)] = 0.75
    ridge: PositiveFloat = 3.0  # in units of the spread between classes
    sharpness: Annotated[float, Field(gt=0, le=30)] = 14.0  # how fast evidence falls with distance
    budget: PositiveFloat = 40.0  # for each class, the evidence of an image of another class

    def fit(self, task: Task) -> Predictor:
        support = embedded(task.support, self.power)
        one_hot = widened(task.one_hot)
        gram = widened(inner_products(support, support))
        spread, jitter = _Likeness.of(gram, one_hot)
        ridge = self.ridge * spread
        fit = _Discriminant.of(gram, one_hot, ridge)

        scale = _GUESS / (spread**0.85 * jitter**0.6)  # all there is to go by at one shot
        if (folds := min(_FOLDS, -(-len(one_hot) // task.n_way))) > 1:
            held_out = _held_out_scores(gram, one_hot, ridge, folds)
            scale = scale * likeliest_factor(scale * held_out, one_hot, _GUESS_WEIGHT)

        # Where all images look alike, distance from the lot says less than from one class.
        contrast = _CONTRAST * (1 - spread).clamp_min(0) * fit.trust

        def remoteness(squares: Tensor) -> Tensor:
            return squares.amin(2, keepdim=True) - contrast * squares.mean(2, keepdim=True)

        stranger = fit.squared_distances((1 - spread).expand(-1, 1, len(one_hot)))
        unit = stranger.mean(2, keepdim=True).clamp_min(spread / 10)

        def predict(query: Tensor) -> Prediction:
            kernel = widened(inner_products(support, embedded(query, self.power))).mT
            beyond = (remoteness(fit.squared_distances(kernel)) - remoteness(stranger)) / unit
            evidence = task.n_way * self.budget * (-self.sharpness * beyond.asinh()).exp()
            return Prediction.from_alpha(1 + evidence * (scale * fit.scores(kernel)).softmax(2))

        return predict
