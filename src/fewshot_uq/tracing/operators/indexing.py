"""Operators that read or write one class in each row."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from fewshot_uq.tracing.graph import CLASS, Untraceable, Value, class_sum, literal, where
from fewshot_uq.tracing.operators.shaped import SHAPED, shaped
from fewshot_uq.tracing.tensors import MIXES_ROWS, Tensors


def _pick(tensors: Tensors, x: Value, position: Value) -> Value:
    return class_sum(where(CLASS.equals(position), x, 0), tensors.n_way) if x.by_class else x


def _one_class(tensors: Tensors, index: Tensor | int) -> Value:
    """An index that names one class for each row. A negative one counts from the end."""
    if isinstance(index, int):
        return literal(index % tensors.n_way)
    if tensors.n_way in index.shape:
        raise Untraceable("rearranges the classes")
    return where(tensors[index] < 0, tensors[index] + tensors.n_way, tensors[index])


@shaped("select", "gather")
def _gather(tensors: Tensors, x: Tensor, dim: int, index: Tensor | int, **_: Any) -> Value:
    if not tensors.has_classes(x, dim):
        return tensors[x]
    return _pick(tensors, tensors[x], _one_class(tensors, index))


@shaped("select_backward")
def _unselect(tensors: Tensors, gradient: Tensor, sizes: list[int], dim: int, index: int) -> Value:
    is_chosen = CLASS.equals(_one_class(tensors, index))
    return where(is_chosen, tensors[gradient], 0) if sizes[dim] > 1 else tensors[gradient]


@shaped("scatter")
def _scatter(
    tensors: Tensors, x: Tensor, dim: int, index: Tensor, source: Any, reduce: str | None = None
) -> Value:
    old, new = tensors[x], tensors[source]
    if new.by_class:  # torch reads only as many columns as the index has
        new = _pick(tensors, new, literal(0))
    new = {None: new, "add": old + new, "multiply": old * new}[reduce]
    if not tensors.has_classes(x, dim):
        return new
    return where(CLASS.equals(_one_class(tensors, index)), new, old)


SHAPED["scatter_add"] = lambda *arguments: _scatter(*arguments, reduce="add")


def _class_in_each_row(tensors: Tensors, x: Tensor, indices: Sequence[Tensor | None]) -> Value:
    """The classes in `x[torch.arange(rows), classes]`, or in `x[classes]` of a 1-D `x`."""
    *rows, classes = indices
    if classes is None or len(indices) != x.ndim or x.shape[-1] != tensors.n_way:
        raise Untraceable(MIXES_ROWS)
    if not all(index is not None and tensors.is_every_row(index) for index in rows):
        raise Untraceable(MIXES_ROWS)
    return _one_class(tensors, classes)


@shaped("index")
def _index(tensors: Tensors, x: Tensor, indices: Sequence[Tensor | None]) -> Value:
    if any(index is not None and index.dtype == torch.bool for index in indices):
        raise Untraceable("selects with a mask, so its shapes depend on the data")
    is_table = x not in tensors and x.ndim == 2 and len(x) == tensors.n_way and len(indices) == 1
    if not is_table:
        return _pick(tensors, tensors[x], _class_in_each_row(tensors, x, indices))
    assert indices[0] is not None
    position = _one_class(tensors, indices[0])
    if x.shape[1] == len(x) and torch.equal(x, torch.eye(len(x), dtype=x.dtype)):
        return CLASS.equals(position)
    return sum((where(position.equals(k), tensors[row], 0) for k, row in enumerate(x)), literal(0))


@shaped("index_select")
def _index_select(tensors: Tensors, x: Tensor, dim: int, index: Tensor) -> Value:
    return _index(tensors, x, [*[None] * (dim % x.ndim), index])


@shaped("index_put", "_index_put_impl")
def _index_put(
    tensors: Tensors,
    x: Tensor,
    indices: Sequence[Tensor | None],
    values: Tensor,
    accumulate: bool = False,
    *_: Any,
) -> Value:
    first = indices[0]
    if first is not None and first.dtype == torch.bool and len(indices) == values.numel() == 1:
        is_chosen = tensors[first]
    else:
        is_chosen = CLASS.equals(_class_in_each_row(tensors, x, indices))
    new = tensors[x] + tensors[values] if accumulate else tensors[values]
    return where(is_chosen, new, tensors[x])
