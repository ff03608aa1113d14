"""Writing a traced loss as a Triton function of a block of classes by rows."""

import functools
import linecache
from typing import Any

import triton
import triton.language as tl

from fewshot_uq.runtime.files import text_digest
from fewshot_uq.tracing.graph import Formula, in_order
from fewshot_uq.tracing.series import spelled_out

_ROOT_HALF, _ONE, _FRACTION = 0x3FE6A09E667F3BCD, 0x3FF0000000000000, 2**52 - 1  # as bits
_BITS = f"({{0}}.to(tl.int64, bitcast=True) + {_ONE - _ROOT_HALF})"
_EXPRESSIONS = {
    "argument": "logits",
    "label": "labels",
    "class": "k.to(tl.float64)",
    "literal": "tl.full((1, 1), float('{detail!r}'), tl.float64)",
    "number": "tl.load(numbers + tl.full((1, 1), {detail}, tl.int32))",
    "class_number": "tl.load(numbers + {detail} + k, is_class, 0.0)",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "reciprocal": "1 / {0}",
    "abs": "tl.abs({0})",
    "sqrt": "tl.sqrt({0})",
    "less": "({0} < {1}).to(tl.float64)",
    "at_most": "({0} <= {1}).to(tl.float64)",
    "equal": "({0} == {1}).to(tl.float64)",
    "where": "tl.where({0} != 0, {1}, {2})",
    "sum": "tl.sum(tl.where(is_class, {0}, 0.0), 0, keep_dims=True)",
    "max": "tl.max(tl.where(is_class, {0}, -float('inf')), 0, keep_dims=True)",
    "two_to": "(({0}.to(tl.int64) + 1023) << 52).to(tl.float64, bitcast=True)",
    "exponent": f"(({_BITS} >> 52) - 1023).to(tl.float64)",
    "mantissa": f"(({_BITS} & {_FRACTION}) + {_ROOT_HALF}).to(tl.float64, bitcast=True)",
}


def _body(formula: Formula) -> str:
    outputs = [*formula.by_row, *formula.by_class]
    names = {value: f"v{n}" for n, value in enumerate(in_order(outputs))}
    lines = []
    for value, name in names.items():
        inputs = [names[x] for x in value.inputs]
        expression = _EXPRESSIONS[value.operation].format(*inputs, detail=value.detail)
        lines.append(f"    {name} = {expression}")
    return "\n".join([*lines, f"    return {', '.join(names[x] for x in outputs)}\n"])


@functools.cache
def loss_function(formula: Formula) -> Any:
    """Loss and gradient of logits (classes, rows), labels (1, rows) and classes k (classes, 1).

    There may be more classes than N: `is_class` tells the real ones.
    """
    body = _body(spelled_out(formula, 64))
    name = f"loss_{text_digest(body)[:16]}"  # up to 3.5, Triton's cache knows it by its name alone
    source = f"def {name}(logits, labels, numbers, k, is_class):\n{body}"
    # Triton reads a function's source back, and linecache is where Python keeps what has no file.
    file = f"<{name}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    space: dict[str, Any] = {"tl": tl, "__name__": __name__}
    exec(compile(source, file, "exec"), space)
    return triton.jit(space[name])
