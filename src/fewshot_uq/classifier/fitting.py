"""A head with its support set. Each call fits anew, which is quick and keeps only arrays."""

from dataclasses import dataclass, field, replace

import numpy as np
import torch
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler

from fewshot_uq.config.fewshot import CALIBRATION_EPISODES
from fewshot_uq.config.specs import HeadSpec, Protocol
from fewshot_uq.data.class_text import ClassText
from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.methods.base import Classes, Head, Learned, Prediction, widened
from fewshot_uq.methods.density import Density
from fewshot_uq.methods.dry_run import TriedHead
from fewshot_uq.methods.registry import build_head
from fewshot_uq.methods.scaling import ScaledHead
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.runtime.devices import choose_device
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.executors import exact_arithmetic
from fewshot_uq.runtime.probes import outline
from fewshot_uq.runtime.threads import seeded_alone
from fewshot_uq.sampling.episodes import MAX_SUPPORT_IMAGES
from fewshot_uq.sampling.lookalike import episodes_like
from fewshot_uq.solvers.protocols import PAPER
from fewshot_uq.solvers.solver import Solver
from fewshot_uq.steps import Step, fit_steps


def head_of(spec: HeadSpec) -> Head:
    head = build_head(spec)
    if isinstance(head, ScaledHead) and "scale" not in head.model_fields_set:
        return head.model_copy(update={"scale": "auto"})  # no default suits every backbone
    return head


@dataclass(frozen=True, eq=False)
class FittedHead:
    spec: HeadSpec
    protocol: Protocol
    support: np.ndarray  # (M, D)
    labels: np.ndarray  # (M,), from 0
    outliers: np.ndarray | None = None  # (any, D)
    base_mean: np.ndarray | None = None  # (D,)
    text: ClassText | None = None  # with it, a class may have no example
    learned: Learned = field(default_factory=dict)
    mixes_episodes: bool = False

    @property
    def head(self) -> Head:
        """Built anew, since a pickle cannot name a class that was made from a file or a loss."""
        return head_of(self.spec)

    @property
    def class_sizes(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.text.embeddings) if self.text else 0)

    def check_support(self) -> None:
        size, width = self.support.shape
        is_too_large = size > MAX_SUPPORT_IMAGES and not self.head.takes_any_support
        if len(self.class_sizes) < 2 or is_too_large:
            raise InputError(
                f"The support set has {size} example(s) of {len(self.class_sizes)} class(es). "
                f"It needs more than one class, and {MAX_SUPPORT_IMAGES:,} examples at most."
            )
        if self.head.needs_support and not self.class_sizes.all():
            raise InputError(f"{self.spec.label} needs an example of every class. gda does not.")
        if self.text and self.text.embeddings.shape[1] != width:
            raise InputError("The features are not as wide as the backbone's. Name their model.")

    def try_answers(self, device: str) -> list[float]:
        """An outline of those for rows between the classes, where heads differ."""
        rows = self.text.embeddings if self.text else self.support
        prediction = self.predict((rows + rows[::-1])[:32] / 2, device)
        return outline(prediction.probabilities.cpu().numpy()) + outline(self.scores(prediction))

    def comparable(self, rows: np.ndarray) -> np.ndarray:
        """`density` compares by correlation, and that of two numbers is always 1 or -1."""
        if rows.shape[1] > 2 or not isinstance(self.head, Density):
            return rows
        scaled = StandardScaler().fit(self.support).transform(rows)
        return np.hstack([scaled, -scaled, np.tile([1.0, -1.0], (len(rows), 1))])

    def _on_episodes(
        self, rows: np.ndarray, support: np.ndarray, query: np.ndarray, device: str
    ) -> Prediction:
        """For episodes (E, M) and (E, Q) of row numbers, whose support sets have our `labels`."""
        outliers = None
        if self.outliers is not None:
            outliers = np.tile(len(rows) + np.arange(len(self.outliers)), (len(support), 1))
            rows = np.concatenate([rows, self.outliers])
        place = choose_device(device)
        features = torch.tensor(self.comparable(rows), dtype=widest_float(place))
        base_mean = None
        if self.base_mean is not None:
            base_mean = features.new_tensor(self.comparable(self.base_mean[None])[0])
        tried = TriedHead(self.head, mixes_episodes=self.mixes_episodes)
        tasks = TaskBuilder(features, Solver(self.protocol), base_mean, may_assume_balance=False)
        if self.text:
            text = features.new_tensor(self.text.embeddings)
            tasks = replace(tasks, text=text, text_scale=self.text.scale)
        tasks = tasks.for_head(tried.head, self.learned).to(place)
        with torch.no_grad(), exact_arithmetic(), seeded_alone():
            predict = tried.fit(tasks.task(support, self.labels, outliers))
            return predict(tasks.take(query))

    def predict(self, images: np.ndarray, device: str) -> Prediction:
        """For features (Q, D), as one episode."""
        rows = np.concatenate([self.support, images])
        support, query = np.split(np.arange(len(rows))[None], [len(self.support)], axis=1)
        prediction = self._on_episodes(rows, support, query, device)
        if not prediction.probabilities.isfinite().all():
            raise InputError("The head gave NaN or infinity. Scale the features or raise penalty.")
        if prediction.converged is not None and not prediction.converged.all():
            raise InputError("The fit did not converge. Raise the head's penalty.")
        return prediction

    def scores(self, prediction: Prediction) -> np.ndarray:
        """The OOD score (Q,), signed so that higher means more like the support set."""
        return prediction.signed_scores()[self.head.ood_score][0].cpu().numpy()

    def cross_validated_scores(self, folds: int, device: str) -> np.ndarray:
        """(M,): each support image's, from a fit without it."""
        scores = []
        for kept, left_out in StratifiedKFold(folds).split(self.support, self.labels):
            rest = replace(self, support=self.support[kept], labels=self.labels[kept])
            scores.append(self.scores(rest.predict(self.support[left_out], device)))
        return np.concatenate(scores)

    def fitted_steps(self, steps: list[Step], calibration: Classes, device: str) -> list[Step]:
        """On episodes of the calibration classes, with the support set's class sizes."""
        rows = calibration.features.numpy()
        support, query = episodes_like(self.class_sizes, calibration.layout, CALIBRATION_EPISODES)
        in_order = replace(self, labels=np.sort(self.labels))
        parts = len(support) // PAPER.group_size
        answers = [
            in_order._on_episodes(rows, known, new, device)
            for known, new in zip(np.split(support, parts), np.split(query, parts), strict=True)
        ]
        probabilities = widened(torch.cat([x.probabilities for x in answers]).cpu())
        truth = torch.from_numpy(np.indices(query.shape)[1]).flatten(1)
        return fit_steps(steps, probabilities, truth, "The head")
