"""Expecting a `CacheWarning`, whatever else is warned of meanwhile.

`pytest.warns` records every warning, such as that of an earlier test's socket, whenever the garbage
collector gets to it. A count of those would pass or fail by chance.
"""

import re
import warnings
from contextlib import contextmanager

from cachedllm import CacheWarning


@contextmanager
def any_warnings():
    with warnings.catch_warnings(record=True, action="ignore") as caught:
        warnings.simplefilter("always", CacheWarning)
        yield caught


@contextmanager
def one_warning(match):
    with any_warnings() as caught:
        yield caught
    said = [str(each.message) for each in caught]
    assert len(said) == 1 and re.search(match, said[0]), said
