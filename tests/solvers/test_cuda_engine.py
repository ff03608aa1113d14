"""The CUDA engine without a GPU: in Triton's interpreter, and compiled ahead of time.

Triton reads TRITON_INTERPRET when it is imported, so the interpreted tests get their own process.
"""

import importlib.util
import os
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from helpers import supports
from losses import TRACEABLE, objective_of

from fewshot_uq.methods.edl import EDL
from fewshot_uq.methods.iedl import IEDL
from fewshot_uq.methods.prior_network import ReversePriorNetwork
from fewshot_uq.methods.redl import ReEDL
from fewshot_uq.solvers.cpu.engine import CpuEngine
from fewshot_uq.solvers.cuda import engine as cuda
from fewshot_uq.solvers.cuda.engine import CudaEngine
from fewshot_uq.solvers.cuda.trial import check_trial_fit
from fewshot_uq.solvers.problem import Objective, Problem, Unsupported
from fewshot_uq.solvers.protocols import PAPER
from fewshot_uq.solvers.span import Span
from fewshot_uq.solvers.torch.engine import TorchEngine
from fewshot_uq.solvers.traced import trace

CPU, SHORT = torch.device("cpu"), PAPER._replace(kl_weights=(0.0, 0.5), max_iterations=4, history=3)


@pytest.fixture
def triton(need):
    need(importlib.util.find_spec("triton"), "needs Triton, which comes with torch for CUDA")
    return importlib.import_module("triton")


@pytest.mark.slow
def test_the_interpreted_tests_pass(triton):
    command = [sys.executable, "-m", "pytest", "-q", f"{__file__}::TestInterpreted"]
    done = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-4000:]


def untried(objective, n_way):
    """The engine, with its loss checked against autograd, but spared the slow trial fit."""
    with mock.patch.object(cuda, "check_trial_fit"), mock.patch.object(cuda, "_tried"):
        return CudaEngine(objective, n_way, PAPER.kl_weights, CPU)


def both_fits(objective, shape, schedule, change=lambda features: features):
    features, labels = supports(*shape)
    problem = Problem(Span(change(features.float())), labels, shape[1], objective)
    exact = CpuEngine(objective, shape[1], PAPER.kl_weights)
    exact.quick = exact.exact
    fits = (x.fit_scheduled(problem, schedule) for x in (untried(objective, shape[1]), exact))
    return [torch.cat([fit.weight, fit.bias[..., None]], 2) for fit in fits]


ROUGH = Objective(lambda z, y, w: ((z - y[:, None]) ** 2 + (1 + w) * (3 * z - 1).tanh()).sum(-1))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
class TestInterpreted:
    __test__ = "TRITON_INTERPRET" in os.environ

    @pytest.mark.parametrize(
        ("objective", "shape", "schedule"),
        [
            pytest.param(
                IEDL().objective(3, 2), (3, 3, 2, 8), SHORT._replace(group_size=2), id="short group"
            ),
            pytest.param(
                EDL().objective(17, 4),
                (1, 17, 4, 70),
                SHORT._replace(kl_weights=(0.5,)),
                id="many tiles",
            ),
            pytest.param(
                EDL().objective(2, 2),
                (2, 2, 2, 8),
                SHORT._replace(gradient_tolerance=0.02),
                id="tolerance met",
            ),
            pytest.param(
                EDL().objective(2, 1),
                (2, 2, 1, 8, 0.01),
                SHORT._replace(max_evaluations=3),
                id="cut short",
            ),
            pytest.param(ROUGH, (2, 4, 1, 8, 9.0), SHORT._replace(group_size=1), id="zooming"),
        ],
    )
    def test_it_follows_the_cpu_engine(self, objective, shape, schedule):
        found, expected = both_fits(objective, shape, schedule)
        assert (found - expected).norm() < 1e-4 * expected.norm()

    def test_a_non_finite_fit_is_nan_and_spares_other_groups(self):
        def spoiled(features):
            features[0, 0, 0] = 1e30
            return features

        schedule = SHORT._replace(group_size=2, kl_weights=(0.5,))
        found, expected = both_fits(EDL().objective(3, 1), (3, 3, 1, 8), schedule, spoiled)
        assert found[:2].isnan().all()
        assert (found[2] - expected[2]).norm() < 1e-4 * expected[2].norm()

    @pytest.mark.parametrize("name", ["powers", "logs", "maxima", "tables", "branches", "choices"])
    def test_generated_losses_equal_the_cpus(self, name):
        objective = objective_of(TRACEABLE[name], 3)
        logits = 3 * torch.randn(3, 9, generator=torch.Generator().manual_seed(0)).double()
        inputs, cpu = (
            (logits, torch.arange(9).double() % 3, 4),
            CpuEngine(objective, 3, PAPER.kl_weights),
        )
        found = untried(objective, 3).evaluate(*inputs)
        torch.testing.assert_close(found, cpu.evaluate(cpu.exact, *inputs), rtol=1e-10, atol=1e-10)

    def test_the_trial_fit_passes_a_sound_kernel_and_stops_a_faulty_one(self, monkeypatch):
        from fewshot_uq.solvers.cuda import line

        objective = EDL().objective(2, 1)
        with monkeypatch.context() as patch:
            patch.setattr(line, "_FLATTENING", line.tl.constexpr(0.01))
            with pytest.raises(Unsupported, match="trial fit disagrees"):
                CudaEngine(objective, 2, PAPER.kl_weights, CPU)
        assert CudaEngine(objective, 2, PAPER.kl_weights, CPU).name == "cuda"

    def test_the_trial_fit_passes_a_loss_that_starts_concave(self):
        assert CudaEngine(ReEDL().objective(10, 5), 10, PAPER.kl_weights, CPU).name == "cuda"


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "n_way"), [(80, 5), (90, 10)])
def test_it_compiles_once_for_every_shape_and_option(
    triton, capability, n_way, tmp_path, monkeypatch
):
    """Through the launcher's own path, with a driver that only names the GPU."""
    from triton.backends.compiler import GPUTarget

    from fewshot_uq.solvers.cuda import loss_code, scheduled

    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    driver = mock.Mock(get_current_device=lambda: f"sm_{capability}")
    driver.get_current_target.return_value = GPUTarget("cuda", capability, 32)
    monkeypatch.setattr("triton.runtime.jit.driver", mock.Mock(active=driver))
    kernels = set()
    for episodes, n_shot, width, schedule in (
        (1, 1, 16, PAPER),
        (32, 16, 1, SHORT),
        (7, 3, 5, PAPER),
    ):
        objective = IEDL(lambda1=1 / episodes).objective(n_way, n_shot)
        features, labels = supports(episodes, n_way, n_shot, width)
        loss = trace(objective, n_way, schedule.kl_weights)
        function = loss_code.loss_function(loss.formula)
        problem = Problem(Span(features.float()), labels, n_way, objective)
        arguments = scheduled.kernel_arguments(problem, function, loss.numbers, schedule)
        kernels.add(scheduled.fit_group.warmup(grid=(1,), **arguments, **scheduled.LAUNCH_OPTIONS))
    arrays = [loss.numbers] * 4
    check = scheduled.evaluate_rows.warmup(
        *arrays, n_way, 9, function, arguments["CLASSES"], grid=(1,)
    )
    assert len(kernels) == 1
    for kernel in *kernels, check:
        assert f".target sm_{capability}" in kernel.asm["ptx"]
        assert kernel.asm["cubin"].startswith(b"\x7fELF")
        assert kernel.metadata.shared <= 48 * 1024


