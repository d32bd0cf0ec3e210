"""A published model, with its own tokenizer and template."""

import json

import pytest
from api_tools import ApiSwarm, Reference, assert_greedy, saying, text_of

pytestmark = pytest.mark.real_model
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with ApiSwarm(tmp_path_factory.mktemp("swarm")) as swarm:
        swarm.serve(MODEL, ["0:15", "15:30"])
        yield swarm.api({"smol": MODEL})


def test_two_turns_are_what_transformers_says_and_the_second_reuses_the_first(api):
    reference, messages = Reference(MODEL), saying("What is the capital of France?")
    asked = {"temperature": 0, "logprobs": True, "max_tokens": 10}
    first = api.chat_both_ways(messages, **asked)
    assert_greedy(first, reference, reference.prompt(messages), 10)
    assert first.choices[0].finish_reason == "stop"

    second = api.chat([*messages, first.choices[0].message, *saying("And of Italy?")], **asked)
    assert "Rome" in text_of(second)
    assert second.usage.prompt_tokens_details.cached_tokens >= 32


def test_a_message_that_invites_prose_gets_json(api):
    asked = {"response_format": {"type": "json_object"}, "temperature": 0, "max_tokens": 60}
    answer = api.chat(saying("Name one colour."), **asked)
    assert isinstance(json.loads(text_of(answer)), dict)
