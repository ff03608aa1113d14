"""Writing a formula as an LLVM function of one tile of rows, which lie side by side in SIMD lanes.

The function takes five float64 arrays: arguments (N, TILE), labels (TILE,), outputs (by row + N x
by class, TILE), scratch and the run-time numbers. It loops over the classes several times, and
keeps in scratch what a later loop reads again. Meanwhile it brings into the cache what the caller
will read next, which is given as an address and a number of bytes.
"""

import math
from collections import ChainMap
from collections.abc import Mapping
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from fewshot_uq.compiled.passes import Pass, kept_values, plan_passes
from fewshot_uq.compiled.simd import CACHE_LINE, TILE, call, repeated
from fewshot_uq.tracing.graph import Formula, Value
from fewshot_uq.tracing.series import spelled_out

_INDEX, _DOUBLE = ir.IntType(64), ir.DoubleType()
FUNCTION = "formula"
FUNCTION_TYPE = ir.FunctionType(
    ir.VoidType(), [*[_DOUBLE.as_pointer()] * 5, cgutils.voidptr_t, _INDEX]
)
_ARITHMETIC = {"add": "fadd", "sub": "fsub", "mul": "fmul", "sum": "fadd"}
_COMPARISONS = {"less": "<", "at_most": "<=", "equal": "=="}


class _Instructions:
    """The primitives on two registers of floats: one hides the other's latency."""

    def __init__(self, builder: Any, bits: int) -> None:
        self.b, self.bits, self.float = builder, bits, np.finfo(f"float{bits}")
        self.width = TILE * 32 // bits
        self.floats = ir.VectorType(_DOUBLE if bits == 64 else ir.FloatType(), self.width)
        self.integers = ir.VectorType(ir.IntType(bits), self.width)

    def number(self, number: float) -> Any:
        with np.errstate(over="ignore"):
            return self.floats([float(self.float.dtype.type(number))] * self.width)

    def _bits_of(self, number: float) -> int:
        return int(self.float.dtype.type(number).view(f"int{self.bits}"))

    def _bit_operation(self, operation: str, x: Any) -> Any:
        def whole(number: int) -> Any:
            return self.integers([number] * self.width)

        b, digits = self.b, self.float.nmant
        # Plus a whole k, its lowest bits are the exponent bits of 2^k.
        carrier = self.number(2.0**digits + self.float.maxexp - 1)
        if operation == "two_to":
            carried = b.bitcast(b.fadd(x, carrier), self.integers)
            return b.bitcast(b.shl(carried, whole(digits)), self.floats)
        root_half = self._bits_of(math.sqrt(0.5))  # mantissas start here, not at 1
        bits = b.add(b.bitcast(x, self.integers), whole(self._bits_of(1) - root_half))
        if operation == "mantissa":
            mantissa = b.add(b.and_(bits, whole(2**digits - 1)), whole(root_half))
            return b.bitcast(mantissa, self.floats)
        carried = b.or_(b.lshr(bits, whole(digits)), whole(self._bits_of(2.0**digits)))
        return b.fsub(b.bitcast(carried, self.floats), carrier)

    def __call__(self, operation: str, *x: Any) -> Any:
        b = self.b
        if operation in _ARITHMETIC:
            return getattr(b, _ARITHMETIC[operation])(*x, flags=["contract"])
        if operation in _COMPARISONS:
            return b.uitofp(b.fcmp_ordered(_COMPARISONS[operation], *x), self.floats)
        match operation:
            case "reciprocal":
                return b.fdiv(self.number(1), *x)
            case "where":
                return b.select(b.fcmp_unordered("!=", x[0], self.number(0)), x[1], x[2])
            case "abs" | "sqrt" | "max":
                name = {"abs": "fabs", "max": "maximum"}.get(operation, operation)
                return call(b, f"llvm.{name}.v{self.width}f{self.bits}", self.floats, *x)
        return self._bit_operation(operation, *x)


