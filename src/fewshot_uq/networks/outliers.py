"""OOD training data for Prior Networks."""

import torch
from torch import Tensor

from fewshot_uq.networks.data import Draw, unit_pixels

_FACTORS = 50
_MOST_ROWS, _MOST_VALUES = 10_000, 50_000_000


def drawn_from(inputs: Tensor) -> Draw:
    return lambda count: unit_pixels(inputs[torch.randint(len(inputs), (count,))])


def uniform_noise(inputs: Tensor) -> Draw:
    """Every value uniform over the range of the inputs."""
    low, high = unit_pixels(inputs.min()), unit_pixels(inputs.max())
    return lambda count: low + (high - low) * torch.rand(count, *inputs.shape[1:])


def factor_analysis(inputs: Tensor, inflation: float) -> Draw:
    """Samples of a factor model of the inputs, with the factors' spread times `inflation`."""
    from sklearn.decomposition import FactorAnalysis

    kept = min(_MOST_ROWS, max(_MOST_VALUES // inputs[0].numel(), 2 * _FACTORS))
    rows = unit_pixels(inputs[torch.randperm(len(inputs))[:kept]]).flatten(1)
    # The tolerance is on the total log likelihood: a thousandth of a nat for each value.
    model = FactorAnalysis(min(_FACTORS, *rows.shape), tol=1e-3 * rows.numel(), random_state=0)
    model.fit(rows.double().numpy())
    mean, loadings, variance = (
        torch.from_numpy(part).float()
        for part in (model.mean_, model.components_, model.noise_variance_)
    )

    def draw(count: int) -> Tensor:
        samples = mean + inflation * torch.randn(count, len(loadings)) @ loadings
        samples += variance.sqrt() * torch.randn_like(samples)
        samples = samples.clamp(0, 1) if inputs.dtype == torch.uint8 else samples
        return samples.view(count, *inputs.shape[1:])

    return draw
