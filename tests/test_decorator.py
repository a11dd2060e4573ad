"""`cached_llm_call`: what it goes on, its options and its methods."""

import asyncio
import dataclasses
import functools
import inspect
import os
import subprocess
import sys
from datetime import timedelta

import pytest
import tenacity
from fastapi import FastAPI
from fastapi.testclient import TestClient
from freezegun import freeze_time
from langchain_core.tools import tool
from pydantic import BaseModel

import cachedllm
from cachedllm import (
    ConfigError,
    Scope,
    build_key,
    cache_context,
    cached_llm_call,
    entries,
)
from tests.support.warned import one_warning


def counting(**options):
    """A cached function whose every run gives a new answer."""
    calls = []

    @cached_llm_call(**options)
    def ask(prompt="hi"):
        calls.append(prompt)
        return f"answer {len(calls)}"

    return ask


class Agent(BaseModel):
    model: str = "small"

    @cached_llm_call
    def ask(self, prompt):
        return f"{self.model}: {prompt}"

    @cached_llm_call
    async def ask_later(self, prompt):
        return f"{self.model}: {prompt}"

    @cached_llm_call
    @classmethod
    def over(cls, prompt):
        return f"{cls.__name__}: {prompt}"

    @classmethod
    @cached_llm_call
    def under(cls, prompt):
        return f"{cls.__name__}: {prompt}"

    @cached_llm_call
    @staticmethod
    def static_over(prompt):
        return prompt

    @staticmethod
    @cached_llm_call
    def static_under(prompt):
        return prompt

    def __call__(self, prompt):
        return f"{self.model}: {prompt}"


class Other(Agent):
    pass


def test_methods_are_keyed_by_what_they_read_of_their_instance():
    with cache_context() as block:
        answers = [Agent().ask("a"), Agent.ask(Agent(), "a"), Agent(model="big").ask("a")]
        answers += [asyncio.run(Agent(model=model).ask_later("a")) for model in ("x", "x", "y")]
    assert answers == ["small: a", "small: a", "big: a", "x: a", "x: a", "y: a"]
    assert (block.stats.hits, block.stats.misses) == (2, 4)
    assert Agent().ask.cache_key("a") == Agent.ask.cache_key(Agent(), "a")
    assert [Agent(model=m).ask.forget("a") for m in ("big", "big", "small")] == [True, False, True]


@pytest.mark.parametrize("name", ["over", "under"])
def test_class_methods_are_keyed_by_their_class(name):
    with cache_context() as block:
        answers = [getattr(owner, name)("a") for owner in (Agent, Agent(), Other)]
    assert (answers, block.stats.hits) == (["Agent: a", "Agent: a", "Other: a"], 1)
    assert Other.over.explain("a").hit == (name == "over")


@pytest.mark.parametrize("name", ["static_over", "static_under"])
def test_static_methods(name):
    with cache_context() as block:
        assert [getattr(owner, name)("a") for owner in (Agent, Agent())] == ["a", "a"]
    assert block.stats.hits == 1


def complete(model, prompt, temperature=0):
    return f"{model}: {prompt} at {temperature}"


@pytest.mark.parametrize(
    "make",
    [
        lambda model: functools.partial(complete, model),
        lambda model: functools.partial(complete, "m", temperature=model),
        lambda model: Agent(model=model),
        lambda model: Agent(model=model).__call__,
        lambda model: f"{model}: {{}}".format,
    ],
)
def test_existing_callables_are_keyed_by_what_they_hold(make):
    with cache_context() as block:
        answers = [cached_llm_call(make(model))("a") for model in ("x", "x", "y")]
    assert answers == [make(model)("a") for model in ("x", "x", "y")]
    assert block.stats.hits == 1


def test_inspect_sees_the_original():
    def plain(prompt: str, *, n: int = 1) -> str:
        """Doc."""

    async def coroutine(): ...

    def generator():
        yield

    async def async_generator():
        yield

    kinds = inspect.iscoroutinefunction, inspect.isgeneratorfunction, inspect.isasyncgenfunction
    for function in (plain, coroutine, generator, async_generator, Agent().__call__):
        cached = cached_llm_call(function)
        assert inspect.signature(cached) == inspect.signature(function)
        assert (cached.__name__, cached.__doc__) == (function.__name__, function.__doc__)
        assert [kind(cached) for kind in kinds] == [kind(function) for kind in kinds]
    assert str(inspect.signature(Agent().ask)) == "(prompt)"
    assert inspect.iscoroutinefunction(Agent().ask_later)


@pytest.mark.parametrize("cache_outside", [True, False])
def test_it_stacks_with_tenacity(cache_outside):
    calls = []

    def flaky(prompt):
        calls.append(prompt)
        if len(calls) < 3:
            raise ConnectionError
        return "answer"

    retry = tenacity.retry(stop=tenacity.stop_after_attempt(3))
    ask = cached_llm_call(retry(flaky)) if cache_outside else retry(cached_llm_call(flaky))
    assert (ask("a"), ask("a"), len(calls)) == ("answer", "answer", 3)


