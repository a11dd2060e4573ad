"""`f.map`: order, the bound on calls in flight, failures, the bar, and interruption."""

import asyncio
import inspect
import os
import signal
import subprocess
import sys
import threading
import time
from datetime import timedelta

import numpy
import pandas
import pytest
from freezegun import freeze_time
from jupyter_client.manager import run_kernel

from cachedllm import ConfigError, KeyFieldError, ReplayMissError, cache_context, cached_llm_call
from cachedllm.stores import DiskStore
from tests.support.provider import Reply


@pytest.fixture
def calls():
    return []


@pytest.fixture(params=["sync", "async"])
def ask(request, calls):
    """Takes a moment for the prompt "slow", and fails for "bad"."""

    def reply(prompt, suffix):
        if prompt == "bad":
            raise RuntimeError("rate limit")
        return f"{prompt}{suffix}"

    def ask(prompt, suffix="!"):
        calls.append(prompt)
        time.sleep(0.2 * (prompt == "slow"))
        return reply(prompt, suffix)

    async def ask_later(prompt, suffix="!"):
        calls.append(prompt)
        await asyncio.sleep(0.2 * (prompt == "slow"))
        return reply(prompt, suffix)

    return cached_llm_call(ask if request.param == "sync" else ask_later)


def mapped(function, inputs, **options):
    results = function.map(inputs, **options)
    return asyncio.run(results) if inspect.isawaitable(results) else results


@pytest.mark.parametrize(
    "kind",
    [
        list,
        numpy.array,
        dict.fromkeys,
        pytest.param(lambda rows: (row for row in rows), id="generator"),
        pytest.param(lambda rows: pandas.Series(rows, ["columns", "shape", "x"]), id="column"),
    ],
)
def test_any_iterable_gives_results_in_order(ask, kind):
    assert mapped(ask, kind(["slow", "b", "c"]), suffix="?") == ["slow?", "b?", "c?"]
    assert mapped(ask, []) == []


def test_only_new_rows_are_paid_for_and_each_once(ask, calls):
    mapped(ask, ["a", "b"])
    assert mapped(ask, ["b", "slow", "slow", "a"]) == ["b!", "slow!", "slow!", "a!"]
    assert sorted(calls) == ["a", "b", "slow"]


def test_a_method_shares_its_entries_with_plain_calls():
    class Agent:
        name = "Ada"

        @cached_llm_call
        def ask(self, prompt):
            return f"{self.name}: {prompt}"

    assert Agent().ask.map(["a", "b"]) == [Agent().ask("a"), Agent().ask("b")]
    assert Agent.ask.cache_info().hits == 2


@pytest.mark.parametrize("is_async", [False, True])
def test_as_many_rows_are_in_flight_as_asked_and_no_more_are_read(is_async):
    barrier, ended, ahead = (asyncio if is_async else threading).Barrier(3), [], []

    def ask(row):
        barrier.wait(30)
        ended.append(row)
        return row

    async def ask_later(row):
        await asyncio.wait_for(barrier.wait(), 30)
        ended.append(row)
        return row

    def rows():
        for row in range(12):
            ahead.append(row + 1 - len(ended))
            yield row

    function = cached_llm_call(ask_later if is_async else ask, ignore=("barrier",))
    assert mapped(function, rows(), concurrency=3) == list(range(12))
    assert max(ahead) == 3


def test_one_at_a_time_stays_in_the_callers_thread():
    where = cached_llm_call(lambda row: threading.current_thread().name)
    assert where.map([1], concurrency=1) == [threading.current_thread().name]


def test_a_failure_starts_no_more_calls_and_those_in_flight_are_stored(ask, calls):
    with pytest.raises(RuntimeError, match="rate limit"):
        mapped(ask, ["slow", "bad", *range(500)], concurrency=2)
    assert ask.explain("slow").hit
    assert len(calls) < 500


def test_calls_in_flight_are_stored_when_the_inputs_fail(ask):
    def rows():
        yield "slow"
        raise OSError("the file ended")

    with pytest.raises(OSError, match="the file ended"):
        mapped(ask, rows(), return_exceptions=True)
    assert ask.explain("slow").hit


@pytest.mark.parametrize("concurrency", [1, 8])
def test_exceptions_can_take_their_rows_places(ask, concurrency, capsys):
    rows = ["a", "bad", float("nan"), "b"]
    results = mapped(ask, rows, return_exceptions=True, concurrency=concurrency)
    assert list(map(type, results)) == [str, RuntimeError, KeyFieldError, str]
    assert "hits=0, calls=2, failed=2" in capsys.readouterr().err


