"""A request that cannot be honoured in full is a 400 that names the parameter."""

import json
import typing
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from api_tools import HELLO, error_in, gist, metrics, refusal, saying
from chat_models import CONTEXT
from local_swarm import peak_resident_bytes
from openai.types import completion_create_params
from openai.types.chat import completion_create_params as chat_create_params

FUNCTION = {"name": "f", "parameters": {"type": "object"}}
TOOL = {"type": "function", "function": FUNCTION}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SCHEMA = {"type": "json_schema", "json_schema": {"name": "s", "schema": {"type": "object"}}}

UNSUPPORTED_IN_CHATS = {
    "audio": {"voice": "alloy", "format": "wav"},
    "function_call": {"name": "f"},
    "functions": [FUNCTION],
    "modalities": ["text", "audio"],
    "moderation": {"model": "m"},
    "reasoning_effort": "high",
    "response_format": SCHEMA,
    "tools": [TOOL],  # This template knows none.
    "tool_choice": "required",
    "verbosity": "low",
    "web_search_options": {},
    "messages": saying([IMAGE]),
    "min_p": 0.1,
    "repetition_penalty": 1.2,
    "temprature": 0,
}
UNSUPPORTED_IN_COMPLETIONS = {"best_of": 3, "echo": True, "suffix": "!", "messages": HELLO}
BOOKKEEPING = {
    "user": "ann",
    "metadata": {"run": "1"},
    "store": False,
    "service_tier": "auto",
    "safety_identifier": "ann",
    "prompt_cache_key": "k",
    "prompt_cache_retention": "in_memory",
    "prompt_cache_options": {"mode": "implicit"},
    "prediction": {"type": "content", "content": "Hi"},
}
MISTAKES = {
    "temperature": [-0.1, 2.5, "1", True],
    "top_p": [-0.1, 1.1],
    "top_k": [1.5, "4"],
    "max_tokens": [0, -1, 2.5, "5", 1e30],
    "n": [0, 17, 2**32 + 1],
    "seed": [0.5, "7", 2**70],
    "presence_penalty": [2.5],
    "frequency_penalty": [-2.5],
    "logit_bias": [
        {"x": 1},
        {"-1": 1},
        {"99999": 1},
        {"4294967297": 1},
        {"5": 101},
        {"5": "1"},
        [5],
    ],
    "stop": [5, [5], ["x"] * 1000, "x" * 100_000],
    "stream": ["yes"],
    "logprobs": [3],
    "top_logprobs": [3, 21],  # The first, without logprobs.
    "response_format": ["json_object", {"type": "xml"}, {"type": "json_object", "schema": {}}],
    "chat_template_kwargs": ["x", ["x"]],
    "model": [None, 5],
    "messages": [
        None,
        [],
        "Hello",
        ["Hello"],
        [{"content": "Hello"}],
        [{"role": "user"}],
        [{"role": "wizard", "content": "Hello"}],
        saying(5),
        saying([{"type": "text"}]),
    ],
}


@pytest.mark.parametrize(("name", "value"), UNSUPPORTED_IN_CHATS.items(), ids=UNSUPPORTED_IN_CHATS)
def test_what_a_chat_does_not_support_is_named(api, name, value):
    error = refusal(openai.BadRequestError, api.chat, max_tokens=1, extra_body={name: value})
    assert error.param.startswith(name)
    assert error.type == "invalid_request_error"


@pytest.mark.parametrize(("name", "value"), UNSUPPORTED_IN_COMPLETIONS.items())
def test_what_a_completion_does_not_support_is_named(api, name, value):
    error = refusal(openai.BadRequestError, api.complete, "Hi", extra_body={name: value})
    assert error.param == name


@pytest.mark.parametrize(("name", "values"), MISTAKES.items(), ids=MISTAKES)
def test_a_wrong_value_is_named_even_when_a_stream_was_asked_for(api, name, values):
    for value in values:
        extra = {"stream": True, "max_tokens": 1, name: value}
        error = refusal(openai.BadRequestError, api.chat, extra_body=extra)
        assert (error.param or "").startswith(name), (value, error.message)


@pytest.mark.parametrize("prompt", [None, "", [], [[]], [-1], [99999], [1.5], [1, "a"], {"a": 1}])
def test_a_wrong_prompt_is_named(api, prompt):
    assert refusal(openai.BadRequestError, api.complete, prompt).param.startswith("prompt")


