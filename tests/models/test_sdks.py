"""Checks the adapters, and the server that they are tested on, against the providers' own SDKs.

What an adapter sends must fit the SDK's request types. What the test server sends must fit its
reply types, and the SDK's own client must read from it what the adapter reads.
"""

import json
import types
from collections import abc
from typing import Annotated, Literal, Union, get_args, get_origin

import pytest
from pydantic import TypeAdapter
from typing_extensions import get_type_hints, is_typeddict

from addons.models.anthropic import BINDING_BETA
from addons.models.chat import Chat
from addons.models.table import PROVIDERS
from addons.streaming import Streaming
from hello_agents import Agent, Request, tool
from tests.support.dialects import DIALECTS, ERROR_EVENTS, FORMS, SIGNATURES, Turn, refusal
from tests.support.providers import KEY, add
from tests.support.server import calling, native
from tests.support.services import need_module

pytestmark = pytest.mark.slow
each_dialect = pytest.mark.parametrize("dialect", DIALECTS)
TURN = Turn("Adding.", [("c1", "add", {"a": 1, "b": 2}), ("c2", "add", {})], "Two sums.")
HELLO = [{"role": "user", "content": "Hello."}]


def fits(value, kind):
    """Whether JSON fits a TypedDict. Pydantic would let unknown keys by, and skip an Iterable."""
    origin, args = get_origin(kind), get_args(kind)
    if is_typeddict(kind):
        hints = get_type_hints(kind)
        marked = get_type_hints(kind, include_extras=True)
        required = {key for key in hints if str(marked[key]).split("[")[0].endswith(".Required")}
        has_keys = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return has_keys and all(fits(item, hints[key]) for key, item in value.items())
    if origin in (Union, types.UnionType):
        return any(fits(value, arg) for arg in args)
    if origin is Annotated:
        return fits(value, args[0])
    if origin is Literal:
        return value in args
    if origin in (list, abc.Iterable, abc.Sequence) or "SequenceNotStr" in str(origin):
        return isinstance(value, list) and all(fits(item, args[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, args[1]) for item in value.values())
    return isinstance(value, (int, float) if kind is float else origin or kind)


def check_request(dialect, body, beta=False):
    if dialect == "gemini":
        google = need_module("google.genai.types")  # its models refuse unknown keys
        fields = {"contents": list[google.Content], "tools": list[google.Tool]}
        fields |= {"systemInstruction": google.Content, "toolConfig": google.ToolConfig}
        fields |= {"generationConfig": google.GenerationConfig}
        for name, value in body.items():
            TypeAdapter(fields[name]).validate_json(json.dumps(value))
        return
    if dialect == "anthropic":
        module = need_module(f"anthropic.types{'.beta' * beta}.message_create_params")
        # The SDK's version of the API has dropped these; the one that the adapter names has them.
        body = {k: v for k, v in body.items() if k not in ("temperature", "top_p", "top_k")}
        assert fits(body, module.MessageCreateParams), body
    elif dialect == "openai":
        assert fits(
            body, need_module("openai.types.responses.response_create_params").ResponseCreateParams
        )
    else:
        assert fits(
            body, need_module("openai.types.chat.completion_create_params").CompletionCreateParams
        )


# ---- Requests ----
@each_dialect
@pytest.mark.parametrize("addons", [[], [Streaming()]], ids=["whole", "streamed"])
def test_a_run_that_began_elsewhere(host, dialect, addons):
    elsewhere = host("kimi", [calling(native("add", {"a": 1, "b": 2}, id="add:0"))])
    log = Agent(elsewhere.llm(), [add]).run("Add.").log
    server = host(dialect, [TURN, Turn("3", thought="Done.")])
    agent = Agent(server.llm(), [add], addons, system="Be brief.")
    log = agent.run("Thanks.", agent.run("Again.", log).log).log
    Agent(Chat("m", elsewhere.url), [add], addons).run("And back.", log)
    assert len(server.requests) == 3
    for body in server.requests:
        check_request(dialect, body)
    check_request("chat", elsewhere.requests[-1])


SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 1}}}
OPTIONS = [
    {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "seed": 1, "stop": "END", "user": "u"},
    {"max_tokens": 50, "presence_penalty": 0.1, "frequency_penalty": 0.1},
    {"max_completion_tokens": 50, "reasoning_effort": "low", "verbosity": "low"},
    {"tool_choice": "required", "parallel_tool_calls": False},
    {"tool_choice": "none"},
    {"tool_choice": {"type": "function", "function": {"name": "add"}}},
    {"response_format": {"type": "json_object"}},
    {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}},
]


@each_dialect
@pytest.mark.filterwarnings("error:.*is not a valid")  # how Google's enums complain
def test_every_option(host, dialect):
    server = host(dialect)
    for options in OPTIONS:
        server.llm()(Request(HELLO, [tool(add)], options=options))
        check_request(dialect, server.requests[-1])


