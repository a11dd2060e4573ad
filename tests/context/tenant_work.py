"""A tenant's job, for `test_tenants`. Worker processes import it, so it stays light."""

import sqlite3
from contextlib import closing

from cachedllm import cached_llm_call
from tests.context.parts import request


@cached_llm_call
def summarise(url, db):
    (row,) = db.execute("SELECT secret FROM account").fetchone()
    return request(url, f"Summarise: {row}")


def serve(function, url, tenant):
    """Calls the function with a connection that sees only this tenant's row."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE TABLE account AS SELECT ? AS secret", [f"the balance of {tenant}"])
        return function(url, db)
