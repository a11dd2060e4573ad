"""A LangChain chain. An edit would change its key, so only add to this."""

from echo_provider import http_client
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_openai import ChatOpenAI

from cachedllm import cached_llm_call


def build(system="Be brief.", model="small"):
    template = ChatPromptTemplate.from_messages([("system", system), ("user", "{prompt}")])
    url = "http://first.invalid/v1"
    llm = ChatOpenAI(model=model, base_url=url, api_key="unused", http_client=http_client())
    llm.metadata = None  # it holds LangChain's version, and this entry has to outlast upgrades
    return template | llm | StrOutputParser()


CHAIN = build()


@cached_llm_call(ttl=None)
def chain(prompt):
    return CHAIN.invoke({"prompt": prompt})
