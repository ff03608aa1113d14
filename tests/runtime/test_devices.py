"""Choosing a device on machines whose GPUs are made up."""

import importlib.util
import os
import signal
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from other_device import DEVICE, apple_device

import fewshot_uq
from fewshot_uq.runtime import devices, gpu_actors
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.executors import open_executor
from fewshot_uq.training import processes

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="needs CUDA to be unusable")


@pytest.fixture
def warnings():
    devices._warn_once.cache_clear()
    with mock.patch.object(devices.log, "warning") as warning:
        yield lambda: [call.args[1] for call in warning.call_args_list if len(call.args) > 1]


@pytest.fixture
def unusable_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


def test_auto_takes_the_cpu_in_silence_where_there_is_no_gpu(warnings):
    assert devices.choose_device("auto").type == "cpu"
    assert not warnings()


def test_auto_goes_on_with_the_cpu_and_says_so_once(unusable_gpus, warnings, features):
    for _ in range(2):
        results = fewshot_uq.run(**features, heads="prototype")
    assert results.provenance["experiment"]["device"] == "cpu"
    (warning,) = warnings()
    assert warning.startswith("Using the CPU, since the GPU cannot be used (")


@pytest.mark.parametrize("name", ["cuda", "cuda:1"])
def test_a_named_device_is_refused_with_other_advice(unusable_gpus, name):
    with pytest.raises(InputError, match=f"'{name}' is not available") as caught:
        devices.choose_device(name)
    assert f"--device {name}" not in str(caught.value)


def test_float64_is_refused_on_an_apple_gpu(features):
    with apple_device(), pytest.raises(InputError, match=r"no float64\. Use --precision float32"):
        fewshot_uq.run(**features, device=DEVICE.type, precision="float64")


def test_only_pinned_memory_is_sent_unawaited():
    with apple_device():
        assert devices.sent(torch.ones(2), DEVICE).cpu().tolist() == [1, 1]
    tensor, gpu = mock.Mock(), torch.device("cuda")
    devices.sent(tensor, gpu)
    assert tensor.mock_calls == mock.call.pin_memory().to(gpu, non_blocking=True).call_list()


@pytest.fixture
def second_rank(unusable_gpus, monkeypatch):
    """This process as torchrun's second. `first` is what the other one says of its own GPU."""
    seen = SimpleNamespace(first=(True, None), events=[])

    def gather(outcomes, own):
        outcomes[:] = seen.first, own

    distributed = mock.Mock(get_rank=lambda: 1, get_world_size=lambda: 2, all_gather_object=gather)
    monkeypatch.setattr(processes, "distributed", distributed)
    monkeypatch.setattr(torch.cuda, "set_device", seen.events.append)
    for module in devices, processes:
        monkeypatch.setattr(module, "fault_of", seen.events.append)
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("LOCAL_RANK", "1")
    return seen


@pytest.mark.parametrize("name", ["auto", "cuda"])
def test_under_torchrun_a_process_sets_its_gpu_first_and_touches_no_other(second_rank, name):
    with processes.joined_processes(name) as (_, device):
        assert device == torch.device("cuda", 1)
    assert second_rank.events == [1, "cuda:1"]


@pytest.mark.parametrize("first", [(True, "no kernel image"), (False, None)])
def test_under_torchrun_all_take_the_cpu_if_one_must(second_rank, first):
    second_rank.first = first
    with processes.joined_processes("auto") as (joined, device):
        assert (device.type, joined.group) == ("cpu", None)


def test_under_torchrun_too_few_gpus_are_named(second_rank, monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "2")
    refusal = pytest.raises(InputError, match="no GPU for torchrun's process 2")
    with refusal, processes.joined_processes("cuda"):
        pass


@pytest.mark.slow
def test_ray_probes_its_gpus_and_keeps_a_process_on_one(need, warnings, monkeypatch, tmp_path):
    need(importlib.util.find_spec("ray"), "needs ray")
    import ray

    def second_is_sound():
        number = os.environ["CUDA_VISIBLE_DEVICES"]
        return gpu_actors.Gpu(f"Card {number}", 5) if number == "1" else "no kernel image"

    class Work:
        def to(self, device):
            return self

        def __call__(self, job):
            if job == 5 and not (tmp_path / "died").exists():
                (tmp_path / "died").touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return job, os.getpid(), os.environ["CUDA_VISIBLE_DEVICES"]

    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(ray, "init", partial(ray.init, num_cpus=2, num_gpus=2))
    with open_executor("local") as executor:
        assert executor.device("auto", "float32").type == "cpu"
        assert len(warnings()) == 1

        monkeypatch.setattr(gpu_actors, "_probe", second_is_sound)
        device = executor.device("auto", "float32")
        assert device.type == "cuda"
        assert (executor.device_name(device), executor.free_gpu_memory(device)) == ("Card 1", 5)
        jobs, workers, gpus = zip(*executor.map(Work(), range(12), device), strict=True)
    assert jobs == tuple(range(12))
    assert set(gpus) == {"1"}
    assert len(set(workers)) == 2  # the one that died, and its replacement
