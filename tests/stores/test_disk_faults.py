"""Whatever happens to the directory, every caller gets its answer and caching resumes."""

import ctypes
import os
import random
import shutil
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from cachedllm import CacheWarning, StoreError, cached_llm_call, entries, purge
from cachedllm.stores import DiskStore
from tests.stores.support import asker, elsewhere, resumes, sql, status, timed
from tests.support.warned import any_warnings, one_warning

HANG = 5  # seconds. diskcache alone waits 60.


def filled(directory, count=40):
    """A closed database, with the answers to 0, 1, ..."""
    source = directory.with_name("source")
    ask = asker(store=source)
    for n in range(count):
        ask(n)
    DiskStore(source).close()
    source.rename(directory)
    return directory / "cache.db"


@contextmanager
def locked(directory, *statements):
    with closing(sqlite3.connect(directory / "cache.db", isolation_level=None)) as connection:
        for statement in statements or ["BEGIN IMMEDIATE"]:
            connection.execute(statement).fetchall()
        yield


@pytest.mark.parametrize("exclusive", [False, True])
def test_a_locked_database_is_waited_for_once_and_never_set_aside(store_dir, exclusive):
    file, ask = filled(store_dir), asker()
    inode = file.stat().st_ino
    statements = ["PRAGMA locking_mode=EXCLUSIVE", "BEGIN EXCLUSIVE"] if exclusive else []
    with locked(store_dir, *statements):
        with one_warning("locked"), ThreadPoolExecutor(16) as pool:
            assert max(pool.map(ask, range(100, 116), timeout=HANG)) == "answer to 115"
        assert sum(timed(ask, n) for n in range(200, 230)) < HANG
        assert ask.cache_info().errors == 46
        assert status(ask, 0) == ("miss" if exclusive else "hit")
        with pytest.raises(StoreError, match="locked"):
            purge(everything=True)
    assert resumes(ask)
    assert status(ask, 1) == "hit" and file.stat().st_ino == inode


def test_a_lock_taken_during_a_call_does_not_hold_up_the_next(store_dir):
    filled(store_dir)
    lock = locked(store_dir)
    steps = [lambda: None, lock.__enter__]

    @cached_llm_call(key="same")
    def slow():
        steps.pop()()
        return "answer"

    with pytest.warns(CacheWarning, match="locked"):
        slow()
    lock.__exit__(None, None, None)
    with any_warnings():
        assert resumes(asker())
    began = time.monotonic()
    assert slow() == "answer"
    assert time.monotonic() - began < HANG  # its own lease, which it could not release, lasts 8 s


def test_purge_says_so_when_a_reader_keeps_the_log_from_being_wiped(store_dir):
    asker()("a")
    reading = locked(store_dir, "BEGIN", "SELECT * FROM Cache")
    with reading, pytest.raises(StoreError, match="may still hold"):
        purge(everything=True)
    assert purge(everything=True) == 0


DAMAGE = {
    "emptied": "file.write_bytes(b'')",
    "truncated": "os.truncate(file, file.stat().st_size // 2)",
    "junk": "file.write_bytes(random.Random(1).randbytes(50_000))",
    "junk after the header": "f = file.open('r+b'); f.seek(100); f.write(b'\\xfe' * 9000)",
    "deleted": "file.unlink()",
}


def damage(kind, *files):
    loop = "import os, pathlib, random, sys\nfor file in map(pathlib.Path, sys.argv[1:]):\n "
    elsewhere(loop + DAMAGE[kind], *files)


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_database_is_begun_again(store_dir, kind):
    damage(kind, filled(store_dir))
    ask = asker()
    with any_warnings() as caught:
        assert {status(ask, n) for n in range(40)} == {"miss"}
        assert resumes(ask)
    set_aside = kind not in ("emptied", "deleted")
    assert ["damaged" in str(each.message) for each in caught] == [True] * set_aside
    assert (store_dir / "cache.db.damaged").exists() == set_aside
    purge(scope="acme")
    assert not (store_dir / "cache.db.damaged").exists()