@each_dialect
def test_pictures_and_documents(host, dialect):
    urls = "data:image/png;base64,aGk=", "https://example.com/a.png"
    parts = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    parts += [{"type": "file", "file": {"file_data": "data:application/pdf;base64,aGk="}}]
    server = host(dialect)
    server.llm()(Request([{"role": "user", "content": [{"type": "text", "text": "See."}, *parts]}]))
    check_request(dialect, server.requests[0])
    assert str(server.requests[0]).count("aGk=") == 2


def test_the_request_that_drops_stale_thinking(host):
    server = host("anthropic", [refusal(400, "bound to a different conversation")])
    server.llm()(Request(HELLO))
    check_request("anthropic", server.requests[1], beta=True)
    assert BINDING_BETA in str(need_module("anthropic.types").AnthropicBetaParam)


@each_dialect
def test_the_check_refuses_a_wrong_request(host, dialect):
    server = host(dialect, [TURN])
    Agent(server.llm(), [add]).run("Go.")
    text = json.dumps(server.requests[1])
    for right in ['"name": "add"', '"role": "user"', f'"{SIGNATURES[dialect]}"']:
        wrong = '"nam": "add"' if ":" in right else "[1]"
        with pytest.raises((AssertionError, ValueError)):
            check_request(dialect, json.loads(text.replace(right, wrong)))


def test_the_default_models_are_ones_that_the_sdks_list():
    assert repr(PROVIDERS["openai"].default) in str(need_module("openai.types").ChatModel)
    assert repr(PROVIDERS["anthropic"].default) in str(need_module("anthropic.types").Model)


# ---- Replies ----
@each_dialect
@pytest.mark.parametrize("ending", ["stop", "length", "filter"])
@pytest.mark.filterwarnings("error:.*is not a valid")
def test_the_test_servers_replies_fit_the_types(dialect, ending):
    module, reply, event = {
        "anthropic": ("anthropic.types", "Message", "RawMessageStreamEvent"),
        "gemini": ("google.genai.types", "GenerateContentResponse", "GenerateContentResponse"),
        "openai": ("openai.types.responses", "Response", "ResponseStreamEvent"),
    }[dialect]
    reply, event = (TypeAdapter(getattr(need_module(module), name)) for name in (reply, event))
    body_of, events_of, _ = FORMS[dialect]
    for calls in TURN.calls, ():
        body = body_of(Turn(TURN.text, calls, TURN.thought, ending))
        reply.validate_json(json.dumps(body), extra="forbid")
        for each in events_of(body):
            if each.get("type") != "ping":  # the SDK skips it before it looks at types
                event.validate_json(json.dumps(each), extra="forbid")


def anthropic_stream(server):
    client = need_module("anthropic").Anthropic(base_url=server.root, api_key=KEY, max_retries=0)
    hello = [{"role": "user", "content": [{"type": "text", "text": "Hello."}]}]
    with client.messages.stream(model="m", max_tokens=9, messages=hello) as stream:
        thought, text, *calls = stream.get_final_message().content
    return thought.thinking, text.text, [(call.name, call.input) for call in calls]


def gemini_stream(server):
    options = {"base_url": server.root, "api_version": "v1beta"}
    client = need_module("google.genai").Client(api_key=KEY, vertexai=False, http_options=options)
    chunks = client.models.generate_content_stream(model="m", contents="Hello.")
    parts = [part for chunk in chunks for part in chunk.parts or []]
    thought, text = ("".join(p.text or "" for p in parts if p.thought is t) for t in (True, None))
    return thought, text, [(c.name, c.args) for part in parts if (c := part.function_call)]


def openai_stream(server):
    client = need_module("openai").OpenAI(base_url=server.url, api_key=KEY, max_retries=0)
    with client.responses.stream(model="m", input=HELLO) as stream:
        errors = [event.message for event in stream if event.type == "error"]
        if errors:
            raise RuntimeError(errors)
        reply = stream.get_final_response()
    calls = [(call.name, json.loads(call.arguments)) for call in reply.output[2:]]
    return reply.output[0].summary[0].text, reply.output_text, calls


CLIENTS = {"anthropic": anthropic_stream, "gemini": gemini_stream, "openai": openai_stream}


@each_dialect
def test_the_official_client_and_the_adapter_agree_on_a_stream(host, dialect):
    server = host(dialect, [TURN, TURN])
    theirs = CLIENTS[dialect](server)
    ours = server.llm()(Request(HELLO, options={"stream": True})).message
    calls = [call["function"] for call in ours["tool_calls"]]
    calls = [(call["name"], json.loads(call["arguments"])) for call in calls]
    assert (ours["reasoning_content"], ours["content"], calls) == theirs
    assert server.paths[0] == server.paths[1]
    official, adapter = ({k.lower() for k, v in h.items() if KEY in v} for h in server.headers)
    # Anthropic takes both headers. Its SDK has moved to Authorization with the later API version.
    assert adapter == ({"x-api-key"} if dialect == "anthropic" else official)


@each_dialect
def test_the_official_client_takes_the_error_event_for_an_error(host, dialect):
    server = host(dialect, [Turn("Hi", edit=lambda events: [events[0], ERROR_EVENTS[dialect]])])
    with pytest.raises(Exception, match="too busy"):
        CLIENTS[dialect](server)
