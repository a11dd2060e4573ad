"""A decorated function pickles as the original would, and still caches where it arrives."""

import copy
import pickle
import textwrap
import uuid

import cloudpickle
import pytest
from pydantic import BaseModel

from cachedllm import cached_llm_call

# Each call that really runs gives an answer of its own.
DEFINITIONS = """
import asyncio, functools, inspect, uuid
from cachedllm import cache_context, cached_llm_call, carry

def fresh(prompt):
    return uuid.uuid4().hex

@cached_llm_call
def function(prompt):
    return fresh(prompt)

@cached_llm_call(cache_if=lambda answer: True)
def recursive(prompt):
    return recursive(prompt[1:]) + fresh(prompt) if prompt else "."

@cached_llm_call
def ping(prompt):
    return pong(prompt[1:]) if prompt else fresh(prompt)

@cached_llm_call
def pong(prompt):
    return ping(prompt)

@cached_llm_call
async def coroutine(prompt):
    return fresh(prompt)

@cached_llm_call
def generator(prompt):
    yield fresh(prompt)

@cache_context(scope="acme")
@cached_llm_call
def stacked(prompt):
    return fresh(prompt)

class Agent:
    def __init__(self, name="agent"):
        self.name = name

    def __call__(self, prompt):
        return self.name + fresh(prompt)

    @cached_llm_call
    def method(self, prompt):
        return self.name + fresh(prompt)

    @cached_llm_call
    def recursive(self, prompt):
        return self.recursive(prompt[1:]) if prompt else Agent().method(prompt)

    @cached_llm_call
    @classmethod
    def of_class(cls, prompt):
        return fresh(prompt)

    @classmethod
    @cached_llm_call
    def of_class_inside(cls, prompt):
        return fresh(prompt)

    @cached_llm_call
    @staticmethod
    def static(prompt):
        return fresh(prompt)

    @staticmethod
    @cached_llm_call
    def static_inside(prompt):
        return fresh(prompt)

CASES = {
    **{each.__name__: each for each in (function, recursive, ping, coroutine, generator, stacked)},
    **{f"Agent.{name}": getattr(Agent(), name) for name in vars(Agent) if name[0] != "_"},
    "unbound": functools.partial(Agent.method, Agent("other")),
    "existing": cached_llm_call(fresh),
    "partial": cached_llm_call(functools.partial(fresh)),
    "object": cached_llm_call(Agent()),
    "bound": cached_llm_call(Agent().__call__),
    "carried": carry(function),
    "carried method": carry(Agent().method),
}

def answer(case):
    result = case("ab")
    return asyncio.run(result) if inspect.iscoroutine(result) else "".join(result)
"""

ROUND_TRIPS = """
if __name__ == "__main__":
    import copy, multiprocessing, pickle, subprocess, sys
    import cloudpickle
    from concurrent.futures import ProcessPoolExecutor

    def check(way, answers):
        wrong = [name for name, got in zip(CASES, answers, strict=True) if got != ANSWERS[name]]
        assert not wrong, (way, wrong)

    ANSWERS = {name: answer(case) for name, case in CASES.items()}
    for trip in (copy.copy, copy.deepcopy, lambda it: pickle.loads(pickle.dumps(it))):
        check(trip, [answer(trip(case)) for case in CASES.values()])
        for named in (function, recursive, stacked, Agent.static_inside):
            assert trip(named) is named
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        check("spawn", pool.map(answer, CASES.values()))

    # Twice over, as when a worker passes work on, to processes that know nothing of this script.
    data = cloudpickle.dumps([cloudpickle.dumps((answer, case)) for case in CASES.values()])
    for step in ("c.dumps(c.loads(it))", "(lambda f, x: f(x))(*c.loads(it))"):
        worker = "import sys, cloudpickle as c; work = c.load(sys.stdin.buffer); "
        worker += f"c.dump([{step} for it in work], sys.stdout.buffer)"
        data = subprocess.check_output([sys.executable, "-c", worker], input=data)
    check("cloudpickle", pickle.loads(data))
    print(len(CASES))
"""


@pytest.mark.parametrize("home", ["__main__", "module"])
def test_every_kind_still_hits_after_every_kind_of_copy(python, tmp_path, home):
    (tmp_path / "agents.py").write_text(DEFINITIONS)
    definitions = DEFINITIONS if home == "__main__" else "from agents import *\n"
    assert python(definitions + ROUND_TRIPS) == "19"


def test_a_local_function_needs_cloudpickle_as_the_original_would():
    @cached_llm_call(cache_if=lambda answer: True)
    def ask(prompt):
        return ask(prompt[1:]) if prompt else uuid.uuid4().hex

    with pytest.raises((pickle.PicklingError, AttributeError), match="local"):
        pickle.dumps(ask)
    assert pickle.loads(cloudpickle.dumps(ask))("ab") == ask("ab")


class Agent(BaseModel):
    name: str

    @cached_llm_call
    def ask(self):
        return self.name


def test_a_deep_copy_of_a_method_is_bound_to_a_copy_of_its_instance():
    agent = Agent(name="before")
    copied = copy.deepcopy(agent.ask)
    agent.name = "after"
    assert (copied(), agent.ask()) == ("before", "after")


CLUSTERS = {
    "joblib": """
        from joblib import Parallel, delayed

        def run(function):
            return Parallel(2)(delayed(function)(prompt) for prompt in "abab")

        check(run)
    """,
    "dask": """
        from distributed import Client

        with Client(n_workers=2, host="127.0.0.1", dashboard_address=None) as client:
            check(lambda function: client.gather(client.map(function, list("abab"), pure=False)))
    """,
}


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_scripts_function_caches_on_a_cluster_and_carry_brings_its_scope(python, cluster):
    source = """
        import uuid
        from cachedllm import cache_context, cached_llm_call, carry, configure, entries

        @cached_llm_call
        def ask(prompt):
            return uuid.uuid4().hex

        def check(run):
            assert run(ask) == run(ask) == list(map(ask, "abab"))
            for tenant in ("acme", "globex"):
                with cache_context(scope=tenant):
                    assert run(carry(ask)) == list(map(ask, "abab"))
            shared = run(ask)
            with cache_context(scope="acme"):  # without carry it runs uncached
                assert len({*shared, *run(ask)}) == 2 + 4
            print(len(entries()), len(entries(scope="acme")), ask.cache_info().misses)

        if __name__ == "__main__":
            configure(store="configured")
    """
    main = textwrap.indent(textwrap.dedent(CLUSTERS[cluster]), "    ")
    assert python(textwrap.dedent(source) + main, warns=True) == "6 2 0"
