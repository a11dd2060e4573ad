"""`pytest --llm-cache=record` and `=replay`, and the `llm_cache` fixture.

pytest loads this for every project that has cachedllm installed, so it imports little.
"""

from collections.abc import Iterator
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--llm-cache",
        choices=("record", "replay"),
        help="record: save each test file's cached model answers beside it. "
        "replay: run from those, and never call a model.",
    )


def pytest_configure(config: pytest.Config) -> None:
    if mode := config.getoption("--llm-cache"):
        from cachedllm.recordings import Recordings

        config.pluginmanager.register(Recordings(config, mode), "cachedllm-recordings")


@pytest.fixture
def llm_cache(request: pytest.FixtureRequest) -> Iterator[Any]:
    """An empty store, which every cached function uses for the length of the test.

    Under `--llm-cache` it is the test file's recording.
    """
    from cachedllm import config
    from cachedllm.stores import MemoryStore

    recording = config.current().stand_in if request.config.getoption("--llm-cache") else None
    with config.forced(stand_in=recording or MemoryStore()):
        yield config.current().stand_in
