"""The content of ordinary objects: their attributes, or their declared fields.

Invariant: a name decides whether an attribute counts in two cases only. One is an API key. The
other is a field that a listed SDK declares for credentials, or for how a request travels.
"""

import enum
from collections.abc import Callable, Mapping
from typing import Any

from cachedllm._providers.libraries import is_credential, is_key, is_sdk, is_transport
from cachedllm._support.attributes import attributes, instance_dict
from cachedllm._support.origins import is_model, is_users_class, package
from cachedllm._values.declarations import field_defaults

Content = Callable[[Any], object]  # gives what counts in a value, as simpler values

_ENUMS_OWN = "_name_", "_value_"


class Attributes(dict[str, object]):
    """Content whose parts an error calls `.name`."""


def without_api_keys(parts: Mapping[str, object]) -> Attributes:
    return Attributes({name: part for name, part in parts.items() if not is_key(name, part)})


def without_credentials(headers: object) -> object:
    """Headers or query parameters less their credentials. Anything else is left as it is."""
    if not isinstance(headers, (dict, Mapping)):  # a dict is much quicker to recognise
        return headers
    return {name: value for name, value in headers.items() if not is_credential(str(name))}


def all_attributes(value: object) -> Attributes:
    return without_api_keys(dict(sorted(attributes(value).items())))


def with_attributes(content: Content, value: object) -> object:
    """For a subclass of a built-in type, which may hold more than its base does."""
    extra = all_attributes(value)
    return [content(value), extra] if extra else content(value)


def enum_member(member: enum.Enum) -> object:
    """Its name and value, and any text that the class's `__init__` has given it."""
    held = instance_dict(member).items()
    texts = {name: text for name, text in held if type(text) is str and name not in _ENUMS_OWN}
    return [member._name_, member._value_, texts]


def model_attributes(model: Any) -> Attributes:
    """All that a pydantic model holds."""
    extra, private = model.__pydantic_extra__ or {}, model.__pydantic_private__ or {}
    return without_api_keys(model.__dict__ | extra | private)


def model_argument(model: Any) -> Attributes:
    """SDKs send only the fields that were given, even where one equals its default."""
    return Attributes(model_attributes(model), __given__=sorted(model.__pydantic_fields_set__))


class ChangedFields:
    """The content of a library's dataclass or model: the fields that are not at their defaults.

    So a release that adds a field keeps the keys.
    """

    def __init__(self, cls: type, *, is_message: bool) -> None:
        defaults = field_defaults(cls) or {}
        sdk_fields = {
            n for base in filter(_is_sdks, cls.__mro__) for n in field_defaults(base) or ()
        }
        left_out = {name for name in sdk_fields if is_credential(name) or is_transport(name)}
        if is_message:
            left_out.add("id")  # LangChain makes up a new one for each message
        self._counted = [
            (name, default, _is_comparable(default))
            for name, default in defaults.items()
            if name not in left_out
        ]
        self._headers = {name for name in sdk_fields if name.endswith("headers")}
        self._declared = set(defaults)
        self._is_model = is_model(cls)
        self._is_sdks = _is_sdks(cls)

    def __call__(self, value: Any) -> Attributes:
        held = value.__dict__ if self._is_model else attributes(value)
        found = Attributes()
        for name, default, is_comparable in self._counted:
            part = held.get(name)
            if part is default:
                continue
            if not (is_comparable and type(part) is type(default) and part == default):
                found[name] = without_credentials(part) if name in self._headers else part
        if self._is_sdks:  # whose private attributes are clients and the like
            extra = self._is_model and value.__pydantic_extra__
            return Attributes(found, **without_credentials(extra)) if extra else found  # type: ignore[arg-type]
        others = model_attributes(value) if self._is_model else held
        return without_api_keys(
            found | {n: v for n, v in others.items() if n not in self._declared}
        )


def _is_sdks(cls: type) -> bool:
    return is_sdk(package(cls.__module__)) and not is_users_class(cls)


def _is_comparable(default: object) -> bool:
    """Text and empty containers, which can be compared without running any code."""
    return type(default) is str or (type(default) in (list, dict) and not default)
