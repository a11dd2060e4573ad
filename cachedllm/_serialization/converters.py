"""Types that amount to plain data, for keys and results alike, and `register` to add more."""

import array
import collections
import datetime as dt
import decimal
import fractions
import importlib
import pathlib
import sys
import types
import uuid
import zoneinfo
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar
from weakref import WeakKeyDictionary

from cachedllm._support.origins import forget_types, is_users_module, module_of, short_name
from cachedllm.errors import ConfigError

T = TypeVar("T")
Convert = Callable[[Any], Any]  # between a value and its parts, which may be of any type


class Converter(NamedTuple):
    """`load(dump(value))` is the value again."""

    dump: Convert
    load: Convert


def _parts(cls: Callable[..., object], *names: str) -> Converter:
    return Converter(
        lambda value: [getattr(value, name) for name in names], lambda parts: cls(*parts)
    )


def _moment(cls: type[dt.datetime | dt.time]) -> Converter:
    return Converter(
        lambda value: [value.replace(tzinfo=None).isoformat(), value.tzinfo, value.fold],
        lambda parts: cls.fromisoformat(parts[0]).replace(tzinfo=parts[1], fold=parts[2]),
    )


def _pairs(mapping: Mapping[object, object]) -> object:
    return list(map(list, mapping.items()))


def _little_endian(floats: "array.array[float]") -> "array.array[float]":
    if sys.byteorder == "big":
        floats.byteswap()
    return floats


def _dump_vector(floats: list[float]) -> object:
    """Most embeddings were 32 bits wide on the wire, and so take half the room."""
    narrow = array.array("f", floats)
    packed = narrow if narrow.tolist() == floats else array.array("d", floats)
    return [packed.typecode, _little_endian(packed).tobytes()]


def _load_vector(parts: list[Any]) -> list[float]:
    return _little_endian(array.array(*parts)).tolist()


def _dump_array(values: Any) -> object:
    if values.dtype.hasobject:
        raise TypeError("an array of objects")
    values = sys.modules["numpy"].asarray(values)  # an empty `str_` has no width until then
    descr = importlib.import_module("numpy.lib.format").dtype_to_descr(values.dtype)
    return [descr, list(values.shape), values.tobytes()]


def _load_array(parts: list[Any]) -> Any:
    numpy = importlib.import_module("numpy")
    dtype = numpy.lib.format.descr_to_dtype(parts[0])
    return numpy.frombuffer(parts[2], dtype).reshape(parts[1]).copy()


_FACTORIES = [None, list, dict, set, int, float, str]

VECTOR = "floats"  # a long list of nothing else

# The names are part of the stored format.
CONVERTERS: dict[str, Converter] = {
    VECTOR: Converter(_dump_vector, _load_vector),
    "builtins.tuple": Converter(list, tuple),
    "builtins.dict": Converter(_pairs, dict),
    "builtins.set": Converter(list, set),
    "builtins.frozenset": Converter(list, frozenset),
    "builtins.bytearray": Converter(bytes, lambda data: bytearray(memoryview(data))),
    "builtins.complex": _parts(complex, "real", "imag"),
    "builtins.range": _parts(range, "start", "stop", "step"),
    "builtins.slice": _parts(slice, "start", "stop", "step"),
    "collections.OrderedDict": Converter(_pairs, collections.OrderedDict),
    "collections.Counter": Converter(_pairs, lambda pairs: collections.Counter(dict(pairs))),
    "collections.deque": Converter(lambda d: [list(d), d.maxlen], lambda p: collections.deque(*p)),
    "collections.defaultdict": Converter(
        lambda value: [_FACTORIES.index(value.default_factory), _pairs(value)],
        lambda parts: collections.defaultdict(_FACTORIES[parts[0]], parts[1]),
    ),
    "types.SimpleNamespace": Converter(vars, lambda fields: types.SimpleNamespace(**fields)),
    "datetime.datetime": _moment(dt.datetime),
    "datetime.time": _moment(dt.time),
    "datetime.date": _parts(dt.date, "year", "month", "day"),
    "datetime.timedelta": _parts(dt.timedelta, "days", "seconds", "microseconds"),
    "datetime.timezone": Converter(
        lambda zone: list(zone.__getinitargs__()), lambda p: dt.timezone(*p)
    ),
    "pydantic_core.TzInfo": Converter(lambda zone: zone.utcoffset(None), dt.timezone),
    "zoneinfo.ZoneInfo": Converter(attrgetter("key"), zoneinfo.ZoneInfo),
    "decimal.Decimal": Converter(str, decimal.Decimal),
    "fractions.Fraction": _parts(fractions.Fraction, "numerator", "denominator"),
    "uuid.UUID": Converter(str, uuid.UUID),
    "pathlib.PosixPath": Converter(str, pathlib.Path),
    "pathlib.WindowsPath": Converter(pathlib.PurePath.as_posix, pathlib.Path),  # for any system
    "pathlib.PurePosixPath": Converter(str, pathlib.PurePosixPath),
    "pathlib.PureWindowsPath": Converter(str, pathlib.PureWindowsPath),
    "numpy.ndarray": Converter(_dump_array, _load_array),
    "numpy.generic": Converter(_dump_array, lambda parts: _load_array(parts)[()]),
}

KEY_FUNCTIONS: WeakKeyDictionary[type, Convert] = WeakKeyDictionary()


def converter_name(cls: type) -> str | None:
    """This very type's name in `CONVERTERS`, if any. A subclass would not come back whole."""
    if (name := _registered_name(cls)) in CONVERTERS:
        return name
    if is_users_module(cls.__module__):
        return None
    scalar = "numpy.generic" in map(short_name, cls.__mro__)
    name = "numpy.generic" if scalar else short_name(cls)
    return name if name in CONVERTERS else None


def _registered_name(cls: type) -> str:
    return f"registered {module_of(cls)}.{cls.__qualname__}"


def register(
    cls: type[T],
    *,
    key: Callable[[T], object] | None = None,
    dump: Callable[[T], object] | None = None,
    load: Callable[[Any], T] | None = None,
) -> None:
    """Teach the cache a type: `key` for arguments and reads, `dump` and `load` for results.

    >>> register(Index, key=lambda index: index.revision)
    >>> register(Money, dump=lambda money: money.cents, load=Money)
    """
    given = [function for function in (key, dump, load) if function is not None]
    if not (isinstance(cls, type) and given and all(map(callable, given))):
        raise ConfigError("register() takes a class, and functions as key=, or dump= and load=.")
    if (dump is None) != (load is None):
        raise ConfigError(f"register({cls.__name__}): give dump= and load= together.")
    if key is not None:
        KEY_FUNCTIONS[cls] = key
    if dump is not None and load is not None:
        CONVERTERS[_registered_name(cls)] = Converter(dump, load)
    forget_types()
