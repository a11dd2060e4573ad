"""Redis: shared by processes, reached securely, and never in a call's way."""

import asyncio
import json
import pickle
import re
import signal
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
import redis
import redis.asyncio

from cachedllm import (
    CacheWarning,
    ConfigError,
    Scope,
    StoreError,
    cached_llm_call,
    configure,
    entries,
    purge,
)
from cachedllm._cli.main import main
from cachedllm.stores import RedisStore
from tests.stores.support import MANUAL, asker, resumes, status, timed
from tests.support.servers import HOST, redis_server, wait_until
from tests.support.warned import any_warnings, one_warning

HANG = 4  # seconds. redis-py alone waits 5, or 58.
PASSWORD = "hunter2/@:#?%"


@pytest.fixture
def server(tmp_path):
    with redis_server(tmp_path / "redis") as running:
        configure(store=RedisStore(running.url))
        yield running


@pytest.fixture
def client(server):
    with redis.Redis.from_url(server.url) as connected:
        yield connected


@contextmanager
def frozen(*servers):
    for server in servers:
        server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for server in servers:
            server.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("kind", ["redis", "cluster"])
def test_16_processes_make_one_call_and_see_each_others_changes_at_once(kind, request, python):
    script = """
        import multiprocessing, os, time, uuid
        from cachedllm import Scope, cache_context, cached_llm_call, purge

        forking = multiprocessing.get_context("fork")
        together, answers = forking.Barrier(16), forking.SimpleQueue()
        revision = forking.Value("i", 1)

        @cached_llm_call(scope=lambda: Scope("acme", "alice", revision.value))
        def ask():
            time.sleep(0.2)
            return uuid.uuid4().hex

        def bust():
            with cache_context(bust=True):
                ask()

        def revise():
            revision.value += 1

        def work(n):
            for step, change in enumerate([int, int, bust, lambda: purge(scope="acme"), revise]):
                if n == step:
                    change()
                together.wait(60)
                answers.put((step, ask()))
                together.wait(60)

        purge(everything=True)
        [forking.Process(target=work, args=(n,)).start() for n in range(16)]
        seen = sorted({answers.get() for _ in range(80)})
        print(*[answer for _, answer in seen])
    """
    url = request.getfixturevalue(f"{kind}_url")
    first, again, *changed = python(script, env={"CACHEDLLM_STORE": url}).split()
    assert first == again and len(changed) == 3 and len({first, *changed}) == 4


def test_a_hit_is_one_command_and_other_keys_are_left_alone(client):
    client.set("entry:theirs", "x")
    ask = asker(ttl=60)
    ask("a")
    [key] = client.keys("cachedllm:*")
    assert 50_000 < client.pttl(key) <= 60_000
    client.config_resetstat()
    assert status(ask, "a") == "hit"
    used = {name: stats["calls"] for name, stats in client.info("commandstats").items()}
    assert {name: n for name, n in used.items() if "config" not in name} == {"cmdstat_get": 1}
    assert purge(everything=True) == 1 and client.keys() == [b"entry:theirs"]


def test_grace_and_a_longer_ttl_extend_the_servers_expiry(server, client):
    configure(store=pickle.loads(pickle.dumps(RedisStore(server.url, prefix="p:", grace=100))))
    asker(ttl=60)("a")
    [key] = client.keys("p:*")
    assert 150 < client.ttl(key) <= 160
    assert status(asker(ttl=None), "a") == "hit" and client.ttl(key) == -1


def test_async_functions_work_across_loops_and_with_1000_tasks(server):
    @cached_llm_call
    async def ask(n):
        await asyncio.sleep(0.01)
        return n

    async def many():
        return await asyncio.gather(*(ask(n % 500) for n in range(1000)))

    for _ in range(3):
        assert asyncio.run(many()) == [*range(500)] * 2
    assert (ask.cache_info().misses, ask.cache_info().errors) == (500, 0)


