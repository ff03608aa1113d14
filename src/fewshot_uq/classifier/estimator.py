"""The scikit-learn estimator."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data
from torch import nn

from fewshot_uq.classifier import storing
from fewshot_uq.classifier.encoder import Encoder, Words, opened, stored_text
from fewshot_uq.classifier.fitting import FittedHead, head_of
from fewshot_uq.classifier.rejection import JunkFilter, automatic_threshold, patterns
from fewshot_uq.config.backbone import DEFAULT_BACKBONE
from fewshot_uq.config.fewshot import CALIBRATION_EPISODES
from fewshot_uq.config.options import as_list
from fewshot_uq.config.specs import HeadSpec, Protocol, StepSpec
from fewshot_uq.data.examples import as_rows, names_of, with_classes
from fewshot_uq.data.pool import class_name
from fewshot_uq.data.readers.contents import as_numpy
from fewshot_uq.methods.answers import answers_frame
from fewshot_uq.methods.base import Classes, Head, Prediction
from fewshot_uq.methods.dry_run import try_out
from fewshot_uq.methods.tasks import TaskBuilder, learn
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.sampling.sampler import Layout
from fewshot_uq.steps import after_steps, build_steps, check_calibration

_NONE_OF_THESE = "none of these"


class FewShotClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that also says how unsure it is, and why.

    `X` is features (n, D), or images: paths, PIL images, arrays or a folder. Without `y`, `fit` and
    `score` take a folder of class folders, or any other source. Classes may differ in size.
    An image whose `score_samples` is below `threshold` is predicted as `none_label`, which among
    numbered classes is -1 by default. "auto" rejects what is far from the support set or looks like
    junk, and aims to keep 90% of in-distribution images or more. `steps` are those of a benchmark:
    "temperature" calibrates the probabilities, and "conformal(level=0.9)" gives `predict_set`.

    A head that needs text takes `prompt` and `class_names`, as a benchmark does. `classes` then
    lists all the classes, so that some or all of them need no example.
    """

    threshold_: float | None
    n_features_in_: int
    feature_names_in_: np.ndarray

    def __init__(
        self,
        head: str | Head | Mapping[str, Any] = "density",
        *,
        backbone: str | nn.Module | Mapping[str, Any] = DEFAULT_BACKBONE,
        image_size: int | None = None,
        threshold: float | Literal["auto"] | None = None,
        none_label: Any = _NONE_OF_THESE,
        protocol: Protocol = "converged",
        device: str = "auto",
        steps: Any = None,
        classes: Any = None,
        prompt: Any = None,
        class_names: Any = None,
    ) -> None:
        self.head = head
        self.backbone = backbone
        self.image_size = image_size
        self.threshold = threshold
        self.none_label = none_label
        self.protocol = protocol
        self.device = device
        self.steps = steps
        self.classes = classes
        self.prompt = prompt
        self.class_names = class_names

    def _features(self, X: Any, is_support: bool = False) -> np.ndarray:
        rows = self.encoder_.features(X, self.device)
        return validate_data(self, rows, reset=is_support, dtype=np.float64, copy=True)

    def _classes(self, examples: Any, name: str) -> Classes:
        """From a pair (X, y), or a source."""
        X, y = with_classes(*examples if isinstance(examples, tuple) else (examples, None))
        rows = self._features(X)
        names, labels = np.unique(column_or_1d(as_numpy(y)), return_inverse=True)
        if len(labels) != len(rows):
            raise InputError(f"{name} has {len(rows)} examples but {len(labels)} labels.")
        return Classes(torch.tensor(rows).float(), Layout(name, labels, tuple(map(str, names))))

    def _with_support(self, spec: HeadSpec, X: Any, y: Any) -> FittedHead:
        """It also sets `encoder_` and `classes_`."""
        head = head_of(spec)
        words = Words.checked({key: getattr(self, key) for key in Words.model_fields}, "Settings")
        if not head.needs.text and any(dict(words).values()):
            raise InputError(f"{spec.label} reads no class names. Choose zero-shot or gda.")
        if X is None and words.classes:
            names = np.array(words.classes)[:0]
        else:
            X, y = with_classes(X, y)
            names = column_or_1d(as_numpy(y), warn=True)
            check_classification_targets(names)
            X = opened(X)
        self.classes_ = np.unique(words.classes or names)
        if not (is_listed := np.isin(names, self.classes_)).all():
            raise InputError(f"'{names[~is_listed][0]}' has examples, so list it in classes.")

        in_order = [class_name(x) for x in self.classes_]
        text = stored_text(X, in_order, words) if head.needs.text else None
        embeds_text = head.needs.text and text is None
        self.encoder_ = Encoder.of(X, self.backbone, self.image_size, embeds_text)
        if embeds_text:
            text = self.encoder_.text(in_order, words)
        if X is None and text:
            support = self._features(text.embeddings, is_support=True)[:0]
        else:
            support = self._features(X, is_support=True)
        if len(names) != len(support):
            raise InputError(f"There are {len(support)} examples but {len(names)} labels.")
        labels = np.searchsorted(self.classes_, names)
        fitted = FittedHead(spec, self.protocol, support, labels, text=text)
        fitted.check_support()
        return fitted

    def _with_needs(
        self, fitted: FittedHead, outliers: Any, base: Any, calibration: Classes | None
    ) -> FittedHead:
        head = fitted.head
        if head.learns:
            classes = self._classes(base, "base") if head.needs_base else None
            fitted = replace(fitted, learned=learn(head, classes, calibration, seed=0))
        elif head.needs.base:
            rows = self._features(base[0] if isinstance(base, tuple) else base)
            fitted = replace(fitted, base_mean=rows.mean(0))
        if head.needs.outliers:
            fitted = replace(fitted, outliers=self._features(outliers))
        blank = TaskBuilder(torch.empty(0, self.n_features_in_), learned=fitted.learned)
        tried = try_out(head, fitted.spec.label, fitted.labels, len(self.classes_), lambda: blank)
        return replace(fitted, mixes_episodes=tried.mixes_episodes)

    def _junk_filter(self, outliers: Any) -> JunkFilter | None:
        junk = [] if outliers is None else [self._features(outliers)]
        if backbone := self.encoder_.backbone:
            side = min([backbone.image_size, *(self.encoder_.resolution or ())])
            junk.append(self._features(patterns(side)))
        if not junk:
            return None
        comparable = self.fitted_.comparable
        return JunkFilter.of(comparable(self.support_), comparable(np.concatenate(junk)))

    def fit(
        self,
        X: Any = None,
        y: Any = None,
        outliers: Any = None,
        base: Any = None,
        calibration: Any = None,
    ) -> Self:
        """`outliers`, in the form of `X`, are for Prior Networks and for the threshold "auto".

        `base` and `calibration` are examples of other classes, each a pair (X, y) or a folder: for
        `steps`, and for a head that learns across tasks. `base-center` takes X alone too.
        """
        self.__dict__.pop("threshold_", None)  # a fit that fails leaves no mixture of old and new
        steps = build_steps(StepSpec.checked(x, "steps") for x in as_list(self.steps or []))
        check_calibration(steps, CALIBRATION_EPISODES)
        calibrates = not all(step.is_fitted for step in steps)
        spec = HeadSpec.checked(self.head, "head").absolute()
        needs = head_of(spec).needs
        if needs.images:
            raise InputError(
                f"{spec.label} adapts the backbone, and a classifier keeps only features. "
                "Choose a head on frozen features, or test this one with run."
            )
        if needs.text and calibrates:
            raise InputError(
                "Steps are fitted on other classes, whose names a classifier does not embed. "
                "Give their values, as in temperature(value=2)."
            )
        if calibrates and calibration is None:
            raise InputError("Steps are fitted on examples of other classes: pass calibration.")
        if needs.outliers and outliers is None:
            raise InputError("A Prior Network needs OOD training data: pass outliers.")
        if needs.base and base is None:
            raise InputError(f"{spec.label} needs examples of the base classes: pass base.")
        if needs.calibration and calibration is None:
            raise InputError(f"{spec.label} learns on examples of other classes: pass calibration.")
        if self.protocol not in get_args(Protocol):
            raise InputError(f"The protocol is 'paper' or 'converged', not {self.protocol!r}.")
        if not (isinstance(self.threshold, Real) or self.threshold in (None, "auto")):
            raise InputError(f"The threshold is a number or 'auto', not {self.threshold!r}.")

        fitted = self._with_support(spec, X, y)
        is_used = calibrates or needs.calibration
        others = self._classes(calibration, "calibration") if is_used else None
        self.fitted_ = fitted = self._with_needs(fitted, outliers, base, others)
        fitted.try_answers(self.device)  # a fit that fails does so now
        if others and calibrates:
            steps = fitted.fitted_steps(steps, others, self.device)
        self.steps_ = steps
        self.junk_filter_ = None
        threshold: Any = self.threshold
        if threshold == "auto":
            threshold = automatic_threshold(fitted, self.device)
            self.junk_filter_ = self._junk_filter(outliers)
        self.threshold_ = threshold
        return self

    def save(self, folder: str | Path) -> None:
        """To a new or empty folder, for `load_classifier`. It holds features, and no image."""
        check_is_fitted(self, "threshold_")
        storing.save(self, Path(folder).expanduser())

    @property
    def head_(self) -> Head:
        return self.fitted_.head

    @property
    def support_(self) -> np.ndarray:
        return self.fitted_.support

    def _answers(self, X: Any) -> tuple[Prediction, np.ndarray]:
        """With the scores (n,) that the threshold applies to."""
        check_is_fitted(self, "threshold_")
        rows = self._features(X)
        prediction = after_steps(self.fitted_.predict(rows, self.device), self.steps_)
        scores = self.fitted_.scores(prediction)
        if self.junk_filter_ and self.threshold_ is not None:
            rows = self.fitted_.comparable(rows)
            scores = self.junk_filter_.lowered(scores, rows, self.threshold_)
        return prediction, scores

    def predict(self, X: Any) -> np.ndarray:
        """Classes (n,), or with a threshold `none_label_`."""
        prediction, scores = self._answers(X)
        classes = self.classes_[prediction.probabilities[0].argmax(-1).cpu().numpy()]
        if self.threshold_ is not None:
            are_numbers = self.classes_.dtype.kind in "iuf" and isinstance(self.none_label_, Real)
            classes = classes.astype(
                np.result_type(classes, np.array(self.none_label_)) if are_numbers else object
            )
            classes[scores < self.threshold_] = self.none_label_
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
        prediction, _ = self._answers(X)
        return prediction.probabilities[0].cpu().numpy()

    def predict_set(self, X: Any) -> np.ndarray:
        """Bool (n, classes): the classes that each image's conformal set holds, perhaps none."""
        prediction, _ = self._answers(X)
        if prediction.sets is None:
            raise InputError("Prediction sets need a step: steps='conformal(level=0.9)'.")
        return prediction.sets[0].cpu().numpy()

    def score_samples(self, X: Any) -> np.ndarray:
        """The head's OOD score (n,), signed so that higher means more like the support set.

        With the threshold "auto", that of an image that looks like junk is brought below it.
        """
        _, scores = self._answers(X)
        return scores

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """One row an image: `class`, `none_of_these`, `score`, `data_uncertainty`,
        `distributional_uncertainty` (NaN for a head that has none) and `p_<class>`; with a
        conformal step, `set` and `set_size` too. A folder's images have their paths as the index.
        """
        prediction, scores = self._answers(rows := as_rows(X))
        frame = answers_frame(prediction, self.classes_, self.head_.ood_score, names_of(rows, X))
        threshold = -np.inf if self.threshold_ is None else self.threshold_
        frame.insert(1, "none_of_these", scores < threshold)
        return frame.assign(score=scores)


def load_classifier(
    folder: str | Path, *, head: Any = None, backbone: Any = None, device: str = "auto"
) -> FewShotClassifier:
    """The classifier that `save` or `predict --save` wrote.

    Loading runs no code that the folder names, so give a `head` or `backbone` of your own again,
    or one whose files have moved. It must compute what it did.
    """
    classifier = FewShotClassifier(device=device)
    storing.restore(classifier, Path(folder).expanduser(), head, backbone)
    return classifier
