"""Which value each tensor of a traced call stands for."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor

from fewshot_uq.tracing.graph import CLASS, Untraceable, Value, literal, number

MIXES_ROWS = "mixes rows"


def _storage(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class Tensors:
    """The call has `rows` rows and another number of classes, so an axis is known by its length.

    A tensor that was never assigned is a constant. Its floats become run-time `numbers`, as do
    Python's, so that an option's value is no part of the formula. Integers are compiled in.
    """

    def __init__(self, n_way: int, numbers: Sequence[float] = ()) -> None:
        self.n_way = n_way
        self.numbers = list(numbers)
        self.rows = 11 if n_way == 7 else 7
        self._values: dict[int, tuple[Tensor, Value, int]] = {}  # holding a tensor keeps its id
        self._writes: Counter[int] = Counter()  # by storage
        self._whole: dict[int, Tensor] = {}

    def __contains__(self, tensor: Tensor) -> bool:
        return id(tensor) in self._values or _storage(tensor) in self._writes

    def __setitem__(self, tensor: Tensor, value: Value) -> None:
        self._check_shape(tensor)
        self._values[id(tensor)] = tensor, value, self._writes[_storage(tensor)]

    def __getitem__(self, x: Tensor | float) -> Value:
        if not isinstance(x, Tensor):
            return literal(x) if isinstance(x, int) else self._new_numbers([x])
        if x not in self:
            return self._constant(x)
        _, value, writes = self._values.get(id(x), (x, None, 0))
        if value is None or writes != self._writes[_storage(x)]:
            raise Untraceable("writes into a part of a tensor")
        return value

    def note_write(self, tensor: Tensor) -> None:
        """Other views of its memory no longer stand for what they did."""
        self._writes[_storage(tensor)] += 1

    def note_whole(self, constant: Tensor) -> None:
        """It holds floats, but was made from an integer."""
        self._whole[id(constant)] = constant

    def has_classes(self, x: Tensor, dims: int | Sequence[int] | None) -> bool:
        """Whether these axes, which must not include the rows', include the classes'."""
        dims = [dims] if isinstance(dims, int) else dims or range(x.ndim)
        lengths = [x.shape[dim] for dim in dims] if x.ndim else []
        if self.rows in lengths:
            raise Untraceable(MIXES_ROWS)
        return self.n_way in lengths

    def is_every_row(self, index: Tensor) -> bool:
        return index not in self and index.flatten().tolist() == list(range(self.rows))

    def _check_shape(self, tensor: Tensor) -> None:
        lengths = Counter(tensor.shape)
        if lengths[self.rows] > 1:
            raise Untraceable(MIXES_ROWS)
        if lengths[self.n_way] > 1 or set(lengths) - {1, self.rows, self.n_way}:
            raise Untraceable("makes a tensor whose axes are not the rows and the classes")

    def _new_numbers(self, numbers: list[float]) -> Value:
        self.numbers += numbers
        return number(len(self.numbers) - len(numbers), by_class=len(numbers) > 1)

    def _constant(self, tensor: Tensor) -> Value:
        self._check_shape(tensor)
        is_whole = id(tensor) in self._whole
        if self.rows in tensor.shape:
            tensor, *others = tensor.unbind(tensor.shape.index(self.rows))
            if not all(torch.equal(tensor.nan_to_num(), x.nan_to_num()) for x in others):
                raise Untraceable("treats rows differently by their position")
        entries = tensor.flatten().tolist()
        if len(set(entries)) == 1:
            return literal(entries[0]) if is_whole else self[entries[0]]
        if not tensor.is_floating_point() and entries == list(range(self.n_way)):
            return CLASS
        return self._new_numbers(entries)
