"""Embeddings in OpenAI's format, cached text by text.

Add one document to a corpus, and every later batch shifts. So each text's vector is stored on its
own, shared by all of a function's calls in one scope, and only the missing texts are sent. A
reply that does not show which vector is whose is stored whole.
"""

import json
import re
from functools import partial
from typing import NamedTuple, Self

from cachedllm._entries.entry import Entry, StoredUsage, parse
from cachedllm._entries.records import BatchRecord, VectorRecord, entry_of, record_in
from cachedllm._providers import recognize
from cachedllm._providers.fields import Fields
from cachedllm._requests.exchange import Exchange, Slot, send
from cachedllm._requests.keys import content_type, key_from, request_digest, unframed
from cachedllm._requests.replies import Replies, StoredReply
from cachedllm._requests.traffic import Traffic
from cachedllm._requests.transport import HttpReply, HttpRequest, Response, Transport
from cachedllm._support.clock import ticks
from cachedllm._support.drivers import Blocking
from cachedllm._support.headers import normalized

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
        self.whole: StoredReply | None = None  # an earlier reply that could not be taken apart
        self._seen: bytes | None = None  # at that reply's address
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
        if self.missing:
            self._seen, entry = await driver.io(partial(self.replies.fetch, self._address))
            self.whole = self.replies.servable(self._seen, entry)
        if self.whole:
            self.missing = {}

    @property
    def _address(self) -> str:
        request = self._batch.request
        return self.replies.owner.prefix + request_digest(request, request.body or b"")

    async def replay(self, driver: Blocking) -> HttpReply:
        self._traffic.count_replayed()
        await driver.io(partial(self._save, []))
        usage = {"prompt_tokens": 0, "total_tokens": 0}
        first = self._vectors[self._keys[0]]
        rest = {"object": "list", "model": first.model, "usage": usage} | json.loads(first.reply)
        seconds = sum(entry.seconds for entry in self._stored.values())
        return HttpReply(200, [("content-type", "application/json")], self._body(rest), seconds)

    async def complete(self, transport: Transport[Response], driver: Blocking) -> Response:
        """Send the missing texts, and give one reply for all of them."""
        is_whole = len(self.missing) == len(self._keys)
        part = json.dumps(self._batch.options | {"input": list(self.missing.values())}).encode()
        reply = await self._send(transport, None if is_whole else part)
        if not isinstance(reply, HttpReply):
            return reply
        fields = _parsed(reply.body)
        if isinstance(fields, dict) and (items := _items_in(fields, len(self.missing))):
            await driver.io(partial(self._save, self._take(fields, items, reply.seconds)))
            return transport.build(reply if is_whole else reply._replace(body=self._body(fields)))
        if not is_whole:  # the caller would pair what there is with the wrong texts
            reply = await self._send(transport, None)
        if not isinstance(reply, HttpReply):
            return reply
        await self._keep_whole(reply, driver)
        return transport.build(reply)

    async def _send(
        self, transport: Transport[Response], body: bytes | None
    ) -> HttpReply | Response:
        """A 2xx is read to its end. Any other response is left for the caller."""
        traffic, began = self._traffic, ticks()
        response, status, headers = await send(self._batch.request, True, transport, traffic, body)
        if not 200 <= status < 300:
            return response
        traffic.count_sent()
        try:
            content = await transport.read(response)
        except BaseException:
            traffic.add_model_failure("a reply with embeddings was cut short")
            raise
        return HttpReply(status, unframed(headers), content, ticks() - began)

    async def _keep_whole(self, reply: HttpReply, driver: Blocking) -> None:
        """A reply that cannot be taken apart is judged and stored as any other model's is."""
        request = self._batch.request
        model = recognize(request.url, "", request.body or b"")
        if model is None or _lacks_vectors(_parsed(reply.body), len(self._keys)):
            self._traffic.add_model_failure("a reply with embeddings lacked one for some text")
            return
        reader = model.reader(content_type(reply.headers))
        head, began = (reply.status, normalized(reply.headers)), ticks() - reply.seconds
        slot = Slot(self.replies, self._address, self._seen, release=lambda is_stored: None)
        exchange = Exchange(request, reader, head, began, slot, self._traffic, driver)
        await exchange.received(reply.body)
        await exchange.ended()

    def _take(self, reply: Fields, items: list[Fields], seconds: float) -> list[Entry]:
        """The new entries. The reply's tokens and time are shared out by the texts' lengths."""
        owner, model, tokens = self.replies.owner, str(reply.get("model") or ""), _tokens(reply)
        self._traffic.add_answer(self._batch.request, [(model, tokens, 0, 0, 0)])
        nested = [name for name, value in reply.items() if value and isinstance(value, list | dict)]
        shared = _others(reply, "object", "model", "usage", *nested)  # those may hold other texts
        total, done, entries = sum(map(len, self.missing.values())) or 1, 0, []
        for (key, text), item in zip(self.missing.items(), items, strict=True):
            share = tokens * (done + len(text)) // total - tokens * done // total
            usage: StoredUsage = (model, share, 0, 0, 0)
            done += len(text)
            own = _others(item, "object", "index", "embedding")
            self._vectors[key] = record = VectorRecord(model, _json(item["embedding"]), own, shared)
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

    def _body(self, reply: Fields) -> bytes:
        """The reply with every vector in order. They are spliced in as text, and never parsed."""
        items = [
            _object(f'"object":"embedding","index":{index},"embedding":{it.vector}', it.item)
            for index, it in enumerate(map(self._vectors.__getitem__, self._keys))
        ]
        return _object(f'"data":[{",".join(items)}]', _others(reply, "data")).encode()


def _parsed(body: bytes) -> object:
    try:
        return json.loads(body)
    except (ValueError, RecursionError):
        return None


def _items_in(reply: Fields, count: int) -> list[Fields] | None:
    """In the order of the texts. None unless each has one, and no other list may belong to them."""
    lists = [name for name, value in reply.items() if value and isinstance(value, list)]
    if lists != ["data"] or _lacks_vectors(reply, count):
        return None
    found = {str(item.get("index", position)): item for position, item in enumerate(reply["data"])}
    in_order = [found[index] for index in map(str, range(count)) if index in found]
    return in_order if len(in_order) == count else None


def _lacks_vectors(reply: object, count: int) -> bool:
    """Whether it has a list of vectors, but not exactly one for each text."""
    match reply:
        case {"data": list(data)}:
            vectors = [isinstance(item, dict) and item.get("embedding") for item in data]
        case {"embeddings": list(vectors)}:
            pass
        case _:
            return False
    return len(vectors) != count or not all(vectors)


def _json(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _others(fields: Fields, *known: str) -> str:
    return _json({name: value for name, value in fields.items() if name not in known})


def _object(start: str, others: str) -> str:
    """A JSON object with these fields first, and then those of another."""
    return f"{{{start}}}" if others == "{}" else f"{{{start},{others[1:]}"


def _tokens(reply: Fields) -> int:
    match reply:
        case {"usage": {"prompt_tokens": int(tokens)} | {"total_tokens": int(tokens)}}:
            return tokens
    return 0
