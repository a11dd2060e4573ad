"""A test session that records or replays: each test file's recording stands in for every store.

New answers go to a temporary directory that xdist's workers share, so that they agree on each one.
The main process adds them to the recordings at the end.
"""

import inspect
import os
import shutil
import tempfile
from collections.abc import Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any
from weakref import WeakSet

import pytest

from cachedllm._cli.transfer import DamagedExportError, export_entries, read_entries
from cachedllm._config import forced
from cachedllm._context import hooks
from cachedllm._entries.entry import KINDS, NOTES
from cachedllm._entries.selection import Selection
from cachedllm._support.packing import digest
from cachedllm.stores import DiskStore
from cachedllm.stores._locate import resilient

SUFFIX = ".llm.jsonl"
_SHARED = "CACHEDLLM_XDIST_FOLDER"


class Recording(DiskStore):
    """The answers in a file, under the new ones in a directory."""

    def __init__(self, file: Path, directory: Path) -> None:
        super().__init__(directory)
        self.file = file

    @cached_property
    def recorded(self) -> dict[str, bytes]:
        entries = read_entries(self.file) if self.file.exists() else ()
        return {entry.address: entry._replace(ttl=None).to_bytes() for entry in entries}

    def get(self, key: str) -> bytes | None:
        return super().get(key) or self.recorded.get(key)

    def scan(self, prefix: str) -> Iterator[str]:
        recorded = (key for key in self.recorded if key.startswith(prefix))
        return iter(sorted({*recorded, *super().scan(prefix)}))

    def delete(self, key: str) -> bool:
        """Answers stay, or a fixture that calls `cache_clear` would empty the recording."""
        return self.get(key) is not None if key.startswith(KINDS) else super().delete(key)

    def save(self) -> None:
        """The file is left untouched unless there is a new answer."""
        written = Selection(resilient(DiskStore(self.directory), None)).exported()
        # A note is written again by every run, and says nothing new.
        if any(
            not it.address.startswith(NOTES) or it.address not in self.recorded for it in written
        ):
            export_entries(Selection(resilient(self, None)).exported(), self.file)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.file, self.directory)


class Recorder:
    """The hooks. A call belongs to the test file that is running, or else to the root conftest."""

    def __init__(self, config: pytest.Config, mode: str) -> None:
        self._root, self._records = config.rootpath, mode == "record"
        self._open = lru_cache(8)(self._opened)
        session = ExitStack()
        config.add_cleanup(session.close)
        inherited = os.environ.pop(_SHARED, None)
        self._folder = Path(inherited or tempfile.mkdtemp(prefix="cachedllm-"))
        if not inherited:
            session.callback(shutil.rmtree, self._folder, ignore_errors=True)
            session.callback(self._save)
        self._in_use: WeakSet[Recording] = WeakSet()
        session.callback(self._close)
        hooks.install()  # so that the recording reaches work in process pools
        session.enter_context(forced(mode="on" if self._records else "replay", recording=True))
        session.enter_context(self._using(self._root / "conftest.py"))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Iterable[Any]) -> None:
        for spec in specs:
            spec.env[_SHARED] = str(self._folder)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        with ExitStack() as using:
            try:
                if isinstance(collector, pytest.File):  # for calls made as it is imported
                    using.enter_context(self._using(collector.path))
            except pytest.UsageError as error:
                yield
                return pytest.CollectReport(collector.nodeid, "failed", str(error), [])
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        with self._using(item.path):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any, request: Any) -> Generator[None, Any, Any]:
        """A fixture that outlives a test file records beside its definition, whoever uses it."""
        if fixturedef.scope not in ("session", "package"):
            return (yield)
        home = Path(inspect.getfile(inspect.unwrap(fixturedef.func)))
        if not home.is_relative_to(self._root) or "site-packages" in home.parts:
            home = self._root / "conftest.py"
        teardown = ExitStack()  # finalizers run last first, so these two enclose the fixture's own
        request.addfinalizer(teardown.close)
        try:
            with self._using(home):
                return (yield)
        finally:
            request.addfinalizer(lambda: teardown.enter_context(self._using(home)))

    def _using(self, source: Path) -> AbstractContextManager[None]:
        return forced(stand_in=self._open(source.with_suffix(SUFFIX)))

    def _opened(self, file: Path) -> Recording:
        recording = Recording(file, self._folder / digest(bytes(file)).hex())
        self._in_use.add(recording)
        try:
            _ = recording.recorded
        except DamagedExportError as error:
            raise pytest.UsageError(f"{error} Mend it, or delete it and record again.") from None
        if self._records:  # for the main process, to tell whose directory it is
            recording.directory.with_suffix(".file").write_bytes(bytes(file))
        return recording

    def _close(self) -> None:
        """Windows cannot delete a store that is open."""
        for recording in list(self._in_use):
            recording.close()

    def _save(self) -> None:
        for note in self._folder.glob("*.file"):
            Recording(Path(os.fsdecode(note.read_bytes())), note.with_suffix("")).save()