class _Writer:
    def __init__(self, formula: Formula, function: Any, bits: int) -> None:
        self.formula, self.passes = formula, plan_passes(formula)
        self.kept = kept_values(formula, self.passes)
        self.b = ir.IRBuilder(function.append_basic_block())
        self.do = _Instructions(self.b, bits)
        self.doubles = ir.VectorType(_DOUBLE, self.do.width)
        self.arguments, self.labels, self.outputs, self.scratch, self.numbers = function.args[:5]
        self.ahead = cgutils.alloca_once_value(self.b, function.args[5])
        self.bytes_ahead = function.args[6]
        self.by_row: dict[Value, Any] = {}
        self.lane, self.k = _INDEX(0), _INDEX(0)  # the first of the lanes at hand, and the class

    def _line(self, first: int, by_class: bool) -> Any:
        return self.b.add(_INDEX(first), self.k) if by_class else _INDEX(first)

    def _place(self, array: Any, first: int, by_class: bool) -> Any:
        b = self.b
        start = b.add(b.mul(self._line(first, by_class), _INDEX(TILE)), self.lane)
        return b.bitcast(b.gep(array, [start]), self.doubles.as_pointer())

    def _scratch_of(self, value: Value) -> Any:
        lines = self.b.bitcast(self.scratch, self.do.floats.as_pointer())
        return self.b.gep(lines, [self._line(self.kept[value] * self.formula.n_way, True)])

    def _read(self, value: Value, known: Mapping[Value, Any]) -> Any:
        b, floats = self.b, self.do.floats
        match value.operation:
            case _ if value in known:
                return known[value]
            case "literal":
                return self.do.number(value.detail)
            case "argument" | "label":
                array = self.arguments if value.by_class else self.labels
                return b.fptrunc(b.load(self._place(array, 0, value.by_class), align=8), floats)
            case "class":
                return repeated(b, b.sitofp(self.k, floats.element), floats.count)
            case "number" | "class_number":
                number = b.load(b.gep(self.numbers, [self._line(value.detail, value.by_class)]))
                return repeated(b, b.fptrunc(number, floats.element), floats.count)
        return b.load(self._scratch_of(value), align=8)

    def _compute(self, values: list[Value], known: Any) -> None:
        for value in (x for x in values if x.inputs):
            known[value] = self.do(value.operation, *(self._read(x, known) for x in value.inputs))
            if value in self.kept:
                self.b.store(known[value], self._scratch_of(value), align=8)

    def _output(self, result: Any, first: int, by_class: bool) -> None:
        place = self._place(self.outputs, first, by_class)
        self.b.store(self.b.fpext(result, self.doubles), place, align=8)

    def _fetch_a_share(self) -> None:
        b, turns = self.b, len(self.passes) * self.formula.n_way * TILE // self.do.width
        start, share = b.load(self.ahead), b.udiv(self.bytes_ahead, _INDEX(turns))
        with cgutils.for_range_slice(b, _INDEX(0), share, _INDEX(CACHE_LINE)) as (offset, _):
            reads, second_level, is_data = map(ir.IntType(32), (0, 2, 1))
            place = b.gep(start, [offset])
            call(b, "llvm.prefetch.p0", ir.VoidType(), place, reads, second_level, is_data)
        b.store(b.gep(start, [share]), self.ahead)

    def _write_pass(self, one: Pass) -> None:
        b, formula = self.b, self.formula
        self._compute(one.before, self.by_row)
        running = {x: cgutils.alloca_once(b, self.do.floats) for x in one.reductions}
        for value, cell in running.items():
            b.store(self.do.number(0 if value.operation == "sum" else -math.inf), cell)
        with cgutils.for_range(b, _INDEX(formula.n_way)) as classes:
            self.k, known = classes.index, ChainMap({}, self.by_row)
            self._fetch_a_share()
            self._compute(one.inside, known)
            for value, cell in running.items():
                term = self._read(value.inputs[0], known)
                b.store(self.do(value.operation, b.load(cell), term), cell)
            if one is self.passes[-1]:
                for n, value in enumerate(formula.by_class):
                    first = len(formula.by_row) + n * formula.n_way
                    self._output(self._read(value, known), first, True)
        self.by_row |= {value: b.load(cell) for value, cell in running.items()}

    def write(self) -> None:
        with cgutils.for_range(self.b, _INDEX(TILE // self.do.width)) as parts:
            self.lane = self.b.mul(parts.index, _INDEX(self.do.width))
            for one in self.passes:
                self._write_pass(one)
            for n, value in enumerate(self.formula.by_row):
                self._output(self._read(value, self.by_row), n, False)
        self.b.ret_void()


def formula_code(formula: Formula, bits: int) -> tuple[str, int]:
    """An LLVM module that works in floats of this size, and the length of its scratch array."""
    function = ir.Function(module := ir.Module(), FUNCTION_TYPE, FUNCTION)
    for array in function.args[:5]:
        array.add_attribute("noalias")
    writer = _Writer(spelled_out(formula, bits), function, bits)
    writer.write()
    return str(module), len(writer.kept) * formula.n_way * TILE // 2