def test_it_stacks_with_fastapi_and_langchain():
    app, calls = FastAPI(), []

    @app.get("/sync")
    @cached_llm_call
    def plain(n: int):
        calls.append(n)
        return {"n": n}

    @app.get("/async")
    @cached_llm_call
    async def later(n: int):
        calls.append(n)
        return {"n": n}

    @tool
    @cached_llm_call
    def double(n: int) -> int:
        """Doubles."""
        calls.append(n)
        return 2 * n

    for _ in range(2):
        assert TestClient(app).get("/sync?n=1").json() == {"n": 1}
        assert TestClient(app).get("/async?n=2").json() == {"n": 2}
        assert double.invoke({"n": 3}) == 6
    assert (calls, list(double.args), double.description) == ([1, 2, 3], ["n"], "Doubles.")


def test_a_decorator_that_supplies_an_argument_still_caches():
    def with_model(function):
        return functools.wraps(function)(lambda *args: function("big", *args))

    ask = cached_llm_call(with_model(complete))
    assert [ask("a"), ask("a"), ask("b")] == ["big: a at 0", "big: a at 0", "big: b at 0"]
    assert ask.cache_info().hits == 1


@pytest.mark.parametrize("error", [ValueError("x"), StopIteration(1), KeyboardInterrupt()])
def test_the_functions_own_exception_passes_untouched_and_is_not_stored(error):
    @cached_llm_call(ignore=("error",))
    def fail():
        raise error

    for _ in range(2):
        with pytest.raises(type(error)) as raised:
            fail()
        assert (raised.value, error.__context__) == (error, None)
    assert fail.cache_info().misses == 2


def test_wrong_arguments_raise_the_usual_type_error(store_dir):
    async def later(prompt): ...

    for function in (complete, later):
        with pytest.raises(TypeError) as usual:
            function(nonsense=1)
        with pytest.raises(TypeError) as cached:
            cached_llm_call(function)(nonsense=1)
        assert str(cached.value) == str(usual.value)
    assert not store_dir.exists()


@pytest.mark.parametrize(
    "options",
    [
        *({"ttl": ttl} for ttl in (0, -1, float("nan"), float("inf"), "5m", True, timedelta(0))),
        *({"store": store} for store in (5, "", "postgres://user:hunter2@host", "redis://h:x")),
        *({"key": 5}, {"key": " "}, {"bust": "yes"}, {"namespace": ""}, {"version": 1.5}),
        *({"revisions": ["a"]}, {"revisions": {"a": None}}, {"cacheable": "no"}, {"cache_if": 1}),
        *({"ignore": [1]}, {"key_fields": 5}, {"tll": 5}, {"cache_if": asyncio.sleep}),
    ],
    ids=lambda options: next(iter(options)),
)
def test_an_invalid_option_is_refused_at_decoration(options):
    with pytest.raises(ConfigError, match=r"^complete\(\): ") as raised:
        cached_llm_call(**options)(complete)
    assert "hunter2" not in str(raised.value)


def test_an_option_given_by_position_is_explained():
    with pytest.raises(ConfigError, match="Give options by name"):
        cached_llm_call(3600)


@pytest.mark.parametrize("ttl", [0.3, 1.1, timedelta(hours=1), cachedllm.DEFAULT_TTL])
def test_an_entry_expires_exactly_at_its_ttl(ttl):
    ask = counting(ttl=ttl) if ttl != 300 else counting()
    life = ttl if isinstance(ttl, timedelta) else timedelta(seconds=ttl)
    with freeze_time("2027-01-01 00:00:00.007") as clock:
        ask()
        clock.tick(life - timedelta(milliseconds=1))
        assert ask() == "answer 1"
        clock.tick(timedelta(milliseconds=1))
        assert ask() == "answer 2"


def test_the_readers_ttl_alone_decides():
    with freeze_time("2027-01-01") as clock:
        counting(ttl=60)()
        clock.tick(timedelta(hours=9))
        patient, hasty = counting(ttl=None), counting(ttl=10)
        patient()
        clock.tick(timedelta(days=400))
        patient(), hasty()
    assert (patient.cache_info().hits, hasty.cache_info().hits) == (2, 0)


def test_an_entry_from_the_future_is_a_miss():
    ask = counting()
    with freeze_time("2027-01-02"):
        ask()
    with freeze_time("2027-01-01"):
        assert ask() == "answer 2"


def test_bust_rewrites_and_a_failed_bust_keeps_the_old_entry():
    replies = ["old", "new"]
    ask = cached_llm_call(ignore=("replies",))(lambda: replies.pop(0))
    ask()
    with cache_context(bust=True):
        assert ask() == "new"
        with pytest.raises(IndexError):
            ask()
    assert ask() == "new"
    always = counting(bust=True)
    assert [always(), always()] == ["answer 1", "answer 2"]


