"""Each HTTP stack, used with no SDK: a miss is as it would be without the cache, a hit is free."""

import contextlib
import io
import json
import ssl
import threading
import tracemalloc
from pathlib import Path

import httpx
import pytest
import trustme

from cachedllm import ReplayMissError, cached_llm_call, configure
from cachedllm._requests import exchange
from cachedllm._requests.adapters.base import Adapter
from cachedllm.stores import MemoryStore
from tests.requests.origin import PATH, PATIENCE, Origin, Proxy, Serve
from tests.requests.stacks import STACKS, AsyncHttpx, AsyncStack, Urllib, chat
from tests.requests.support import FRAMINGS, assert_paid_once, by_request, text_of


def askers(stack, url, decorator=by_request):
    """Cached functions that give the text of a plain reply, and of a streamed one."""

    @decorator
    def ask(prompt):
        return stack.ask(url, prompt)

    @decorator
    def ask_streamed(prompt):
        return stack.ask_streamed(url, prompt)

    return ask, ask_streamed


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return type(error)


def test_an_edit_to_only_the_parsing_is_free_in_a_new_process(origin, python):
    source = """
        import sys
        sys.path.insert(0, sys.argv[2])
        from cachedllm import ReplayMissError, cached_llm_call, configure
        from tests.requests.stacks import STACKS

        @cached_llm_call
        def ask(prompt, url=sys.argv[1]):
            return (stack.ask(url, prompt) + stack.ask_streamed(url, prompt))PARSING

        for stack_class in STACKS:
            with stack_class() as stack:
                print(ask(stack_class.__name__))
    """
    arguments = origin.url, Path(__file__).parents[2]
    before = python(source.replace("PARSING", ""), *arguments)
    assert python(source.replace("PARSING", ".upper()"), *arguments) == before.upper()
    assert origin.count == 2 * len(STACKS)


def test_a_miss_sends_what_the_plain_function_does_and_a_hit_looks_like_a_miss(stack, origin):
    def post(prompt):
        return stack.post(origin.url + "?a=b", chat(prompt))

    plain, miss, hit = post("q"), by_request(post)("q"), by_request(post)("q")
    assert hit == miss == plain._replace(body=plain.body.replace(b"1", b"2"))
    first, second = origin.received
    assert first[:3] == second[:3]


@pytest.mark.parametrize("encoding", ["utf-8", "latin-1"])
def test_a_reply_with_a_header_that_is_not_ascii_is_replayed(stack, origin, encoding):
    def post(prompt):
        return stack.post(origin.url, chat(prompt))

    origin.serve = Serve(headers={"X-Owner": "Müller".encode(encoding).decode("latin-1")})
    plain, miss, hit = post("q"), by_request(post)("q"), by_request(post)("q")
    assert hit == miss
    assert hit.owner == plain.owner
    assert origin.count == 2


def test_another_host_header_is_another_request(origin):
    hosts = ["one.example", "other.example", "one.example"]

    @by_request
    def ask():
        reply = httpx.post(origin.url, content=chat("q"), headers={"Host": hosts.pop()})
        return text_of(reply.content)

    assert [ask(), ask(), ask()] == ["Answer 1.", "Answer 2.", "Answer 1."]


def test_every_framing_and_compression_is_kept(stack, origin):
    encodings = [None] if isinstance(stack, Urllib) else [None, "gzip", "deflate", "br", "zstd"]
    for encoding in encodings:
        for framing in FRAMINGS:
            origin.serve = Serve(framing=framing, encoding=encoding)
            for ask in askers(stack, origin.url):
                assert_paid_once(ask, f"{encoding} {framing}", origin)


@pytest.mark.parametrize("framing", FRAMINGS)
def test_a_cut_reply_ends_as_it_would_have_and_is_never_served(stack, origin, framing):
    for ask in askers(stack, origin.url, cached_llm_call):
        origin.queue += [Serve(framing=framing, cut=True)] * 2
        assert outcome(ask, "q") == outcome(ask.__wrapped__, "q")
        assert_paid_once(ask, "q", origin)


