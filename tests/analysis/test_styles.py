"""Functions as people write them, with the real SDKs. Each is skipped on a repeat, and no more."""

import pytest

from tests.analysis import table
from tests.support.provider import Provider

STYLES = table.load("styles.txt")


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    with Provider() as provider:
        return table.two_sessions(
            STYLES,
            "file",
            tmp_path_factory.mktemp("styles"),
            PROVIDER=provider.url,
            OPENAI_BASE_URL=f"{provider.url}/v1",
            OPENAI_API_KEY="sk-test",
        )


@table.each(STYLES)
def test_it_hits_until_the_request_changes(seen, case):
    steps = seen[case.name]
    table.check_statuses(steps, case, again="hit", changed="miss")
    table.check_warnings(steps, "")
    assert steps["again"].ran == steps["restarted"].ran == case.doubt
