import pytest

from tests.streams.sdks import sdk

__all__ = ["sdk"]


@pytest.fixture
def anyio_backend():
    return "asyncio"
