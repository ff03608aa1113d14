import math
from unittest import mock

import pytest
import torch
from helpers import supports, torch_optim_fit
from other_device import DEVICE, OtherDevice

from fewshot_uq.compiled.formula import compile_formula
from fewshot_uq.methods.edl import EDL
from fewshot_uq.methods.iedl import IEDL
from fewshot_uq.methods.postnet import PostNet
from fewshot_uq.methods.prior_network import ForwardPriorNetwork, ReversePriorNetwork
from fewshot_uq.methods.redl import REDL, ReEDL
from fewshot_uq.methods.softmax import LOGISTIC
from fewshot_uq.solvers.cpu.engine import CpuEngine
from fewshot_uq.solvers.problem import Objective, Problem
from fewshot_uq.solvers.protocols import CONVERGED, PAPER
from fewshot_uq.solvers.span import Span
from fewshot_uq.solvers.torch.engine import TorchEngine

OBJECTIVES = {
    "edl": EDL().objective(3, 1),
    "iedl": IEDL(lambda1=0.1).objective(3, 1),
    "weights only": IEDL(lambda1=0).objective(3, 1),
    "logdet only": IEDL(fisher_weights=False).objective(3, 1),
    "exp": IEDL(evidence="exp").objective(3, 1),
    "relu": EDL(evidence="relu").objective(3, 1),
    "redl": REDL().objective(5, 5),
    "reedl": ReEDL().objective(5, 20),
    "kl-pn": ForwardPriorNetwork().objective(),
    "rkl-pn": ReversePriorNetwork(gamma=3).objective(),
    "postnet": PostNet().objective(2),
    "softmax": LOGISTIC,
}
ENGINES = {"kernel": CpuEngine, "torch": lambda *_: TorchEngine()}
# Rounding differences grow with every iteration, so iterates are compared on shorter runs.
SHORT = PAPER._replace(kl_weights=(0.0, 0.3, 0.9), history=7)


def with_bias(fit):
    return torch.cat([fit.weight.mT, fit.bias[:, None]], 1)


def our_fit(name, features, labels, objective, schedule):
    problem = Problem(Span(features), labels, int(labels.max()) + 1, objective)
    engine = ENGINES[name](objective, problem.n_way, schedule.kl_weights)
    return with_bias(engine.fit_scheduled(problem, schedule))


def converged_fit(name, features, labels, objective, penalty, rules):
    engine = ENGINES[name](objective, 3, (rules.kl_weight,))
    penalties = torch.full([len(features)], penalty).double()
    return engine.fit_converged(Problem(Span(features), labels, 3, objective), penalties, rules)


def distance(a, b):
    return ((a - b).norm() / b.norm()).item()


@pytest.mark.parametrize("name", ["edl", "iedl"])
@pytest.mark.parametrize(
    ("shape", "schedule"),
    [
        pytest.param((23, 3, 2, 16), SHORT, id="short last group"),
        pytest.param((10, 7, 3, 40), SHORT, id="7-way"),
        pytest.param((10, 2, 9, 4), SHORT, id="more rows than features"),
        pytest.param((3, 6, 11, 37), SHORT, id="episodes across tiles"),
        pytest.param((2, 3, 30, 35), SHORT, id="many more rows than features"),
        pytest.param((10, 4, 1, 64, 30.0), SHORT, id="large features"),
        pytest.param((10, 4, 2, 16, 0.01), SHORT, id="small features"),
        pytest.param((10, 3, 2, 16), SHORT._replace(gradient_tolerance=2e-3), id="tolerance met"),
        pytest.param((20, 3, 2, 16), SHORT._replace(max_evaluations=3), id="searches cut short"),
        pytest.param((10, 5, 1, 64), PAPER, id="whole protocol"),
    ],
)
def test_both_solvers_follow_torch_optim(name, shape, schedule):
    objective = OBJECTIVES[name]
    features, labels = supports(*shape)
    expected = torch_optim_fit(features, labels, objective, schedule)
    for solver in ENGINES:
        assert distance(our_fit(solver, features, labels, objective, schedule), expected) < 1e-4


def test_the_torch_solver_takes_any_loss():
    """A rough loss, so that line searches bracket, zoom and give up at different times."""
    rough = Objective(lambda z, y, w: ((z - y[:, None]) ** 2 + (1 + w) * (9 * z + 1).sin()).sum(-1))
    features, labels = supports(16, 3, 2, 8)
    schedule = PAPER._replace(
        group_size=1, kl_weights=(0.0, 0.5), max_iterations=6, max_evaluations=9
    )
    expected = torch_optim_fit(features, labels, rough, schedule)
    assert distance(our_fit("torch", features, labels, rough, schedule), expected) < 1e-6


