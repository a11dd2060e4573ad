"""What a type checker must see. Each `ignore` marks an error that it has to report."""

# pyright: reportUnnecessaryTypeIgnoreComment=true

from collections.abc import AsyncIterator, Iterator
from typing import assert_type

from cachedllm import Explanation, Scope, Stats, cache_context, cached_llm_call, carry


@cached_llm_call
def ask(prompt: str, *, temperature: float = 0) -> str:
    return prompt


@cached_llm_call(ttl=60, scope=lambda: Scope("acme"), key=lambda inputs: inputs.function)
async def count(prompt: str) -> int:
    return len(prompt)


@cached_llm_call
def words(prompt: str) -> Iterator[str]:
    yield prompt


@cached_llm_call()
async def words_later(prompt: str) -> AsyncIterator[str]:
    yield prompt


class Agent:
    @cached_llm_call(ttl=None)
    def ask(self, prompt: str) -> bytes:
        return prompt.encode()

    @classmethod
    @cached_llm_call
    def shared(cls, prompt: str) -> int:
        return len(prompt)

    @staticmethod
    @cached_llm_call
    def static(prompt: str) -> float:
        return len(prompt)


@cache_context(bust=True)
def fresh(prompt: str) -> str:
    return ask(prompt)


async def uses(agent: Agent) -> None:
    assert_type(ask("a", temperature=1), str)
    assert_type(await count("a"), int)
    assert_type(words("a"), Iterator[str])
    assert_type(words_later("a"), AsyncIterator[str])
    assert_type(agent.ask("a"), bytes)
    assert_type(Agent.ask(agent, "a"), bytes)
    assert_type(Agent.shared("a"), int)
    assert_type(agent.shared("a"), int)
    assert_type(Agent.static("a"), float)
    assert_type(agent.static("a"), float)
    assert_type(agent.ask.explain("a"), Explanation)
    assert_type(ask.cache_info(), Stats)
    assert_type(ask.map(["a"]), list[str])
    assert_type(await count.map(["a"]), list[int])
    assert_type(carry(fresh)("a"), str)

    ask(1)  # type: ignore
    ask("a", unknown=1)  # type: ignore
    agent.ask(1)  # type: ignore
    agent.ask.forget()  # type: ignore
    Agent.shared(1)  # type: ignore
    fresh(1)  # type: ignore
    cached_llm_call(ttl="long")  # type: ignore
