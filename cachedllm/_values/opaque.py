"""Objects whose content cannot be known, and what stands for one in a key."""

import os
import sys
from contextvars import ContextVar
from typing import Any

from cachedllm._support.attributes import attributes, instance_dict
from cachedllm._support.origins import MAIN, declares, find, module_of, package, short_name
from cachedllm._values.identity import ByIdentity, Unknown
from cachedllm._values.refusals import OpaqueError
from cachedllm.scope import UNSET

FLASK_PROXY = "werkzeug.LocalProxy"
_CONTEXT_STORAGE = "contextvars.ContextVar", "werkzeug.Local", "werkzeug.LocalStack"

_tokens = ByIdentity()


def identity(value: object) -> bytes:
    """Random bytes that stay with this very object."""
    token: bytes = _tokens.get(value) or _tokens.setdefault(value, os.urandom(16))
    return token


def constant_name(value: object) -> str:
    """A library's constant goes by its name. Of anything else, nothing is known."""
    cls, held = type(value), instance_dict(value)
    library = package(cls.__module__)
    # A compiled callable, such as a NumPy function, may keep its names outside its dict.
    is_safe = callable(value) and not declares(cls, "__getattr__")
    name = getattr(value, "__name__", None) if is_safe else None
    if isinstance(name, str) and any(find(m, name) is value for m in (module_of(value), library)):
        return name
    if not held and library not in ("builtins", *MAIN):
        for name, constant in attributes(sys.modules.get(library)).items():
            if constant is value:
                return name
    raise OpaqueError


def identity_parts(value: object) -> list[object]:
    """For a read that is opaque: the object itself and, for a model, whether it was trained."""
    if type(value) is Unknown:
        return [identity(value.value)]
    if short_name(type(value)) == FLASK_PROXY:  # it may lead to another object at each use
        return [os.urandom(16)]
    module = getattr(sys.modules.get("torch.nn"), "Module", ())
    parts = [value, *attributes(value).values()] if module else []
    return [identity(value), *(_training(it) for it in parts if issubclass(type(it), module))]


def _training(model: Any) -> list[object]:
    config = instance_dict(instance_dict(model).get("generation_config"))
    settings = {name: v for name, v in config.items() if isinstance(v, int | float | str)}
    weights = [weight for weight in model.parameters() if not weight.is_inference()]
    # Writing to `.data` leaves the version alone, so a sample of the values goes in too.
    probes = weights[:: max(len(weights) // 4, 1)]
    sample = [probe.detach().flatten()[:8].tolist() for probe in probes if not probe.is_meta]
    return [sum(weight._version for weight in weights), sample, model.training, settings]


def current_object(proxy: Any) -> object:
    """What one of Flask's proxies leads to. One that calls a function to find out is opaque."""
    source = attributes(proxy).get("_LocalProxy__wrapped")
    if short_name(type(source)) not in _CONTEXT_STORAGE:
        raise OpaqueError
    return proxy._get_current_object()


def context_value(variable: ContextVar[object]) -> object:
    """What a context variable holds here, or UNSET."""
    try:
        return variable.get()
    except LookupError:
        return UNSET
