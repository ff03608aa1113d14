"""The processes that train one network together: one, or those that torchrun starts."""

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, distributed, nn

from fewshot_uq.runtime.devices import choose_device, cpu_instead, fault_of, wants_cuda
from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.progress import log

Result = TypeVar("Result")
_LONGEST_WAIT = timedelta(hours=12)  # the first process may be decoding a large data set


class Processes(NamedTuple):
    rank: int
    size: int
    group: Any = None  # for tensors on GPUs; all else goes through the default one

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    def mean(self, value: Tensor) -> float:
        if self.size > 1:
            distributed.all_reduce(value := value / self.size, group=self.group)
        return value.item()

    def by_the_first(self, work: Callable[[], Result]) -> Result:
        """One does the work, and all get its result or its refusal."""
        if self.size == 1:
            return work()
        outcome: list[Any] = [None]
        try:
            outcome[0] = work() if self.is_first else None
        except InputError as error:
            outcome[0] = InputError(str(error))
        distributed.broadcast_object_list(outcome)
        if isinstance(outcome[0], InputError):
            raise outcome[0]
        return outcome[0]

    def in_step(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over the processes."""
        if self.size == 1:
            return network
        return nn.parallel.DistributedDataParallel(network, process_group=self.group)


ALONE = Processes(0, 1)


def _take_gpu(number: int) -> str | None:
    """Make it the current one, before anything opens a context on GPU 0. Returns its fault."""
    if number >= torch.cuda.device_count():
        return f"there is no GPU for torchrun's process {number}"
    try:
        torch.cuda.set_device(number)
    except RuntimeError as error:
        return first_line(error)
    return fault_of(f"cuda:{number}")


def _agreed_device(name: str) -> torch.device:
    """Each process takes the GPU of its local rank, unless one of them cannot."""
    number = int(os.environ["LOCAL_RANK"])
    is_wanted = wants_cuda(name)
    outcomes: list[Any] = [None] * distributed.get_world_size()
    distributed.all_gather_object(outcomes, (is_wanted, _take_gpu(number) if is_wanted else None))
    wishes, faults = zip(*outcomes, strict=True)
    if not any(wishes):
        return choose_device(name)
    if all(wishes) and not any(faults):
        return torch.device("cuda", number)
    return cpu_instead(name, next(filter(None, faults), "one machine has none"))


@contextmanager
def joined_processes(device_name: str) -> Iterator[tuple[Processes, torch.device]]:
    """Under torchrun only the first process reports."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or not distributed.is_torchelastic_launched():
        yield ALONE, choose_device(device_name)
        return
    with ExitStack() as undo:
        if not distributed.is_initialized():
            distributed.init_process_group("gloo", timeout=_LONGEST_WAIT)
            undo.callback(distributed.destroy_process_group)
        if distributed.get_rank():
            undo.callback(log.setLevel, log.level)
            log.setLevel(logging.ERROR)
        device = _agreed_device(device_name)
        group = None
        if device.type == "cuda":
            group = distributed.new_group(backend="nccl", timeout=_LONGEST_WAIT)
        yield Processes(distributed.get_rank(), distributed.get_world_size(), group), device