@pytest.mark.parametrize(
    ("limit", "asking", "named"),
    [
        (16, lambda size: {"n": size}, "'n'"),
        (20, lambda size: {"logprobs": True, "top_logprobs": size}, "'top_logprobs'"),
        (20, lambda size: {"prompt": "Hi", "logprobs": size}, "'logprobs'"),
        (16, lambda size: {"stop": ["x"] * size}, "'stop'"),
        (1024, lambda size: {"stop": "x" * size}, "'stop'"),
        (128, lambda size: {"tools": [TOOL] * size, "tool_choice": "none"}, "'tools'"),
        (4096, lambda size: {"metadata": dict.fromkeys(map(str, range(size)))}, "keys"),
        (64, lambda size: {"metadata": json.loads("[" * (size - 1) + "]" * (size - 1))}, "nests"),
    ],
)
def test_a_limit_admits_its_size_and_names_it_to_one_more(api, limit, asking, named):
    def answer_to(fields):
        if "prompt" in fields:
            return api.fetch("/v1/completions", {"max_tokens": 1, **fields})
        return api.fetch("/v1/chat/completions", {"messages": HELLO, "max_tokens": 1, **fields})

    assert answer_to(asking(limit)).status == 200
    refused = answer_to(asking(limit + 1))
    assert refused.status == 400
    assert named in error_in(refused.body)["message"]
    assert str(limit) in error_in(refused.body)["message"]


def test_a_list_of_very_many_prompts_costs_little_memory(api):
    before = peak_resident_bytes(api.process.process)
    response = api.fetch("/v1/completions", {"prompt": ["a"] * 400_000, "n": 16})
    assert (response.status, error_in(response.body)["param"]) == (400, "n")
    assert peak_resident_bytes(api.process.process) - before < 200e6


def test_many_overlong_prompts_at_once_take_the_memory_of_few(served, babbler):
    api = served.api({"m": babbler}, name="crowded")
    before = peak_resident_bytes(api.process.process)

    def ask(_):
        response = api.fetch("/v1/completions", {"prompt": ["a"] * 100_000 + ["a" * (CONTEXT + 1)]})
        assert error_in(response.body)["code"] == "context_length_exceeded"

    ask(0)
    alone = peak_resident_bytes(api.process.process) - before
    with ThreadPoolExecutor(24) as pool:
        list(pool.map(ask, range(24)))
    assert peak_resident_bytes(api.process.process) - before < 4 * alone


def test_bookkeeping_and_neutral_values_change_nothing(api):
    asked = {"max_tokens": 6, "seed": 1}
    expected = gist(api.chat(**asked))
    assert gist(api.chat(**asked, **BOOKKEEPING)) == expected
    neutral = {"temperature": 1, "top_p": 1.0, "n": 1, "presence_penalty": 0, "logit_bias": {}}
    neutral |= {"stop": [], "tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
    neutral |= {"response_format": {"type": "text"}, "logprobs": False, "modalities": ["text"]}
    assert gist(api.chat(**asked, **neutral)) == expected
    assert gist(api.chat(max_tokens=6.0, seed=1.0)) == expected

    text = api.complete("Hi", **asked).choices[0].text
    assert api.complete("Hi", echo=False, best_of=1, suffix="", **asked).choices[0].text == text


def test_null_stands_for_any_parameter_that_the_package_knows(api):
    def nulls(parameters):
        names = set(typing.get_type_hints(parameters)) - {"model", "messages", "prompt"}
        return dict.fromkeys(names) | {"max_tokens": 6, "seed": 1}

    answer = api.chat(**nulls(chat_create_params.CompletionCreateParamsNonStreaming))
    assert gist(answer) == gist(api.chat(max_tokens=6, seed=1))
    answer = api.complete(
        "Hi", **nulls(completion_create_params.CompletionCreateParamsNonStreaming)
    )
    assert answer.choices == api.complete("Hi", max_tokens=6, seed=1).choices


@pytest.mark.parametrize("stream", [False, True])
def test_an_overlong_prompt_reaches_no_node(api, served, stream):
    before = metrics(served.nodes[0])["tokens_total"]
    for request, prompt in [(api.chat, saying("x" * CONTEXT)), (api.complete, "x" * (CONTEXT + 1))]:
        error = refusal(openai.BadRequestError, request, prompt, stream=stream)
        assert error.code == "context_length_exceeded"
        assert str(CONTEXT) in error.message
    assert metrics(served.nodes[0])["tokens_total"] == before


def test_a_templates_objection_or_its_absence_is_told(api):
    objection = refusal(openai.BadRequestError, api.chat, saying("forbidden"))
    assert "this template objects" in objection.message
    assert "chat template" in refusal(openai.BadRequestError, api.chat, model="org/base").message


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[]",
        b'{"model": "babbler", "messages": [',
        b'{"model": "babbler", "prompt": "\xff"}',
        b'{"model": "babbler", "prompt": "Hi", "temperature": NaN}',
        b'{"model": "babbler", "prompt": "Hi", "temperature": 1e999}',
        b'{"model": "babbler", "prompt": ' + b"[" * 500_000 + b"]" * 500_000 + b"}",
    ],
    ids=lambda body: str(body[-12:]),
)
def test_a_body_that_is_no_request_is_a_400(api, body):
    response = api.fetch("/v1/completions", body)
    assert response.status == 400
    error_in(response.body)


def test_an_unknown_path_or_method_has_openais_shape_too(api):
    refusal(openai.NotFoundError, api.client.embeddings.create, model="babbler", input="Hi")
    for path, status in [("/v1/chat/completions", 405), ("/v1/models/%ff", 404), ("/%ff", 404)]:
        response = api.fetch(path)
        assert response.status == status
        error_in(response.body)