def test_an_error_status_reaches_the_caller_and_is_never_served(stack, origin):
    @cached_llm_call
    def status(prompt, url=origin.url):
        return stack.post(url, chat(prompt)).status

    origin.queue.append(Serve(status=503))
    assert [status("q") for _ in range(3)] == [503, 200, 200]
    assert origin.count == 2


def test_a_timeout_is_raised_as_it_would_have_been(stack_class, origin):
    origin.serve = Serve(framing="chunked", gate=threading.Event())
    # Time for the headers to come, since requests raises another error if they are late.
    with stack_class(timeout=0.25) as stack:
        ask, _ = askers(stack, origin.url)
        assert outcome(ask, "q") is outcome(ask.__wrapped__, "q")


def test_a_stream_is_live(stack, origin):
    gate = threading.Event()  # the rest is sent only once the reader has the first event
    origin.serve = Serve(framing="chunked", gate=gate)
    ask = by_request(lambda prompt: stack.ask_streamed(origin.url, prompt, lambda _: gate.set()))
    assert_paid_once(ask, "q", origin)


def test_a_reader_that_leaves_early_hangs_up_and_nothing_is_kept(stack, origin):
    @by_request
    def ask(prompt):
        text = stack.ask_streamed(origin.url, prompt, lambda _: origin.count == 1)
        assert origin.hung_up.wait(PATIENCE)
        return text

    origin.queue.append(Serve(framing="chunked", gate=threading.Event()))
    assert ask("q") == "Answer "
    assert_paid_once(ask, "q", origin)


def test_a_reader_that_stops_at_the_last_event_has_read_to_the_end(stack, origin):
    origin.serve = Serve(framing="chunked")

    @by_request
    def ask(prompt):
        stack.stream(origin.url, chat(prompt, stream=True), lambda line: b"[DONE]" in line)
        return "Read"

    assert [ask("q"), ask("q"), origin.count] == ["Read", "Read", 1]


def test_a_reply_past_the_size_limit_passes_in_constant_memory(stack, origin, monkeypatch):
    @by_request
    def size(prompt):
        sizes = []
        stack.stream(origin.url, chat(prompt, stream=True), lambda line: sizes.append(len(line)))
        return sum(sizes)

    monkeypatch.setattr(exchange, "SIZE_LIMIT", 1_000_000)
    size("to load what a first call loads")
    origin.serve = Serve(framing="chunked", padding=12)
    tracemalloc.start()
    try:
        assert size("q") > 12_000_000
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 6_000_000
    origin.serve = Serve()
    assert size("q") < 1000


def test_cookies_and_connections_are_kept_as_they_would_have_been(stack_class, origin):
    def visit(decorator):
        origin.received.clear()
        with stack_class() as stack:
            ask, ask_streamed = askers(stack, origin.url, decorator)
            ask("a"), ask_streamed("b"), ask("c")
        ports = {each.port for each in origin.received}
        return [each.headers.get("cookie") for each in origin.received], len(ports)

    origin.serve = Serve(headers={"Set-Cookie": "visitor=1; Path=/"})
    assert visit(by_request) == visit(lambda function: function)


# urllib follows a POST only with a GET, which is other traffic.
@pytest.mark.parametrize("stack_class", [each for each in STACKS if each is not Urllib])
def test_each_hop_of_a_redirect_is_a_request_of_its_own(stack, origin):
    ask, _ = askers(stack, origin.root + "/old" + PATH)
    moved = Serve(status=307, headers={"Location": origin.url})
    origin.queue += [moved, Serve(), moved]
    assert [ask("q"), ask("q")] == ["Answer 2."] * 2
    assert [each.path for each in origin.received] == ["/old" + PATH, PATH, "/old" + PATH]


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """A server's TLS context, and the file that a client must trust."""
    authority, server = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(server)
    path = tmp_path_factory.mktemp("tls") / "ca.pem"
    authority.cert_pem.write_to_path(path)
    return server, str(path)