@pytest.mark.parametrize("given", ["url", "client"])
def test_a_password_and_tls_work(tmp_path, given):
    with redis_server(tmp_path, password=PASSWORD, tls=True) as server:
        store = server.url if given == "url" else RedisStore(redis.Redis.from_url(server.url))
        assert resumes(asker(store=store))
        with pytest.warns(CacheWarning, match="certificate"):
            assert status(asker(store=server.url.partition("?")[0]), "a") == "miss"


def test_a_unix_socket_and_a_narrow_access_list_work(tmp_path_factory):
    socket = tmp_path_factory.mktemp("s") / "s"
    user = "--user app on >pw ~cachedllm:* +get +set +unlink +scan"
    with redis_server(socket.parent, args=["--unixsocket", socket, *user.split()]):
        configure(store=f"unix://app:pw@{socket}")
        assert resumes(asker()) and purge(everything=True) >= 1


def set_user(url, name, *rules):
    """Gives the URL for that user."""
    with redis.Redis.from_url(url) as first:
        clustered = first.info("cluster")["cluster_enabled"]
        nodes = first.cluster("NODES") if clustered else [f"{HOST}:{urlsplit(url).port}"]
    for node in nodes:
        with redis.Redis.from_url(f"redis://{node}") as client:
            client.execute_command("ACL", "SETUSER", name, *rules)
    return url.replace("//", f"//{name}:password@")


@pytest.mark.parametrize("kind", ["redis", "valkey", "cluster"])
def test_the_manuals_access_list_is_enough_for_everything(kind, request):
    [line] = re.findall(r"ACL SETUSER (.*)", MANUAL.read_text(encoding="utf-8"))
    url = set_user(request.getfixturevalue(f"{kind}_url"), *line.split())
    store = RedisStore(url if kind == "cluster" else url.replace("/0", "/1"))
    configure(store=store)
    purge(everything=True)
    assert {status(asker(ttl=60), n) for n in range(20)} == {"miss"}
    assert {status(asker(ttl=None), n) for n in range(20)} == {"hit"}
    assert {entry.ttl for entry in entries()} == {None}
    assert purge(everything=True) == 20


def test_a_cluster_that_refuses_to_list_its_slots_is_asked_again(cluster_url):
    url = set_user(cluster_url, "late", "on", ">password", "~*", "+@all", "-cluster")
    configure(store=RedisStore(url, prefix="late:"))
    ask = asker()
    with any_warnings():
        assert status(ask, "a") == "miss"
        with pytest.raises(StoreError, match="Cluster"):
            purge(everything=True)  # of one node alone, it would seem to have worked
        set_user(cluster_url, "late", "+cluster")
        assert resumes(ask)
    assert [status(ask, n % 20) for n in range(40)] == ["miss"] * 20 + ["hit"] * 20


def test_a_key_that_scan_repeats_counts_once(server):
    class Repeating(redis.Redis):
        def scan(self, *args, **kwargs):
            cursor, keys = super().scan(*args, **kwargs)
            return cursor, keys * 2

    with Repeating.from_url(server.url) as client:
        configure(store=RedisStore(client))
        asker()("a")
        assert len(entries()) == 1


def test_closing_drops_only_the_stores_own_connections(client):
    store, mine = RedisStore(client), client.client_id()
    store.set("key", b"value", None)
    assert len(client.client_list()) == 2
    store.close()
    assert wait_until(lambda: [int(each["id"]) for each in client.client_list()] == [mine])


def test_the_command_takes_a_prefix(server, capsys):
    asker(store=RedisStore(server.url, prefix="helpdesk:"))("a")
    assert main(["ls", "--prefix", "helpdesk:", "--store", "a folder"]) == 1
    assert "--prefix is for a Redis store" in capsys.readouterr().err
    for arguments, count in (([], 0), (["--prefix", "helpdesk:"], 1)):
        assert main([*arguments, "stats", "--json", "--store", server.url]) == 0
        assert json.loads(capsys.readouterr().out)["entries"] == count
    assert main(["purge", "--everything", "--prefix", "helpdesk:"]) == 0  # the configured store
    assert "1 entry" in capsys.readouterr().out


