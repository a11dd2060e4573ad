"""A disk store's directory: making it, naming it, closing it and copying it."""

import os
import shutil
import stat
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cachedllm import StoreError, entries, purge
from cachedllm.stores import DiskStore
from tests.stores.support import asker, resumes, sql, status


@pytest.mark.parametrize("name", ["plain", "$HOME #%41 é" + "?" * (os.name != "nt")])
def test_the_directory_is_private_and_made_at_the_first_write(tmp_path, name):
    directory = tmp_path / "parent" / name
    ask = asker(store=directory)
    assert not (ask.explain("a").hit or ask.forget("a") or ask.cache_clear())
    assert len(entries(store=directory)) == purge(store=directory, everything=True) == 0
    assert not directory.parent.exists()
    assert resumes(ask)
    assert list(directory.parent.iterdir()) == [directory]
    if os.name == "posix":
        assert stat.S_IMODE(directory.stat().st_mode) == 0o700
        assert {stat.S_IMODE(file.stat().st_mode) for file in directory.iterdir()} == {0o600}
    assert (directory / ".gitignore").read_text() == "*\n"


def test_a_directory_with_the_users_files_does_not_hide_them_from_git(store_dir):
    store_dir.mkdir()
    (store_dir / "notes.txt").touch()
    asker()("a")
    assert (store_dir / ".gitignore").read_text().split() == ["/cache.db*", "/.gitignore"]


def spellings(directory):
    """The ways to name a directory that SQLite could take for a URI's host."""
    if os.name != "nt":
        return [f"/{directory}"]
    drive, rest = os.path.splitdrive(directory)
    share = rf"localhost\{drive[0]}${rest}"
    return [rf"\\{share}", rf"\\?\{directory}", rf"\\?\UNC\{share}"]


@pytest.mark.parametrize("depth", [0, 3], ids=["short", "long"])
def test_every_spelling_of_a_path_names_the_same_store(tmp_path, depth):
    directory = tmp_path.joinpath(*["folder" * 15] * depth, "store")
    for count, spelling in enumerate([directory, *spellings(directory)], 1):
        with closing(DiskStore(spelling)) as store:
            ask = asker(store=store)
            assert [status(ask, count), status(ask, 1)] == ["miss", "hit"]
            assert len(entries(store=store)) == count and store.is_store


def test_a_temporary_directory_cleans_up_once_its_store_is_closed():
    with tempfile.TemporaryDirectory() as directory, closing(DiskStore(directory)):
        ask = asker(store=directory)  # by name: closing covers this one too
        with ThreadPoolExecutor(8) as pool:
            list(pool.map(ask, range(40)))
    assert not os.path.exists(directory)


def test_closing_waits_for_a_write_and_leaves_every_entry_in_one_file(store_dir):
    store, writing = DiskStore(store_dir), threading.Event()

    def slow_rows():
        writing.set()
        threading.Event().wait(0.1)
        yield "key", b"value", None

    with ThreadPoolExecutor(1) as pool:
        pool.submit(store.set_many, slow_rows())
        writing.wait()
        store.close()
        assert {file.name for file in store_dir.iterdir()} == {"cache.db", ".gitignore"}
    assert sql(store_dir, "SELECT value FROM Cache") == [(b"value",)]


def test_a_closed_store_can_be_deleted_and_used_again(store_dir):
    ask = asker()
    ask("a")
    DiskStore(store_dir).close()
    shutil.rmtree(store_dir)
    assert [status(ask, "a"), status(ask, "a")] == ["miss", "hit"]


def test_a_backup_is_taken_and_restored_while_the_store_is_in_use(store_dir, tmp_path, secret):
    ask, done = asker(), threading.Event()
    live, backup = DiskStore(store_dir), DiskStore(tmp_path / "backup")

    def keep_asking():
        while not done.wait(0.001):
            assert status(ask, "kept") == "hit"
            status(ask, "rewritten", bust=True)

    ask("kept")
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(keep_asking)
        try:
            for n in range(5):
                ask(f"before {n}")
                live.copy_to(backup.directory)
                ask(f"after {n}")
                backup.copy_to(store_dir)
                assert [status(ask, f"before {n}"), status(ask, f"after {n}")] == ["hit", "miss"]
        finally:
            done.set()
        asking.result()
    assert sql(store_dir, "PRAGMA integrity_check") == [("ok",)]


def test_a_copy_that_cannot_be_made_changes_nothing(store_dir, tmp_path):
    ask = asker()
    ask("a")
    with pytest.raises(StoreError, match="not a cachedllm store"):
        DiskStore(tmp_path / "mistyped").copy_to(store_dir)
    assert status(ask, "a") == "hit" and not (tmp_path / "mistyped").exists()
    sql(tmp_path, "CREATE TABLE theirs (x)")
    with pytest.raises(StoreError, match="another program"):
        DiskStore(store_dir).copy_to(tmp_path)
    assert sql(tmp_path, "SELECT * FROM theirs") == []
