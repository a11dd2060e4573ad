"""Each real SDK under a bare decorator: what is free, and what is never served."""

import asyncio
import contextlib
import functools
import inspect
import itertools
import textwrap

import pytest

from cachedllm import configure
from tests.providers.table import WAYS
from tests.streams.sdks import resolved
from tests.support.provider import Reply

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(?!cachedllm|tests|app)")
every_way = pytest.mark.parametrize("way", WAYS, ids=str)

# What a user might do with an answer. `{text}` asks the model, and joins a stream's pieces.
BODIES = {
    "plain": "return {text}",
    "wrapped": "return dict(question=prompt, answer={text})",
    "replaced": """
        label = 'unknown'
        with contextlib.suppress(Exception):
            label = {text} or label
        return label
    """,
}
STREAM_BODIES = {
    "returns": "return {call}",
    "yields": """
        {is_async} for chunk in {call}:
            yield ({piece}) or ''
    """,
}


def source(way, **bodies):
    """A module with a global client and a cached function for each body."""
    parts = {"text": way.text(), "call": way.call(), "piece": way.row.piece}
    lines = [way.setup()]
    for name, body in bodies.items():
        body = textwrap.dedent(body).replace("{is_async} ", "async " * way.is_async).format(**parts)
        head = f"@cached_llm_call\n{'async ' * way.is_async}def {name}(prompt):"
        lines += [head, textwrap.indent(body, "    ")]
    return "\n".join(lines)


async def listed(stream):
    return [chunk async for chunk in stream]


def load(path, text):
    """The globals of a module that is written to a file, and not left in `sys.modules`."""
    path.write_text(text)
    exec(compile(text, path, "exec"), names := {"__name__": path.stem, "__file__": str(path)})
    return names


@pytest.fixture(scope="module")
def runner():
    """One event loop, since an async client belongs to the loop that first uses it."""
    with asyncio.Runner() as running:
        yield running


@pytest.fixture(scope="module")
def app(shared_provider, tmp_path_factory, runner):
    """Gives a way's cached functions by name, each as a function that runs it to its end."""

    def run(function, piece, prompt):
        result = function(prompt)
        if inspect.isawaitable(result):
            result = runner.run(resolved(result))
        if hasattr(result, "__aiter__"):
            result = runner.run(listed(result))
        if isinstance(result, str | dict | None):
            return result
        return "".join(chunk if isinstance(chunk, str) else piece(chunk) or "" for chunk in result)

    @functools.cache
    def app(way):
        bodies = BODIES | (STREAM_BODIES if way.streams else {})
        names = load(tmp_path_factory.mktemp("app") / "app.py", source(way, **bodies))
        piece = eval(f"lambda chunk: {way.row.piece}")
        return {name: functools.partial(run, names[name], piece) for name in bodies}

    return app


def always_runs(way, body):
    """LiteLLM may keep state that cannot be seen, and boto3's stream object cannot be stored."""
    return way.name.startswith("litellm") or (way.name, body) == ("bedrock", "returns")


@every_way
def test_a_repeat_is_a_hit_that_saves_the_tokens_of_the_first_call(way, app, provider):
    provider.reply = Reply("y" * 20)
    names = ["plain", *STREAM_BODIES] if way.streams else ["plain"]
    for name in names:
        ask, calls = app(way)[name], []
        configure(on_call=calls.append)
        saved = ask.args[0].cache_info().tokens_saved
        assert ask("x" * 40) == ask("x" * 40), name
        assert [(call.status, call.requests) for call in calls] == [("miss", 1), ("hit", 0)], name
        assert ask.args[0].cache_info().tokens_saved - saved == 18 + 6, name
        assert calls[1].ran == always_runs(way, name), name
    assert provider.count == len(names)


FAULTS = {
    "refused": Reply("Bad", finish="refusal"),
    "filtered": Reply("Bad", finish="filter"),
    "failed": Reply("Bad", finish="failed"),
    "empty": Reply(""),
    "unavailable": Reply(status=503),
    "dropped": Reply("Bad", cut="drop"),
}
STREAM_FAULTS = {"cut": Reply("Bad", cut="clean"), "interrupted": Reply("Bad", cut="error")}


@every_way
def test_a_bad_answer_is_never_served_and_the_good_one_after_it_is(way, app, provider):
    """The functions take the faults in turn, and each way starts with a different function."""
    faults = FAULTS | STREAM_FAULTS if way.streams else FAULTS
    functions = itertools.islice(itertools.cycle(app(way).items()), WAYS.index(way), None)
    for (fault, reply), (name, ask) in zip(faults.items(), functions, strict=False):
        provider.reply = reply
        with contextlib.suppress(Exception):
            ask(fault)
        provider.reply, before = Reply("Good"), provider.count
        answers = ask(fault), ask(fault)
        assert "Good" in str(answers[0]) and answers[1] == answers[0], (fault, name)
        assert provider.count == before + 1, (fault, name)


RUN_ALL = """
import asyncio, importlib, inspect, sys

async def main():
    for name in sys.argv[1:]:
        answer = importlib.import_module(name).ask("hi")
        print(await answer if inspect.isawaitable(answer) else answer)

asyncio.run(main())
"""


def test_after_an_edit_to_only_the_parsing_a_new_process_makes_no_request(
    provider, python, tmp_path, runner
):
    modules = {f"app{number}": way for number, way in enumerate(WAYS)}
    first = []
    for name, way in modules.items():
        ask = load(tmp_path / f"{name}.py", source(way, ask="return {text}"))["ask"]
        first.append(runner.run(resolved(ask("hi"))))
        (tmp_path / f"{name}.py").write_text(source(way, ask="return {text}.upper()"))
    printed = python(RUN_ALL, *modules).splitlines()
    assert [line for line in printed if "ANSWER" in line] == [answer.upper() for answer in first]
    assert provider.count == len(WAYS)
