"""One row for each way to ask a provider. Every row passes every test in this folder.

A row holds source text, so that the tests can write the functions that a user would write.
"""

from dataclasses import dataclass, replace

PRELUDE = """
import contextlib, os
from cachedllm import cached_llm_call

URL = os.environ["PROVIDER_URL"]
AWS = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}

def user(content):
    return [{"role": "user", "content": content}]
"""


@dataclass(frozen=True)
class Row:
    format: str  # the file in `cachedllm._providers.formats` that it tests
    imports: str
    client: str  # "{Async}" is filled in for the async client, and likewise below
    call: str  # of `client` and `prompt`
    stream: str
    text: str  # of `reply`
    piece: str  # of `chunk`
    wants_json: str = ""  # what to add to the call's arguments, at "{more}", to ask for JSON
    endings: tuple[str, ...] = ()  # the SDK's own types that list how an answer can end
    has_async: bool = True
    awaits_stream: bool = True


def chat(format, imports, client, create, wants_json="response_format={'type': 'json_object'}"):
    """A row for a client that has OpenAI's chat interface."""
    call = create + ", messages=user(prompt), {more}"
    return Row(
        format,
        imports,
        client,
        call=call + ")",
        stream=call + "stream=True, stream_options={{'include_usage': True}})",
        text="reply.choices[0].message.content or getattr(reply.choices[0].message, 'refusal', '')",
        piece="chunk.choices and chunk.choices[0].delta.content",
        wants_json=wants_json,
    )


CREATE = "client.chat.completions.create(model='m'"
OPENAI = "openai.{Async}OpenAI(base_url=URL + '/v1', api_key='k', max_retries=0)"
MESSAGES = "client.messages.create(model='m', max_tokens=9, messages=user(prompt), {more}"
ANTHROPIC = Row(
    "anthropic",
    "anthropic",
    "anthropic.{Async}Anthropic(base_url=URL, api_key='k', max_retries=0)",
    call=MESSAGES + ")",
    stream=MESSAGES + "stream=True)",
    text="reply.content[-1].text",
    piece="chunk.type == 'content_block_delta' and getattr(chunk.delta, 'text', '')",
    wants_json="output_config={'format': {'type': 'json_schema', 'schema': {'type': 'object'}}}",
)
CONVERSE = "(modelId='m', messages=user([{{'text': prompt}}]), {more})"

