"""An object's attributes, read and set without running any code of its class.

`getattr`, `vars` and `isinstance` may all call a hook, and so build a lazy object or run a query.
"""

import threading
from collections.abc import Callable
from contextlib import suppress
from types import MemberDescriptorType
from typing import Any, NamedTuple

from cachedllm._support.origins import declares, hides_attributes, per_type

_Reader = Callable[[Any, str], dict[str, object]]


class _Storage(NamedTuple):
    """Where the instances of a class keep their attributes."""

    read: _Reader
    slots: list[tuple[int, str]]


def attributes(instance: object) -> dict[str, object]:
    """A copy of what an object holds, in its dict and its slots."""
    cls = type(instance)
    read, slots = _storage(cls)
    found = dict(read(instance, "__dict__"))
    for base, name in slots:
        with suppress(AttributeError):  # the slot is empty
            found[name] = vars(cls.__mro__[base])[name].__get__(instance)
    return found


def set_attributes(instance: object, values: dict[str, object]) -> None:
    """Put back what `attributes` gave. This uses `values` up."""
    cls = type(instance)
    for base, name in _storage(cls).slots:
        if name in values:
            vars(cls.__mro__[base])[name].__set__(instance, values.pop(name))
    if values:
        vars(instance).update(values)


def instance_dict(instance: object) -> dict[str, object]:
    """The object's own `__dict__`, or an empty one."""
    return _storage(type(instance)).read(instance, "__dict__")


@per_type
def _storage(cls: type) -> _Storage:
    return _Storage(_dict_reader(cls), _slots(cls))


def _dict_reader(cls: type) -> _Reader:
    """A built-in `__getattribute__` that finds the dict, if there is one to find."""
    if issubclass(cls, threading.local):  # which has a dict for each thread
        return threading.local.__getattribute__
    if declares(cls, "__dict__") and not hides_attributes(cls):
        return object.__getattribute__
    return lambda instance, name: {}


def _slots(cls: type) -> list[tuple[int, str]]:
    """Where each slot's class is in the MRO, and its name. The slot would keep the class alive."""
    return [
        (index, name)
        for index, base in enumerate(cls.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType
    ]
