"""Steps between a prediction and its metrics. Each file here is one, and gives it its name."""

import importlib
import pkgutil
from abc import abstractmethod
from collections.abc import Iterable

from torch import Tensor

from fewshot_uq.config.options import Options, call_text
from fewshot_uq.config.specs import StepSpec
from fewshot_uq.methods.base import Prediction
from fewshot_uq.runtime.errors import InputError, unknown


class Step(Options):
    """Its fields are its options."""

    @abstractmethod
    def __call__(self, prediction: Prediction) -> Prediction: ...

    @property
    def is_fitted(self) -> bool:
        """An option that is None is left to `fitted`."""
        return None not in dict(self).values()

    @property
    def fewest_episodes(self) -> int:
        """That it can be fitted on."""
        return 1

    def fitted(self, probabilities: Tensor, labels: Tensor) -> "Step":
        """With its missing options chosen on episodes of other classes: (E, Q, N) and (E, Q)."""
        return self

    def __str__(self) -> str:
        return call_text(_name_of(type(self)), self.model_dump(exclude_none=True))


def _name_of(kind: type[Step]) -> str:
    return kind.__module__.rpartition(".")[2].replace("_", "-")


def step_classes() -> dict[str, type[Step]]:
    for module in pkgutil.iter_modules(__path__):
        importlib.import_module(f"{__name__}.{module.name}")
    return {_name_of(kind): kind for kind in Step.__subclasses__()}


def build_steps(specs: Iterable[StepSpec] | None) -> list[Step]:
    known = step_classes()
    steps = []
    for spec in specs or ():
        if spec.step not in known:
            raise unknown("step", spec.step, known)
        steps.append(known[spec.step].checked(spec.options, f"Step '{spec.step}'"))
    return steps


def after_steps(prediction: Prediction, steps: Iterable[Step]) -> Prediction:
    for step in steps:
        prediction = step(prediction)
    return prediction


def check_calibration(
    steps: Iterable[Step], episodes: int, unit: str = "calibration episodes"
) -> None:
    for step in steps:
        if not step.is_fitted and episodes < step.fewest_episodes:
            raise InputError(f"{step} needs {step.fewest_episodes:,} {unit}, not {episodes:,}.")


def fit_steps(steps: Iterable[Step], probabilities: Tensor, labels: Tensor, who: str) -> list[Step]:
    """Each on what the ones before it make of the probabilities. Failed fits are left out."""
    is_sound = probabilities.isfinite().flatten(1).all(1)
    prediction = Prediction(probabilities[is_sound])
    labels = labels[is_sound]
    fitted = []
    for step in steps:
        if not step.is_fitted and len(labels) < step.fewest_episodes:
            raise InputError(f"{who} gives NaN or infinity in too many episodes to fit {step}.")
        try:
            fitted.append(step if step.is_fitted else step.fitted(prediction.probabilities, labels))
        except InputError as error:
            raise InputError(f"{who}: {error}") from error
        prediction = fitted[-1](prediction)
    return fitted