ROWS = {
    "openai chat": replace(
        chat("openai", "openai", OPENAI, CREATE),
        endings=(
            "openai.types.chat.chat_completion:Choice.finish_reason",
            "openai.types.chat.chat_completion_chunk:Choice.finish_reason",
            "openai.types.completion_choice:CompletionChoice.finish_reason",
        ),
    ),
    "openai responses": Row(
        "openai",
        "openai",
        OPENAI,
        call="client.responses.create(model='m', input=prompt, {more})",
        stream="client.responses.create(model='m', input=prompt, stream=True, {more})",
        text="reply.output_text",
        piece="chunk.type == 'response.output_text.delta' and chunk.delta",
        wants_json="text={'format': {'type': 'json_object'}}",
        endings=(
            "openai.types.responses:ResponseStatus",
            "openai.types.responses.response:IncompleteDetails.reason",
        ),
    ),
    "azure": chat(
        "openai",
        "openai",
        "openai.{Async}AzureOpenAI("
        "azure_endpoint=URL, api_key='k', api_version='1', max_retries=0)",
        CREATE,
    ),
    "groq": replace(
        chat(
            "openai", "groq", "groq.{Async}Groq(base_url=URL, api_key='k', max_retries=0)", CREATE
        ),
        stream=CREATE + ", messages=user(prompt), stream=True, {more})",
        endings=("groq.types.chat.chat_completion_chunk:Choice.finish_reason",),
    ),
    "litellm": chat(
        "openai",
        "litellm",
        "None",
        "litellm.{a}completion(model='openai/m', api_base=URL, api_key='k', max_retries=0",
    ),
    "litellm on anthropic": chat(
        "anthropic",
        "litellm",
        "None",
        "litellm.{a}completion(model='anthropic/m', api_base=URL, api_key='k', max_retries=0",
        wants_json="output_format={'type': 'json_schema', 'schema': {'type': 'object'}}",
    ),
    "anthropic": replace(
        ANTHROPIC, endings=("anthropic.types:StopReason", "anthropic.types.beta:BetaStopReason")
    ),
    "anthropic on bedrock": replace(
        ANTHROPIC,
        format="bedrock",
        client="anthropic.{Async}AnthropicBedrock("
        "base_url=URL, aws_region='us-east-1', aws_access_key='k', aws_secret_key='k', "
        "max_retries=0)",
    ),
    "anthropic on vertex": replace(
        ANTHROPIC,
        client="anthropic.{Async}AnthropicVertex("
        "base_url=URL, region='us-east5', project_id='p', access_token='k', max_retries=0)",
    ),
    "gemini": Row(
        "gemini",
        "google.genai",
        "google.genai.Client(api_key='k', http_options={{'base_url': URL}})",
        call="client{aio}.models.generate_content(model='m', contents=prompt, {more})",
        stream="client{aio}.models.generate_content_stream(model='m', contents=prompt, {more})",
        text="reply.text",
        piece="chunk.text",
        wants_json="config={'response_mime_type': 'application/json'}",
        endings=("google.genai.types:FinishReason",),
    ),
    "gemini interactions": Row(
        "gemini",
        "google.genai",
        "google.genai.Client("
        "api_key='k', http_options={{'base_url': URL, 'retry_options': {{'attempts': 1}}}})",
        call="client{aio}.interactions.create(model='m', input=prompt, {more})",
        stream="client{aio}.interactions.create(model='m', input=prompt, stream=True, {more})",
        text="reply.output_text",
        piece="chunk.event_type == 'step.delta' and getattr(chunk.delta, 'text', '')",
        wants_json="response_format={'type': 'text', 'mime_type': 'application/json'}",
        endings=("google.genai.interactions:Interaction.status",),
    ),
    "bedrock": Row(
        "bedrock",
        "boto3, botocore.config",
        "boto3.client('bedrock-runtime', 'us-east-1', endpoint_url=URL, **AWS, "
        "config=botocore.config.Config(retries={{'total_max_attempts': 1}}))",
        call="client.converse" + CONVERSE,
        stream="client.converse_stream" + CONVERSE + "['stream']",
        text="reply['output']['message']['content'][-1]['text']",
        piece="chunk.get('contentBlockDelta', {}).get('delta', {}).get('text')",
        wants_json="outputConfig={'textFormat': "
        "{'type': 'json_schema', 'structure': {'jsonSchema': {'schema': '{}'}}}}",
        endings=("botocore:StopReason",),
        has_async=False,
    ),
    "ollama": Row(
        "ollama",
        "ollama",
        "ollama.{Async}Client(host=URL)",
        call="client.chat(model='m', messages=user(prompt), {more})",
        stream="client.chat(model='m', messages=user(prompt), stream=True, {more})",
        text="reply.message.content",
        piece="chunk.message.content",
        wants_json="format='json'",
    ),
    "mistral": Row(
        "mistral",
        "mistralai.client",
        "mistralai.client.Mistral(server_url=URL, api_key='k')",
        call="client.chat.complete{_async}(model='m', messages=user(prompt), {more})",
        stream="client.chat.stream{_async}(model='m', messages=user(prompt), {more})",
        text="reply.choices[0].message.content",
        piece="chunk.data.choices[0].delta.content",
        wants_json="response_format={'type': 'json_object'}",
        endings=("mistralai.client.models:ChatCompletionChoice.finish_reason",),
    ),
    "cohere": Row(
        "cohere",
        "cohere",
        "cohere.{Async}ClientV2(base_url=URL, api_key='k', max_retries=0)",
        call="client.chat(model='m', messages=user(prompt), {more})",
        stream="client.chat_stream(model='m', messages=user(prompt), {more})",
        text="reply.message.content[-1].text",
        piece="chunk.type == 'content-delta' and chunk.delta.message.content.text",
        wants_json="response_format={'type': 'json_object'}",
        endings=("cohere.types:ChatFinishReason", "cohere.types:FinishReason"),
        awaits_stream=False,
    ),
    "langchain": Row(
        "langchain",
        "langchain_openai",
        "langchain_openai.ChatOpenAI("
        "model='m', base_url=URL + '/v1', api_key='k', max_retries=0, stream_usage=True)",
        call="client.{a}invoke(prompt, {more})",
        stream="client.{a}stream(prompt, {more})",
        text="reply.text",
        piece="chunk.text",
        wants_json="extra_body={'response_format': {'type': 'json_object'}}",
        awaits_stream=False,
    ),
}

SYNC = {"Async": "", "a": "", "aio": "", "_async": ""}
ASYNC = {"Async": "Async", "a": "a", "aio": ".aio", "_async": "_async"}


@dataclass(frozen=True)
class Way:
    """A row, asked with or without async and a stream."""

    name: str
    is_async: bool
    streams: bool

    def __str__(self):
        return self.name + " async" * self.is_async + " stream" * self.streams

    @property
    def row(self):
        return ROWS[self.name]

    def setup(self):
        """The top of a module, which makes a global `client`."""
        client = self.row.client.format(**ASYNC if self.is_async else SYNC)
        return f"import {self.row.imports}\n{PRELUDE}\nclient = {client}\n"

    def call(self, more=""):
        """An expression for the SDK's response, or for its stream."""
        template = self.row.stream if self.streams else self.row.call
        call = template.format(more=more and f"{more}, ", **ASYNC if self.is_async else SYNC)
        awaits = self.is_async and (self.row.awaits_stream or not self.streams)
        return "await " * awaits + call

    def text(self):
        """An expression for the answer's text. A stream's pieces are joined."""
        if self.streams:
            loop = f"{'async ' * self.is_async}for chunk in {self.call()}"
            return f"''.join([({self.row.piece}) or '' {loop}])"
        return f"[{self.row.text} for reply in [{self.call()}]][0]"


WAYS = [
    Way(name, is_async, streams)
    for name, row in ROWS.items()
    for is_async in (False, True)[: 1 + row.has_async]
    for streams in (False, True)
]
SYNC_WAYS = [way for way in WAYS if not way.is_async]
