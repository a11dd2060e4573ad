"""What hits saved, `on_call`, and how a notebook shows it all."""

import sys
import time
from datetime import timedelta

import pytest
from freezegun import freeze_time
from genai_prices import Usage, calc_price
from openai.types.chat import ChatCompletion

from cachedllm import Scope, cache_context, cached_llm_call, configure, entries
from tests.support.provider import Reply
from tests.support.warned import one_warning

PROMPT = "x" * 40
MESSAGES = [{"role": "user", "content": PROMPT}]
TOKENS_IN, TOKENS_OUT = 18, 6  # as the provider counts PROMPT and the reply below


def openai_chat(url, stream):
    from openai import OpenAI

    create = OpenAI(base_url=f"{url}/v1", api_key="k").chat.completions.create
    options = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    return lambda: create(model="gpt-4o", messages=MESSAGES, **options)


def openai_responses(url, stream):
    from openai import OpenAI

    client = OpenAI(base_url=f"{url}/v1", api_key="k")
    return lambda: client.responses.create(model="gpt-4o", input=PROMPT, stream=stream)


def anthropic(url, stream):
    from anthropic import Anthropic

    create = Anthropic(base_url=url, api_key="k").messages.create
    return lambda: create(model="claude-haiku-4-5", max_tokens=9, messages=MESSAGES, stream=stream)


def gemini(url, stream):
    from google.genai import Client

    client = Client(api_key="k", http_options={"base_url": url})
    if stream:
        return lambda: client.models.generate_content_stream(
            model="gemini-2.5-pro", contents=PROMPT
        )
    return lambda: client.models.generate_content(model="gemini-2.5-pro", contents=PROMPT)


def langchain(url, stream):
    from langchain_openai import ChatOpenAI

    llm = ChatOpenAI(model="gpt-4o", base_url=f"{url}/v1", api_key="k", stream_usage=True)
    return lambda: llm.stream(PROMPT) if stream else llm.invoke(PROMPT)


def price(model, **tokens):
    return float(calc_price(Usage(**tokens), model).total_price)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "stream"])
@pytest.mark.parametrize(
    ("sdk", "model"),
    [
        (openai_chat, "gpt-4o"),
        (openai_responses, "gpt-4o"),
        (anthropic, "claude-haiku-4-5"),
        (gemini, "gemini-2.5-pro"),
        (langchain, "gpt-4o"),
    ],
)
def test_hits_save_the_tokens_and_dollars_of_the_first_call(provider, sdk, model, stream):
    provider.reply = Reply(text="y" * 20)
    ask = cached_llm_call(sdk(provider.url, stream))
    for _ in range(3):
        list(ask()) if stream else ask()
    stats = ask.cache_info()
    assert (stats.hits, stats.misses, stats.tokens_saved) == (2, 1, 2 * (TOKENS_IN + TOKENS_OUT))
    each = price(model, input_tokens=TOKENS_IN, output_tokens=TOKENS_OUT)
    assert stats.cost_saved == pytest.approx(2 * each)


@pytest.fixture
def complete():
    @cached_llm_call
    def complete(model, tokens=1000, cached=0):
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
        return ChatCompletion.construct(
            model=model,
            choices=[{"index": 0, "message": {"content": "Yes"}, "finish_reason": "stop"}],
            usage=usage | {"prompt_tokens_details": {"cached_tokens": cached}},
        )

    return complete


def test_each_hit_is_priced_at_its_own_tier_and_discount(complete):
    requests = [(199_999, 0), (200_000, 150_001), (200_001, 0), (7, 0), (10, 3)]
    for request in requests * 2:
        complete("gemini-2.5-pro", *request)
    prices = [
        price("gemini-2.5-pro", input_tokens=tokens, cache_read_tokens=cached, output_tokens=10)
        for tokens, cached in requests
    ]
    assert complete.cache_info().cost_saved == pytest.approx(sum(prices))


