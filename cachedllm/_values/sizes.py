"""How much data a value holds, estimated without copying it, so that the encoder can give up early.

The estimate may be far too low, since the encoder also counts as it goes. It must seldom be too
high, so it goes by the median of a sample, and counts a shared object once.
"""

from collections import deque
from collections.abc import Callable, Collection
from itertools import islice
from typing import Any

from cachedllm._support.attributes import attributes
from cachedllm._support.origins import is_model, per_type, short_name
from cachedllm._values.rules import Counts, counts_as

ITEM_BYTES = 32  # what an item of a container is charged, besides its own text
MANY = 256  # items, from which an estimate costs little next to encoding them
_SAMPLE = 5
_FEW = 16  # items, up to which all are measured
_LEVELS = 4
_CELL_BYTES = 8


def bulk_size(value: object) -> int:
    """The bytes in a text, array, image or table. Zero for anything else."""
    return _measure(type(value))(value)


def estimate(value: object) -> int:
    """The bytes in a value, and in what it holds down to a few levels."""
    return _estimate(value, _LEVELS, set())


def _estimate(value: object, levels: int, seen: set[int]) -> int:
    if type(value) is str:
        return len(value)
    if id(value) in seen or not levels:
        return 0
    items = _items(value, seen)
    if len(items) <= _FEW:
        inside = sum(_estimate(item, levels - 1, seen) for item in list(items))
    else:
        inside = len(items) * _median([_estimate(it, levels - 1, seen) for it in _sample(items)])
    return bulk_size(value) + ITEM_BYTES * len(items) + inside


def _items(value: Any, seen: set[int]) -> Collection[object]:
    """What a value holds. An object is encoded only once, unlike plain data, so it is noted."""
    cls = type(value)
    if cls in (dict, list, tuple, set, frozenset, deque):
        items: Collection[object] = value.values() if cls is dict else value
        return items
    seen.add(id(value))
    if counts_as(cls) is Counts.ATTRIBUTES or is_model(cls):
        return attributes(value).values()
    return ()


def _sample(items: Collection[object]) -> list[object]:
    if isinstance(items, list | tuple):
        return list(items[:: len(items) // _SAMPLE])
    return list(islice(items, _SAMPLE))


def _median(sizes: list[int]) -> int:
    """`statistics` is slow to import."""
    return sorted(sizes)[len(sizes) // 2]


def _table_size(table: Any) -> int:
    """Of a DataFrame or a Series, whose text lies outside its arrays."""
    if len(table) < MANY:
        return 0
    sample = table.iloc[:: len(table) // _SAMPLE].to_numpy(dtype=object)
    rows = sample.reshape(len(sample), -1).tolist()
    row_size = _median([estimate(row) - ITEM_BYTES * len(row) for row in rows])
    return int(table.size) * _CELL_BYTES + len(table) * row_size


_MEASURES: dict[str, Callable[[Any], int]] = {
    "builtins.str": str.__len__,
    "builtins.bytes": bytes.__len__,
    "builtins.bytearray": bytearray.__len__,
    "builtins.memoryview": lambda view: view.nbytes,
    "numpy.ndarray": lambda array: array.nbytes,
    "torch.Tensor": lambda tensor: tensor.numel() * tensor.element_size(),
    "PIL.Image": lambda image: image.width * image.height * len(image.getbands()),
    "pandas.NDFrame": _table_size,
}


@per_type
def _measure(cls: type) -> Callable[[Any], int]:
    names = map(short_name, cls.__mro__) if counts_as(cls) is Counts.CONTENT else ()
    return next(filter(None, map(_MEASURES.get, names)), lambda _: 0)
