"""A trained network's scores and metrics on the test data."""

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.backbones.architectures import Network
from fewshot_uq.methods.base import Prediction
from fewshot_uq.metrics.calibration import mean_entropy
from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.metrics.evaluation import against_shifted, evaluate
from fewshot_uq.networks.job import Job
from fewshot_uq.runtime.progress import progress_bar
from fewshot_uq.steps import after_steps
from fewshot_uq.training.loop import NotFiniteError, seeded

_IMAGES_A_BATCH, _VECTORS_A_BATCH = 128, 2048
_ENTROPY = Column("mean_entropy")


def in_batches(inputs: Tensor) -> tuple[Tensor, ...]:
    return inputs.split(_IMAGES_A_BATCH if inputs.ndim > 2 else _VECTORS_A_BATCH)


def _prediction(job: Job, network: Network, inputs: Tensor, ood: str = "") -> Prediction:
    """Every method meets the same noise, whatever else is tested."""
    device = next(network.parameters()).device
    batches = in_batches(inputs)
    shown = progress_bar(f"{job}, testing", len(batches), "batch", iterable=batches)
    parts = []
    for index, batch in enumerate(shown):
        with seeded(device, job.seed, "test", ood, index):
            prepared = job.data.network_input(batch.to(device), ood not in job.data.clean_ood)
            parts.append(job.method.predict(network, prepared))
    return after_steps(Prediction.joined(parts), job.steps)


def _scores(prediction: Prediction, prefix: str = "") -> dict[str, np.ndarray]:
    return {prefix + name: x[0].cpu().numpy() for name, x in prediction.scores_by_kind().items()}


def _named(columns: list[Column], values: Tensor) -> dict[Column, float]:
    return dict(zip(columns, values[0].tolist(), strict=True))


def _metrics(
    job: Job, prediction: Prediction, labels: Tensor, ood_sizes: dict[str, int]
) -> dict[Column, float]:
    certainty = {name: x.cpu() for name, x in prediction.ranking_scores().items()}
    columns, values = evaluate(prediction.probabilities.cpu(), certainty, labels, ood_sizes)
    if values.isnan().all():
        raise NotFiniteError(
            f"{job}: some test inputs give NaN or infinity. Check that they are scaled as the "
            "training data are."
        )
    return _named(columns, values)


def _under_shifts(job: Job, network: Network, clean: Prediction) -> dict[Column, float]:
    found = {_ENTROPY: mean_entropy(clean.probabilities).item()}
    for shift, (inputs, labels) in job.data.shifted.items():
        values = _metrics(job, shifted := _prediction(job, network, inputs), labels, {})
        values[_ENTROPY] = mean_entropy(shifted.probabilities).item()
        values |= _named(*against_shifted(clean.ranking_scores(), shifted.ranking_scores()))
        found |= {column._replace(shift=shift): value for column, value in values.items()}
    return found


@torch.no_grad()
def measure(job: Job, network: Network) -> tuple[dict[Column, float], dict[str, np.ndarray]]:
    """Every metric as a fraction, and the arrays of `scores.npz`."""
    data = job.data
    clean = _prediction(job, network, data.test)
    outside = [_prediction(job, network, inputs, name) for name, inputs in data.ood.items()]
    whole = Prediction.joined([clean, *outside])
    sizes = {name: len(inputs) for name, inputs in data.ood.items()}
    values = _metrics(job, whole, data.test_labels, sizes)
    if data.shifted:
        values |= _under_shifts(job, network, clean)
    arrays = _scores(whole) | {
        "labels": data.test_labels.numpy(),
        "predicted": whole.probabilities[0].argmax(-1).cpu().numpy(),
        "ood_names": np.array(list(sizes)),
        "ood_sizes": np.array(list(sizes.values())),
    }
    for name, inputs in data.probes.items():
        answers = _prediction(job, network, inputs)
        arrays |= _scores(answers, f"{name}.") | {f"{name}.inputs": inputs.numpy()}
        if answers.alpha is not None:
            arrays[f"{name}.alpha"] = answers.alpha[0].cpu().numpy()
    return values, arrays
