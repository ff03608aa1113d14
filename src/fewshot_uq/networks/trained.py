"""A trained network out of its folder, to ask about new images."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fewshot_uq.backbones.architectures import Architecture, Network
from fewshot_uq.config.backbone import is_code
from fewshot_uq.config.specs import MethodSpec, StepSpec
from fewshot_uq.data.examples import are_images, as_rows, names_of
from fewshot_uq.data.images import decode
from fewshot_uq.data.objects import unlabelled_images
from fewshot_uq.data.readers.contents import as_numpy
from fewshot_uq.data.screening import screen
from fewshot_uq.methods.answers import answers_frame
from fewshot_uq.methods.base import Prediction
from fewshot_uq.methods.catalogue import METHODS
from fewshot_uq.methods.custom import OwnLossNetwork
from fewshot_uq.methods.edl import EDL
from fewshot_uq.methods.network import InNetwork
from fewshot_uq.methods.registry import build_in_network
from fewshot_uq.networks.data import in_range
from fewshot_uq.networks.job import own_model
from fewshot_uq.networks.loading import ImageFormat
from fewshot_uq.networks.testing import in_batches
from fewshot_uq.results.networks import DataSets, Row, Training
from fewshot_uq.results.store import CHECKPOINT_NAME
from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.steps import after_steps, build_steps
from fewshot_uq.training.checkpoint import read_checkpoint
from fewshot_uq.training.loop import seeded


def _method(training: Training) -> InNetwork:
    """Of a user's loss, predicting takes only the evidence function, so none of their code."""
    if training.method not in METHODS:
        return OwnLossNetwork(evidence=training.options["evidence"]).with_head(EDL)
    return build_in_network(MethodSpec(method=training.method, options=training.options))


def _architecture(training: Training, shape: tuple[int, ...], code: str | None) -> Architecture:
    """A folder never says what code to run. The caller does."""
    name = training.network
    if not is_code(name):
        if code not in (None, name):
            raise InputError(f"This network is a {name}, not {code}. Drop network.")
        return Architecture(name, shape, training.pretrained)
    if code is None:
        raise InputError(f"This network is your own. Say where it is: network='{name}'.")
    model = own_model(architecture := Architecture(code, shape))
    if not (model and training.model and model.outputs == training.model.outputs):
        raise InputError(f"{code} does not compute what {name} did when it was trained.")
    return architecture


@dataclass(frozen=True, eq=False, repr=False)
class TrainedNetwork:
    """Get one from `load_network`. `X` is as for `FewShotClassifier`: images, a folder or features.

    Images are prepared as the test images were, but get no noise.
    """

    module: Network  # with the tested epoch's weights
    classes_: np.ndarray
    _method: InNetwork
    _row: Row
    _data: DataSets
    _shape: tuple[int, ...]

    @classmethod
    def _open(
        cls, folder: Path, row: Row, data: DataSets, code: str | None, device: torch.device
    ) -> Self:
        if (checkpoint := read_checkpoint(folder / CHECKPOINT_NAME)) is None:
            raise InputError(f"{folder} has no {CHECKPOINT_NAME}, so its weights are gone.")
        method = _method(row.training)
        shape = tuple(checkpoint.input_shape)
        with torch.random.fork_rng([]):
            architecture = _architecture(row.training, shape, code)
            module = method.build(architecture, torch.ones(len(checkpoint.classes)))
        module.load_state_dict(checkpoint.best_weights)
        return cls(module.eval().to(device), np.array(checkpoint.classes), method, row, data, shape)

    def _inputs(self, rows: Any) -> Tensor:
        if are_images(rows) != (len(self._shape) > 1):
            kind = "images" if len(self._shape) > 1 else "features"
            raise InputError(f"This network was trained on {kind}, and takes nothing else.")
        if len(self._shape) > 1:
            channels, size, _ = self._shape
            assert self._data.train.resolution
            form = ImageFormat(size, self._data.train.resolution, self._data.train.grey, channels)
            as_tested = self._data.test.inverted, self._data.test.resampling
            images = screen(unlabelled_images(rows)).pool.items
            return torch.from_numpy(np.stack([form.pixels(decode(x), *as_tested) for x in images]))
        from sklearn.utils.validation import check_array  # late: training and reports need none

        try:
            features = check_array(as_numpy(rows), dtype=np.float32)
        except ValueError as error:
            raise InputError(f"These features cannot be read: {first_line(error)}") from error
        if features.shape[1:] != self._shape:
            raise InputError(
                f"This network takes {self._shape[0]} features, not {features.shape[1]}."
            )
        return torch.tensor(features)

    @torch.no_grad()
    def _prediction(self, rows: Any) -> Prediction:
        device = next(self.module.parameters()).device
        scale = self._row.training.pixel_range
        with seeded(device, "predict"):  # for MC dropout
            parts = [
                self._method.predict(self.module, in_range(batch.to(device), *scale))
                for batch in in_batches(self._inputs(rows))
            ]
        steps = build_steps(map(StepSpec.model_validate, self._row.testing.steps))
        return after_steps(Prediction.joined(parts), steps)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Probabilities (n, classes), in the order of `classes_`."""
        return self._prediction(as_rows(X)).probabilities[0].cpu().numpy()

    def predict(self, X: Any) -> np.ndarray:
        """The names of the likeliest classes, (n,)."""
        return self.classes_[self.predict_proba(X).argmax(1)]

    def predict_uncertainty(self, X: Any) -> pd.DataFrame:
        """As `FewShotClassifier`'s, less `none_of_these`, and with a column for each score."""
        prediction = self._prediction(rows := as_rows(X))
        frame = answers_frame(prediction, self.classes_, self._row.ood_score, names_of(rows, X))
        scores = prediction.certainty | prediction.uncertainty
        return frame.assign(**{name: x[0].cpu().numpy() for name, x in scores.items()})
