"""The wrapt wrapper behind each of this library's decorators, and how it pickles."""

import copy
import operator
import sys
from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, Self

import wrapt

from cachedllm.origins import MAIN, find, package

# wrapt's signature: (wrapped, instance, args, kwargs). It has to pickle.
Behaviour = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
_FunctionWrapper: Any = wrapt.FunctionWrapper
_BoundFunctionWrapper: Any = wrapt.BoundFunctionWrapper


def _reported_class(wrapper: Any) -> Any:
    """Its real class, or cloudpickle would take it for the function and drop the wrapper.

    It does pass for a bound method, and with pydantic, which rejects all else in a model's body.
    """
    is_bound = issubclass(type(wrapper), BoundWrapper)
    poses = is_bound and isinstance(wrapper.__wrapped__, MethodType)
    if poses or package(sys._getframe(1).f_globals.get("__name__")) == "pydantic":
        return wrapper.__wrapped__.__class__
    return type(wrapper)


class BoundWrapper(_BoundFunctionWrapper):  # type: ignore[misc]
    __class__ = property(_reported_class)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        owner = self._self_owner if self._self_instance is None else self._self_instance
        return getattr, (owner, self._self_parent._self_name or self.__name__)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return getattr(*copy.deepcopy(self.__reduce_ex__(None)[1], memo))


class Wrapper(_FunctionWrapper):  # type: ignore[misc]
    __bound_function_wrapper__ = BoundWrapper
    __class__ = property(_reported_class)
    # No annotations here: they would hide the function's own.
    _self_name = ""  # in its class, once that exists
    _self_blank = True

    def __init__(self, wrapped: Any, behaviour: Behaviour) -> None:
        super().__init__(wrapped, behaviour)
        self._self_blank = False
        if getattr(wrapped, "__module__", None) in MAIN and hasattr(wrapped, "__qualname__"):
            self._self_make = self._stand_in("_self_make", _Itself(self))
            self._self_parts = self._stand_in("_self_parts", partial(tuple, (wrapped, behaviour)))

    def __set_name__(self, owner: type, name: str) -> None:
        self._self_name = name
        super().__set_name__(owner, name)

    def __reduce_ex__(self, protocol: object) -> Any:
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        found = find(module, name)
        if (found.__func__ if type(found) is staticmethod else found) is not self:
            return _blank, (type(self),), partial(tuple, (self.__wrapped__, self._self_wrapper))
        if module not in MAIN:
            return name
        # pickle must send a name here, and cloudpickle the code. Nothing says which is asking, so
        # we hand over plain functions that live under our name: each sends those in its own way.
        return operator.call, (self._self_make,), self._self_parts

    def _stand_in(self, name: str, call: Callable[[], Any]) -> Callable[[], Any]:
        def stand_in() -> Any:
            return call()

        stand_in.__module__, stand_in.__qualname__ = self.__module__, f"{self.__qualname__}.{name}"
        return stand_in

    def __setstate__(self, parts: Callable[[], tuple[Any, Behaviour]]) -> None:
        if self._self_blank:
            Wrapper.__init__(self, *parts())

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self


def _blank(cls: Any) -> Any:
    """Made before its parts arrive, since a recursive function is among its own globals."""
    return cls.__new__(cls)


class _Itself:
    """Gives the wrapper itself or, once it has been sent by value, a blank one."""

    def __init__(self, wrapper: Wrapper) -> None:
        self._wrapper = wrapper

    def __call__(self) -> Wrapper:
        return self._wrapper

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_blank, type(self._wrapper))
