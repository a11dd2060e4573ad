"""A disk store among forks, signals, permissions and the libraries of its host. POSIX only."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.stores.support import PRELUDE, sql

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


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


def test_kills_during_writes_leave_no_wrong_value(python, store_dir):
    script = """
import itertools, random
from cachedllm import cache_context
assert resumes(ask)
for trial in range(40):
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
import gc, threading
warnings.simplefilter("error", ResourceWarning)
sys.unraisablehook = print
for n in range(50):
    asker(store=directory / str(n))("a")
for renewer in [it for it in threading.enumerate() if it.name == "cachedllm-leases"]:
    renewer.join()  # it holds the last few calls until its next round
gc.collect()
print(len(os.listdir("/dev/fd")) < 50, status(asker(store=directory / "0"), "a"))
"""
    assert python(PRELUDE + script) == "True hit"


@pytest.mark.parametrize("kind", ["disk", "memory"])
def test_ctrl_c_at_any_point_leaves_no_lock_behind(python, kind):
    """A notebook keeps the last traceback, and with it all that the interrupted frames held."""
    script = """
import concurrent.futures, random, sqlite3
from cachedllm.stores import MemoryStore
on_disk = sys.argv[1] == "disk"
store = DiskStore(directory) if on_disk else MemoryStore()
store.set("entry:0", b"first", None)
other_thread, kept = concurrent.futures.ThreadPoolExecutor(1), []
other_program = on_disk and sqlite3.connect(directory / "cache.db", timeout=0)
signal.signal(signal.SIGALRM, signal.default_int_handler)
sys.unraisablehook = id  # Python drops an interrupt that comes during a finalizer

def write():
    store.add("lease:1", b"mine", 8), store.swap("lease:1", b"mine", b"new", 8)
    store.set("entry:1", b"value", 60), store.delete("lease:1"), list(store.scan("entry:"))

def write_once():
    store.set("entry:2", b"value", None)

def reopen():
    store.close(), store.get("entry:0")

for work in [write, write, lambda: store.get("entry:0"), reopen] * 100:
    try:
        signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 5e-4))
        while signal.getitimer(signal.ITIMER_REAL)[0]:
            work()
        time.sleep(0)
    except KeyboardInterrupt as interrupt:
        kept = [interrupt]
    if on_disk:
        other_program.execute("PRAGMA synchronous=0")
        assert other_program.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0] == 0
    if concurrent.futures.wait([job := other_thread.submit(write_once)], 30).not_done:
        os._exit(1)  # an ordinary exit would wait for that thread
    job.result()
print(len(kept), store.get("entry:0"))
"""
    assert python(PRELUDE + script, kind) == "1 b'first'"


def test_greenlets_share_a_store_that_was_opened_before_gevent_patched(python):
    pytest.importorskip("gevent")
    script = """
import sqlite3
store = DiskStore(directory)
store.set("before", b"x", None)
import gevent.monkey
gevent.monkey.patch_all()

def write(n):
    def rows():
        gevent.sleep(0.001)  # in the middle of its turn
        yield f"key:{n}", b"x", None
    store.set_many(rows())

jobs = [gevent.spawn(write, n) for n in range(50)]
jobs += [gevent.get_hub().threadpool.spawn(write, n) for n in range(50, 60)]
[job.get() for job in jobs]
print(len(list(store.scan("key:"))))
"""
    assert python(PRELUDE + script) == "60"


def test_a_deleted_working_directory_costs_no_answer(python):
    script = """
del os.environ["CACHEDLLM_STORE"]
os.mkdir("release"), os.chdir("release"), os.rmdir("../release")
for store in (None, "answers", DiskStore("answers")):
    with any_warnings() as caught:
        ask = asker(store=store) if store else asker()
        assert [status(ask, "a"), status(ask, "a")] == ["miss", "miss"]
    [warning] = caught
    assert "working directory has been deleted" in str(warning.message)
assert resumes(asker(store=directory))
os.chdir(directory.parent)
assert resumes(asker())
"""
    python(PRELUDE + script)


@pytest.mark.skipif(sys.platform != "linux", reason="needs open file description locks")
def test_a_process_that_copies_its_own_store_loses_no_later_answer(python):
    """Copying drops the process's POSIX locks, so a visitor could take itself for the last user."""
    script = """
import shutil, subprocess
visit = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1]); c.execute('PRAGMA schema_version')"
for n in range(3):
    ask(n)
    shutil.copytree(directory, f"backup {n}")
    subprocess.run([sys.executable, "-Sc", visit + "; c.close()", directory / "cache.db"])
    ask(n + 100)
os._exit(0)  # as when a notebook's kernel is restarted
"""
    python(PRELUDE + script)
    assert python("from cachedllm import entries; print(len(entries()))") == "6"


def test_a_backup_copied_over_a_store_between_two_calls_costs_no_answer(python):
    script = """
import shutil
ask("old")
shutil.copytree(directory, "backup")
store = DiskStore(directory)
large = [(f"large:{n}", bytes(3_000_000), None) for n in range(4)]  # these grow the log's index
store.set_many(large)
shutil.copytree("backup", directory, dirs_exist_ok=True)
store.set_many(large)
print(status(ask, "old"), resumes(ask))
"""
    assert python(PRELUDE + script) == "hit True"


# For the files in "drive/CALL/NUMBER", makes that kind of system call fail with that error number.
DRIVE = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

long readlink(const char *, char *, size_t); /* unistd.h would declare pwrite too */

static int fails(const char *call, int descriptor) {
    char link[64], path[4096] = {0}, folder[64];
    sprintf(link, "/proc/self/fd/%d", descriptor);
    sprintf(folder, "/drive/%s/", call);
    if (readlink(link, path, sizeof path - 1) < 0 || !strstr(path, folder)) return 0;
    errno = atoi(strstr(path, folder) + strlen(folder));
    return 1;
}
#define WRAP(name, call, descriptor) \
    long name(long a, long b, long c, long d, long e, long f) { \
        long (*real)(long, long, long, long, long, long) = dlsym(RTLD_NEXT, #name); \
        return fails(call, descriptor) ? -1 : real(a, b, c, d, e, f); \
    }
WRAP(mmap, "map", e) WRAP(mmap64, "map", e)
WRAP(fcntl, "lock", a) WRAP(fcntl64, "lock", a)
WRAP(pwrite, "seek", a) WRAP(pwrite64, "seek", a)
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_a_drive_without_a_write_ahead_log_costs_no_answer_and_names_the_fix(python, tmp_path):
    imitation = tmp_path / "drive.so"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", imitation, "-ldl"]
    subprocess.run(command, input=DRIVE, text=True, check=True)
    script = """
from errno import ENODEV, ENOLCK, ENOSYS, EOPNOTSUPP
for fault in (f"map/{ENODEV}", f"lock/{ENOLCK}", f"lock/{ENOSYS}", f"seek/{EOPNOTSUPP}"):
    ask = asker(store=Path("drive", fault))
    with any_warnings() as caught:
        assert [status(ask, n % 2) for n in range(6)] == ["miss"] * 6
    assert not Path("drive", fault, "cache.db.damaged").exists()
    print(*[each.message for each in caught], sep="\\n")
"""
    said = python(PRELUDE + script, env={"LD_PRELOAD": str(imitation)}).splitlines()
    assert len(said) == 4
    assert all("network or synced drive" in each and "local disk" in each for each in said)
