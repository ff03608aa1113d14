import numba
import numpy as np
import pytest
import torch
from helpers import blobs
from scipy import special as scipy_special

from fewshot_uq.compiled import special
from fewshot_uq.heads.edl import EDL as EDLHead
from fewshot_uq.heads.iedl import IEDL as IEDLHead
from fewshot_uq.heads.postnet import PostNet
from fewshot_uq.heads.prior_network import ForwardPriorNetwork, ReversePriorNetwork
from fewshot_uq.heads.redl import REDL, ReEDL
from fewshot_uq.heads.softmax import LOGISTIC
from fewshot_uq.solvers.batched import fit as batched
from fewshot_uq.solvers.kernel import fit as kernel
from fewshot_uq.solvers.kernel.evidence import new_workspace
from fewshot_uq.solvers.kernel.losses import mean_loss
from fewshot_uq.solvers.kernel.settings import CONVERGED, PAPER
from fewshot_uq.solvers.problem import Objective
from fewshot_uq.solvers.span import Span

EDL, IEDL = EDLHead().objective(3), IEDLHead(lambda1=0.1).objective(3)
OBJECTIVES = {
    "edl": EDL,
    "iedl": IEDL,
    "weights only": IEDLHead(lambda1=0).objective(3),
    "logdet only": IEDLHead(fisher_weights=False).objective(3),
    "exp": IEDLHead(evidence="exp").objective(3),
    "relu": EDLHead(evidence="relu").objective(3),
    "redl": REDL().for_setting(5, 5).objective(3),
    "reedl": ReEDL().for_setting(5, 20).objective(3),
    "kl-pn": ForwardPriorNetwork().objective(3),
    "rkl-pn": ReversePriorNetwork(gamma=3).objective(3),
    "postnet": PostNet().objective(2),
    "softmax": LOGISTIC,
}
# Rounding differences grow with every iteration, so iterates are compared on shorter runs.
SHORT = PAPER._replace(kl_weights=(0.0, 0.3, 0.9), history=7)


def supports(episodes, n_way, n_shot, width, scale=1.0):
    sets = [blobs(seed, n_way, n_shot, width)[0] for seed in range(episodes)]
    return scale * torch.tensor(np.stack(sets)).double(), torch.arange(n_way).repeat_interleave(
        n_shot
    )


def torch_optim_fit(features, labels, objective, schedule):
    """The oracle: torch.optim.LBFGS on real weights. Returns them with the bias last."""
    fitted = []
    for group in torch.nn.functional.pad(features, (0, 1), value=1).split(schedule.group_size):
        weight = group.new_zeros(len(group), group.shape[2], labels.max() + 1).requires_grad_()
        optimizer = torch.optim.LBFGS(
            [weight],
            max_iter=schedule.max_iterations,
            max_eval=schedule.max_evaluations,
            history_size=schedule.history,
            tolerance_grad=schedule.gradient_tolerance,
            line_search_fn="strong_wolfe",
        )
        for kl_weight in schedule.kl_weights:

            def closure(group=group, weight=weight, kl_weight=kl_weight):
                weight.grad = None
                loss = objective.per_row(group @ weight, labels, kl_weight).mean()
                loss.backward()
                return loss.detach()

            optimizer.step(closure)
        fitted.append(weight.detach())
    return torch.cat(fitted)


def with_bias(fit):
    return torch.cat([fit.weight.mT, fit.bias[:, None]], 1)


def our_fit(solver, features, labels, objective, schedule):
    n_way = int(labels.max()) + 1
    return with_bias(solver.fit_scheduled(Span(features), labels, n_way, objective, schedule))


def distance(a, b):
    return ((a - b).norm() / b.norm()).item()


@pytest.mark.parametrize("objective", [EDL, IEDL], ids=["edl", "iedl"])
@pytest.mark.parametrize(
    ("shape", "schedule"),
    [
        pytest.param((23, 3, 2, 16), SHORT, id="short last group"),
        pytest.param((10, 7, 3, 40), SHORT, id="7-way"),
        pytest.param((10, 2, 9, 4), SHORT, id="more rows than features"),
        pytest.param((10, 4, 1, 64, 30.0), SHORT, id="large features"),
        pytest.param((10, 4, 2, 16, 0.01), SHORT, id="small features"),
        pytest.param((10, 3, 2, 16), SHORT._replace(gradient_tolerance=2e-3), id="tolerance met"),
        pytest.param((20, 3, 2, 16), SHORT._replace(max_evaluations=3), id="searches cut short"),
        pytest.param((10, 5, 1, 64), PAPER, id="whole protocol"),
    ],
)
def test_both_solvers_follow_torch_optim(objective, shape, schedule):
    features, labels = supports(*shape)
    expected = torch_optim_fit(features, labels, objective, schedule)
    for solver in (kernel, batched):
        assert distance(our_fit(solver, features, labels, objective, schedule), expected) < 1e-4


