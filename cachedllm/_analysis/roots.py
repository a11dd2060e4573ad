"""Where a function's path begins: at a global, a closure variable, a default or an import."""

import builtins
import importlib.util
import inspect
import sys
from types import CodeType, FunctionType, MethodType

from cachedllm._analysis import doubts
from cachedllm._analysis.collector import LIBRARY_SETTING, DependencyCollector
from cachedllm._analysis.places import attempt
from cachedllm._analysis.resolver import dotted
from cachedllm._analysis.routes import Route, Steps
from cachedllm._bytecode.paths import COMPUTED, AccessPath
from cachedllm._providers import libraries
from cachedllm._support import origins
from cachedllm._support.origins import is_users
from cachedllm.scope import UNSET

_REPLACED = "open", "print"  # by notebooks and consoles, with functions that do the same


class Roots:
    """In each method, `at` is the function that the path is in."""

    def __init__(self, found: DependencyCollector) -> None:
        self.found, self.places = found, found.places

    def start(self, at: Route, path: AccessPath, is_top: bool) -> Route | None:
        """None if it begins inside the call itself, or at a builtin."""
        shared = at._replace(is_personal=False)
        match path.root:
            case "closure":
                return self.closure(at, path.name)
            case "global":
                return self._global(shared, path.name)
            case "import":
                return self._imported(shared, path)
            case "parameter":
                if (path.name,) not in at.ignored:  # it may be a `Path`, or a date
                    self.found.libraries.add(dotted(doubts.member_name(), path.steps))
                return None if is_top else self._default(shared, path.name)
        return None  # `super()`, with no instance to go on from

    def _global(self, at: Route, name: str) -> Route | None:
        place = self.places.variable(at.value.__globals__, name)
        # IPython gives each notebook an `open` of its own.
        if (place.value is not UNSET and name != "open") or not hasattr(builtins, name):
            return at.to(place, name, "global variable")
        if name in doubts.WATCHED_BUILTINS:
            return at.to(self.places.constant(getattr(builtins, name)), name, LIBRARY_SETTING)
        if type(getattr(builtins, name)) in (FunctionType, MethodType) and name not in _REPLACED:
            self.found.doubts.append(f"it uses {name}, which was added to the builtins")
        return None

    def closure(self, at: Route, name: str) -> Route:
        cell = at.value.__closure__[at.value.__code__.co_freevars.index(name)]
        place = self.places.attribute(self.places.constant(cell), "cell_contents")
        return at.to(place, name, "closure variable")

    def _default(self, at: Route, name: str) -> Route | None:
        function, code = at.value, at.value.__code__
        positional = code.co_varnames[: code.co_argcount]
        optional = positional[len(positional) - len(function.__defaults__ or ()) :]
        if name in optional:
            defaults = self.places.attribute(at.place, "__defaults__")
            place = self.places.item(defaults, optional.index(name))
        elif name in (function.__kwdefaults__ or ()):
            place = self.places.item(self.places.attribute(at.place, "__kwdefaults__"), name)
        else:
            return None
        return at.to(place, name, "default argument")

    def _imported(self, at: Route, path: AccessPath) -> Route | None:
        """A library is not imported for this: the body may be putting that off for a reason."""
        (names, level), top = path.imported, path.name.partition(".")[0]
        if not level:
            self.found.imports.add(path.name)
            if _is_heavy(top):
                self.found.library(at._replace(label=LIBRARY_SETTING), top)
                if (top,) not in at.ignored:
                    self.found.libraries.add(dotted(path.name if names else top, path.steps))
                return None
        scope = at.value.__globals__
        module = attempt(lambda name: __import__(name, scope, None, names, level), path.name)
        if module is UNSET:
            return None
        label = "global variable" if is_users(vars(module)) else LIBRARY_SETTING
        return at.to(self.places.variable(sys.modules, module.__name__), module.__name__, label)


def from_instance(code: CodeType, path: AccessPath, steps: Steps) -> Steps | None:
    """The steps from `self` or `args[0]`, if that is where a method's path begins."""
    first = code.co_varnames[0] if code.co_argcount else inspect.getargs(code).varargs
    if (path.root, path.name) != ("parameter", first):
        return None
    if code.co_argcount:
        return steps
    index = steps[0].key if steps else COMPUTED
    if index == 0:
        return steps[1:]
    return None if type(index) is int and index > 0 else ()


def _is_heavy(top: str) -> bool:
    """Whether a package is an installed library that the key does not need to look into."""
    if top in sys.stdlib_module_names | origins.own_packages or libraries.holds_request(top):
        return False
    spec = attempt(importlib.util.find_spec, top)
    folders = getattr(spec, "submodule_search_locations", None) or ()
    return any(map(origins.is_installed, filter(None, [getattr(spec, "origin", None), *folders])))
