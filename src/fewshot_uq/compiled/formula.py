"""Formulas as machine code, which kernels call by its address and so need no compiling again."""

import functools
import hashlib
from contextlib import suppress
from typing import Any, NamedTuple

import llvmlite.binding as llvm
import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from fewshot_uq.compiled import allocating, entry
from fewshot_uq.compiled.formula_code import FUNCTION, FUNCTION_TYPE, formula_code
from fewshot_uq.compiled.simd import TILE, aligned_zeros
from fewshot_uq.runtime.files import cache_folder, replacing, text_digest
from fewshot_uq.tracing.graph import Formula


class Compiled(NamedTuple):
    address: int
    scratch_size: int
    n_way: int
    n_outputs: int  # for each row


def _machine_code(code: str, machine: Any) -> bytes:
    module = llvm.parse_assembly(code, llvm.create_context())  # numba may be using the global one
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=1))
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _cached_machine_code(code: str, machine: Any, processor: tuple[str, str]) -> bytes:
    """A file starts with the digest of the rest, since damaged code must never run."""
    path = cache_folder() / "formulas" / text_digest(code, processor, llvm.llvm_version_info)
    with suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    made = _machine_code(code, machine)
    with suppress(OSError), replacing(path) as file:
        file.write(hashlib.sha256(made).digest() + made)
    return made


_engines: list[Any] = []  # they own the memory that the addresses point to


@functools.cache
def compile_formula(formula: Formula, bits: int = 64) -> Compiled:
    code, scratch_size = formula_code(formula, bits)
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    processor = llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(*processor, opt=3, jit=True)
    machine_code = _cached_machine_code(code, machine, processor)
    empty = llvm.parse_assembly("", llvm.create_context())
    _engines.append(engine := llvm.create_mcjit_compiler(empty, machine))
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    n_outputs = len(formula.by_row) + formula.n_way * len(formula.by_class)
    return Compiled(engine.get_function_address(FUNCTION), scratch_size, formula.n_way, n_outputs)


class Tile(NamedTuple):
    """The memory of one thread's calls. Fill the inputs, call `run_tile`, and read `outputs`."""

    address: int
    arguments: np.ndarray  # (N, TILE)
    labels: np.ndarray  # (TILE,)
    outputs: np.ndarray  # (outputs, TILE)
    scratch: np.ndarray


@allocating
def new_tile(compiled: Compiled) -> Tile:
    return Tile(
        compiled.address,
        aligned_zeros((compiled.n_way, TILE), np.float64),
        aligned_zeros((TILE,), np.float64),
        aligned_zeros((compiled.n_outputs, TILE), np.float64),
        aligned_zeros((compiled.scratch_size,), np.float64),
    )


@intrinsic
def run_tile(_: Any, tile: Any, numbers: Any, ahead: Any, bytes_ahead: Any) -> Any:
    """With float64 `numbers`. Memory at the address `ahead`, ours or not, is prefetched."""

    def write(context: Any, builder: Any, _: Any, values: Any) -> None:
        address, *arrays = cgutils.unpack_tuple(builder, values[0])
        pointers = [
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip([*tile.types[1:], numbers], [*arrays, values[1]], strict=True)
        ]
        function = builder.inttoptr(address, FUNCTION_TYPE.as_pointer())
        builder.call(
            function, [*pointers, builder.inttoptr(values[2], cgutils.voidptr_t), values[3]]
        )

    return types.void(tile, numbers, ahead, bytes_ahead), write


@entry
def apply_formula(
    compiled: Compiled, arguments: np.ndarray, labels: np.ndarray, numbers: np.ndarray
) -> np.ndarray:
    """Outputs (E, outputs, Q) for arguments (E, N, Q) and labels (Q,)."""
    episodes, n_way, rows = arguments.shape
    outputs = np.empty((episodes, compiled.n_outputs, rows))
    tile = new_tile(compiled)
    for e in range(episodes):
        for first in range(0, rows, TILE):
            count, at = np.uint64(min(TILE, rows - first)), np.uint64(first)  # no wrap-around
            for r in range(count):
                tile.labels[r] = labels[at + r]
            for k in range(n_way):
                for r in range(count):
                    tile.arguments[k, r] = arguments[e, k, at + r]
            run_tile(tile, numbers, 0, 0)
            for n in range(compiled.n_outputs):
                for r in range(count):
                    outputs[e, n, at + r] = tile.outputs[n, r]
    return outputs