@pytest.mark.parametrize("route", ["tls", "proxy", "tls and proxy"])
def test_over_tls_and_through_a_proxy_a_hit_makes_no_connection(stack_class, route, certificates):
    tls, ca = certificates
    with Origin(tls if "tls" in route else None) as origin, Proxy(origin) as proxy:
        connections = []
        for _ in range(2):
            with stack_class(ca=ca, proxy=proxy.url if "proxy" in route else None) as stack:
                assert [ask("q") for ask in askers(stack, origin.url)] == ["Answer 1.", "Answer 2."]
            connections.append(proxy.connections)
    assert origin.count == 2
    assert connections[0] == connections[1]
    assert bool(connections[0]) == ("proxy" in route)


def test_other_traffic_always_goes_out(stack, origin):
    @cached_llm_call
    def ask(prompt):
        return stack.ask(origin.url, prompt), stack.ask(origin.root + "/search", prompt)

    assert [ask("q"), ask("q")] == [("Answer 1.", "Answer 2."), ("Answer 1.", "Answer 3.")]


def test_replay_sends_other_traffic_but_no_model_request(stack, origin):
    @by_request
    def ask(prompt):
        stack.post(origin.root + "/ping", None)
        with contextlib.suppress(Exception):
            return stack.ask(origin.url, " ".join([*rules, prompt]))

    rules = []
    assert ask("q") == "Answer 2."
    configure(mode="replay")
    assert ask("q") == "Answer 2."
    rules.append("Be brief.")
    with pytest.raises(ReplayMissError):
        ask("q")
    assert [each.path for each in origin.received] == ["/ping", PATH, "/ping", "/ping"]


def test_only_the_new_texts_of_a_batch_of_embeddings_are_sent(stack, provider):
    @by_request
    def embed():
        body = json.dumps({"model": "m", "input": texts, "dimensions": 2}).encode()
        reply = json.loads(stack.post(f"{provider.url}/v1/embeddings", body).body)
        return [each["embedding"] for each in reply["data"]]

    texts = ["a", "b"]
    a, b = embed()
    texts[:] = ["b", "a longer text", "a"]
    assert embed()[::2] == [b, a]
    assert [request["input"] for request in provider.requests] == [["a", "b"], ["a longer text"]]


@pytest.mark.parametrize("step", ["request", "head", "tap", "build"])
def test_if_a_hook_fails_the_request_goes_out_once(stack, origin, step, monkeypatch):
    def fail(*_):
        raise AttributeError("as in another version of the library")

    ask, _ = askers(stack, origin.url)
    ask("stored")
    for adapter in Adapter.__subclasses__():
        monkeypatch.setattr(adapter, step, fail)
    assert ask("stored" if step == "build" else "new") == "Answer 2."
    assert origin.count == 2
    assert origin.received[1].body == chat("stored" if step == "build" else "new")


class ThreadNotingStore:
    """A store that is not known to be quick."""

    def __init__(self):
        self.threads, store = set(), MemoryStore()
        for name in "get", "set", "add", "delete", "scan":
            setattr(self, name, self.noting(getattr(store, name)))

    def noting(self, method):
        def noted(*args, **kwargs):
            self.threads.add(threading.current_thread())
            return method(*args, **kwargs)

        return noted


@pytest.mark.parametrize("stack_class", [each for each in STACKS if issubclass(each, AsyncStack)])
def test_an_async_request_never_uses_the_store_on_the_event_loop(stack, origin):
    store = ThreadNotingStore()

    @cached_llm_call(store=store)
    async def ask(prompt, on_line):
        await stack.astream(origin.url, chat(prompt, stream=True), on_line)
        return (await stack.apost(origin.url, chat(prompt))).body

    assert stack.run(ask("q", [].append)) == stack.run(ask("q", [].append))
    assert origin.count == 2
    assert store.threads
    assert threading.current_thread() not in store.threads


def test_a_file_as_the_body_is_read_and_an_iterator_is_left_alone(stack, origin):
    @by_request
    def ask(prompt):
        return text_of(stack.post(origin.url, wrap(chat(prompt))).body)

    async def later(body):
        yield body

    is_async = isinstance(stack, AsyncStack)
    wrap = bytes if isinstance(stack, AsyncHttpx) else io.BytesIO  # which takes no file
    assert_paid_once(ask, "file", origin)
    assert origin.received[-1].body == chat("file")
    wrap = later if is_async else lambda body: iter([body])
    assert ask("iterator") != ask("iterator")
    assert origin.received[-1].body == chat("iterator")
