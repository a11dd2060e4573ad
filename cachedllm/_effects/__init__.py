"""What a running call does outside itself: the files that it reads, and what else it touches.

`audit` hears Python's audit events, `callers` tells whose doing each one is, and `tracker` gathers
them for one call. `files` is the form that files take in an entry, with the check at a hit.
`libraries` adds the versions of libraries to those.
"""

from cachedllm._effects.files import changed_files, describe
from cachedllm._effects.libraries import library_records
from cachedllm._effects.tracker import Effects

__all__ = ["Effects", "changed_files", "describe", "library_records"]
