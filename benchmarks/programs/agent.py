"""An agent whose tool reads a database."""

import json
import sqlite3

from .cache import on_task
from .model import chat

PARAMETERS = {"type": "object", "properties": {"shelf": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "count_stock", "parameters": PARAMETERS}}]

db = sqlite3.connect("stock.db", isolation_level=None)
db.execute("CREATE TABLE IF NOT EXISTS stock (shelf PRIMARY KEY, items)")


def count_stock(shelf):
    (items,) = db.execute("SELECT items FROM stock WHERE shelf = ?", [shelf]).fetchone()
    return f"{items} items"


@on_task
def agent(question):
    messages = [{"role": "user", "content": question}]
    while True:
        message = chat(messages, tools=TOOLS)
        if not message.get("tool_calls"):
            return message["content"]
        messages.append(message)
        for call in message["tool_calls"]:
            found = count_stock(**json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": found})


def ask_all(start, stop, stock):
    """`stock` is all that the database holds: the items on each shelf, from shelf 0."""
    db.execute("DELETE FROM stock")
    db.executemany("INSERT INTO stock VALUES (?, ?)", enumerate(stock))
    for number in range(start, stop):
        yield agent(f"Can we fill order {number}?")