def test_the_torch_solver_takes_any_loss():
    """A rough loss, so that line searches bracket, zoom and give up at different times."""
    rough = Objective(lambda z, y, w: ((z - y[:, None]) ** 2 + (1 + w) * (9 * z + 1).sin()).sum(-1))
    features, labels = supports(16, 3, 2, 8)
    schedule = PAPER._replace(
        group_size=1, kl_weights=(0.0, 0.5), max_iterations=6, max_evaluations=9
    )
    expected = torch_optim_fit(features, labels, rough, schedule)
    assert distance(our_fit(batched, features, labels, rough, schedule), expected) < 1e-6


@pytest.mark.parametrize("solver", [kernel, batched])
def test_a_non_finite_fit_is_nan_and_spares_other_groups(solver):
    features, labels = supports(20, 3, 2, 16)
    sound = our_fit(solver, features.float(), labels, IEDL, SHORT)
    features[3, 0, 0] = 1e30
    fitted = our_fit(solver, features.float(), labels, IEDL, SHORT)
    assert fitted[:10].isnan().all()
    assert distance(fitted[10:], sound[10:]) < 1e-6


def labels_for(name, count):
    labels = torch.arange(count) % 3
    return labels.masked_fill(torch.arange(count) >= count // 2, -1) if "pn" in name else labels


@numba.njit
def kernel_loss(loss, logits, y):
    gradient = np.empty_like(logits)
    return mean_loss(loss, 0.7, logits, y, new_workspace(*y.shape), gradient), gradient


@pytest.mark.parametrize("name", OBJECTIVES)
def test_the_kernels_losses_match_autograd(name):
    objective, labels, offsets = OBJECTIVES[name], labels_for(name, 37), []
    y = (np.arange(3)[:, None] == labels.numpy()).astype(float)
    for seed, spread in enumerate([0.1, 1, 3]):
        logits = spread * np.random.default_rng(seed).normal(size=(3, 37))
        value, gradient = kernel_loss(objective.kernel, logits, y)
        leaf = torch.tensor(logits.T, requires_grad=True)
        expected = objective.per_row(leaf, labels, 0.7).mean()
        expected.backward()
        np.testing.assert_allclose(gradient.T, leaf.grad, rtol=1e-6, atol=1e-8)
        offsets.append(value - expected.item())
    assert np.ptp(offsets) < 1e-7  # the KL risks leave out a constant


@pytest.mark.parametrize("name", [name for name in OBJECTIVES if name != "relu"])
@pytest.mark.parametrize("width", [40, 5])
def test_converged_fits_are_minima_of_the_penalised_loss(name, width):
    objective, labels = OBJECTIVES[name], labels_for(name, 12)
    features = supports(4, 3, 4, width)[0].unflatten(1, (3, 4)).transpose(1, 2).flatten(1, 2)
    rules, penalties = CONVERGED._replace(tolerance=1e-4), torch.full([4], 0.02).double()
    fits = [
        s.fit_converged(Span(features), labels, 3, objective, penalties, rules)
        for s in (kernel, batched)
    ]
    assert distance(*map(with_bias, fits)) < 1e-2
    for fit in fits:
        weight = with_bias(fit).requires_grad_()
        logits = torch.nn.functional.pad(features, (0, 1), value=1) @ weight
        objective.per_row(logits, labels, 0.9).mean(1).sum().backward()
        assert fit.converged.all()
        assert distance(-weight.grad, 0.02 * weight) < 1e-2


@pytest.mark.parametrize("solver", [kernel, batched])
def test_a_fit_that_runs_out_of_iterations_says_so(solver):
    features, labels = supports(3, 3, 2, 16)
    rules = CONVERGED._replace(max_iterations=2)
    fit = solver.fit_converged(
        Span(features), labels, 3, IEDL, torch.full([3], 1e-3).double(), rules
    )
    assert not fit.converged.any()


def test_the_kernels_special_functions_match_scipy():
    @numba.njit
    def table(xs):
        return [
            (
                special.exp(np.log(x)),
                special.log(x),
                special.digamma(x),
                special.trigamma(x),
                special.tetragamma(x),
                special.entropy_term(x, 0.3),
            )
            for x in xs
        ]

    x = np.geomspace(0.01, 1e4, 300)
    polygammas = [scipy_special.polygamma(n, x) for n in range(3)]
    expected = [x, np.log(x), *polygammas, scipy_special.gammaln(x) - (x - 0.3) * polygammas[0] + x]
    np.testing.assert_allclose(np.array(table(x)).T, expected, rtol=1e-9, atol=1e-10)
