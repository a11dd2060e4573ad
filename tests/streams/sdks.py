"""Each SDK's way to stream from the loopback provider, and one way to consume them all."""

import asyncio
import contextlib
import inspect
import ssl
import time

import anthropic
import openai
import pytest
from google import genai
from langchain_openai import ChatOpenAI

from cachedllm import cached_llm_call

NAMES = "chat", "responses", "anthropic", "gemini", "langchain"
NO_CERTIFICATES = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading them is most of a test's time


class Sdk:
    """`open(prompt)` is the SDK's own call, which may give an awaitable."""

    def __init__(self, name, is_async, url):
        self.name, self.is_async = name, is_async
        self.client = connect(name, is_async, url)

    def open(self, prompt):
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        client = self.client
        match self.name:
            case "chat":
                usage = {"include_usage": True}
                return client.chat.completions.create(
                    model="m", messages=messages, stream=True, stream_options=usage
                )
            case "responses":
                return client.responses.create(model="m", input=messages, stream=True)
            case "anthropic":
                return client.messages.create(
                    model="m", messages=messages, max_tokens=9, stream=True
                )
            case "gemini":
                models = client.aio.models if self.is_async else client.models
                contents = [message["content"] for message in messages]
                return models.generate_content_stream(model="m", contents=contents)
        return client.astream(messages) if self.is_async else client.stream(messages)

    def text(self, chunk):
        match self.name:
            case "chat":
                return chunk.choices and (
                    chunk.choices[0].delta.content or chunk.choices[0].delta.refusal
                )
            case "responses":
                return chunk.type.endswith(".delta") and chunk.delta
            case "anthropic":
                return chunk.type == "content_block_delta" and getattr(chunk.delta, "text", "")
        return chunk.text

    def cached(self, shape):  # noqa: C901 - six definitions, and no logic
        """A cached function that returns the stream, passes it on, or passes on its text."""

        def returns(prompt):
            return self.open(prompt)

        async def returns_async(prompt):
            return await resolved(self.open(prompt))

        def passes(prompt):
            yield from self.open(prompt)

        async def passes_async(prompt):
            async for chunk in await resolved(self.open(prompt)):
                yield chunk

        def text(prompt):
            for chunk in self.open(prompt):
                if piece := self.text(chunk):
                    yield piece

        async def text_async(prompt):
            async for chunk in await resolved(self.open(prompt)):
                if piece := self.text(chunk):
                    yield piece

        shapes = {
            "returns": (returns, returns_async),
            "passes": (passes, passes_async),
            "text": (text, text_async),
        }
        return cached_llm_call(shapes[shape][self.is_async], ignore=("self",))


def connect(name, is_async, url):
    if name == "gemini":
        arguments = {"verify": NO_CERTIFICATES, "ssl": NO_CERTIFICATES}
        options = {"base_url": url, "client_args": arguments, "async_client_args": arguments}
        return genai.Client(api_key="test", http_options=options)
    if name == "langchain":
        return ChatOpenAI(
            base_url=f"{url}/v1",
            api_key="test",
            max_retries=0,
            stream_usage=True,
            http_client=openai.DefaultHttpxClient(verify=NO_CERTIFICATES),
            http_async_client=openai.DefaultAsyncHttpxClient(verify=NO_CERTIFICATES),
        )
    sdk = anthropic if name == "anthropic" else openai
    prefix = "Async" * is_async
    return getattr(sdk, prefix + ("OpenAI" if sdk is openai else "Anthropic"))(
        base_url=url + "/v1" * (sdk is openai),
        api_key="test",
        max_retries=0,
        http_client=getattr(sdk, f"Default{prefix}HttpxClient")(verify=NO_CERTIFICATES),
    )


async def resolved(value):
    return await value if inspect.isawaitable(value) else value


async def take(stream):
    """The next chunk from a stream of either kind, or None."""
    chunk = await anext(stream, None) if hasattr(stream, "__anext__") else next(stream, None)
    gemini = getattr(getattr(chunk, "sdk_http_response", None), "headers", {})
    litellm = getattr(chunk, "_hidden_params", {}).get("additional_headers", {})
    for headers in gemini, litellm:  # a hit has no cookie
        for name in [name for name in headers if "cookie" in name.lower()]:
            del headers[name]
    return chunk


async def read(stream, convert=lambda chunk: chunk):
    stream, chunks = await resolved(stream), []
    while (chunk := await take(stream)) is not None:
        chunks.append(convert(chunk))
    return chunks


async def close(stream):
    await resolved(stream.aclose() if hasattr(stream, "aclose") else stream.close())


async def hung_up(provider):
    """Whether the client hangs up, well before a gate would give way."""
    deadline = time.monotonic() + 6
    while provider.open_streams and time.monotonic() < deadline:
        await asyncio.sleep(0.005)
    return not provider.open_streams


@pytest.fixture(params=[f"{name}-{kind}" for name in NAMES for kind in ("sync", "async")])
async def sdk(request, provider):
    name, kind = request.param.split("-")
    sdk = Sdk(name, kind == "async", provider.url)
    yield sdk
    with contextlib.suppress(AttributeError):
        await close(sdk.client.aio if name == "gemini" else sdk.client)
