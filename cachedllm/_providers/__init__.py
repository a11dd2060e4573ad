"""All that is known about particular providers and libraries. None of them is imported for it.

`formats` has one file for each provider. `wire` applies those files to HTTP requests and replies,
and `objects` applies the same files to what a function returns or yields.
"""

from cachedllm._providers.answer import ResponseInfo, Usage
from cachedllm._providers.canonical import canonical_body
from cachedllm._providers.framing import split_events
from cachedllm._providers.objects import ChunkReader, inspect_result
from cachedllm._providers.wire import ModelRequest, ReplyReader, recognize

__all__ = [
    "ChunkReader",
    "ModelRequest",
    "ReplyReader",
    "ResponseInfo",
    "Usage",
    "canonical_body",
    "inspect_result",
    "recognize",
    "split_events",
]
