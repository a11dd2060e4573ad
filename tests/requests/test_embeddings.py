"""Each text is embedded once, whichever batch it arrives in."""

import asyncio
import contextlib
import json

import httpx
import openai
import pytest

from cachedllm import ReplayMissError, cache_context, cached_llm_call, entries
from tests.support.provider import Reply


def through_the_sdk(url, **options):
    client = openai.OpenAI(base_url=url, api_key="k", max_retries=0)
    create = client.embeddings.create
    return lambda texts: [row.embedding for row in create(model="m", input=texts, **options).data]


def as_floats(url):
    return through_the_sdk(url, encoding_format="float")


def through_langchain(url):
    from langchain_openai import OpenAIEmbeddings

    model = OpenAIEmbeddings(base_url=url, api_key="k", check_embedding_ctx_length=False)
    return lambda texts: model.embed_documents(texts)


def through_llamaindex(url):
    from llama_index.embeddings.openai import OpenAIEmbedding

    model = OpenAIEmbedding(api_base=url, api_key="k")
    return lambda texts: model.get_text_embedding_batch(texts)


@pytest.fixture
def url(provider):
    provider.reply = Reply("steady")  # so that a vector depends on its text alone
    return f"{provider.url}/v1"


def sent(provider):
    return [request["input"] for request in provider.requests]


@pytest.mark.parametrize(
    "make", [through_the_sdk, as_floats, through_langchain, through_llamaindex]
)
def test_only_the_new_text_is_paid_for(provider, url, make):
    plain = make(url)
    embed = cached_llm_call(plain)
    batches = ["a", "b", "c"], ["z", "a", "b"], ["c", "z"]
    vectors = [embed(batch) for batch in batches]
    assert sent(provider) == [["a", "b", "c"], ["z"]]
    assert vectors == [plain(batch) for batch in batches]


def test_async_with_usage_for_what_was_sent(provider, url):
    @cached_llm_call
    async def embed(texts):
        async with openai.AsyncOpenAI(base_url=url, api_key="k") as client:
            return await client.embeddings.create(model="m", input=texts)

    first, second, free = (asyncio.run(embed([*texts])) for texts in ("ab", "bzaz", "za"))
    assert sent(provider) == [["a", "b"], ["z"]]
    assert [row.index for row in second.data] == [0, 1, 2, 3]
    assert second.data[2].embedding == first.data[0].embedding == free.data[1].embedding
    assert second.usage.total_tokens > free.usage.total_tokens == 0
    assert embed.cache_info().hits == 1


def test_a_corpus_in_shifting_batches_pays_for_what_changed(provider, url):
    plain = through_the_sdk(url)

    @cached_llm_call
    def index(texts):
        return [row for at in range(0, len(texts), 100) for row in plain(texts[at : at + 100])]

    texts = [f"text {number}" for number in range(1000)]
    index(texts)
    provider.requests.clear()
    for number in range(10):
        texts.insert(number * 97, f"new {number}")
    vectors = index(texts)
    assert sum(map(len, sent(provider))) == 10
    assert vectors == plain(texts)


@pytest.mark.parametrize("text", ["a", [1, 2]])
def test_a_lone_text_or_its_tokens_is_one_of_a_batch(provider, url, text):
    embed = cached_llm_call(through_the_sdk(url))
    assert embed(text) == embed([text])
    assert provider.count == 1


@pytest.mark.parametrize("field", [{"dimensions": 4}, {"model": "other"}])
def test_other_options_are_other_vectors(provider, url, field):
    @cached_llm_call
    def embed(fields):
        body = {"model": "m", "input": ["a"]} | fields
        return httpx.post(f"{url}/embeddings", json=body, verify=False).json()

    embed({}), embed(field)
    assert provider.count == 2


def test_with_an_unknown_field_the_request_is_cached_whole(provider, url):
    plain = through_the_sdk(url, extra_body={"late_chunking": True})
    embed = cached_llm_call(plain, level="request")
    embed(["a", "b"]), embed(["z", "a"]), embed(["a", "b"])
    assert sent(provider) == [["a", "b"], ["z", "a"]]


def test_scopes_share_no_vector(provider, url):
    embed = cached_llm_call(through_the_sdk(url))
    for tenant in ("acme", "globex"):
        with cache_context(scope=tenant):
            embed(["a"])
    assert provider.count == 2


def test_forget_bust_and_replay_reach_the_vectors(provider, url):
    embed = cached_llm_call(through_the_sdk(url), level="request")
    embed(["a", "b"]), embed(["c"])
    assert (len(entries()), embed.forget(["a", "b"]), len(entries())) == (2, True, 1)
    embed(["a", "c"])
    with cache_context(bust=True):
        embed(["c"])
    with cache_context(mode="replay"):
        embed(["a", "c"])
        with pytest.raises(ReplayMissError):
            embed(["b"])
    assert sent(provider) == [["a", "b"], ["c"], ["a"], ["c"]]


