"""The libraries that a whole entry depends on, since their code helps to write its requests.

They are recorded among the entry's files and not in its key, and only for a function that asks over
HTTP. So after an upgrade it runs once more, and pays only for the requests that have changed.
"""

import sys
from collections.abc import Iterable
from functools import cache

from cachedllm._providers.libraries import distribution_of, options_reader
from cachedllm._support.origins import package

LIBRARY = "library:"  # how the name of such a record starts


def library_records(names: Iterable[str]) -> list[list[object]]:
    """One for each package among these dotted names that has a version, or global options."""
    packages = sorted(set(map(package, names)) - {"cachedllm"})
    return [[LIBRARY + name, state] for name in packages if (state := library_state(name))]


def library_state(name: str) -> bytes:
    """Its installed version and, once it is imported, the options that shape its output."""
    read_options = options_reader(name)
    if read_options is None or name not in sys.modules:
        return _version(name)
    return _version(name) + ascii(read_options(sys.modules[name])).encode()


@cache
def _version(name: str) -> bytes:
    from importlib import metadata  # which is slow to import

    try:
        return metadata.version(distribution_of(name)).encode()
    except metadata.PackageNotFoundError:
        return b""
