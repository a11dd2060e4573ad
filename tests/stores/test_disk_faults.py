"""Whatever happens to the directory, every caller gets its answer and caching resumes."""

import ctypes
import os
import random
import shutil
import sqlite3
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest

from cachedllm import CacheWarning, StoreError, cached_llm_call, entries, purge
from cachedllm.stores import DiskStore
from tests.stores.support import asker, elsewhere, resumes, sql, status, timed
from tests.support.warned import any_warnings, one_warning

HANG = 5  # seconds. diskcache alone waits 60.
PRELUDE = f"""
import os, signal, sys, threading, time, warnings
from pathlib import Path
sys.path.insert(0, {os.path.dirname(os.path.dirname(os.path.dirname(__file__)))!r})
from cachedllm import configure, entries
from cachedllm.stores import DiskStore
from tests.stores.support import asker, resumes, status
from tests.support.warned import any_warnings
directory = Path(os.environ["CACHEDLLM_STORE"])
ask = asker()
"""


def filled(directory, count=40):
    """A closed database, with the answers to 0, 1, ..."""
    source = directory.with_name("source")
    ask = asker(store=source)
    for n in range(count):
        ask(n)
    sql(source, "PRAGMA wal_checkpoint(TRUNCATE)")
    directory.mkdir()
    elsewhere("import shutil, sys; shutil.copy(*sys.argv[1:])", source / "cache.db", directory)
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


def test_a_full_disk_still_serves_hits(python, store_dir):
    script = """
import resource
status(ask, "old")
limits = resource.getrlimit(resource.RLIMIT_FSIZE)
resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, limits[1]))
with any_warnings() as caught:
    assert [status(ask, n, 400_000) for n in range(5)] == ["miss"] * 5
    assert status(ask, "old") == "hit"
resource.setrlimit(resource.RLIMIT_FSIZE, limits)
assert resumes(ask) and status(ask, "old") == "hit"
print(*[each.message for each in caught], sep="\\n")
"""
    [warning] = python(PRELUDE + script).splitlines()
    assert "disk" in warning and not (store_dir / "cache.db.damaged").exists()


@pytest.mark.parametrize("writer", ["closed", "killed"])
def test_a_read_only_directory_serves_hits_and_sees_its_owners_changes(python, writer):
    script = """
import tempfile
from cachedllm import purge

def as_owner(work):
    if not (child := os.fork()):
        os.seteuid(os.getuid())
        permit(0o700, 0o600)
        work()
        if sys.argv[1] == "closed":
            os.fork() or os._exit(0)  # a fork closes the connections
        permit(0o555, 0o444)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    time.sleep(0.05)

def permit(folder, files):
    directory.chmod(folder)
    for file in directory.iterdir():
        file.chmod(files)

with tempfile.TemporaryDirectory() as name, any_warnings() as caught:
    assert resumes(ask)  # imports all that is needed, while it can be read
    directory = Path(name)
    configure(store=directory)
    as_owner(lambda: [ask("old"), ask("gone")])
    os.seteuid(os.getuid() or 65534)
    assert [status(ask, "old"), status(ask, "gone")] == ["hit", "hit"]
    assert len(entries()) == 2 and not caught
    assert [status(ask, "new"), status(ask, "new"), status(ask, "old")] == ["miss", "miss", "hit"]
    as_owner(lambda: ask.forget("gone"))
    assert [status(ask, "old"), status(ask, "gone")] == ["hit", "miss"]
    os.seteuid(os.getuid())
    permit(0o700, 0o600)
    assert resumes(ask) and status(ask, "old") == "hit"
print(*[each.message for each in caught], sep="\\n")
"""
    [warning] = python(PRELUDE + script, writer).splitlines()
    assert "readonly" in warning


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
    with pytest.warns(CacheWarning, match="Not a directory"):
        assert status(ask, "a") == "miss"
    store_dir.unlink()
    assert resumes(ask)


def test_100_kills_during_writes_leave_no_wrong_value(python, store_dir):
    script = """
import itertools, random
from cachedllm import cache_context
assert resumes(ask)
for trial in range(100):
    started, starting = os.pipe()
    if not (child := os.fork()):
        with cache_context(bust=True):
            for n in itertools.cycle(range(8)):
                ask(n, n * 30_000)
                os.write(starting, b".")
    os.read(started, 1)
    time.sleep(random.random() / 100)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0), os.close(started), os.close(starting)
    found = [status(ask, n, n * 30_000) for n in range(8)]
    assert trial == 0 or found == ["hit"] * 8
print(ask.cache_info().errors)
"""
    assert python(PRELUDE + script) == "0"
    assert sql(store_dir, "PRAGMA integrity_check") == [("ok",)]


