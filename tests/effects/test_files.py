"""An entry depends on the files that its call read, in a way that holds on any system."""

import asyncio
import importlib
import json
import mimetypes
import os
import pkgutil
import platform
import sys
import tempfile
import time
from pathlib import Path
from types import ModuleType

import pytest

from cachedllm import cached_llm_call
from cachedllm._cli.main import main
from cachedllm._effects import digests
from tests.effects.conftest import installed

PROMPT = Path("prompts", "system.txt")


@pytest.fixture(autouse=True)
def prompt_file(folder):
    PROMPT.parent.mkdir()
    PROMPT.write_bytes(b"Be\nbrief.\n")


@cached_llm_call(ignore=("read",))
def ask(read):
    return read()


@pytest.fixture
def ran():
    """Whether a call runs. Its answer is checked against the plain function's either way."""

    def ran(read):
        before = ask.cache_info().misses
        assert ask(read) == read()
        return ask.cache_info().misses > before

    return ran


def recorded_names():
    assert main(["export", "entries.jsonl"]) == 0
    entries = map(json.loads, Path("entries.jsonl").read_text().splitlines())
    return [name for entry in entries for name, _ in entry["files"]]


def with_open():
    with open(PROMPT) as file:
        return file.read()


def with_open_and_options():
    with open(
        os.path.join("prompts", "system.txt"),
        "r",  # noqa: UP015
        encoding="utf-8",
    ) as file:
        return file.read()


def with_path_open():
    with PROMPT.open() as file:
        return file.read()


def as_bytes():
    with open(PROMPT, "rb") as file:
        return file.read()


def with_a_mode_in_a_variable(mode="rb"):
    with open(PROMPT, mode) as file:
        return file.read()


def keeping_newlines():
    with open(PROMPT, newline="") as file:
        return file.read()


def with_path_keeping_newlines():
    with PROMPT.open(newline="") as file:
        return file.read()


AS_TEXT = [PROMPT.read_text, with_open, with_open_and_options, with_path_open]
EXACTLY = [
    *(PROMPT.read_bytes, as_bytes, with_a_mode_in_a_variable, keeping_newlines),
    *(with_path_keeping_newlines, lambda: (with_open(), as_bytes())),
]


@pytest.mark.parametrize("read", AS_TEXT + EXACTLY, ids=lambda read: read.__name__)
def test_line_endings_count_only_if_the_call_saw_them(read, ran):
    assert ran(lambda: read())
    PROMPT.write_bytes(b"Be\r\nbrief.\r\n")
    assert ran(lambda: read()) == (read in EXACTLY)
    PROMPT.write_bytes(b"Be\r\nterse.\r\n")
    assert ran(lambda: read())


def test_an_async_function_and_its_workers_depend_on_their_files():
    @cached_llm_call
    async def ask():
        return PROMPT.read_text(), await asyncio.to_thread(Path("other.txt").read_text)

    for changed in (Path("other.txt"), PROMPT, Path("other.txt")):
        changed.write_text(f"{ask.cache_info().misses}")
        assert asyncio.run(ask()) == asyncio.run(ask()) == asyncio.run(ask.__wrapped__())
    assert ask.cache_info().hits == 3


def test_a_file_in_shared_memory_counts_although_it_lies_among_the_devices(ran, tmp_path):
    """Only Linux has that folder."""
    folder = "/dev/shm" if sys.platform == "linux" else tmp_path
    with tempfile.TemporaryDirectory(dir=folder) as name:
        file = Path(name, "system.txt")
        file.write_text("Be brief.")
        assert [ran(file.read_text), ran(file.read_text)] == [True, False]
        file.write_text("Be thorough.")
        assert ran(file.read_text)


def test_a_packages_data_file_counts(ran):
    PROMPT.with_name("__init__.py").touch()
    sys.path.insert(0, os.getcwd())
    importlib.invalidate_caches()
    try:
        assert ran(lambda: pkgutil.get_data("prompts", "system.txt"))
        PROMPT.write_text("Be terse.")
        assert ran(lambda: pkgutil.get_data("prompts", "system.txt"))
    finally:
        del sys.modules["prompts"]


