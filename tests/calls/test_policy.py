"""What is worth keeping: answers are, and failures are not, however they are handed back."""

import asyncio
import contextlib
import inspect
import itertools
import textwrap
from dataclasses import dataclass

import numpy
import pytest
from openai.types.chat import ChatCompletion

from cachedllm import CacheWarning, cached_llm_call, entries
from tests.streams.sdks import connect
from tests.support.provider import Reply
from tests.support.warned import one_warning


@dataclass
class Result:
    text: str
    response: object


def completion(ending):
    choice = {"index": 0, "finish_reason": ending, "message": {"role": "assistant", "content": "a"}}
    return ChatCompletion(id="1", created=1, model="m", object="chat.completion", choices=[choice])


@pytest.mark.parametrize(("ending", "kept"), [("stop", 1), ("length", 1), ("content_filter", 0)])
@pytest.mark.parametrize(
    "wrap",
    [
        lambda response: response,
        lambda response: response.choices[0],
        lambda response: ("text", response),
        lambda response: Result("text", response),
        lambda response: {"messages": [response.model_dump()]},
    ],
)
def test_a_returned_response_is_judged_where_no_request_was_seen(wrap, ending, kept):
    cached_llm_call(lambda: wrap(completion(ending)))()
    assert len(entries()) == kept


@pytest.mark.parametrize(
    ("reply", "kept"), [(Reply(), 1), (Reply(cut="clean"), 0), (Reply(finish="filter"), 0)]
)
def test_langchains_events(provider, reply, kept):
    @cached_llm_call
    def ask(url):
        return connect("langchain", True, url).astream_events("hi")

    async def read():
        return [event async for event in ask(provider.url)]

    provider.reply = reply
    assert asyncio.run(read()) and len(entries()) == kept


NOT_KEPT = [
    *(None, "", " \n", b"", "Error: 429", "error", "\n[ERROR] down", "**Error**", "⚠️ Error - down"),
    *("Error 429", "Error calling the model: timeout", "Error occurred"),
    *({"error": "down"}, {"error": {"code": 429}}, {"error": True}, {"error": Result("down", 0)}),
    {"error": numpy.ones(2)},
]
KEPT = [
    *(0, False, [], {}, "None", "Errors are human", "error_code is a name", "No error"),
    *("Error handling in Python uses try.", "Error-correcting codes", "Error bars show spread"),
    *({"error": None}, {"error": ""}, {"error": []}, {"errors": 2}, ["Error"], {"choices": 3}),
    *({"object": "chat.completion", "choices": 3}, {"object": "response", "text": "my own"}),
    {"stop_reason": None, "content": "my own dict"},
]


@pytest.mark.parametrize(
    ("value", "kept"), [(it, False) for it in NOT_KEPT] + [(it, True) for it in KEPT]
)
def test_a_plain_value_and_cache_if_in_place_of_the_rule(value, kept):
    assert cached_llm_call(lambda: value, key="default")() is value
    assert len(entries()) == kept
    cached_llm_call(lambda: value, key="opposite", cache_if=lambda result: not kept)()
    assert len(entries()) == 1


def test_what_cache_if_let_in_is_not_served_under_the_default_rule():
    def ask():
        return "Error"

    cached_llm_call(ask, cache_if=bool)()
    assert not cached_llm_call(ask).explain().hit


def model(answer):
    if answer is None:
        raise OSError("rate limit")
    return answer


def define(source, **options):
    """With no source file, as in `python -c`."""
    names = {"model": model, "contextlib": contextlib, "__name__": "app"}
    exec(textwrap.dedent(source), names)
    ask = cached_llm_call(names["ask"], **options)

    async def gather(stream):
        return [chunk async for chunk in stream]

    def call(answer):
        result = ask(answer)
        result = gather(result) if inspect.isasyncgen(result) else result
        result = asyncio.run(result) if inspect.iscoroutine(result) else result
        return list(result) if inspect.isgenerator(result) else result

    return call


def check_that_only_the_answer_is_kept(ask, answer="Paris"):
    with one_warning("except block"):
        assert ask(None) == ask(None)
    assert len(entries()) == 0
    ask(answer)
    assert len(entries()) == 1


