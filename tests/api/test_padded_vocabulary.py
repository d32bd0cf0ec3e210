"""Qwen's embeddings have more rows than its tokenizer has tokens. Such an id gives no text."""

import json
import re

import pytest
import torch
from api_tools import ENDLESS, ApiSwarm, Reference, assert_greedy, text_of
from arithmetic import IS_EXACT, same_as
from chat_models import save_tokenizer
from transformers import Qwen2Config, Qwen2ForCausalLM

ROWS = 512


def save_qwen(folder, rows):
    tokenizer = save_tokenizer(folder, [])
    torch.manual_seed(0)
    shape = {"hidden_size": 48, "intermediate_size": 80, "num_hidden_layers": 2}
    shape |= {"num_attention_heads": 3, "num_key_value_heads": 1, "initializer_range": 0.15}
    model = Qwen2ForCausalLM(
        Qwen2Config(vocab_size=ROWS, eos_token_id=tokenizer.eos_token_id, **shape)
    )
    model.resize_token_embeddings(rows, mean_resizing=False)
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    folder = tmp_path_factory.mktemp("qwen")
    model = save_qwen(folder / "model", ROWS)
    with ApiSwarm(folder) as swarm:
        swarm.serve(model, ["0:1", "1:2"])
        yield swarm, model, Reference(model)


def assert_some_are_padding(reference, ids):
    assert min(ids) < len(reference.tokenizer) <= max(ids)


def test_generate_and_chat(qwen):
    swarm, model, reference = qwen
    settings = {"max_new_tokens": 20, "temperature": 0}
    said, _ = reference.greedy(reference.tokenizer("Hello").input_ids, 20)
    assert_some_are_padding(reference, said)
    answer = swarm.generate(model, prompt="Hello", **settings)
    assert (answer.summary["ids"], answer.summary["text"]) == (said, reference.text(said))

    messages, expected = [], []
    for question in ("Hello", "Again"):
        messages.append({"role": "user", "content": question})
        said, _ = reference.greedy(reference.prompt(messages), 20)
        assert_some_are_padding(reference, said)
        messages.append({"role": "assistant", "content": reference.text(said)})
        expected.append(reference.text(said))
    result = swarm.run("chat", model, stdin="Hello\nAgain\n", **settings)
    assert result.returncode == 0, result.stderr
    shown = (
        re.sub(r"[\0-\x08\x0b-\x1f\x7f-\x9f]", "?", text.replace("\r", "")) for text in expected
    )
    assert result.stdout == "".join(f"{text}\n" for text in shown)


def test_the_api(qwen):
    swarm, model, reference = qwen
    api = swarm.api({"qwen": model})
    answer = api.chat_both_ways(max_tokens=20, temperature=0, logprobs=True, top_logprobs=5)
    assert_some_are_padding(reference, assert_greedy(answer, reference, reference.prompt(), 20))

    padding = {"logit_bias": {str(ROWS - 1): 100}, "temperature": 0}
    (choice,) = api.complete([ROWS - 1], max_tokens=5, logprobs=2, **padding, **ENDLESS).choices
    assert (choice.text, len(choice.logprobs.tokens)) == ("", 5)
    # However likely it is, it cannot stall an answer that must be JSON.
    padding["logit_bias"] |= {str(ord("{")): 60, str(ord("}")): 50}
    answer = api.chat(max_tokens=5, response_format={"type": "json_object"}, **padding)
    assert json.loads(text_of(answer)) == {}


@pytest.mark.parametrize("rows", [ROWS - 32, ROWS + 200])
def test_a_draft_model_may_be_padded_differently(qwen, tmp_path, rows):
    swarm, model, _ = qwen
    asked = {"prompt": "Hello", "max_new_tokens": 100, "ignore_eos": True, "seed": 1}
    asked |= {"temperature": 1}
    expected = swarm.generate(model, no_speculation=True, **asked)
    assert max(expected.summary["ids"]) >= ROWS - 32
    answer = swarm.generate(model, draft=save_qwen(tmp_path / "draft", rows), **asked)
    assert answer.tokens == same_as(expected.tokens)
    assert (answer.summary["speculation"]["drafted"] > 0) == IS_EXACT
