"""What is timed. Each workload gives a function, and the arguments of its nth distinct request."""

import base64
import contextlib
import json
import random
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import openai
from langchain_core.messages import AIMessage, HumanMessage
from langchain_openai import ChatOpenAI
from openai.types import CreateEmbeddingResponse
from openai.types.chat import ChatCompletion
from pydantic import BaseModel, Field, create_model

from benchmarks.inputs import conversation, text
from cachedllm import Scope, cache_context
from tests.support.provider import Provider, Reply

provider = Provider().__enter__()
client = openai.OpenAI(base_url=f"{provider.url}/v1", api_key="none")
llm = ChatOpenAI(base_url=f"{provider.url}/v1", api_key="none", model="gpt-5")
runs = []  # a timed round that adds to this, or sends a request, was not all hits


SYSTEM = text(random.Random(0), 1500)
provider.reply = Reply(text=text(random.Random(1), 600))
RESPONSE = client.chat.completions.create(model="gpt-5", messages=[]).model_dump_json()


@dataclass
class Workload:
    function: Callable
    request: Callable  # of a seeded Random: the keyword arguments
    count: int = 200  # of distinct requests in the store
    around: Callable = contextlib.nullcontext  # what cachedllm's calls are made inside
    settings: dict = field(default_factory=dict)  # for `configure`
    only: tuple = ()  # the caches that can do this job, if not all
    is_method: bool = False
    threads: int = 1
    misses: bool = False
    is_first: bool = False  # cachedllm forgets what it has read before each round


def say(messages, model):
    runs.append(model)
    return "Paris is the capital of France."


def chat(messages, model):
    runs.append(model)
    return ChatCompletion.model_validate_json(RESPONSE)


def chat_with_reads(messages, model):
    system = {"role": "system", "content": SYSTEM}
    return client.chat.completions.create(model=model, messages=[system, *messages])


MAIN = {
    "tiny": Workload(say, conversation(1, 80), 2000),
    "chat": Workload(chat, conversation(8, 500), 1000),
    "chat, with reads": Workload(chat_with_reads, conversation(8, 500), 1000),
    "agent": Workload(chat, conversation(100, 1000), 200),
    "doc": Workload(chat, conversation(1, 1_000_000), 30),
}
MAIN |= {f"{name}, first hit": replace(each, is_first=True) for name, each in MAIN.items()}


async def chat_later(messages, model):
    runs.append(model)
    return ChatCompletion.model_validate_json(RESPONSE)


class Agent:
    def __init__(self):
        self.system = SYSTEM

    def ask(self, messages, model):
        runs.append(self.system)
        return ChatCompletion.model_validate_json(RESPONSE)


def chat_with(messages, model, extra):
    runs.append(model)
    return ChatCompletion.model_validate_json(RESPONSE)


def through_langchain(messages):
    return llm.invoke(messages)


def embed(texts):
    runs.append(1)
    data = [
        {"embedding": [random.random() for _ in range(1536)], "index": n, "object": "embedding"}
        for n in range(len(texts))
    ]
    usage = {"prompt_tokens": 1, "total_tokens": 1}
    return CreateEmbeddingResponse(data=data, model="e", object="list", usage=usage)


class Line(BaseModel):
    sku: str = Field(description="As printed")
    cents: int


class Invoice(BaseModel):
    lines: list[Line]


def parse(messages, model, lines):
    reply = json.dumps({"lines": [{"sku": f"sku-{n}", "cents": n} for n in range(lines)]})
    runs.append(model)
    return Invoice.model_validate_json(reply)


def stream(messages, model):
    yield from client.chat.completions.create(model=model, messages=messages, stream=True)


def tool(number):
    properties = {f"p{n}": {"type": "string", "description": f"Part {n} of it"} for n in range(4)}
    schema = {"type": "object", "properties": properties, "required": ["p0"]}
    about = {"name": f"tool_{number}", "description": "Looks it up. " * 8, "parameters": schema}
    return {"type": "function", "function": about}


def image(dice, size):
    url = f"data:image/png;base64,{base64.b64encode(dice.randbytes(size)).decode()}"
    parts = [{"type": "text", "text": "What?"}, {"type": "image_url", "image_url": {"url": url}}]
    return {"messages": [{"role": "user", "content": parts}], "model": "gpt-5"}


def wide(scale, redis_url):
    """The other interfaces and shapes of input, at a size of 1 or 10."""
    talk, count = conversation(8 * scale, 500), 100
    fields = {f"f{n}": (list[Line], Field(description=f"Part {n}")) for n in range(5 * scale)}
    schema = globals()["Report"] = create_model("Report", __module__=__name__, **fields)

    def with_extra(make):
        return lambda dice: talk(dice) | {"extra": make()}

    def langchain_messages(dice):
        kinds = [HumanMessage, AIMessage] * (4 * scale)
        return {"messages": [kind(text(dice, 500)) for kind in kinds]}

    def tool_turns(dice):
        request = conversation(8 * scale, 1000)(dice)
        for number, message in enumerate(request["messages"][::2]):
            call = {"id": f"c{number}", "function": {"name": "find", "arguments": text(dice, 60)}}
            message |= {"role": "tool", "tool_call_id": call["id"]}
            request["messages"][2 * number + 1] |= {"content": None, "tool_calls": [call]}
        return request

    def chunked():
        provider.reply = Reply(text="word " * 200 * scale, chunks=200 * scale)
        return contextlib.nullcontext()

    ours = ("cachedllm",)
    scoped = cache_context(scope=Scope("acme", "alice", "acl-7"))
    return {
        "async function": Workload(chat_later, talk, count),
        "method": Workload(Agent.ask, talk, count, is_method=True),
        "wrapped SDK method": Workload(client.chat.completions.create, talk, count),
        "inside a scoped block": Workload(chat, talk, count, around=lambda: scoped),
        "response_format class": Workload(chat_with, with_extra(lambda: schema), count),
        "30 tool schemas": Workload(
            chat_with, with_extra(lambda: [tool(n) for n in range(30 * scale)]), count
        ),
        "tool-call messages": Workload(chat, tool_turns, count),
        "LangChain messages and model": Workload(through_langchain, langchain_messages, count),
        "non-ASCII text": Workload(
            chat, conversation(8 * scale, 500, letters="漢字かなé😀 "), count
        ),
        "100 kB base64 image": Workload(chat, lambda dice: image(dice, 75_000 * scale), 30),
        "100 embeddings": Workload(
            embed, lambda dice: {"texts": [text(dice, 200) for _ in range(100 * scale)]}, 3
        ),
        "parsed result, 10 items": Workload(
            parse, lambda d: talk(d) | {"lines": 10 * scale}, count
        ),
        "stream of 200 chunks": Workload(stream, talk, 5, around=chunked, only=ours),
        "encrypted": Workload(chat, talk, count, settings={"secret": "benchmark"}),
        "Redis": Workload(chat, talk, count, settings={"store": redis_url}, only=ours),
        "8 threads": Workload(chat, talk, 8 * count, threads=8),
        "miss": Workload(chat, talk, count, misses=True),
    }