def test_the_password_is_in_no_message(tmp_path, caplog):
    caplog.set_level("DEBUG", "cachedllm")
    with redis_server(tmp_path, password=PASSWORD) as server:
        wrong, said = server.url.replace("hunter2", "hunter2x"), []
        for _ in ("refused", "down"):
            with one_warning("RedisStore") as caught:
                assert status(asker(store=wrong), "a") == "miss"
            with pytest.raises(StoreError) as raised:
                entries(store=wrong)
            said += [str(caught[0].message), *traceback.format_exception(raised.value)]
            server.stop()
    assert "AuthenticationError" in said[0]
    assert "hunter2" not in "".join([*said, caplog.text, repr(RedisStore(wrong))])


@pytest.mark.parametrize("login", [":hunter2/x", "u:1?hunter2", "u:1#hunter2", ":x@hunter2/y"])
def test_a_password_that_is_not_encoded_is_refused_and_not_quoted(login):
    with pytest.raises(ConfigError, match="percent-encoded") as raised:
        configure(store=f"redis://{login}@{HOST}")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("make", [redis.asyncio.Redis, lambda: redis.Redis(decode_responses=True)])
def test_a_client_that_cannot_work_is_refused(make):
    with pytest.raises(ConfigError):
        RedisStore(make())


@pytest.mark.parametrize("used_before", [False, True])
def test_a_refused_connection_costs_no_answer(server, used_before):
    ask = asker()
    if used_before:
        ask("before")
    server.stop()
    with one_warning("ConnectionError"):
        assert [status(ask, "a") for _ in range(3)] == ["miss"] * 3
    assert ask.cache_info().errors == 3
    with pytest.raises(StoreError):
        purge(scope=Scope("acme"))
    server.start()
    assert resumes(ask)


def test_a_restart_between_calls_goes_unnoticed(server, client):
    ask = asker()
    ask("a")
    client.save()
    server.stop()
    server.start()
    assert status(ask, "a") == "hit"


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.parametrize("given", ["url", "client"])
def test_a_frozen_server_is_waited_for_once(server, given, used_before):
    theirs = redis.Redis(HOST, server.port)
    settings = dict(theirs.get_connection_kwargs())
    ask = asker(store=RedisStore(server.url if given == "url" else theirs))
    if used_before:
        ask("before")
    with frozen(server), one_warning("Timeout"):
        with ThreadPoolExecutor(150) as pool:
            assert len(set(pool.map(ask, range(150), timeout=HANG))) == 150
        assert sum(timed(ask, n) for n in range(30)) < HANG
    assert ask.cache_info().errors == 180
    assert resumes(ask) and theirs.get_connection_kwargs() == settings


def test_a_frozen_server_does_not_stop_the_event_loop(server):
    @cached_llm_call
    async def ask():
        return "answer"

    async def turns_while_asking():
        task, turns = asyncio.ensure_future(ask()), 0
        while not task.done():
            turns += await asyncio.sleep(0.001, 1)
        return task.result(), turns > 5

    with frozen(server), pytest.warns(CacheWarning, match="Timeout"):
        assert asyncio.run(turns_while_asking()) == ("answer", True)


@pytest.mark.parametrize(("given", "count"), [("url", 1), ("client", 3)])
def test_a_frozen_cluster_is_waited_for_once(cluster, given, count):
    with redis.RedisCluster.from_url(cluster.url) as theirs, any_warnings():
        ask = asker(store=RedisStore(cluster.url if given == "url" else theirs, prefix=given))
        assert resumes(ask)
        with frozen(*cluster.nodes[-count:]):
            waits = [time.sleep(0.01) or timed(ask, n) for n in range(40)]
        assert sum(waits) < HANG and ask.cache_info().errors
        assert resumes(ask)


def test_a_server_out_of_memory_still_serves_hits_and_purges(client):
    ask = asker()
    ask("old")
    client.config_set("maxmemory", 1)
    with one_warning("memory"):
        assert [status(ask, each) for each in ("a", "a", "old")] == ["miss", "miss", "hit"]
    assert purge(everything=True) == 1
    client.config_set("maxmemory", 0)
    assert resumes(ask)