def test_the_block_reaches_every_row(ask, calls):
    with cache_context(scope="acme") as block:
        mapped(ask, ["a", "b"])
        with cache_context(bust=True):
            mapped(ask, ["a"])
        with cache_context(sample="auto"):
            mapped(ask, ["b"] * 3)
    assert (block.stats.hits, block.stats.misses) == (1, 5)
    with cache_context(mode="replay"), pytest.raises(ReplayMissError):
        mapped(ask, ["a"])


def test_an_async_map_keeps_the_block_that_it_was_called_in():
    @cached_llm_call
    async def ask(prompt):
        return prompt

    with cache_context(scope="acme"):
        results = ask.map(["a"])
    asyncio.run(results)
    assert not ask.explain("a").hit
    with cache_context(scope="acme"):
        assert ask.explain("a").hit


def test_the_bar_counts_hits_calls_and_what_had_only_expired(ask, capsys):
    with freeze_time() as clock:
        mapped(ask, ["old"], progress=False)
        clock.tick(timedelta(hours=1))
        mapped(ask, ["fresh"], progress=False)
        assert capsys.readouterr() == ("", "")
        mapped(ask, ["old", "fresh", "new"])
    out, err = capsys.readouterr()
    assert out == ""
    assert "3/3" in err and "hits=1, calls=2, expired=1" in err


@pytest.mark.parametrize(
    ("inputs", "concurrency"),
    [("one prompt", 8), (pandas.DataFrame({"prompt": ["a"]}), 8), (["a"], 0), (["a"], 2.5)],
)
def test_a_mistaken_argument_is_refused_before_any_call(ask, calls, inputs, concurrency):
    with pytest.raises(ConfigError, match=r"ask\w*\.map\(\)"):
        ask.map(inputs, concurrency=concurrency)
    assert calls == []


SYNC = """
import json, urllib.request
from cachedllm import cached_llm_call

@cached_llm_call
def ask(row):
    body = json.dumps({"messages": [{"content": str(row)}]}).encode()
    with urllib.request.urlopen(URL, body) as response:
        return json.load(response)["id"]
"""
ASYNC = """
import asyncio, json
from cachedllm import cached_llm_call

@cached_llm_call
async def ask(row):
    import httpx
    async with httpx.AsyncClient(timeout=None, verify=False) as client:
        return (await client.post(URL, json={"messages": [{"content": str(row)}]})).json()["id"]
"""
MAP = "ask.map(range(20), concurrency=3)"


@pytest.fixture
def stalling(provider):
    """The start of a program whose model answers five requests, and then hangs for three."""
    provider.queue(*[Reply()] * 5, *[Reply(delay=600)] * 3)
    return f"URL = '{provider.url}/v1/chat/completions'"


def wait_for_the_stall(provider):
    deadline = time.monotonic() + 90
    while provider.count < 8:
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    "source", [SYNC + MAP, f"{ASYNC}asyncio.run({MAP})"], ids=["sync", "async"]
)
def test_ctrl_c_keeps_what_finished_and_a_rerun_pays_for_the_rest(
    source, stalling, provider, store_dir
):
    handler = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    command = [sys.executable, "-c", f"{handler}\n{stalling}\n{source}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for_the_stall(provider)
            process.send_signal(signal.SIGINT)
            shown = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    assert "5/20" in shown and "KeyboardInterrupt" in shown
    assert list(DiskStore(store_dir).scan("lease:")) == []  # which the rerun would wait for
    subprocess.run(command, check=True, capture_output=True, timeout=90)
    assert provider.count == 8 + 15


@pytest.mark.parametrize(("source", "cell"), [(SYNC, MAP), (ASYNC, f"await {MAP}")], ids=["s", "a"])
def test_a_notebook_shows_a_bar_and_survives_an_interrupt(
    source, cell, stalling, provider, tmp_path
):
    with run_kernel(env=os.environ | {"IPYTHONDIR": str(tmp_path)}, cwd=tmp_path) as kernel:

        def run(code):
            messages = []
            kernel.execute_interactive(code, timeout=90, output_hook=messages.append)
            return str([message["content"] for message in messages])

        run(stalling + source)
        kernel.execute(cell, stop_on_error=False)
        wait_for_the_stall(provider)
        kernel.parent.interrupt_kernel()
        assert kernel.get_shell_msg(timeout=30)["content"]["status"] == "error"
        assert "stored=5" in run("print(f'stored={sum(ask.explain(n).hit for n in range(20))}')")
        shown = run(cell.replace("range(20)", "range(10, 20)"))
    assert "application/vnd.jupyter.widget-view+json" in shown
    assert "calls=10" in shown
