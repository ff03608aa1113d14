"""Watching torch run a function, operator by operator, its backward pass included."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from fewshot_uq.dirichlet import special
from fewshot_uq.tracing import functions
from fewshot_uq.tracing.graph import Untraceable, Value
from fewshot_uq.tracing.operators import ELEMENTWISE, SHAPED
from fewshot_uq.tracing.tensors import MIXES_ROWS, Tensors

_ZEROS_AND_ONES = {"zeros_like", "ones_like", "new_zeros", "new_ones"}
_READS_ONLY_A_SHAPE = _ZEROS_AND_ONES | {"full_like", "empty_like", "new_full", "new_empty"}
_VALIDATES = {"_is_all_true", "_is_any_true"}  # as torch.distributions does with its arguments
_KEEPS_THE_ORDER = {"view", "_unsafe_view", "slice", "slice_backward"}
_SYNONYMS = {f"bitwise_{name}": f"logical_{name}" for name in ("not", "and", "or", "xor")}


@functools.cache
def _decompositions() -> Any:
    return torch.export.default_decompositions()


def _tensors_in(arguments: Any) -> Iterator[Tensor]:
    for item in arguments:
        if isinstance(item, Tensor):
            yield item
        elif isinstance(item, list | tuple):
            yield from _tensors_in(item)


def _long_axes(tensor: Tensor) -> list[int]:
    return [length for length in tensor.shape if length > 1]


class _Recording:
    """Apart from its mode, for torch would make a mode's own method import the whole compiler."""

    tensors: Tensors

    def __torch_dispatch__(self, operator: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = operator.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in operator.tags:
            raise Untraceable("is random")
        is_constant = not any(x in self.tensors for x in _tensors_in([*args, *kwargs.values()]))
        if is_constant or name in _READS_ONLY_A_SHAPE | _VALIDATES:
            result = operator(*args, **kwargs)
            if name in _ZEROS_AND_ONES or (name == "scalar_tensor" and isinstance(args[0], int)):
                self.tensors.note_whole(result)
            return result

        writes = name.endswith("_")
        name = name.removesuffix("_")
        if name in _SYNONYMS and args[0].dtype == torch.bool:
            name = _SYNONYMS[name]
        if name not in ELEMENTWISE and name not in SHAPED:
            return self._decomposed(operator, args, kwargs)
        values = self._meaning(name, args, kwargs)
        result = operator(*args, **kwargs)
        if name in _KEEPS_THE_ORDER and _long_axes(result) != _long_axes(args[0]):
            raise Untraceable("reshapes or slices the rows or the classes")
        if writes:
            self.tensors.note_write(result)
        values = values if isinstance(values, tuple) else (values,)
        for tensor, value in zip(_tensors_in([result]), values, strict=False):
            is_sum_of_truths = name == "add" and tensor.dtype == torch.bool
            self.tensors[tensor] = value > 0 if is_sum_of_truths else value
        return result

    def _meaning(self, name: str, args: Any, kwargs: Any) -> Value | tuple[Value, ...]:
        def read(x: Any) -> Any:
            return self.tensors[x] if isinstance(x, Tensor | int | float) else x

        if name in SHAPED:
            return SHAPED[name](self.tensors, *args, **kwargs)
        return ELEMENTWISE[name](*map(read, args), **{key: read(x) for key, x in kwargs.items()})

    def _decomposed(self, operator: Any, args: Any, kwargs: Any) -> Any:
        if torch.Tag.data_dependent_output in operator.tags:
            is_of_all_rows = self.tensors.rows in args[0].shape
            raise Untraceable(MIXES_ROWS if is_of_all_rows else "reads a tensor's value in Python")
        with self:  # type: ignore[attr-defined]
            result = operator.decompose(*args, **kwargs)
        if result is NotImplemented and operator in _decompositions():
            with self:  # type: ignore[attr-defined]
                result = _decompositions()[operator](*args, **kwargs)
        if result is not NotImplemented:
            return result
        raise Untraceable(f"uses torch's {operator.overloadpacket.__name__}, which has no kernel")


class _Operators(_Recording, TorchDispatchMode):
    def __init__(self, tensors: Tensors) -> None:
        super().__init__()
        self.tensors = tensors


class _Binet(torch.autograd.Function):
    """`special.binet` as one step. Its numbers are of no use: only its formula is kept."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, order: int, tensors: Tensors) -> Tensor:
        ctx.x, ctx.order, ctx.tensors = x, order, tensors
        result = torch.ones_like(x)
        tensors[result] = functions.binet(order, tensors[x])
        return result

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient * _Binet.apply(ctx.x, ctx.order + 1, ctx.tensors), None, None


class _WholeFunctions(TorchFunctionMode):
    """Functions that are better met whole than as the operators that they call."""

    def __init__(self, tensors: Tensors) -> None:
        self.tensors = tensors

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if function is special.binet and args[0] in self.tensors:
            return _Binet.apply(*args, self.tensors)
        if function is torch.nn.functional.one_hot and args and args[0] in self.tensors:
            if (classes := args[1] if len(args) > 1 else kwargs.get("num_classes", -1)) < 0:
                raise Untraceable("calls one_hot without the number of classes")
            return (args[0][..., None] == torch.arange(classes, device="cpu")).long()
        if function in (Tensor.numpy, Tensor.tolist, Tensor.__array__) and args[0] in self.tensors:
            raise Untraceable("reads a tensor's value in Python")
        return function(*args, **kwargs)


@contextmanager
def recording(tensors: Tensors) -> Iterator[None]:
    """Within it, on this thread, what is computed from `tensors` is added to them."""
    with (
        torch.device("cpu"),
        torch.inference_mode(False),
        torch.enable_grad(),
        _WholeFunctions(tensors),
        _Operators(tensors),
    ):
        yield
