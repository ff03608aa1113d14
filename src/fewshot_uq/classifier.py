"""A head outside the benchmark: fit on a few labelled images or features, predict on new ones."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import StandardScaler
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import nn

from fewshot_uq.backbones.backbone import load_backbone
from fewshot_uq.backbones.extraction import extract
from fewshot_uq.config.backbone import DEFAULT_BACKBONE, BackboneSpec
from fewshot_uq.config.fewshot import CALIBRATION_EPISODES
from fewshot_uq.config.options import as_list
from fewshot_uq.config.specs import HeadSpec, StepSpec
from fewshot_uq.data.examples import are_images, as_rows, names_of, with_classes
from fewshot_uq.data.objects import unlabelled_images
from fewshot_uq.data.readers.contents import as_numpy
from fewshot_uq.data.screening import screen
from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.methods.answers import answers_frame
from fewshot_uq.methods.base import Classes, Head, Prediction, widened
from fewshot_uq.methods.density import Density
from fewshot_uq.methods.registry import build_head
from fewshot_uq.methods.scaling import ScaledHead
from fewshot_uq.methods.tasks import TaskBuilder, learn
from fewshot_uq.methods.trial import TriedHead, try_out
from fewshot_uq.runtime.devices import choose_device
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.executors import exact_arithmetic
from fewshot_uq.sampling.episodes import MAX_SUPPORT_IMAGES
from fewshot_uq.sampling.lookalike import episodes_like
from fewshot_uq.sampling.sampler import Layout
from fewshot_uq.solvers.protocols import PAPER
from fewshot_uq.solvers.solver import Solver
from fewshot_uq.steps import Step, after_steps, build_steps, check_calibration, fit_steps

_AUTO_REJECTS = 0.05
_NONE_OF_THESE = "none of these"


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that also says how unsure it is, and why.

    `X` is features (n, D), or images: paths, PIL images, arrays or a folder. Without `y`, `fit` and
    `score` take a folder of class folders, or any other source. Classes may differ in size.
    An image whose `score_samples` is below `threshold` is predicted as `none_label`, which among
    numbered classes is -1 by default. "auto" sets the threshold that cross-validation on the
    support set expects to reject 5% of in-distribution images. `steps` are those of a benchmark:
    "temperature" calibrates the probabilities, and "conformal(level=0.9)" gives `predict_set`.
    """

    def __init__(
        self,
        head: str | Head | Mapping[str, Any] = "density",
        *,
        backbone: str | nn.Module | Mapping[str, Any] = DEFAULT_BACKBONE,
        image_size: int | None = None,
        threshold: float | Literal["auto"] | None = None,
        none_label: Any = _NONE_OF_THESE,
        protocol: Literal["paper", "converged"] = "converged",
        device: str = "auto",
        steps: Any = None,
    ) -> None:
        self.head = head
        self.backbone = backbone
        self.image_size = image_size
        self.threshold = threshold
        self.none_label = none_label
        self.protocol = protocol
        self.device = device
        self.steps = steps

    def _widened(self, rows: np.ndarray, is_support: bool) -> np.ndarray:
        """`density` compares by correlation, and that of two numbers is always 1 or -1."""
        if is_support:
            is_narrow = rows.shape[1] <= 2 and isinstance(self.head_, Density)
            self.scaler_ = StandardScaler().fit(rows) if is_narrow else None
        if self.scaler_ is None:
            return rows
        scaled = self.scaler_.transform(rows)
        return np.hstack([scaled, -scaled, np.tile([1.0, -1.0], (len(rows), 1))])

    def _features(self, X: Any, is_support: bool = False) -> np.ndarray:
        if not are_images(X := as_rows(X)):
            if is_support:
                self.backbone_ = self.resolution_ = None
                self.white_ = 0
            rows = validate_data(self, as_numpy(X), reset=is_support, dtype=np.float64, copy=True)
            return self._widened(rows, is_support)
        screened = screen(unlabelled_images(X), least_white=0 if is_support else self.white_)
        if is_support:
            self.white_ = screened.white
            spec = BackboneSpec.checked(self.backbone, "backbone")
            self.resolution_ = screened.resolution
            self.backbone_ = load_backbone(spec, self.image_size, self.resolution_)
        elif self.backbone_ is None:
            raise InputError("This classifier was fitted on features, so it cannot take images.")
        assert self.backbone_ is not None
        rows = extract(self.backbone_, screened, choose_device(self.device), self.resolution_).items
        return validate_data(self, rows, reset=is_support, dtype=np.float64)

    def _fit_and_predict(
        self, rows: np.ndarray, support: np.ndarray, labels: np.ndarray, query: np.ndarray
    ) -> Prediction:
        """For episodes (E, M) and (E, Q) of row numbers, which share the support set's `labels`."""
        device = choose_device(self.device)
        features = torch.tensor(np.concatenate([rows, self.outliers_]), dtype=widest_float(device))
        base_mean = None if self.base_mean_ is None else features.new_tensor(self.base_mean_)
        solver = Solver(self.protocol)
        tried = TriedHead(self.head_, mixes_episodes=self.mixes_episodes_)
        tasks = TaskBuilder(features, solver, base_mean, may_assume_balance=False)
        tasks = tasks.for_head(tried.head, self.learned_).to(device)
        outliers = None
        if tried.head.needs.outliers:
            outliers = np.tile(np.arange(len(rows), len(features)), (len(support), 1))
        with torch.no_grad(), exact_arithmetic():
            predict = tried.fit(tasks.task(support, labels, outliers))
            return predict(tasks.take(query))

    def _predict_from(self, kept: np.ndarray | slice, query: np.ndarray) -> Prediction:
        """Fits anew each time, which takes milliseconds and leaves only arrays to pickle."""
        rows = np.concatenate([self.support_[kept], query])
        support, queries = np.split(np.arange(len(rows))[None], [len(rows) - len(query)], axis=1)
        prediction = self._fit_and_predict(rows, support, self.support_labels_[kept], queries)
        if not prediction.probabilities.isfinite().all():
            raise InputError("The head gave NaN or infinity. Scale the features or raise penalty.")
        if prediction.converged is not None and not prediction.converged.all():
            raise InputError("The fit did not converge. Raise the head's penalty.")
        return prediction

    def _classes(self, examples: Any, name: str) -> Classes:
        """From a pair (X, y), or a source."""
        X, y = with_classes(*examples if isinstance(examples, tuple) else (examples, None))
        rows = self._features(X)
        names, labels = np.unique(column_or_1d(as_numpy(y)), return_inverse=True)
        if len(labels) != len(rows):
            raise InputError(f"{name} has {len(rows)} examples but {len(labels)} labels.")
        return Classes(torch.tensor(rows).float(), Layout(name, labels, tuple(map(str, names))))

    def _learn(self, head: Head, base: Any, calibration: Classes | None) -> None:
        self.base_mean_, self.learned_ = None, {}
        if head.learns:
            classes = self._classes(base, "base") if head.needs_base else None
            self.learned_ = learn(head, classes, calibration, seed=0)
        elif head.needs.base:
            self.base_mean_ = self._features(base[0] if isinstance(base, tuple) else base).mean(0)

    def _fitted_steps(self, steps: list[Step], calibration: Classes) -> list[Step]:
        """On episodes of the calibration classes, with the support set's class sizes."""
        rows = calibration.features.numpy()
        sizes = np.bincount(self.support_labels_)
        support, query = episodes_like(sizes, calibration.layout, CALIBRATION_EPISODES)
        in_order = np.sort(self.support_labels_)
        parts = len(support) // PAPER.group_size
        answers = [
            self._fit_and_predict(rows, known, in_order, new)
            for known, new in zip(np.split(support, parts), np.split(query, parts), strict=True)
        ]
        probabilities = widened(torch.cat([x.probabilities for x in answers]).cpu())
        truth = torch.from_numpy(np.indices(query.shape)[1]).flatten(1)
        return fit_steps(steps, probabilities, truth, "The head")

    @property
    def head_(self) -> Head:
        """Built anew, since a pickle cannot name a class that was made from a file or a loss."""
        head = build_head(self.head_spec_)
        if isinstance(head, ScaledHead) and "scale" not in head.model_fields_set:
            return head.model_copy(update={"scale": "auto"})  # no default suits every backbone
        return head

    def _in_distribution_score(self, prediction: Prediction) -> np.ndarray:
        return prediction.signed_scores()[self.head_.ood_score][0].cpu().numpy()

    def _chosen_threshold(self) -> float | None:
        if self.threshold is None or isinstance(self.threshold, int | float):
            return self.threshold
        folds = min(5, int(np.bincount(self.support_labels_).min()))
        if self.threshold != "auto" or folds < 2:
            raise InputError("The threshold is a number, or 'auto' with two examples a class.")
        splits = StratifiedKFold(folds).split(self.support_, self.support_labels_)
        predictions = (self._predict_from(kept, self.support_[left]) for kept, left in splits)
        scores = np.concatenate([self._in_distribution_score(p) for p in predictions])
        return float(np.quantile(scores, _AUTO_REJECTS, method="weibull"))

    def fit(
        self, X: Any, y: Any = None, outliers: Any = None, base: Any = None, calibration: Any = None
    ) -> Self:
        """`outliers`, in the form of `X`, are for Prior Networks.

        `base` and `calibration` are examples of other classes, each a pair (X, y) or a folder: for
        `steps`, and for a head that learns across tasks. `base-center` takes X alone too.
        """
        steps = build_steps(StepSpec.checked(x, "steps") for x in as_list(self.steps or []))
        check_calibration(steps, CALIBRATION_EPISODES)
        calibrates = not all(step.is_fitted for step in steps)
        if calibrates and calibration is None:
            raise InputError("Steps are fitted on examples of other classes: pass calibration.")
        spec = self.head_spec_ = HeadSpec.checked(self.head, "head").absolute()
        head = self.head_
        if head.needs.outliers and outliers is None:
            raise InputError("A Prior Network needs OOD training data: pass outliers.")
        if head.needs.base and base is None:
            raise InputError(f"{spec.label} needs examples of the base classes: pass base.")
        if head.needs.calibration and calibration is None:
            raise InputError(f"{spec.label} learns on examples of other classes: pass calibration.")
        if self.protocol not in ("paper", "converged"):
            raise InputError(f"The protocol is 'paper' or 'converged', not {self.protocol!r}.")
        X, y = with_classes(X, y)
        labels = column_or_1d(as_numpy(y), warn=True)
        check_classification_targets(labels)
        self.support_ = self._features(X, is_support=True)
        self.classes_, self.support_labels_ = np.unique(labels, return_inverse=True)
        if len(labels) != len(self.support_):
            raise InputError(f"There are {len(self.support_)} examples but {len(labels)} labels.")
        if len(self.classes_) < 2 or len(labels) > MAX_SUPPORT_IMAGES:
            raise InputError(
                f"The support set has {len(labels)} example(s) of {len(self.classes_)} class(es). "
                f"It needs more than one class, and {MAX_SUPPORT_IMAGES:,} examples at most."
            )
        is_used = calibrates or head.needs.calibration
        others = self._classes(calibration, "calibration") if is_used else None
        self._learn(head, base, others)
        width = self.support_.shape[1]
        tried = try_out(head, spec.label, self.support_labels_, width, lambda: self.learned_)
        self.mixes_episodes_ = tried.mixes_episodes
        self.outliers_ = self._features(outliers) if head.needs.outliers else self.support_[:0]
        self._predict_from(slice(None), self.support_[:1])  # a fit that fails does so now
        self.steps_ = self._fitted_steps(steps, others) if others and calibrates else steps
        self.threshold_ = self._chosen_threshold()
        return self

    def _prediction(self, X: Any) -> Prediction:
        check_is_fitted(self, "threshold_")
        return after_steps(self._predict_from(slice(None), self._features(X)), self.steps_)

    def _answers(self, prediction: Prediction) -> tuple[np.ndarray, np.ndarray]:
        """The likeliest classes, and whether each image is rejected."""
        classes = self.classes_[prediction.probabilities[0].argmax(-1).cpu().numpy()]
        threshold = -np.inf if self.threshold_ is None else self.threshold_
        return classes, self._in_distribution_score(prediction) < threshold

    def predict(self, X: Any) -> np.ndarray:
        """Classes (n,), or with a threshold `none_label_`."""
        classes, is_rejected = self._answers(self._prediction(X))
        if self.threshold_ is not None:
            are_numbers = self.classes_.dtype.kind in "iuf" and isinstance(self.none_label_, Real)
            classes = classes.astype(
                np.result_type(classes, np.array(self.none_label_)) if are_numbers else object
            )
            classes[is_rejected] = self.none_label_
        return classes

    @property
    def none_label_(self) -> Any:
        """By default, a number among numbers: scikit-learn's metrics refuse a mixture."""
        if self.none_label != _NONE_OF_THESE or self.classes_.dtype.kind not in "iuf":
            return self.none_label
        return min(-1, int(self.classes_.min()) - 1)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Accuracy. A rejected image is right only if its label is `none_label_`."""
        X, y = with_classes(X, y)
        labels = column_or_1d(np.asarray(as_numpy(y), object)).copy()
        labels[labels == self.none_label] = self.none_label_
        return float(np.average(self.predict(X).astype(object) == labels, weights=sample_weight))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (n, classes), in the order of `classes_`."""
        return self._prediction(X).probabilities[0].cpu().numpy()

    def predict_set(self, X: Any) -> np.ndarray:
        """Bool (n, classes): the classes that each image's conformal set holds, perhaps none."""
        if (sets := self._prediction(X).sets) is None:
            raise InputError("Prediction sets need a step: steps='conformal(level=0.9)'.")
        return sets[0].cpu().numpy()

    def score_samples(self, X: Any) -> np.ndarray:
        """The head's OOD score (n,), signed so that higher means more like the support set."""
        return self._in_distribution_score(self._prediction(X))

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """One row an image: `class`, `none_of_these`, `score`, `data_uncertainty`,
        `distributional_uncertainty` (NaN for a head that has none) and `p_<class>`; with a
        conformal step, `set` and `set_size` too. A folder's images have their paths as the index.
        """
        prediction = self._prediction(rows := as_rows(X))
        frame = answers_frame(prediction, self.classes_, self.head_.ood_score, names_of(rows, X))
        frame.insert(1, "none_of_these", self._answers(prediction)[1])
        return frame
