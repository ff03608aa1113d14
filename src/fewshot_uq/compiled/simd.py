"""Explicit SIMD for numba: a few numbers side by side, as one value that stays in registers.

`+`, `-` and `*` work on two of them, or on one and a number, in the wider of the two types.
"""

import operator
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from fewshot_uq.compiled import allocating, loop

REGISTER = 16 if llvm.get_host_cpu_features().get("avx512f") else 8  # float32 numbers in one
TILE = 2 * REGISTER  # rows that kernels take at a time
CACHE_LINE = 64  # bytes: a load that straddles two costs as much as two

_INT = ir.IntType(32)


class Lanes(types.Type):
    def __init__(self, dtype: Any, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.code = ir.VectorType(
            ir.FloatType() if dtype.bitwidth == 32 else ir.DoubleType(), count
        )
        self.suffix = f"v{count}f{dtype.bitwidth}"
        super().__init__(f"Lanes({dtype}, {count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, kind.code)


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """A call of one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _shuffled(builder: Any, vector: Any, positions: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(positions))(positions))


def repeated(builder: Any, number: Any, count: int) -> Any:
    empty = ir.VectorType(number.type, count)(ir.Undefined)
    return _shuffled(builder, builder.insert_element(empty, number, _INT(0)), [0] * count)


def _converted(context: Any, builder: Any, value: Any, kind: Any, wanted: Lanes) -> Any:
    if not isinstance(kind, Lanes):
        return repeated(builder, context.cast(builder, value, kind, wanted.dtype), wanted.count)
    widens = kind.dtype.bitwidth < wanted.dtype.bitwidth
    return (builder.fpext if widens else builder.fptrunc)(value, wanted.code)


def _address(context: Any, builder: Any, signature: Any, values: Any, lanes: Lanes) -> Any:
    """Of `array[index]`, the first two arguments. An index is a tuple, and is not checked."""
    array, index = signature.args[:2]
    parts = zip(cgutils.unpack_tuple(builder, values[1]), index, strict=True)
    indices = [context.cast(builder, value, kind, types.intp) for value, kind in parts]
    fields = context.make_array(array)(context, builder, values[0])
    pointer = cgutils.get_item_pointer(context, builder, array, fields, indices)
    return builder.bitcast(pointer, lanes.code.as_pointer())


def _loader(count: int) -> Any:
    @intrinsic
    def load(_: Any, array: Any, index: Any) -> Any:
        lanes = Lanes(array.dtype, count)
        return lanes(array, index), lambda context, builder, signature, values: builder.load(
            _address(context, builder, signature, values, lanes), align=1
        )

    return load


def _maker_of_zeros(count: int) -> Any:
    @intrinsic
    def zeros(_: Any, like: Any) -> Any:
        lanes = Lanes(getattr(like, "dtype", like), count)
        return lanes(like), lambda *_: lanes.code(None)

    return zeros


load, load_register = _loader(TILE), _loader(REGISTER)  # (array, index) -> the numbers from there
zeros, zeros_register = _maker_of_zeros(TILE), _maker_of_zeros(REGISTER)  # (an array or a number)


def _storer(bypasses_cache: bool) -> Any:
    @intrinsic
    def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, values: Any) -> None:
            wanted = Lanes(array.dtype, lanes.count)
            value = _converted(context, builder, values[2], lanes, wanted)
            address = _address(context, builder, signature, values, wanted)
            stored = builder.store(value, address, align=CACHE_LINE if bypasses_cache else 1)
            if bypasses_cache:
                stored.set_metadata("nontemporal", builder.module.add_metadata([_INT(1)]))

        return types.void(array, index, lanes), write

    return store


store = _storer(False)  # (array, index, lanes): writes them from there on, in the array's type
store_uncached = _storer(True)  # for what is not read soon; the place must be aligned


def _in_common_type(kinds: tuple[Any, ...], build: Callable[..., Any]) -> Any:
    wanted = max((x for x in kinds if isinstance(x, Lanes)), key=lambda x: x.dtype.bitwidth)

    def write(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pairs = zip(values, kinds, strict=True)
        return build(builder, wanted, *(_converted(context, builder, *x, wanted) for x in pairs))

    return wanted(*kinds), write


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a b + c, in one instruction where the processor has it."""
    return _in_common_type(
        (a, b, c),
        lambda builder, kind, *x: call(builder, f"llvm.fmuladd.{kind.suffix}", kind.code, *x),
    )


def _define(python_operator: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        return _in_common_type((a, b), lambda builder, _, *x: getattr(builder, instruction)(*x))

    @overload(python_operator, jit_options={"forceinline": True})
    def on_lanes(a: Any, b: Any) -> Any:
        def implementation(a: Any, b: Any) -> Any:
            return apply(a, b)

        return implementation if isinstance(a, Lanes) or isinstance(b, Lanes) else None


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")


@intrinsic
def total(_: Any, lanes: Any) -> Any:
    """The sum of the numbers, by halves."""

    def write(_: Any, builder: Any, __: Any, values: Any) -> Any:
        (vector,), positions = values, list(range(lanes.count))
        while (half := vector.type.count // 2) > 0:
            halves = positions[:half], positions[half : 2 * half]
            vector = builder.fadd(*(_shuffled(builder, vector, part) for part in halves))
        return builder.extract_element(vector, _INT(0))

    return lanes.dtype(lanes), write


@loop
def whole_tiles(rows: int) -> int:
    """Rounded up to a multiple of `TILE`."""
    return -(-rows // TILE) * TILE


@allocating
def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = 1
    for length in shape:
        size *= length
    spacious = np.empty(size + CACHE_LINE // 4, dtype)
    start = -np.int64(spacious.ctypes.data) % CACHE_LINE // spacious.itemsize
    return spacious[start : start + size].reshape(shape)


@allocating
def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    array = aligned_empty(shape, dtype)
    array.fill(0)
    return array
