"""The places that a survey reaches, each of which can be read again on a hit."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, Self

from cachedllm.keys.names import Paths, split_path
from cachedllm.keys.paths import Action, Step
from cachedllm.keys.plan import Plan
from cachedllm.scope import UNSET

Onward = tuple[tuple[Step, ...], Action]
PASSED: Onward = (), "pass"


@dataclass(eq=False)
class Place:
    index: int
    value: Any
    location: tuple[Any, ...]  # the same in every survey
    parent: int = 0
    actions: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Route:
    """A place, and how the code came to it."""

    place: Place
    name: str
    label: str
    ignored: Paths  # by the cached functions on the way
    versioned: bool  # one of them has a `version`, which stands in for the code
    returns: Onward = PASSED  # if this is a function, what becomes of its result

    @property
    def value(self) -> Any:
        return self.place.value

    @property
    def is_ignored(self) -> bool:
        parts = split_path(self.name)
        return any(parts[: len(path)] == path for path in self.ignored)

    def to(self, place: Place, name: str | None = None, label: str | None = None) -> Self:
        rest = self.ignored, self.versioned, self.returns
        return type(self)(place, name or self.name, label or self.label, *rest)


class Places:
    """Adds each place to the plan, once."""

    def __init__(self, plan: Plan, instance: Any) -> None:
        self._plan = plan
        self.instance = Place(0, instance, ("instance",))
        self._all = {self.instance.location: self.instance}

    def constant(self, value: Any) -> Place:
        return self._all.get((id(value),)) or self._add((id(value),), value, value)

    def step(self, parent: Place, key: object, step: Callable[[Any], Any]) -> Place:
        location = (*parent.location, key)
        if location not in self._all:
            place = self._add(location, attempt(step, parent.value), None)
            place.parent = parent.index
            self._plan.steps.append((place.index, parent.index, step, type(place.value)))
        return self._all[location]

    def attribute(self, parent: Place, name: str) -> Place:
        return self.step(parent, name, attrgetter(name))

    def item(self, parent: Place, key: Any) -> Place:
        def item(container: Any) -> Any:  # `get`, so that a defaultdict is not added to
            return container.get(key, UNSET) if hasattr(container, "get") else container[key]

        return self.step(parent, (key,), item)

    def variable(self, namespace: Any, name: str) -> Place:
        return self.step(self.constant(namespace), (name,), lambda names: names.get(name, UNSET))

    def member(self, cls: type, name: str) -> Place:
        """As the class itself holds it, with no descriptor at work."""
        return self.step(self.constant(cls), (name,), lambda cls: vars(cls).get(name, UNSET))

    def pin(self, place: Place) -> Place:
        """The plan holds only while this very object is there."""
        if "pin" not in place.actions and place.location != (id(place.value),):  # a constant stays
            place.actions.add("pin")
            self._plan.pins.append((place.index, place.value))
        return place

    def __iter__(self) -> Iterator[Place]:
        return iter(self._all.values())

    def _add(self, location: tuple[Any, ...], value: Any, constant: Any) -> Place:
        self._all[location] = place = Place(len(self._all), value, location)
        self._plan.constants.append(constant)
        return place


def attempt(step: Callable[[Any], Any], value: Any) -> Any:
    try:
        return step(value)
    except Exception:  # as in `Plan.fetch`
        return UNSET
