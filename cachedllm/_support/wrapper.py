"""The wrapt wrapper behind each of this library's decorators, and how it pickles.

Invariant: a decorated function pickles wherever the plain one would, and is still decorated when it
arrives. pickle sends a function by name. cloudpickle (joblib, Dask, Ray) sends one from `__main__`
by value, and would drop a wrapper that passed for a function.

Trade-off: so the wrapper reports its real class, and `inspect.isfunction` is false of it.
"""

import copy
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, Self

import wrapt

from cachedllm._support.origins import MAIN, find, package

# The parts of wrapt's signature: (wrapped, instance, args, kwargs).
Function = Callable[..., Any]
Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Behaviour = Callable[[Function, Any, Arguments, Keywords], object]  # it has to pickle
_FunctionWrapper: Any = wrapt.FunctionWrapper
_BoundFunctionWrapper: Any = wrapt.BoundFunctionWrapper


def _reported_class(wrapper: Any) -> object:
    """Its real class, or cloudpickle would take it for the function and drop the wrapper.

    It does pass for a bound method, and with pydantic, which rejects all else in a model's body.
    """
    is_bound = issubclass(type(wrapper), BoundWrapper)
    poses = is_bound and isinstance(wrapper.__wrapped__, MethodType)
    if poses or package(sys._getframe(1).f_globals.get("__name__")) == "pydantic":
        return wrapper.__wrapped__.__class__
    return type(wrapper)


class BoundWrapper(_BoundFunctionWrapper):  # type: ignore[misc]
    """A decorated method, taken from its instance or class."""

    __class__ = property(_reported_class)

    def __reduce_ex__(self, protocol: object) -> tuple[object, tuple[object, str]]:
        owner = self._self_owner if self._self_instance is None else self._self_instance
        return getattr, (owner, self._self_parent._self_name or self.__name__)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, object]) -> object:
        return getattr(*copy.deepcopy(self.__reduce_ex__(None)[1], memo))


class Wrapper(_FunctionWrapper):  # type: ignore[misc]
    """A decorated function. Calls go to `behaviour`."""

    __bound_function_wrapper__ = BoundWrapper
    __class__ = property(_reported_class)
    # No annotations here: they would hide the function's own.
    _self_name = ""  # in its class, once that exists
    _self_blank = True

    def __init__(self, wrapped: object, behaviour: Behaviour) -> None:
        super().__init__(wrapped, behaviour)
        self._self_blank = False
        if getattr(wrapped, "__module__", None) in MAIN and hasattr(wrapped, "__qualname__"):
            self._self_make = self._named_after_us("_self_make", _Itself(self))
            self._self_parts = self._named_after_us(
                "_self_parts", partial(tuple, (wrapped, behaviour))
            )

    def __set_name__(self, owner: type, name: str) -> None:
        self._self_name = name
        super().__set_name__(owner, name)

    def __reduce_ex__(self, protocol: object) -> str | tuple[object, ...]:
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        found = find(module, name)
        if (found.__func__ if type(found) is staticmethod else found) is not self:
            return _blank, (type(self),), partial(tuple, (self.__wrapped__, self._self_wrapper))
        if module not in MAIN:
            return name
        # pickle must send a name here, and cloudpickle the code. Nothing says which is asking, so
        # we hand over plain functions that live under our name: each sends those in its own way.
        return operator.call, (self._self_make,), self._self_parts

    def _named_after_us(self, name: str, call: Callable[[], object]) -> Callable[[], object]:
        """A plain function that pickle finds as an attribute of this wrapper."""

        def plain() -> object:
            return call()

        plain.__module__, plain.__qualname__ = self.__module__, f"{self.__qualname__}.{name}"
        return plain

    def __setstate__(self, parts: Callable[[], tuple[object, Behaviour]]) -> None:
        if self._self_blank:
            Wrapper.__init__(self, *parts())

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _blank(cls: type[Wrapper]) -> object:
    """Made before its parts arrive, since a recursive function is among its own globals."""
    return cls.__new__(cls)


class _Itself:
    """Gives the wrapper itself or, once it has been sent by value, a blank one."""

    def __init__(self, wrapper: Wrapper) -> None:
        self._wrapper = wrapper

    def __call__(self) -> Wrapper:
        return self._wrapper

    def __reduce__(self) -> tuple[object, ...]:
        return partial, (_blank, type(self._wrapper))
