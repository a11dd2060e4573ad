"""The hooks that show a cached call its HTTP requests. There is one file for each HTTP stack.

To add a stack, subclass `base.Adapter` in a new file, list its patches below, and add a line to
`STACKS` in `tests/requests/stacks.py`.
"""

from dataclasses import replace
from functools import cache

from cachedllm._context.hooks import unless_unrelated
from cachedllm._support.patches import PatchSet


@cache
def _patches() -> PatchSet:
    """Imported at the first miss: a program that only hits needs no adapter, nor `http.client`."""
    from cachedllm._requests.adapters import aiohttp, httpx, urllib, urllib3

    patches = *httpx.PATCHES, *urllib3.PATCHES, *aiohttp.PATCHES, *urllib.PATCHES
    return PatchSet(replace(patch, gate=unless_unrelated) for patch in patches)


def install() -> None:
    """Hook each stack, now or when it is imported. It is cheap to call again."""
    _patches().install()


def unfit() -> list[str]:
    """The stacks that are imported, but in a version whose requests cannot be seen."""
    from cachedllm._requests.adapters import aiohttp

    return _patches().unfit() + aiohttp.unfit()
