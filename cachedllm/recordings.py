"""A test session that records or replays: each test file has a store, filled from its recording.

The stores are in a temporary directory that xdist's workers share, so that they agree on every
answer. The main process writes them back at the end.
"""

import os
import shutil
import tempfile
from collections.abc import Generator
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from typing import Any

import pytest

from cachedllm.admin import Selection
from cachedllm.config import forced
from cachedllm.packing import digest, utf8
from cachedllm.stores import DiskStore
from cachedllm.stores.locate import guarded
from cachedllm.transfer import DamagedExportError, export_entries, read_entries

SUFFIX = ".llm.jsonl"
_SHARED = "cachedllm_recordings"


class Recordings:
    def __init__(self, config: pytest.Config, mode: str) -> None:
        self._records = mode == "record"
        inherited = getattr(config, "workerinput", {}).get(_SHARED)
        self._is_main = inherited is None
        self._folder = Path(inherited or tempfile.mkdtemp(prefix="cachedllm-"))
        self._current: tuple[Path, DiskStore] | None = None
        self._session = ExitStack()
        self._session.enter_context(
            forced(mode="on" if self._records else "replay", recording=True)
        )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_SHARED] = str(self._folder)

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        if not isinstance(collector, pytest.Module):
            return (yield)
        with self._using(collector.path):  # for calls that are made as the file is imported
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, Any, Any]:
        with self._using(item.path):
            return (yield)

    def _using(self, test_file: Path) -> AbstractContextManager[None]:
        recording = test_file.with_suffix(SUFFIX)
        if self._current is None or self._current[0] != recording:
            self._current = recording, self._open(recording)
        return forced(stand_in=self._current[1])

    def _open(self, recording: Path) -> DiskStore:
        store = DiskStore(self._folder / digest(utf8(str(recording))).hex())
        source = store.directory.with_suffix(".source")
        if not source.exists():
            try:
                for entry in read_entries(recording) if recording.exists() else ():
                    store.add(entry.address, entry.to_bytes(), None)
            except DamagedExportError as error:
                pytest.exit(f"{error} Mend the line, or delete it and record again.", 4)
            source.write_bytes(bytes(recording))
        return store

    def pytest_unconfigure(self) -> None:
        self._session.close()
        if not self._is_main:
            return
        for source in self._folder.glob("*.source") if self._records else ():
            recording = Path(os.fsdecode(source.read_bytes()))
            entries = list(Selection(guarded(DiskStore(source.with_suffix("")), None)))
            before = read_entries(recording) if recording.exists() else ()
            if {(e.address, e.created) for e in entries} != {
                (e.address, e.created) for e in before
            }:
                export_entries(entries, recording)
        shutil.rmtree(self._folder, ignore_errors=True)