@pytest.mark.parametrize("solver", ENGINES)
def test_a_non_finite_fit_is_nan_and_spares_other_groups(solver):
    features, labels = supports(20, 3, 2, 16)
    sound = our_fit(solver, features.float(), labels, OBJECTIVES["iedl"], SHORT)
    features[3, 0, 0] = 1e30
    fitted = our_fit(solver, features.float(), labels, OBJECTIVES["iedl"], SHORT)
    assert fitted[:10].isnan().all()
    assert distance(fitted[10:], sound[10:]) < 1e-6


def labels_for(name, count):
    labels = torch.arange(count) % 3
    return labels.masked_fill(torch.arange(count) >= count // 2, -1) if "pn" in name else labels


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_kernels_losses_match_autograd(name):
    objective, labels = OBJECTIVES[name], labels_for(name, 37)
    engine = CpuEngine(objective, 3, (0.7,))
    for seed, spread in enumerate([0.1, 1, 3]):
        logits = spread * torch.randn(37, 3, generator=torch.Generator().manual_seed(seed)).double()
        found = engine.evaluate(engine.exact, logits.T, labels.double(), 0)
        expected = objective.per_row(logits.requires_grad_(), labels, 0.7)
        expected.sum().backward()
        torch.testing.assert_close(found[1:].T, logits.grad, rtol=1e-6, atol=1e-8)
        torch.testing.assert_close(found[0], expected.detach(), rtol=1e-9, atol=1e-8)


def test_a_loss_past_float32s_range_is_taken_in_float64():
    """The minimum is at logits of 180, whose exp float32 cannot hold."""
    far = Objective(lambda z, y, w: ((z - 180).square() / 50 + (z.exp() + 1).log() / 1e3).sum(-1))
    schedule, (features, labels) = PAPER._replace(max_iterations=1), supports(2, 3, 2, 16)
    engine = CpuEngine(far, 3, schedule.kl_weights)
    problem = Problem(Span(features.float()), labels, 3, far)
    engine.quick = engine.exact
    expected = engine.fit_scheduled(problem, schedule).logits(features.float())
    engine.quick = compile_formula(engine.loss.formula, 32)
    assert expected.min() > 170
    assert (
        distance(engine.fit_scheduled(problem, schedule).logits(features.float()), expected) < 1e-4
    )


@pytest.mark.parametrize("name", [name for name in OBJECTIVES if name != "relu"])
@pytest.mark.parametrize("width", [40, 5])
def test_converged_fits_are_minima_of_the_penalised_loss(name, width):
    objective, labels = OBJECTIVES[name], labels_for(name, 12)
    features = supports(4, 3, 4, width)[0].unflatten(1, (3, 4)).transpose(1, 2).flatten(1, 2)
    rules = CONVERGED._replace(tolerance=1e-4)
    fits = [converged_fit(engine, features, labels, objective, 0.02, rules) for engine in ENGINES]
    assert distance(*map(with_bias, fits)) < 1e-2
    for fit in fits:
        weight = with_bias(fit).requires_grad_()
        logits = torch.nn.functional.pad(features, (0, 1), value=1) @ weight
        objective.per_row(logits, labels, 0.9).mean(1).sum().backward()
        assert fit.converged.all()
        assert distance(-weight.grad, 0.02 * weight) < 1e-2


@pytest.mark.parametrize("solver", ENGINES)
def test_a_fit_that_runs_out_of_iterations_says_so(solver):
    features, labels = supports(3, 3, 2, 16)
    rules = CONVERGED._replace(max_iterations=2)
    assert not converged_fit(
        solver, features, labels, OBJECTIVES["iedl"], 1e-3, rules
    ).converged.any()


@pytest.mark.parametrize("name", ["edl", "softmax"])
def test_a_converged_fit_on_a_gpu_waits_once_in_16_evaluations(name):
    features, labels = supports(3, 3, 4, 8)[0], labels_for(name, 12)
    penalties = torch.tensor([1e-3, 1e-2, 1.0]).double()
    loss = mock.Mock(wraps=OBJECTIVES[name].per_row)

    def fit_on(device):
        problem = Problem(Span(features.to(device)), labels.to(device), 3, Objective(loss))
        return TorchEngine().fit_converged(problem, penalties.to(device), CONVERGED)

    expected = fit_on("cpu")
    evaluations = loss.call_count - 1  # after the one at the start
    with OtherDevice() as device:
        found = fit_on(DEVICE)
        waits, uploads = device.waits, device.uploads
        assert found.converged.cpu().all()
        assert distance(with_bias(found).cpu(), with_bias(expected)) < 1e-3
    assert evaluations > 16
    assert waits <= 3 + math.ceil(evaluations / 16)
    assert uploads == 3
