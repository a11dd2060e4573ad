"""The places that the analysis reaches: a variable, an attribute or an item of a live object."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from operator import attrgetter, itemgetter, methodcaller
from typing import Any

from cachedllm._analysis.dependencies import Fetch, Getter, Pin
from cachedllm._bytecode.paths import READS, WRITES, Action
from cachedllm.scope import UNSET

Location = tuple[object, ...]  # the same for one place in every pass of the analysis
NO_ACTION = Action(0)


@dataclass(eq=False)
class Place:
    index: int
    value: Any
    location: Location
    owner: int = 0
    get: Getter | None = None  # None for a constant
    actions: Action = NO_ACTION
    is_pinned: bool = False  # the analysis holds only while this very object is there

    @property
    def is_read(self) -> bool:
        """Other than to log it, or to take its `len`."""
        return bool(self.actions & READS)

    @property
    def is_written(self) -> bool:
        return bool(self.actions & WRITES)

    @property
    def is_counter(self) -> bool:
        return Action.ADD in self.actions and type(self.value) is int


class Places:
    """Gives each place an index, once, and keeps the way to read it again."""

    def __init__(self, instance: object) -> None:
        self.instance = Place(0, instance, ("instance",))
        self._all = {self.instance.location: self.instance}

    def __iter__(self) -> Iterator[Place]:
        return iter(self._all.values())

    def constant(self, value: object) -> Place:
        return self._all.setdefault((id(value),), Place(len(self._all), value, (id(value),)))

    def step(self, owner: Place, key: object, get: Getter) -> Place:
        location = (*owner.location, key)
        if location not in self._all:
            value = attempt(get, owner.value)
            self._all[location] = Place(len(self._all), value, location, owner.index, get)
        return self._all[location]

    def attribute(self, owner: Place, name: str) -> Place:
        return self.step(owner, name, attrgetter(name))

    def item(self, owner: Place, key: object) -> Place:
        """By `get` where there is one, so that a defaultdict is not added to."""
        get = methodcaller("get", key, UNSET) if hasattr(owner.value, "get") else itemgetter(key)
        return self.step(owner, (key,), get)

    def variable(self, namespace: Mapping[str, object], name: str) -> Place:
        return self.item(self.constant(namespace), name)

    def member(self, cls: type, name: str) -> Place:
        """As the class itself holds it, with no descriptor at work."""
        return self.step(self.constant(cls), (name,), lambda cls: vars(cls).get(name, UNSET))

    def pin(self, place: Place) -> Place:
        place.is_pinned = place.value is not UNSET
        return place

    def compiled(self) -> tuple[tuple[object, ...], tuple[Fetch, ...], tuple[Pin, ...]]:
        """The constants, steps and pins of `Dependencies`."""
        constants: list[object] = [None] * len(self._all)
        steps, pins = [], []
        for place in list(self)[1:]:
            if place.get is None:
                constants[place.index] = place.value
            elif place.is_pinned:
                constants[place.index] = place.value
                pins.append((place.owner, place.get, place.value))
            else:
                steps.append((place.index, place.owner, place.get, type(place.value)))
        if self.instance.is_pinned:  # a class, in a class method
            pins.append((0, lambda instance: instance, self.instance.value))
        return tuple(constants), tuple(steps), tuple(pins)

    def pin_size(self, owner: object) -> None:
        """The analysis holds only until a name is added to this class or module."""
        size = len(vars(owner))
        self.pin(self.step(self.constant(owner), "len()", lambda it: len(vars(it)) == size))


def attempt(get: Getter, owner: object) -> Any:
    try:
        return get(owner)
    except Exception:  # as in `Dependencies.fetch`
        return UNSET
