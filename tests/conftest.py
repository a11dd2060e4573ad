"""Every test gets a store of its own and clean settings, and fails on an unexpected warning."""

import asyncio
import compileall
import os
import signal
import subprocess
import sys
import textwrap
import warnings
from pathlib import Path

import freezegun
import pytest

from cachedllm import CacheWarning
from cachedllm import _config as config
from tests.support.provider import Provider

ROOT = Path(__file__).parent.parent

compileall.compile_dir(ROOT / "cachedllm", quiet=1)  # once, and not in each of the subprocesses

# A run in the background ignores Ctrl-C, and so would the processes that some tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No library may look for a network: each client is pointed at the loopback provider.
os.environ.update(
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    AWS_EC2_METADATA_DISABLED="true",
)
# freezegun looks through every loaded module, which would set off the SDKs' lazy imports.
freezegun.configure(
    default_ignore_list=[
        *("_pytest.terminal.", "_pytest.runner.", "_pytest.timing."),
        *("transformers", "torch", "huggingface_hub"),
        *("anthropic", "botocore", "cohere", "google", "langchain", "litellm", "mistralai"),
        *("numpy", "openai", "pandas"),
    ]
)


@pytest.fixture(autouse=True)
def store_dir(tmp_path, monkeypatch):
    """The default store, for this process and those that it starts."""
    for name in [name for name in os.environ if name.startswith("CACHEDLLM_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("CACHEDLLM_STORE", str(tmp_path / "store"))
    yield tmp_path / "store"
    config._configured.clear()
    config.update({})


@pytest.fixture(autouse=True)
def no_unexpected_warnings():
    """Expect one with `pytest.warns(CacheWarning, match=...)`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CacheWarning)
        yield
    assert [str(each.message) for each in caught if each.category is CacheWarning] == []


@pytest.fixture(autouse=True)
def no_closing_on_a_later_loop(monkeypatch):
    """An SDK closes a collected async client on the running loop, which may be a later test's."""
    create_task = asyncio.BaseEventLoop.create_task

    def unless_collected(loop, coroutine, **options):
        if sys._getframe(1).f_code.co_name == "__del__":
            return coroutine.close()
        return create_task(loop, coroutine, **options)

    monkeypatch.setattr(asyncio.BaseEventLoop, "create_task", unless_collected)


@pytest.fixture
def provider():
    with Provider() as running:
        yield running


@pytest.fixture
def openai_client(provider):
    import openai

    with openai.OpenAI(base_url=f"{provider.url}/v1", api_key="sk-test", max_retries=0) as client:
        yield client


@pytest.fixture
def python(tmp_path):
    """Runs source as `script.py` in a new process, and gives what it printed."""

    def run(source, *args, name="script.py", env=None, warns=False):
        (tmp_path / name).write_text(textwrap.dedent(source), encoding="utf-8")
        done = subprocess.run(
            [sys.executable, "-B", name, *map(str, args)],
            cwd=tmp_path,
            env=os.environ | (env or {}),
            capture_output=True,
            text=True,
            timeout=180,
        )
        assert done.returncode == 0, done.stderr
        assert ("CacheWarning" in done.stderr) == warns, done.stderr
        return done.stdout.strip()

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """In CI everything is installed, so a skip there is a failure."""
    report = yield
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
    return report
