"""How much code may be analysed for one call.

Source files are counted whole, because a fingerprint compiles its function's whole file. Their
sizes are known before any work is done, so a large code base is given up early.
"""

import os
import sys
from collections.abc import Mapping
from contextlib import suppress

from cachedllm._analysis.introspection import class_of, users_bases

MOST_SOURCE = 750_000  # bytes
MOST_PATHS = 10_000


class Budget:
    def __init__(self, files: Mapping[str, int]) -> None:
        self.paths = 0
        self.files = dict(files)  # the size of each that has been reached

    @property
    def is_spent(self) -> bool:
        return self.paths > MOST_PATHS or sum(self.files.values()) > MOST_SOURCE

    def add_file(self, file: str) -> None:
        if file not in self.files:
            self.files[file] = 0
            with suppress(OSError, ValueError):  # a notebook's cell has none
                self.files[file] = os.path.getsize(file)

    def add_class_of(self, value: object) -> None:
        """Encoding a class of the user's, or an instance of one, leads to all its methods."""
        for base in users_bases(class_of(value)):
            self.add_file(str(getattr(sys.modules.get(base.__module__), "__file__", "")))