def test_without_triton_the_reason_is_given(monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", None)
    with pytest.raises(Unsupported, match="Triton failed with ModuleNotFoundError"):
        CudaEngine(EDL().objective(3, 1), 3, PAPER.kl_weights, CPU)


@pytest.mark.parametrize("version", ["3.2.0", "3.4.0+git1234", "3.50.0", "4.5.0"])
def test_another_triton_is_not_tried_and_the_reason_is_one_line(version, monkeypatch):
    monkeypatch.setitem(sys.modules, "triton", SimpleNamespace(__version__=version))
    with pytest.raises(Unsupported, match=r"^the GPU kernel needs Triton 3\.5 to .*$") as caught:
        CudaEngine(EDL().objective(3, 1), 3, PAPER.kl_weights, CPU)
    assert str(caught.value).endswith(version)


def test_losses_differ_in_the_name_that_tritons_cache_knows_them_by(triton):
    from fewshot_uq.solvers.cuda.loss_code import loss_function

    formulas = [trace(x.objective(3, 1), 3, PAPER.kl_weights).formula for x in (EDL(), IEDL())]
    assert len({loss_function(x).__name__ for x in formulas}) == 2


def try_out(engine, objective, n_way):
    check_trial_fit(engine, objective, n_way, PAPER.kl_weights, CPU)


@pytest.mark.parametrize(
    ("objective", "n_way"),
    [
        (ReEDL().objective(10, 5), 10),  # it starts concave
        (ReversePriorNetwork().objective(), 3),
    ],
)
def test_the_trial_fit_accepts_a_sound_kernel_that_rounds_otherwise(objective, n_way):
    """Like the kernel, and unlike the CPU's for float32 features, it takes slopes in float64."""
    engine = CpuEngine(objective, n_way, PAPER.kl_weights)

    def fit_scheduled(problem, schedule):
        wide = replace(problem, span=Span(problem.span.features.double()))
        fit = engine.fit_scheduled(wide, schedule)
        return SimpleNamespace(logits=lambda rows: fit.logits(rows.double()).float())

    try_out(SimpleNamespace(fit_scheduled=fit_scheduled), objective, n_way)


def misreading(labels=lambda x: x, kl_weight=lambda x: x):
    """An engine that is sound but for what its loss is given."""

    def fit_scheduled(problem, schedule):
        loss = problem.objective.per_row
        wrong = Objective(lambda z, y, w: loss(z, labels(y), kl_weight(w)))
        return TorchEngine().fit_scheduled(replace(problem, objective=wrong), schedule)

    return SimpleNamespace(fit_scheduled=fit_scheduled)


@pytest.mark.parametrize(
    ("objective", "n_way", "engine"),
    [
        (EDL().objective(5, 1), 5, misreading(kl_weight=lambda x: 0.0 if x == 0.5 else x)),
        (ReversePriorNetwork().objective(), 3, misreading(labels=lambda x: x.clamp_min(0))),
        (ReEDL().objective(10, 5), 10, misreading(labels=lambda x: x.clamp_max(8))),
    ],
    ids=["a middle stage", "outliers", "the last class"],
)
def test_the_trial_fit_rejects_a_wrong_kernel(objective, n_way, engine):
    with pytest.raises(Unsupported, match="trial fit disagrees"):
        try_out(engine, objective, n_way)


def test_a_kernel_that_no_trial_fit_can_check_is_not_used():
    random = Objective(lambda z, y, w: (z - 1).square().sum(-1) * torch.rand(()))
    with pytest.raises(Unsupported, match="no trial fit steady enough"):
        try_out(TorchEngine(), random, 2)