def test_a_key_replaces_the_arguments_but_not_the_scope_version_or_revisions():
    ask = counting(key="fixed")
    assert ask("a") == ask("b") == ask(iter("unkeyable"))
    keys = {ask.cache_key()}
    for option in ({"version": "2"}, {"revisions": {"kb": "2"}}, {"namespace": "n"}, {"scope": 1}):
        keys.add(counting(key="fixed", **option).cache_key())
    with cache_context(sample=1):
        keys.add(ask.cache_key())
    assert len(keys) == 6


def test_a_key_function_can_change_one_part():
    def folded(inputs):
        return build_key(dataclasses.replace(inputs, fields={"prompt": inputs.prompt.lower()}))

    ask = counting(key=folded)
    assert [ask("Hi"), ask("hI"), ask("ho")] == ["answer 1", "answer 1", "answer 2"]


def test_an_async_function_may_have_an_async_key():
    async def first_word(inputs):
        await asyncio.sleep(0)
        return inputs.prompt.split()[0]

    @cached_llm_call(key=first_word)
    async def ask(prompt):
        return prompt

    async def main():
        return [await ask("a b"), await ask("a c"), ask.explain("a d").hit, ask.explain("b").hit]

    assert asyncio.run(main()) == ["a b", "a b", True, False]


@pytest.mark.parametrize("key", [lambda inputs: 1 / 0, lambda inputs: 5, asyncio.sleep])
def test_a_broken_key_function_gives_way_to_the_derived_key(key):
    ask = counting(key=key)
    with one_warning("derived key"):
        assert [ask("a"), ask("a"), ask("b")] == ["answer 1", "answer 1", "answer 2"]


def test_cacheable_can_depend_on_the_call():
    ask = counting(cacheable=lambda inputs: inputs.prompt != "send it")
    assert [ask("a"), ask("a"), ask("send it"), ask("send it")] == [
        f"answer {n}" for n in (1, 1, 2, 3)
    ]
    assert (ask.cache_info().bypassed, len(entries())) == (2, 1)


def test_cache_if_judges_what_is_written_and_what_is_read():
    assert counting()() == "answer 1"
    strict = counting(cache_if=lambda answer: answer >= "answer 2")
    assert [strict(), strict(), strict()] == ["answer 1", "answer 2", "answer 2"]


def test_a_version_stands_in_for_the_code():
    def edition(body, version):
        names = {"__name__": "cell", "SYSTEM": "a"}
        exec(f"def ask(prompt): return {body}", names)
        return cached_llm_call(version=version)(names["ask"]).cache_key("hi")

    assert edition("prompt", "1") == edition("prompt + '!'", "1") != edition("prompt", "2")
    assert edition("prompt + SYSTEM", "1") != edition("prompt", "1")


def test_cache_clear_removes_only_this_codes_entries_in_this_scope():
    def notebook(body):
        names = {"__name__": "__main__"}
        exec(f"def ask(prompt): return {body}", names)
        return cached_llm_call(names["ask"])

    mine, theirs = notebook("prompt"), notebook("prompt * 2")
    for scope in (None, "acme", Scope("acme", "alice")):
        with cache_context(scope=scope):
            mine("a"), mine("b"), theirs("a")
    with cache_context(scope="acme"):
        assert mine.cache_clear() == 2
    assert (mine.cache_clear(), mine.cache_clear(), len(entries())) == (4, 0, 3)


def test_a_script_goes_by_its_file_name_however_it_was_started(tmp_path):
    source = "from cachedllm import *\nask = cached_llm_call(lambda: 'a')\nask()\n"
    (tmp_path / "job.py").write_text(source)
    for start in (["job.py"], ["-m", "job"], [tmp_path / "job.py"], ["-c", "import job"]):
        subprocess.run([sys.executable, *start], cwd=tmp_path, check=True)
    assert [entry.namespace for entry in entries()] == ["job"]


def test_an_unusable_directory_never_loses_the_answer(tmp_path):
    (tmp_path / "file").write_text("")
    ask = counting(store=tmp_path / "file" / "store")
    with one_warning("Not a directory"):
        assert [ask(), ask()] == ["answer 1", "answer 2"]
    assert ask.cache_info().errors == 2


def test_importing_and_decorating_write_nothing_and_load_no_sdk(python, tmp_path):
    script = """
        import sys
        from cachedllm import *
        cached_llm_call(lambda: 1).cache_key()
        print(sorted({"openai", "pydantic", "numpy", "pandas", "tqdm", "redis"} & set(sys.modules)))
    """
    assert python(script) == "[]"
    assert os.listdir(tmp_path) == ["script.py"]
