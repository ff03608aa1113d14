"""A stand-in for a GPU that holds its numbers on the CPU, but refuses what a GPU would refuse."""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

DEVICE = torch.device("meta")
_READING_VALUES = ("_local_scalar_dense", "nonzero", "equal", "masked_select", "_unique2")
# Of the operators that this project might use, those without an MPS kernel in torch 2.6.
_LACKED_BY_APPLE = re.compile(
    r".*cholesky.*|linalg_lu.*|_linalg_.*|linalg_(qr|lstsq|eig)|cum(max|min)|logcumsumexp|kthvalue"
    r"|mode|nanmedian|index_(copy|reduce)_?|take|put_|erfc|_standard_gamma|_sample_dirichlet"
    r"|special_(entr|erfcx|ndtri|log_ndtr|xlog1py|zeta)|_upsample_.*_aa|grid_sampler_2d_backward"
)


class Elsewhere(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held):
        tensor = cls._make_wrapper_subclass(
            cls, held.shape, held.stride(), held.storage_offset(), dtype=held.dtype, device=DEVICE
        )
        tensor.held = held
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operator, *_):
        raise RuntimeError(f"{operator} was called outside OtherDevice")


class OtherDevice(TorchDispatchMode):
    """Within it `DEVICE` computes, and counts the times that the host would wait for it."""

    waits = 0  # to read from it
    uploads = 0  # to write to it

    def __torch_dispatch__(self, operator, _, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), operator.overloadpacket.__name__
        tensors = [x for x in tree_leaves([args, kwargs]) if isinstance(x, torch.Tensor)]
        was_there = any(isinstance(x, Elsewhere) for x in tensors)
        on_host = [x for x in tensors if not isinstance(x, Elsewhere) and x.ndim]
        if was_there and on_host and name != "copy_":
            raise RuntimeError(f"{operator} was given tensors on two devices")
        is_there = was_there if kwargs.get("device") is None else kwargs["device"] == DEVICE
        if kwargs.get("non_blocking"):
            raise RuntimeError("nothing here is pinned, so a copy must be awaited")
        is_masked = name == "index" and any(x.dtype == torch.bool for x in tensors[1:])
        self.waits += was_there and (not is_there or is_masked or name in _READING_VALUES)
        self.uploads += is_there and not was_there and name == "_to_copy"
        if kwargs.get("device") == DEVICE:
            kwargs["device"] = torch.device("cpu")
        held_args, held_kwargs = tree_map_only(Elsewhere, lambda x: x.held, (args, kwargs))
        result = operator(*held_args, **held_kwargs)
        if name.endswith("_"):
            return args[0]
        return tree_map_only(torch.Tensor, Elsewhere, result) if is_there else result


class _Apple(OtherDevice):
    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        result = super().__torch_dispatch__(operator, types, args, kwargs)
        name = operator.overloadpacket.__name__
        made = [x for x in tree_leaves(result) if isinstance(x, Elsewhere)]
        if any(x.dtype == torch.float64 for x in made):
            raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
        pads_borders = name == "grid_sampler_2d" and args[3] == 1
        if made and (_LACKED_BY_APPLE.fullmatch(name) or pads_borders):
            raise NotImplementedError(f"{operator} is not implemented for the MPS device")
        return result


@contextmanager
def apple_device():
    """`DEVICE` passes for an Apple GPU, and refuses what one would under the oldest torch."""
    submit = ThreadPoolExecutor.submit

    def within(function, *arguments):
        with _Apple():
            return function(*arguments)

    with (
        mock.patch("fewshot_uq.runtime.devices._APPLE", DEVICE.type),
        mock.patch.object(ThreadPoolExecutor, "submit", lambda x, *job: submit(x, within, *job)),
        _Apple(),  # on this thread alone
    ):
        yield
