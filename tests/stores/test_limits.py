"""The size limit and the grace period."""

import pytest
from freezegun import freeze_time

from cachedllm import CacheWarning, configure, entries
from cachedllm.stores import DiskStore, MemoryStore
from tests.stores.support import asker, contents, status
from tests.support.warned import one_warning

LIMIT, SIZE = 1_000_000, 20_000


@pytest.fixture(params=["disk", "memory"])
def small(request, store_dir):
    options = {"size_limit": LIMIT, "grace": 100}
    store = DiskStore(store_dir, **options) if request.param == "disk" else MemoryStore(**options)
    configure(store=store)
    return store


def test_the_oldest_go_with_one_warning_and_a_live_lease_stays(small, store_dir):
    ask = asker()
    small.add("lease:running", b"token", 60)
    with one_warning("size limit"):
        for n in range(150):
            ask(n, SIZE)
            files = [file for file in store_dir.glob("cache.db*") if file.name != "cache.db-shm"]
            assert sum(file.stat().st_size for file in files) <= LIMIT
    kept = [n for n in range(150) if ask.explain(n, SIZE).hit]
    assert kept == list(range(kept[0], 150)) and 0.6 * LIMIT < len(kept) * SIZE < LIMIT
    assert small.get("lease:running")


def test_expired_entries_go_first_and_without_a_warning(small):
    lasting, brief = asker(ttl=None), asker(ttl=1)
    with freeze_time() as clock:
        for n in range(10):
            lasting(n, SIZE)
        for n in range(10, 90):
            brief(n, SIZE)
            clock.tick(1)
        assert {status(lasting, n, SIZE) for n in range(10)} == {"hit"}
        assert len(entries()) < LIMIT / SIZE


def test_a_batch_keeps_to_the_limit(store_dir):
    store = DiskStore(store_dir, size_limit=LIMIT)
    with one_warning("size limit"):
        store.set_many((f"request:{n}", bytes(SIZE), None) for n in range(150))
    assert (store_dir / "cache.db").stat().st_size <= LIMIT and store.get("request:149")
    with pytest.raises(OSError, match="size_limit"):
        store.set_many([("request:huge", bytes(LIMIT), None)])
    assert store.get("request:149")


def test_an_answer_over_the_limit_evicts_nothing(small):
    ask = asker()
    ask("a")
    with pytest.warns(CacheWarning, match="size_limit"):
        assert status(ask, "huge", LIMIT) == "miss"
    assert status(ask, "a") == "hit"


def test_within_grace_a_longer_ttl_serves_an_entry_and_extends_its_life(small):
    brief, longer = asker(ttl=10), asker(ttl=1000)
    with freeze_time() as clock:
        brief("kept"), brief("left")
        clock.tick(109)
        assert [entry.expired for entry in entries()] == [True, True]
        assert "expired" in str(brief.explain("kept"))
        assert status(longer, "kept") == "hit"
        clock.tick(2)
        assert [status(longer, "kept"), status(longer, "left")] == ["hit", "miss"]


def test_after_grace_a_write_wipes_an_entry_from_the_files(store_dir):
    ask = asker(store=DiskStore(store_dir, grace=5), ttl=1)
    with freeze_time() as clock:
        for n in range(120):  # more at one moment than diskcache's own sweep finds
            ask(f"old {n}")
        assert b"answer to old" in contents(store_dir)
        clock.tick(7)
        ask("new")
    assert b"answer to old" not in contents(store_dir)
