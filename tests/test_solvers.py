import numba
import numpy as np
import pytest
import torch
from helpers import blobs
from scipy import special as scipy_special

from fewshot_uq import dirichlet
from fewshot_uq.solvers import batched, kernel
from fewshot_uq.solvers.kernel import special
from fewshot_uq.solvers.problem import PAPER, KernelLoss, Objective
from fewshot_uq.solvers.span import Span

softplus = torch.nn.functional.softplus
EDL = Objective(
    lambda z, y, w: dirichlet.edl_loss(softplus(z, threshold=50) + 1, y, kl_weight=w), KernelLoss()
)
IEDL = Objective(
    lambda z, y, w: dirichlet.iedl_loss(softplus(z, threshold=50) + 1, y, lambda1=0.1, kl_weight=w),
    KernelLoss(fisher_weights=True, lambda1=0.1),
)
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


def our_fit(solver, features, labels, objective, schedule):
    span, loss = Span(features), objective.kernel if solver is kernel else objective
    fit = span.fit_from(solver.fit(span, labels, int(labels.max()) + 1, loss, schedule))
    return torch.cat([fit.weight, fit.bias], 1)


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


def test_the_kernels_special_functions_match_scipy():
    @numba.njit
    def table(xs):
        return [
            (
                special.exp(np.log(x)),
                special.log(x),
                *special.polygammas(x),
                special.entropy_term(x, 0.3),
                special.flat_entropy_term(x),
            )
            for x in xs
        ]

    x = np.geomspace(0.05, 1e4, 300)
    gammaln, psi = scipy_special.gammaln(x), scipy_special.psi(x)
    derivatives = [scipy_special.polygamma(n, x) for n in (1, 2)]
    expected = [x, np.log(x), *derivatives, *(gammaln - (x - b) * psi + x for b in (0.3, 1))]
    np.testing.assert_allclose(np.array(table(x)).T, expected, rtol=1e-9, atol=1e-12)
