"""A call that touches the outside runs every time. What is done on its behalf does not count."""

import asyncio
import importlib
import logging
import logging.handlers
import multiprocessing.pool
import os
import platform
import socket
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from openai import HttpxBinaryResponseContent

from cachedllm import cache_context, cached_llm_call
from tests.effects.conftest import installed
from tests.support.servers import redis_server


@pytest.fixture(autouse=True)
def hidden_file(folder):
    Path(".env").write_text("TONE=dry")


@pytest.fixture
def ask(openai_client):
    """The action is ignored, so only what it does at run time can raise a doubt."""

    @cached_llm_call(ignore=("action",))
    def ask(action):
        action()
        return openai_client.responses.create(model="m", input="q").output_text

    return ask


def runs_again(function, *args):
    first = function(*args)
    with cache_context() as block:
        assert function(*args) == first
    assert block.last.status == "hit"
    return block.last.ran


def start_thread():
    thread = threading.Thread(target=int)
    thread.start()
    thread.join()


def save_by_renaming():
    Path("draft").write_text("a")
    os.replace("draft", "final")


def write_in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(Path("pooled.txt").write_text, "a").result()


async def run_a_program():
    process = await asyncio.create_subprocess_exec(sys.executable, "-Sc", "")
    await process.wait()


TOUCHES = [
    ("opens a SQLite database", lambda: sqlite3.connect(":memory:").close()),
    ("starts a subprocess", lambda: subprocess.run([sys.executable, "-Sc", ""], check=True)),
    ("starts a subprocess", lambda: os.system("exit 0")),
    ("starts a subprocess", lambda: asyncio.run(run_a_program())),
    ("starts a thread", start_thread),
    ("writes speech.mp3", lambda: Path("speech.mp3").write_bytes(b"a")),
    ("writes .history", lambda: Path(".history").write_text("a")),
    ("writes draft", save_by_renaming),
    ("writes pooled.txt", write_in_a_pool),
    ("makes out", lambda: Path("out").mkdir(exist_ok=True)),
    ("deletes old.txt", lambda: Path("old.txt").unlink(missing_ok=True)),
    ("reads .env", lambda: Path(".env").read_text()),
]


@pytest.mark.parametrize(("doubt", "action"), TOUCHES, ids=[doubt for doubt, _ in TOUCHES])
def test_a_touch_is_repeated_and_the_model_is_not_asked_again(doubt, action, ask, provider):
    assert runs_again(ask, action)
    assert provider.count == 1
    assert f"because it {doubt}" in str(ask.explain(action))


def test_a_librarys_raw_socket_counts(ask, provider):
    driver = installed(
        "db_driver", "import socket\ndef ping(at): socket.create_connection(at).close()"
    )
    url = urlsplit(provider.url)

    def action():
        driver.ping((url.hostname, url.port))

    assert runs_again(ask, action)
    assert "because it opens a socket" in str(ask.explain(action))


def test_a_file_that_an_sdk_writes_for_the_function_counts(openai_client):
    @cached_llm_call
    def save(text):
        reply = openai_client.post(
            "/responses", body={"input": text}, cast_to=HttpxBinaryResponseContent
        )
        reply.write_to_file("reply.json")
        return "reply.json"

    save("Hello")
    Path("reply.json").unlink()
    assert Path(save("Hello")).exists()


def test_a_touch_in_an_inner_call_is_the_outer_calls_too(ask):
    inner = cached_llm_call(key="fixed")(lambda: Path("log.txt").write_text("a"))
    ask(inner)
    assert "because it writes log.txt" in str(ask.explain(inner))


class FileLog(logging.Handler):
    def emit(self, record):
        Path("own.log").write_text(record.getMessage())


def log_to_files():
    logger = logging.Logger("files")
    with closing(logging.handlers.RotatingFileHandler("a.log", maxBytes=9, backupCount=1)) as file:
        logger.handlers = [file, FileLog()]
        for _ in range(3):
            logger.error("asking the model")


def import_a_busy_library():
    sys.modules.pop("busy", None)
    importlib.import_module("busy")


def use_pools():
    with ThreadPoolExecutor(2) as pool, multiprocessing.pool.ThreadPool(1) as other:
        return list(pool.map(abs, [1, 2])), other.map(abs, [1])


def write_to_nowhere():
    with open(os.devnull, "w") as nowhere:
        nowhere.write("a")


HOUSEKEEPING = {
    "logging": log_to_files,
    "import": import_a_busy_library,
    "pools": use_pools,
    "asyncio.run": lambda: asyncio.run(asyncio.to_thread(int)),
    "socket pair": lambda: [end.close() for end in socket.socketpair()],
    "platform": lambda: platform.architecture(),
    "null device": write_to_nowhere,
    "an inner call's store": lambda: cached_llm_call(store="inner")(lambda: "answer")(),
}


