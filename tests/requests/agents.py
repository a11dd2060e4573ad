"""A five-step program in each framework, as its manual would write it, and a model to steer it.

Each builder gives plain functions by style. An agent reads four pages with a tool and then answers.
The query engine embeds the question and then refines its answer over the same four pages.
"""

import asyncio
import inspect
import json
import os
import re

from tests.support.provider import Reply

os.environ.update(
    OPENAI_AGENTS_DISABLE_TRACING="1",
    LANGSMITH_TRACING="false",
    LANGCHAIN_TRACING_V2="false",
    HF_HUB_DISABLE_TELEMETRY="1",
)

KEY = "sk-test"
PAGES = {1: "#ant", 2: "#bee", 3: "#cat", 4: "#dog"}


def model(body):
    """Asks for the next page until it has four. Its answer names all that it was shown."""
    if body["model"].startswith("text-embedding"):
        return Reply()
    text = json.dumps(body)
    pages, styles = (sorted(set(re.findall(rf"{mark}[a-z]+\b", text))) for mark in "#~")
    if body.get("tools") and len(pages) < 4:
        return Reply(tool=("read_page", {"number": len(pages) + 1}))
    answer = " ".join([body["model"], *styles, *pages])
    return (
        Reply(tool=("final_answer", {"answer": answer}))
        if "final_answer" in text
        else Reply(answer)
    )


def read_page(number: int) -> str:
    """Read one page of the book.

    Args:
        number: Which page to read.
    """
    return PAGES[number]


def pydantic_ai(url, name, system):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    llm = OpenAIChatModel(name, provider=OpenAIProvider(base_url=url, api_key=KEY))
    agent = Agent(llm, instructions=system, tools=[read_page])

    def blocking(question):
        return agent.run_sync(question).output

    async def awaited(question):
        return (await agent.run(question)).output

    async def streamed(question):
        async with agent.run_stream(question) as run:
            async for text in run.stream_text(delta=True):
                yield text

    return {"blocking": blocking, "awaited": awaited, "streamed": streamed}


def openai_agents(url, name, system):
    from agents import Agent, OpenAIResponsesModel, Runner, function_tool
    from openai import AsyncOpenAI

    llm = OpenAIResponsesModel(name, AsyncOpenAI(base_url=url, api_key=KEY))
    tool = function_tool(read_page, failure_error_function=None)
    agent = Agent(name="Reader", instructions=system, model=llm, tools=[tool])

    def blocking(question):
        return Runner.run_sync(agent, question).final_output

    async def awaited(question):
        return (await Runner.run(agent, question)).final_output

    async def streamed(question):
        async for event in Runner.run_streamed(agent, question).stream_events():
            if event.type == "raw_response_event" and event.data.type.endswith("output_text.delta"):
                yield event.data.delta

    return {"blocking": blocking, "awaited": awaited, "streamed": streamed}


def langchain(url, name, system):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    llm = ChatOpenAI(model=name, base_url=url, api_key=KEY)
    agent = create_agent(llm, [read_page], system_prompt=system)

    def blocking(question):
        return agent.invoke({"messages": [("user", question)]})["messages"][-1].content

    async def awaited(question):
        return (await agent.ainvoke({"messages": [("user", question)]}))["messages"][-1].content

    def streamed(question):
        for message, about in agent.stream({"messages": [question]}, stream_mode="messages"):
            if about["langgraph_node"] == "model":
                yield message.content

    return {"blocking": blocking, "awaited": awaited, "streamed": streamed}


def smolagents(url, name, system):
    from smolagents import OpenAIServerModel, ToolCallingAgent, tool

    def stop_at_an_error(step):
        if step.error:
            raise step.error

    def build(stream):
        return ToolCallingAgent(
            [tool(read_page)],
            OpenAIServerModel(name, api_base=url, api_key=KEY),
            instructions=system,
            step_callbacks=[stop_at_an_error],
            stream_outputs=stream,
            verbosity_level=-1,
        )

    agent, streaming_agent = build(False), build(True)

    def blocking(question):
        return str(agent.run(question))

    def streamed(question):
        return str(streaming_agent.run(question))

    return {"blocking": blocking, "streamed": streamed}


def llama_index(url, name, system):
    from llama_index.core import Settings, VectorStoreIndex
    from llama_index.core.schema import TextNode
    from llama_index.embeddings.openai import OpenAIEmbedding
    from llama_index.llms.openai import OpenAI

    Settings.tokenizer = str.split
    Settings.llm = OpenAI(model=name, api_base=url, api_key=KEY, system_prompt=system)
    Settings.embed_model = OpenAIEmbedding(api_base=url, api_key=KEY, dimensions=4)
    nodes = [TextNode(id_=str(n), text=text, embedding=[1.0] * 4) for n, text in PAGES.items()]
    index = VectorStoreIndex(nodes, transformations=[lambda nodes: nodes])
    options = {"similarity_top_k": 4, "response_mode": "refine"}
    engine = index.as_query_engine(**options)
    streaming_engine = index.as_query_engine(**options, streaming=True)

    def blocking(question):
        return str(engine.query(question))

    async def awaited(question):
        return str(await engine.aquery(question))

    def streamed(question):
        yield from streaming_engine.query(question).response_gen

    return {"blocking": blocking, "awaited": awaited, "streamed": streamed}


FRAMEWORKS = [pydantic_ai, openai_agents, langchain, smolagents, llama_index]
PROGRAMS = [
    (framework, style)
    for framework in FRAMEWORKS
    for style in ("blocking", "awaited", "streamed")
    if (framework, style) != (smolagents, "awaited")
]


def build(program, provider_url, name="gpt-4o", system="Be ~brief."):
    framework, style = program
    return framework(f"{provider_url}/v1", name, system)[style]


def answer(function, runner: asyncio.Runner):
    """The whole text that a function of any style gives."""

    async def join(pieces):
        return "".join([piece async for piece in pieces])

    result = function("What is in the book?")
    if inspect.isawaitable(result):
        return runner.run(result)
    return runner.run(join(result)) if hasattr(result, "__aiter__") else "".join(result)
