"""What these tests share. Scripts import it too, so it stays light."""

import json
import threading
import time
import urllib.request
from concurrent.futures import Future, ThreadPoolExecutor

from cachedllm import cache_context, cached_llm_call

PATIENCE = 30  # seconds until a test has hung


def request(url, prompt):
    """One request to the loopback provider, without the second that an SDK takes to import."""
    body = json.dumps({"model": "m", "messages": [{"role": "user", "content": prompt}]})
    with urllib.request.urlopen(f"{url}/v1/chat/completions", body.encode()) as response:
        return json.load(response)["choices"][0]["message"]["content"]


def until(condition):
    deadline = time.perf_counter() + PATIENCE
    while not condition():
        assert time.perf_counter() < deadline
        time.sleep(0.005)


class Background(Future):
    """Runs in a plain thread, which no block is handed to and which cannot hold up the exit."""

    def __init__(self, function, *args):
        super().__init__()

        def run():
            try:
                self.set_result(function(*args))
            except BaseException as error:
                self.set_exception(error)

        threading.Thread(target=run, daemon=True).start()

    def result(self, timeout=PATIENCE):
        return super().result(timeout)


class Model:
    """Its nth call waits for `finish(n, outcome)`, then returns or raises that."""

    def __init__(self):
        self.calls = []
        self._outcomes = [Future() for _ in range(100)]
        self._lock = threading.Lock()

    def __call__(self, prompt):
        with self._lock:
            outcome = self._outcomes[len(self.calls)]
            self.calls.append(prompt)
        return outcome.result(PATIENCE)

    def started(self, count):
        until(lambda: len(self.calls) >= count)

    def finish(self, number, outcome):
        future = self._outcomes[number - 1]
        failed = isinstance(outcome, BaseException)
        (future.set_exception if failed else future.set_result)(outcome)

    def asker(self, **options):
        @cached_llm_call(ignore=("self",), **options)
        def ask(prompt):
            return self(prompt)

        return ask


@cached_llm_call
def echo(prompt):
    return prompt


def seen(prompt="q"):
    """What became of a call made here: its status, and its tenant or None."""
    with cache_context() as block:
        echo(prompt)
    return block.last.status, block.last.scope and block.last.scope.tenant


def seen_in_a_pool():
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(seen).result()