def test_a_rewrite_is_seen_where_ctime_is_the_time_of_creation(ran, monkeypatch):
    """As on Windows, where a rewrite can leave all that `stat` says as it was."""
    real_stat, original = os.stat, PROMPT.stat()
    monkeypatch.setattr(digests, "CTIME_SHOWS_WRITES", False)
    monkeypatch.setattr(
        os, "stat", lambda at, **kw: original if at == str(PROMPT) else real_stat(at, **kw)
    )
    monkeypatch.setattr(digests, "_SETTLED", -1)
    assert [ran(as_bytes), ran(as_bytes)] == [True, False]
    PROMPT.write_bytes(b"Be\nterse.\n")
    assert ran(as_bytes)


def test_a_rewrite_that_keeps_the_size_and_mtime_is_seen(ran, monkeypatch):
    monkeypatch.setattr(digests, "_SETTLED", -1)
    assert [ran(as_bytes), ran(as_bytes)] == [True, False]
    before = PROMPT.stat()
    time.sleep(0.02)  # past the tick of the clock that stamps files
    PROMPT.write_bytes(b"Be\nterse.\n")
    os.utime(PROMPT, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert ran(as_bytes)


def test_a_recorded_path_has_forward_slashes(monkeypatch):
    name = "prompts\\system.txt"
    Path(name).write_text("Be brief.")  # elsewhere than on Windows, a file with an odd name
    with monkeypatch.context() as windows:
        windows.setattr(os, "sep", "\\")
        ask(lambda: Path(name).read_text())
    assert recorded_names() == ["./prompts/system.txt"]


def test_what_is_read_to_learn_about_the_system_is_not_recorded(monkeypatch):
    """The files need not exist here: one that is looked for and missing is recorded too."""
    source = """
def first_request(*paths):
    for path in paths:
        try:
            open(path).close()
        except OSError:
            pass
"""
    sdk = installed("some_sdk", source)
    macos = "/System/Library/CoreServices/SystemVersion.plist", "/private/etc/localtime"
    system = ["/etc/os-release"] * (os.name != "nt") + [*macos] * (os.name != "nt")
    monkeypatch.setattr(platform, "_os_release_candidates", ["os-release"])
    monkeypatch.setattr(platform, "_os_release_cache", None)
    Path("os-release").write_text("ID=imitation")
    Path("mime.types").write_text("text/x-prompt prompt")

    def read():
        sdk.first_request(*system, "prompts/system.txt", "missing.txt")
        return platform.freedesktop_os_release(), mimetypes.read_mime_types("mime.types")

    ask(read)
    assert recorded_names() == ["./missing.txt", "./prompts/system.txt"]


def test_a_module_in_the_dlls_folder_is_not_the_users_code(monkeypatch):
    """Windows has `unicodedata` there. Were it the user's, all that it holds would be keyed."""
    keys = set()
    for folder in (os.path.dirname(os.__file__), os.path.join(sys.base_exec_prefix, "DLLs")):
        module = ModuleType("unicodedata")
        module.__file__ = os.path.join(folder, "unicodedata.pyd")
        keys.add(cached_llm_call(lambda tools: "answer").cache_key([module]))
    assert len(keys) == 1


def test_a_notebooks_own_open_is_seen_and_known_to_read_text(python):
    script = """
        from pathlib import Path
        from IPython import InteractiveShell
        from traitlets.config import Config

        shell = InteractiveShell(config=Config(HistoryManager={"enabled": False}), ipython_dir=".")
        shell.run_cell("from cachedllm import cached_llm_call")
        shell.run_cell("@cached_llm_call\\ndef ask():\\n with open('a.txt') as f: return f.read()")
        ask = shell.user_ns["ask"]
        for content in (b"a\\n", b"a\\r\\n", b"b\\r\\n"):
            Path("a.txt").write_bytes(content)
            print(ask().strip(), ask.cache_info().hits)
    """
    assert python(script).splitlines() == ["a 0", "a 1", "b 1"]