@pytest.mark.parametrize("model", ["our-own-model", ""])
def test_no_price_is_guessed(complete, model):
    complete(model), complete(model)
    assert (complete.cache_info().tokens_saved, complete.cache_info().cost_saved) == (1010, None)
    complete("gpt-4o"), complete("gpt-4o")
    known = price("gpt-4o", input_tokens=1000, output_tokens=10)
    assert complete.cache_info().cost_saved == pytest.approx(known)


def test_without_the_extra_there_are_tokens_and_no_cost(complete, monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    complete("gpt-4o"), complete("gpt-4o")
    assert repr(complete.cache_info()).endswith("tokens_saved=1010, cost_saved=None)")


def test_prices_are_loaded_only_when_someone_asks(python):
    printed = python("""
        import sys
        from cachedllm import cached_llm_call

        usage = {"prompt_tokens": 5, "completion_tokens": 5}
        body = {"object": "chat.completion", "model": "gpt-4o", "usage": usage}
        ask = cached_llm_call(lambda: body | {"choices": [{"message": {"content": "Yes"}}]})
        ask(), ask()
        print(ask.cache_info().tokens_saved, "genai_prices" in sys.modules)
        print(ask.cache_info().cost_saved > 0)
    """)
    assert printed.split() == ["10", "False", "True"]


def test_an_outer_hit_saves_what_the_calls_inside_it_used(complete):
    @cached_llm_call
    def compare():
        return [complete(model).choices[0].message.content for model in ("gpt-4o", "gpt-5")]

    complete("gpt-4o"), compare()
    with cache_context() as block:
        compare()
    assert block.stats.tokens_saved == 2020


def test_seconds_saved_are_those_of_the_first_call_and_a_snapshot_stays_as_it_was():
    ask = cached_llm_call(lambda: time.sleep(0.05) or "Yes")
    ask()
    before = ask.cache_info()
    ask(), ask()
    [entry] = entries()
    assert ask.cache_info().seconds_saved == 2 * entry.seconds >= 0.1
    assert (before.hits, before.seconds_saved) == (0, 0)


def test_on_call_hears_of_every_call():
    heard = []
    configure(on_call=heard.append)
    ask = cached_llm_call(lambda prompt: prompt, namespace="app", scope="acme")
    with freeze_time() as clock:
        ask("secret")
        clock.tick(timedelta(seconds=7))
        ask.map(["secret"], progress=False)
        ask.explain("secret")
        for options in ({"bust": True}, {"mode": "off"}):
            with cache_context(**options):
                ask("secret")
    assert [(info.status, info.age) for info in heard] == [
        ("miss", None),
        ("hit", 7),
        ("bust", None),
        ("bypass", None),
    ]
    assert {info.key for info in heard[:3]} == {ask.cache_key("secret")}
    assert {(info.namespace, info.scope) for info in heard} == {("app", Scope("acme"))}
    assert "secret" not in repr(heard)


def test_a_failing_on_call_costs_no_answer():
    configure(on_call=lambda info: 1 / 0)
    ask = cached_llm_call(lambda prompt: prompt)
    with one_warning("on_call"):
        assert [ask("a"), ask("a")] == ["a", "a"]
    assert ask.cache_info().hits == 1


def test_stats_show_as_a_table_in_which_a_small_cost_is_not_zero(complete):
    assert ">unknown<" in complete.cache_info()._repr_html_()
    complete("gpt-4o-mini", 100), complete("gpt-4o-mini", 100)
    html = complete.cache_info()._repr_html_()
    assert ">110<" in html and ">$0.000021<" in html


def test_stored_text_stays_text_in_a_notebook(complete):
    configure(keep_inputs=True)
    with cache_context(scope="<i>acme"):
        complete("<script>\x1b[2J")
        views = entries(), complete.explain("<script>")
    for view in views:
        html = view._repr_html_()
        assert "&lt;script&gt;\\x1b[2J" in html
        assert not any(raw in html for raw in ("<script", "<i>", "\x1b"))
        assert "\x1b" not in repr(view)