FRAMES = {
    "bare": "try:\n  {verb} model(answer)\n except OSError as e:\n  {block}",
    "finally": "try:\n  {verb} model(answer)\n except OSError as e:\n  {block}\n finally:\n  id(0)",
    "with": (
        "with contextlib.nullcontext():\n  try:\n   {verb} model(answer)\n"
        "  except (KeyError, OSError) as e:\n   print(e, end='')\n   {block}"
    ),
    "retries": (
        "for attempt in range(2):\n  try:\n   {verb} model(answer)\n  except KeyError:\n   raise\n"
        "  except OSError as e:\n   if attempt:\n    {block}"
    ),
    "nested": (
        "try:\n  {verb} model(answer)\n except OSError as e:\n  try:\n   model(None)\n"
        "  except OSError:\n   pass\n  {block}"
    ),
    "one line": "try: {verb} model(answer)\n except OSError as e: {block}",
}
FALLBACKS = [
    *("'Sorry'", "-1", "False", "[]", "{}", "('unknown', 0.0)", "['a', 'b', 'c']"),
    "{'label': 'unknown',\n'scores': [0, 0],\n'why': None}",
    *("f'Sorry: {e}'", "'Sorry: ' + str(e)", "'Sorry: %s' % e", "'Sorry: {}'.format(e)"),
    *('f\'{{"failed": "{e}"}}\'', "(\n'Sorry, '\nf'it failed: {e!r}'\n)"),
    *("'Busy' if 'rate' in str(e) else 'Down'", "'Busy' if 'auth' in str(e) else 'Down'"),
]


@pytest.mark.parametrize("fallback", FALLBACKS)
def test_what_an_except_block_returns_is_not_kept(fallback):
    for kind, frame in itertools.product(["def", "async def"], FRAMES.values()):
        body = frame.format(verb="return", block=f"return {fallback}")
        with pytest.warns(CacheWarning, match="except block"):
            define(f"{kind} ask(answer):\n {body}")(None)
    assert len(entries()) == 0


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("verb", ["return", "yield"])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_the_same_function_keeps_its_real_answers(frame, verb, kind):
    body = FRAMES[frame].format(verb=verb, block=f"{verb} f'Sorry: {{e}}'")
    check_that_only_the_answer_is_kept(define(f"{kind} ask(answer):\n {body}"))


@pytest.mark.parametrize(
    "body",
    [
        "try:\n  text = model(answer)\n except OSError:\n  text = 'Sorry'\n return text",
        "try:\n  return model(answer)\n except OSError:\n  pass\n return 'Sorry'",
        "try:\n  yield model(answer)\n except OSError:\n  yield from 'So sorry'.split()",
        "try:\n  yield model(answer)\n except OSError as e:\n  yield str(e)\n finally:\n  yield 0",
    ],
)
def test_other_ways_to_fall_back(body):
    check_that_only_the_answer_is_kept(define(f"def ask(answer):\n {body}"))


@pytest.mark.parametrize(
    ("body", "answer"),
    [
        ("try:\n  return model(answer)\n except OSError:\n  return None", []),
        ("try:\n  return model(answer)\n except OSError:\n  return False", 0),
        ("try:\n  return model(answer)\n except OSError:\n  return {'a': 0}", {"a": 1}),
        ("try:\n  return model(answer)\n except OSError:\n  return 'No'", "Normandy"),
        ("try:\n  return model(answer)\n except OSError:\n  return model('Paris')", None),
        ("try:\n  model(answer)\n except OSError:\n  pass\n return 'Done'", "Paris"),
        ("try:\n  return model(answer)\n except OSError:\n  print('Paris')\n  raise", "Paris"),
        ("with contextlib.nullcontext():\n  model(answer)\n return 'Done'", "Paris"),
        ("try:\n  model(answer)\n except OSError:\n  pass\n yield 'Paris'", None),
    ],
)
def test_an_except_block_does_not_cost_other_answers(body, answer):
    define(f"def ask(answer):\n {body}")(answer)
    assert len(entries()) == 1


def test_cache_if_may_keep_what_an_except_block_returns():
    body = FRAMES["bare"].format(verb="return", block="return 'Sorry'")
    assert define(f"def ask(answer):\n {body}", cache_if=bool)(None) == "Sorry"
    assert len(entries()) == 1


def test_a_result_that_contains_itself_is_still_returned():
    body = "it = []\n it.append(it)\n try:\n  return model(it)\n except OSError:\n  return []"
    with pytest.warns(CacheWarning, match="contains itself"):
        cycle = define(f"def ask(answer):\n {body}")(None)
    assert cycle[0] is cycle
