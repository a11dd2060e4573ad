"""The wrapt wrapper behind each of this library's decorators, and how it pickles."""

import copy
import operator
from collections.abc import Callable
from functools import partial
from types import FunctionType
from typing import Any, Self

import wrapt

from cachedllm.origins import MAIN, find

# wrapt's signature: (wrapped, instance, args, kwargs). It has to pickle.
Behaviour = Callable[[Any, Any, tuple[Any, ...], dict[str, Any]], Any]
_FunctionWrapper: Any = wrapt.FunctionWrapper
_BoundFunctionWrapper: Any = wrapt.BoundFunctionWrapper


class BoundWrapper(_BoundFunctionWrapper):  # type: ignore[misc]
    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        owner = self._self_owner if self._self_instance is None else self._self_instance
        return getattr, (owner, self._self_parent._self_name or self.__name__)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return getattr(*copy.deepcopy(self.__reduce_ex__(None)[1], memo))


class Wrapper(_FunctionWrapper):  # type: ignore[misc]
    __bound_function_wrapper__ = BoundWrapper
    _self_name: str | None = None  # in its class, once that exists
    _self_original: Any = None

    def __init__(self, wrapped: Any, behaviour: Behaviour) -> None:
        super().__init__(wrapped, behaviour)
        self._self_original = wrapped
        if getattr(wrapped, "__module__", None) in MAIN and hasattr(wrapped, "__qualname__"):
            self._self_make = self._stand_in("_self_make", _Itself(self))
            self._self_parts = self._stand_in("_self_parts", partial(tuple, (wrapped, behaviour)))

    def __set_name__(self, owner: type, name: str) -> None:
        self._self_name = name
        super().__set_name__(owner, name)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Its real class, or cloudpickle would take it for the function and drop the wrapper.

        Only while a class is being made does it pose as a function, for pydantic to accept it.
        """
        wrapped = self._self_original
        within = getattr(wrapped, "__qualname__", "").rpartition(".")[0]
        unnamed = within and not within.endswith("<locals>") and self._self_name is None
        making = unnamed and isinstance(wrapped, FunctionType | classmethod | staticmethod)
        return wrapped.__class__ if making else type(self)

    def __reduce_ex__(self, protocol: object) -> Any:
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        if find(module, name) is not self:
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
        if self._self_original is None:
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