def test_a_failure_reaches_the_caller_and_stores_nothing(provider, url):
    plain = through_the_sdk(url)
    embed = cached_llm_call(plain)
    embed(["a"])
    provider.queue(Reply(status=429), Reply(cut="drop"))
    for error in (openai.RateLimitError, openai.APIConnectionError):
        with pytest.raises(error):
            embed(["a", "b"])
    assert embed(["a", "b"]) == plain(["a", "b"])


def test_a_reply_is_put_in_order_and_one_that_lacks_a_vector_is_not_stored():
    def answer(request):
        texts = json.loads(request.content)["input"]
        rows = [{"index": n, "embedding": [ord(t)]} for n, t in enumerate(texts) if t != "?"]
        return httpx.Response(200, json={"data": rows[::-1]})

    @cached_llm_call
    def embed(texts):
        with contextlib.closing(httpx.Client(transport=httpx.MockTransport(answer))) as client:
            reply = client.post("http://localhost/embeddings", json={"input": texts})
        return {row["index"]: chr(row["embedding"][0]) for row in reply.json()["data"]}

    for texts in ("abc", "xbya", "b?z", "z?"):
        assert embed([*texts]) == {n: text for n, text in enumerate(texts) if text != "?"}


def answering_with(make_reply):
    """A function that embeds, and the batches that its server is sent."""
    batches = []

    def answer(request):
        batches.append(json.loads(request.content)["input"])
        return httpx.Response(200, json=make_reply(batches[-1]))

    def embed(texts):
        with contextlib.closing(httpx.Client(transport=httpx.MockTransport(answer))) as client:
            reply = client.post("http://localhost/embeddings", json={"input": texts})
        return reply.json()

    return embed, batches


def rows(texts, **fields):
    return [
        {"object": "embedding", "index": index, "embedding": [ord(text)], "text": text} | fields
        for index, text in enumerate(texts)
    ]


def test_the_fields_that_a_server_adds_are_replayed():
    usage = {"prompt_tokens": 0, "total_tokens": 0}
    rest = {"id": "e1", "object": "list", "model": "m", "usage": usage, "warnings": []}
    plain, batches = answering_with(lambda texts: {"data": rows(texts)} | rest)
    embed = cached_llm_call(plain, level="request")
    replies = [embed([*texts]) for texts in ("ab", "ca", "b")]
    assert batches == [["a", "b"], ["c"]]
    assert replies == [plain([*texts]) for texts in ("ab", "ca", "b")]


def test_mistrals_sdk_accepts_a_batch_that_is_all_stored():
    from mistralai.client import Mistral

    usage = {"prompt_tokens": 2, "total_tokens": 2}
    reply = {"id": "e1", "object": "list", "model": "m", "usage": usage, "data": rows("ab")}
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=reply))
    client = Mistral(api_key="k", client=httpx.Client(transport=transport))

    @cached_llm_call
    def embed(texts):
        return [row.embedding for row in client.embeddings.create(model="m", inputs=texts).data]

    assert (embed(["a", "b"]), embed(["b"])) == ([[97], [98]], [[98]])


@pytest.mark.parametrize(
    "make_reply",
    [
        rows,
        lambda texts: {"embeddings": [[ord(text)] for text in texts]},
        lambda texts: {"data": rows(texts, index=0)},
        lambda texts: {"data": rows(texts, index=None)},
        lambda texts: {"data": rows(texts), "texts": texts},
    ],
)
@pytest.mark.parametrize("texts", ["ab", "aab"])
def test_a_reply_that_cannot_be_taken_apart_is_cached_whole(make_reply, texts):
    plain, batches = answering_with(make_reply)
    embed = cached_llm_call(plain, level="request")
    first = embed([*texts])
    batches.clear()
    assert (embed([*texts]), batches) == (first, [])
    assert first == plain([*texts])


@pytest.mark.parametrize("vectors", [[[1.0]], [[1.0], None]])
def test_another_format_is_not_kept_either_if_it_lacks_a_vector(vectors):
    plain, batches = answering_with(lambda texts: {"embeddings": vectors})
    embed = cached_llm_call(plain)
    assert embed(["a", "b"]) == embed(["a", "b"]) == {"embeddings": vectors}
    assert len(batches) == 2


def test_a_stored_vector_brings_no_other_text_with_it():
    plain, _ = answering_with(lambda texts: {"data": rows(texts), "request": {"input": texts}})
    embed = cached_llm_call(plain)
    assert "x" in embed(["x", "b"])["request"]["input"]
    assert '"x"' not in json.dumps(embed(["b"]))
