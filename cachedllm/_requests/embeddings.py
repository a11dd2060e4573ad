"""Embeddings in OpenAI's format, cached text by text.

Add one document to a corpus, and every later batch shifts. So each text's vector is stored on its
own, shared by all of a function's calls in one scope, and only the missing texts are sent.
"""

import json
import re
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Self

from cachedllm._entries.entry import Entry, StoredUsage, parse
from cachedllm._entries.records import BatchRecord, VectorRecord, entry_of, record_in
from cachedllm._requests.exchange import send
from cachedllm._requests.keys import key_from, request_digest, unframed
from cachedllm._requests.replies import Replies
from cachedllm._requests.traffic import Traffic
from cachedllm._requests.transport import HttpReply, HttpRequest, Response, Transport
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import Blocking

_URL = re.compile(r"/embeddings/?(\?|$)")
# With any other field, such as Jina's `late_chunking`, one text's vector may depend on another's.
_INDEPENDENT = {"model", "encoding_format", "dimensions", "user", "input_type"}

Text = str | list[int]  # or its tokens


class Batch(NamedTuple):
    """A request whose texts can be embedded apart."""

    request: HttpRequest
    options: dict[object, object]
    texts: list[Text]

    @classmethod
    def of(cls, request: HttpRequest) -> Self | None:
        if not _URL.search(request.url):
            return None
        match _parsed(request.body or b""):
            case {"input": str() | [int(), *_] as text, **options}:
                texts = [text]
            case {"input": [str() | [int(), *_], *_] as texts, **options}:
                pass
            case _:
                return None
        return cls(request, options, list(texts)) if options.keys() <= _INDEPENDENT else None


class VectorCache:
    """One batch on its way: `read` what is stored, and then `replay` it or `complete` it."""

    def __init__(self, batch: Batch, replies: Replies, traffic: Traffic) -> None:
        self.replies, self._batch, self._traffic = replies, batch, traffic
        prefix = replies.owner.shared_prefix
        options = request_digest(batch.request, json.dumps(batch.options, sort_keys=True).encode())
        self._keys = [key_from(prefix, options, text) for text in batch.texts]
        self.key = key_from(replies.owner.prefix, self._keys)
        self.missing = dict(zip(self._keys, batch.texts, strict=True))
        self._stored: dict[str, Entry] = {}
        self._vectors: dict[str, VectorRecord] = {}

    async def read(self, driver: Blocking) -> None:
        addresses = [self.replies.owner.shared_prefix + key for key in self.missing]
        rows = await driver.io(partial(self.replies.fetch_many, addresses))
        for address, data in zip(addresses, rows, strict=True):
            entry = self.replies.current(parse(address, data))
            if entry and (vector := record_in(entry, VectorRecord)):
                self._stored[entry.key], self._vectors[entry.key] = entry, vector
                del self.missing[entry.key]

    async def replay(self, driver: Blocking) -> HttpReply:
        self._traffic.count_replayed()
        await driver.io(partial(self._save, []))
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        rest = {"object": "list", "model": self._vectors[self._keys[0]].model, "usage": usage}
        return HttpReply(200, [("content-type", "application/json")], self._body(rest))

    async def complete(self, transport: Transport[Response], driver: Blocking) -> Response:
        """Send the missing texts, and give one reply for all of them."""
        request, traffic, began = self._batch.request, self._traffic, ticks()
        is_whole = len(self.missing) == len(self._keys)
        part = json.dumps(self._batch.options | {"input": list(self.missing.values())}).encode()
        response, status, headers = await send(
            request, True, transport, traffic, None if is_whole else part
        )
        if not 200 <= status < 300:
            return response
        traffic.count_sent()
        try:
            body = await transport.read(response)
        except BaseException:
            traffic.add_model_failure("a reply with embeddings was cut short")
            raise
        reply = _parsed(body)
        if isinstance(reply, dict) and (vectors := _vectors_in(reply, len(self.missing))):
            await driver.io(partial(self._save, self._take(reply, vectors, ticks() - began)))
            body = body if is_whole else self._body(reply)
        else:
            traffic.add_model_failure("a reply with embeddings did not have one for each text")
            if not is_whole:  # the caller would pair what there is with the wrong texts
                return await transport.send()
        return transport.build(HttpReply(status, unframed(headers), body))

    def _take(self, reply: dict[str, object], vectors: list[str], seconds: float) -> list[Entry]:
        """The new entries. The reply's tokens and time are shared out by the texts' lengths."""
        owner, model, tokens = self.replies.owner, str(reply.get("model") or ""), _tokens(reply)
        self._traffic.add_answer(self._batch.request, [(model, tokens, 0, 0, 0)])
        total, done, entries = sum(map(len, self.missing.values())) or 1, 0, []
        for (key, text), vector in zip(self.missing.items(), vectors, strict=True):
            share = tokens * (done + len(text)) // total - tokens * done // total
            usage: StoredUsage = (model, share, 0, 0, 0)
            done += len(text)
            self._vectors[key] = record = VectorRecord(model, vector)
            address, took = owner.shared_prefix + key, seconds * len(text) / total
            entries.append(entry_of(record, address, owner.about, owner.access.ttl, took, [usage]))
        return entries

    def _save(self, entries: list[Entry]) -> None:
        owner = self.replies.owner
        for entry in self._stored.values():
            self._traffic.add_savings(entry)
        index = entry_of(
            BatchRecord(self._keys), owner.prefix + self.key, owner.about, owner.access.ttl
        )
        size = sum(len(record.vector) for record in self._vectors.values())
        self.replies.save_vectors(index, entries, self._stored.values(), size)

    def _body(self, reply: Mapping[str, object]) -> bytes:
        """The reply with every vector in order. They are spliced in as text, and never parsed."""
        data = ",".join(
            f'{{"object":"embedding","index":{index},"embedding":{self._vectors[key].vector}}}'
            for index, key in enumerate(self._keys)
        )
        rest = json.dumps({name: value for name, value in reply.items() if name != "data"})
        return f'{{"data":[{data}]{"" if rest == "{}" else ","}{rest[1:]}'.encode()


def _parsed(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _vectors_in(reply: dict[str, object], count: int) -> list[str] | None:
    """Each as JSON, in the order of the texts. None unless there is exactly one for each."""
    data = reply.get("data")
    found = {}
    for position, item in enumerate(data if isinstance(data, list) else ()):
        match item:
            case {"embedding": str() | list() as vector} if vector:
                found[str(item.get("index", position))] = vector
    in_order = [found.get(str(index)) for index in range(count)]
    if len(found) != count or None in in_order:
        return None
    return [json.dumps(vector, separators=(",", ":")) for vector in in_order]


def _tokens(reply: dict[str, object]) -> int:
    match reply:
        case {"usage": {"prompt_tokens": int(tokens)} | {"total_tokens": int(tokens)}}:
            return tokens
    return 0