@pytest.mark.parametrize("files", ["cache.db", "cache.db-wal", "cache.db*"])
@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_under_a_running_process_is_survived(store_dir, kind, files):
    filled(store_dir)
    ask, other = asker(), asker(store=DiskStore(store_dir))
    assert [status(ask, 0), status(ask, "new"), status(other, "new")] == ["hit", "miss", "hit"]
    damage(kind, *store_dir.glob(files))
    time.sleep(0.05)
    with any_warnings():
        for n in range(60):
            status(ask, n), status(other, n)
        assert resumes(ask) and resumes(other)
        assert [status(ask, "shared"), status(other, "shared")] == ["miss", "hit"]


def test_another_programs_database_is_left_alone(store_dir):
    store_dir.mkdir()
    sql(store_dir, "CREATE TABLE Cache (theirs)")
    before = (store_dir / "cache.db").read_bytes()
    with pytest.warns(CacheWarning, match="another program"):
        assert status(asker(), "a") == "miss"
    with pytest.raises(StoreError, match="another program"):
        purge(everything=True)
    assert (store_dir / "cache.db").read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE Cache RENAME COLUMN mode TO other",
        "ALTER TABLE Cache RENAME COLUMN access_count TO only_writes_notice",
    ],
)
def test_a_database_with_other_columns_is_begun_again(store_dir, change):
    filled(store_dir)
    sql(store_dir, change)
    with pytest.warns(CacheWarning, match="damaged"):
        assert resumes(asker())


def test_random_damage_never_gives_a_wrong_answer(store_dir):
    sound, chance = filled(store_dir, 10).read_bytes(), random.Random(0)
    for trial in range(40):
        data = bytearray(sound)
        for _ in range(chance.choice([1, 10, 100])):
            data[chance.randrange(chance.choice([100, 4000, len(data)]))] = chance.randrange(256)
        (directory := store_dir / str(trial)).mkdir()
        (directory / "cache.db").write_bytes(data)
        ask = asker(store=DiskStore(directory))
        with any_warnings():
            for n in range(12):
                status(ask, n)
            assert resumes(ask), trial


def test_deleting_the_directory_clears_the_cache_within_50_ms(store_dir):
    ask = asker()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(ask, range(40)))
        shutil.rmtree(store_dir)
        time.sleep(0.05)
        list(pool.map(ask, range(40)))
    assert (ask.cache_info().hits, ask.cache_info().errors, len(entries())) == (0, 0, 40)


def test_a_file_in_the_directorys_place_costs_no_answer(store_dir):
    store_dir.write_text("mine")
    ask = asker()
    with pytest.warns(CacheWarning, match="Not a directory|already exists"):
        assert status(ask, "a") == "miss"
    store_dir.unlink()
    assert resumes(ask)


def test_a_long_queue_of_writers_is_no_fault(tmp_path):
    store = DiskStore(tmp_path / "queue")

    def slowly(number):
        time.sleep(0.05)  # while it holds the write lock
        yield f"key:{number}", b"value", None

    with ThreadPoolExecutor(20) as pool:
        list(pool.map(store.set_many, map(slowly, range(20))))
    assert len(list(store.scan("key:"))) == 20


def pause_every_thread(seconds):
    """Sleeps without letting go of the GIL, as a long garbage collection does."""
    if os.name == "nt":
        ctypes.PyDLL("kernel32").Sleep(int(seconds * 1e3))
    else:
        ctypes.PyDLL(None).usleep(int(seconds * 1e6))


def test_a_pause_of_the_whole_process_is_no_fault(tmp_path):
    store = DiskStore(tmp_path / "paused")

    def pausing(number):
        if number == 0:
            time.sleep(0.1)  # for the others to queue up
            pause_every_thread(0.8)
            time.sleep(0.1)
        yield f"key:{number}", b"value", None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store.set_many, map(pausing, range(8))))
    assert len(list(store.scan("key:"))) == 8
