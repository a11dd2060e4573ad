"""Functions as people write them, with the real SDKs: each hits after a restart, and no more."""

import pytest

from tests.reads import table
from tests.support.provider import Provider

STYLES = table.load("styles.txt")

pytestmark = pytest.mark.xdist_group("styles")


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
    table.check(seen, case, again="hit", changed="miss")
