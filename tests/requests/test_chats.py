"""A chat turn under a bare decorator: a repeated "yes" answers the question that came before it."""

import asyncio
import contextlib
import inspect
import json
import re
import sqlite3

import openai
import pytest

from cachedllm import cached_llm_call
from tests.support.provider import Reply

TURNS = ["Delete file A", "yes", "Delete file B", "yes"]
REPLIES = ["Delete A?", "Deleted A.", "Delete B?", "Deleted B."]
TRANSCRIPT = [text for pair in zip(TURNS, REPLIES, strict=True) for text in pair]


class Model:
    """Asks before it deletes the file last named. It also keeps the server's conversations."""

    def __init__(self):
        self.conversations, self.responses = {}, {}

    def __call__(self, body):
        said = re.findall(r"file \w|yes", json.dumps(body.get("messages") or body["input"]))
        if name := body.get("conversation"):
            said = self.conversations[name] = self.conversations.get(name, []) + said
        said = self.responses.get(body.get("previous_response_id"), []) + said
        self.responses[f"resp_{len(self.responses) + 1}"] = said
        file = [each[-1] for each in said if each != "yes"][-1]
        return Reply(f"Deleted {file}." if said[-1] == "yes" else f"Delete {file}?")


@pytest.fixture(autouse=True)
def model(provider):
    provider.reply = Model()
    return provider.reply


def in_a_list(client, _resources):
    history = []

    def chat(text):
        history.append({"role": "user", "content": text})
        reply = client.chat.completions.create(model="m", messages=history)
        history.append({"role": "assistant", "content": reply.choices[0].message.content})
        return history[-1]["content"]

    return chat, lambda: [turn["content"] for turn in history]


def in_a_list_streamed(client, _resources):
    history = []

    def chat(text):
        history.append({"role": "user", "content": text})
        reply = ""
        for chunk in client.chat.completions.create(model="m", messages=history, stream=True):
            reply += (piece := chunk.choices[0].delta.content or "")
            yield piece
        history.append({"role": "assistant", "content": reply})

    return chat, lambda: [turn["content"] for turn in history]


def in_a_list_awaited(client, _resources):
    history, url = [], str(client.base_url)

    async def chat(text):
        history.append({"role": "user", "content": text})
        async with openai.AsyncOpenAI(base_url=url, api_key="sk-test") as async_client:
            reply = await async_client.responses.create(model="m", input=history)
        history.append({"role": "assistant", "content": reply.output_text})
        return reply.output_text

    return chat, lambda: [turn["content"] for turn in history]


def in_sqlite(client, resources):
    db = resources.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
    db.execute("CREATE TABLE turns (role, content)")

    def chat(text):
        db.execute("INSERT INTO turns VALUES ('user', ?)", [text])
        history = [{"role": r, "content": c} for r, c in db.execute("SELECT * FROM turns")]
        reply = client.responses.create(model="m", input=history).output_text
        db.execute("INSERT INTO turns VALUES ('assistant', ?)", [reply])
        return reply

    return chat, lambda: [content for (content,) in db.execute("SELECT content FROM turns")]


def in_sqlite_opened_for_each_turn(client, _resources):
    def execute(sql, *values):
        with contextlib.closing(sqlite3.connect("chat.db")) as db, db:
            return db.execute(sql, values).fetchall()

    execute("DROP TABLE IF EXISTS turns")
    execute("CREATE TABLE turns (role, content)")

    def chat(text):
        execute("INSERT INTO turns VALUES ('user', ?)", text)
        history = [{"role": r, "content": c} for r, c in execute("SELECT * FROM turns")]
        reply = client.responses.create(model="m", input=history).output_text
        execute("INSERT INTO turns VALUES ('assistant', ?)", reply)
        return reply

    return chat, lambda: [content for (content,) in execute("SELECT content FROM turns")]


def in_a_checkpointer(client, _resources):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.memory import InMemorySaver

    llm = ChatOpenAI(model="m", base_url=str(client.base_url), api_key="sk-test")
    graph = create_agent(llm, checkpointer=InMemorySaver())
    thread = {"configurable": {"thread_id": "1"}}

    def chat(text):
        return graph.invoke({"messages": [("user", text)]}, thread)["messages"][-1].content

    return chat, lambda: [each.content for each in graph.get_state(thread).values["messages"]]


def say(chat, text):
    reply = chat(text)
    return "".join(asyncio.run(reply) if inspect.iscoroutine(reply) else reply)


@pytest.mark.parametrize(
    "start",
    [
        in_a_list,
        in_a_list_streamed,
        in_a_list_awaited,
        in_sqlite,
        in_sqlite_opened_for_each_turn,
        in_a_checkpointer,
    ],
)
def test_every_turn_is_answered_and_saved_and_the_same_chat_again_is_free(
    start, provider, openai_client, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    for _ in range(2):
        with contextlib.ExitStack() as resources:
            plain, saved = start(openai_client, resources)
            chat = cached_llm_call(plain)
            assert [say(chat, text) for text in TURNS] == REPLIES
            assert saved() == TRANSCRIPT
        assert provider.count == 4


def test_every_turn_of_a_conversation_on_the_server_is_sent(model, openai_client):
    @cached_llm_call
    def chat(text):
        return openai_client.responses.create(model="m", input=text, conversation="c").output_text

    assert [chat(text) for text in TURNS * 2] == REPLIES * 2
    assert model.conversations["c"] == ["file A", "yes", "file B", "yes"] * 2


def test_a_chain_of_response_ids_is_a_fixed_history_and_is_free_again(provider, openai_client):
    last = None

    @cached_llm_call
    def chat(text):
        nonlocal last
        reply = openai_client.responses.create(model="m", input=text, previous_response_id=last)
        last = reply.id
        return reply.output_text

    for _ in range(2):
        last = None
        assert [chat(text) for text in TURNS] == REPLIES
        assert (last, provider.count) == ("resp_4", 4)