def test_processes_that_start_on_a_new_directory_at_once_lose_no_write(python):
    script = """
asker(store="memory://")("warm")
for trial in range(3):
    configure(store=directory / str(trial))
    gate, opening = os.pipe()
    for n in range(16):
        if not os.fork():
            os.read(gate, 1)
            [ask((n, m)) for m in range(10)]
            os._exit(0)
    os.write(opening, bytes(16))
    [os.wait() for _ in range(16)]
    print(len(entries()))
"""
    assert python(PRELUDE + script).split() == ["160"] * 3


def test_a_fork_while_threads_write_loses_none_of_the_childs_writes(python):
    script = """
import itertools
warnings.simplefilter("ignore", DeprecationWarning)
store, stop = DiskStore(directory), threading.Event()
def write():
    while not stop.wait(0.0005):
        store.set("thread", os.urandom(5000), None)
threads = [threading.Thread(target=write) for _ in range(3)]
[thread.start() for thread in threads]
for n in range(20):
    if not (child := os.fork()):
        store.set(f"child:{n}", b"x", None)
        os._exit(0)
    os.waitpid(child, 0)
stop.set()
[thread.join() for thread in threads]
print(len(list(store.scan("child:"))))
"""
    assert python(PRELUDE + script) == "20"


def test_short_threads_leave_no_descriptors(python):
    script = """
warnings.simplefilter("error", ResourceWarning)
sys.unraisablehook = print
for n in range(500):
    (thread := threading.Thread(target=ask, args=(n % 50,))).start()
    thread.join()
print(len(os.listdir("/dev/fd")) < 30, ask.cache_info().hits)
"""
    assert python(PRELUDE + script) == "True 450"


def test_directories_that_are_no_longer_used_are_closed(python):
    script = """
import gc
warnings.simplefilter("error", ResourceWarning)
sys.unraisablehook = print
for n in range(50):
    asker(store=directory / str(n))("a")
gc.collect()
print(len(os.listdir("/dev/fd")) < 50, status(asker(store=directory / "0"), "a"))
"""
    assert python(PRELUDE + script) == "True hit"


@pytest.mark.parametrize("name", ["plain", "$HOME ?#%41 é"])
def test_the_directory_is_private_and_made_at_the_first_write(tmp_path, name):
    directory = tmp_path / "parent" / name
    ask = asker(store=directory)
    assert not (ask.explain("a").hit or ask.forget("a") or ask.cache_clear())
    assert len(entries(store=directory)) == purge(store=directory, everything=True) == 0
    assert not directory.parent.exists()
    assert resumes(ask)
    assert list(directory.parent.iterdir()) == [directory]
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    assert {stat.S_IMODE(file.stat().st_mode) for file in directory.iterdir()} == {0o600}
    assert (directory / ".gitignore").read_text() == "*\n"


def test_a_directory_with_the_users_files_does_not_hide_them_from_git(store_dir):
    store_dir.mkdir()
    (store_dir / "notes.txt").touch()
    asker()("a")
    assert (store_dir / ".gitignore").read_text().split() == ["/cache.db*", "/.gitignore"]


def test_a_long_queue_of_writers_is_no_fault(tmp_path):
    store = DiskStore(tmp_path / "queue")

    def slowly(number):
        time.sleep(0.05)  # while it holds the write lock
        yield f"key:{number}", b"value", None

    with ThreadPoolExecutor(30) as pool:
        list(pool.map(store.set_many, map(slowly, range(30))))
    assert len(list(store.scan("key:"))) == 30


def test_a_pause_of_the_whole_process_is_no_fault(tmp_path):
    store = DiskStore(tmp_path / "paused")

    def pausing(number):
        if number == 0:
            time.sleep(0.1)  # for the others to queue up
            ctypes.PyDLL(None).usleep(800_000)  # it keeps the GIL, as a long collection does
            time.sleep(0.1)
        yield f"key:{number}", b"value", None

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store.set_many, map(pausing, range(8))))
    assert len(list(store.scan("key:"))) == 8
