"""`pytest --llm-cache=record` and `=replay`, and the `llm_cache` fixture.

pytest loads this for every project that has cachedllm installed, so it imports little.
"""

from collections.abc import Iterator

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--llm-cache",
        choices=("record", "replay"),
        help="record: save each test file's cached model answers beside it. "
        "replay: run from those, and never call a model.",
    )


def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Before any conftest is imported, since that may call a model too."""
    _start(early_config, early_config.known_args_namespace.llm_cache)


def pytest_configure(config: pytest.Config) -> None:
    _start(config, config.getoption("--llm-cache"))  # if it was a conftest that loaded us


def _start(config: pytest.Config, mode: str | None) -> None:
    if mode and not config.pluginmanager.has_plugin("cachedllm-recorder"):
        from cachedllm._cli.recordings import Recorder

        config.pluginmanager.register(Recorder(config, mode), "cachedllm-recorder")


@pytest.fixture
def llm_cache(request: pytest.FixtureRequest) -> Iterator[object]:
    """An empty store, which every cached function uses for the length of the test.

    Under `--llm-cache` it is the test file's recording.
    """
    from cachedllm import _config as config
    from cachedllm.stores import MemoryStore

    recording = config.current().stand_in if request.config.getoption("--llm-cache") else None
    with config.forced(stand_in=recording or MemoryStore()):
        yield config.current().stand_in