@pytest.mark.parametrize("name", HOUSEKEEPING)
def test_housekeeping_is_no_reason_to_run_again(name, ask, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    installed("busy", "import threading\nthreading.Thread().start()\nopen('busy.txt', 'w').close()")
    Path("site-packages", "busy.py").write_text(Path("site-packages", "busy.py").read_text() + "\n")
    assert not runs_again(ask, HOUSEKEEPING[name])


FIRST_CALLS = """
    import asyncio, platform, plistlib, sys
    import anthropic, boto3, cohere, groq, ollama, openai
    from google import genai
    from langchain_openai import ChatOpenAI
    from mistralai.client import Mistral
    from cachedllm import cache_context, cached_llm_call, entries

    URL = sys.argv[1]
    CHAT = {"model": "m", "messages": [{"role": "user", "content": "q"}]}
    AWS = {"aws_access_key_id": "k", "aws_secret_access_key": "k", "endpoint_url": URL}
    GEMINI = {"api_key": "k", "http_options": {"base_url": URL}}
    CALLS = [
        "openai.OpenAI(base_url=URL, api_key='k').chat.completions.create(**CHAT)",
        "openai.AsyncOpenAI(base_url=URL, api_key='k').chat.completions.create(**CHAT)",
        "anthropic.Anthropic(base_url=URL, api_key='k').messages.create(**CHAT, max_tokens=9)",
        "anthropic.AsyncAnthropic(base_url=URL, api_key='k').messages.create(**CHAT, max_tokens=9)",
        "groq.Groq(base_url=URL, api_key='k').chat.completions.create(**CHAT)",
        "ollama.Client(URL).chat(**CHAT)",
        "cohere.ClientV2('k', base_url=URL).chat(**CHAT)",
        "(kept := Mistral('k', server_url=URL)).chat.complete(**CHAT)",
        "(kept := genai.Client(**GEMINI)).models.generate_content(model='m', contents='q')",
        "(kept := genai.Client(**GEMINI)).aio.models.generate_content(model='m', contents='q')",
        "boto3.client('bedrock-runtime', 'eu-west-1', **AWS).converse(modelId='m', messages=[])",
        "ChatOpenAI(base_url=URL, api_key='k').invoke('q')",
        "ChatOpenAI(base_url=URL, api_key='k').ainvoke('q')",
    ]

    @cached_llm_call(ignore=("send",))
    async def ask(call, send):
        reply = send()
        if asyncio.iscoroutine(reply):
            await reply
        return "answered"

    async def main():
        for call in CALLS:
            await ask(call, lambda: eval(call, globals()))
            if not ask.explain(call, None).hit:
                print(call, ask.explain(call, None))

    asyncio.run(main())
"""


def test_the_very_first_call_through_each_sdk_is_stored_whole(python, provider):
    assert python(FIRST_CALLS, provider.url) == ""
    assert provider.count == FIRST_CALLS.count('",\n')


def test_the_hook_is_not_installed_until_a_call_needs_it(python):
    script = """
        import sys
        from cachedllm import cached_llm_call

        added = []
        sys.addaudithook(lambda event, _: event == "sys.addaudithook" and added.append(event))
        cached_llm_call(key="fixed")(lambda: "answer")()
        before = len(added)
        cached_llm_call(lambda: "answer")()
        print(before, len(added))
    """
    assert [python(script), python(script)] == ["0 1", "0 0"]  # the second process only hits


def test_a_thread_counts_when_sentry_has_wrapped_its_start(python, provider):
    script = """
        import sys, threading, urllib.request
        import sentry_sdk
        from sentry_sdk.integrations.threading import ThreadingIntegration
        from cachedllm import cached_llm_call

        cached_llm_call(lambda: "a miss, so that Sentry's patch goes over ours")()
        sentry_sdk.init(default_integrations=False, integrations=[ThreadingIntegration()])

        @cached_llm_call
        def ask(url):
            threading.Thread().start()
            with urllib.request.urlopen(url, b'{"model": "m", "input": "q"}') as reply:
                return reply.read()

        ask(sys.argv[1])
        print(ask.explain(sys.argv[1]))
    """
    assert "because it starts a thread" in python(script, f"{provider.url}/v1/responses")


def test_an_inner_calls_redis_connection_is_no_reason_to_run_again(ask, tmp_path):
    with redis_server(tmp_path) as server:
        inner = cached_llm_call(store=server.url)(lambda: "answer")
        assert not runs_again(ask, inner)
