"""Qwen, Mistral, Falcon and the mixtures across real nodes, against transformers and peft."""

import json
import random
import shutil

import numpy as np
import pytest
import torch
from adapter_references import base_model
from arithmetic import IS_EXACT, same_as
from local_swarm import split_evenly
from remote_probe import remote_logits, remote_passes
from safetensors.numpy import load_file
from swarm_tools import ColdSwarm, assert_recovered, assert_same_logits, question
from training_references import TOLERANCE, assert_close, one_step
from training_tools import with_tokenizer

# Each family, and each of Falcon's layouts. tests/kernels/parity_test.cpp has every option.
MODELS = ["qwen2-window", "qwen3", "mistral-long", "mixtral", "qwen3_moe"]
MODELS += ["falcon", "falcon-grouped", "falcon-alibi"]
# Past every window, and into a third of attention's spans.
PROMPT_TOKENS, NEW_TOKENS = 620, 24
WEIGHT_TYPES = ["f32", "f16", "bf16", "int8", "int4"]


def assert_within(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def random_ids(count):
    return random.Random(0).choices(range(3, 200), k=count)


def as_decoded(ids):
    """A prompt, and then a token at a time."""
    return [ids[:-5], *([token] for token in ids[-5:])]


@torch.no_grad()
def logits_in_transformers(model, ids, weights="f32"):
    reference = base_model(model)
    for parameter in reference.parameters():
        if parameter.dim() > 1:
            parameter.copy_(rounded(parameter, weights))
    return reference(torch.tensor([ids])).logits[0].numpy()


def rounded(matrix, weights):
    """Plainly: to the nearest value, with a scale for every 32 integers."""
    floats = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
    if weights in floats:
        return matrix.to(floats[weights])
    groups, largest = matrix.split(32, -1), {"int8": 127, "int4": 7}[weights]
    scales = [group.abs().amax(-1, keepdim=True) / largest for group in groups]
    return torch.cat([(g / s).round() * s for g, s in zip(groups, scales, strict=True)], -1)


def assert_near(logits, model, ids, weights):
    """About as near as transformers itself stays when its weights are rounded."""
    exact = logits_in_transformers(model, ids)
    if weights == "f32":
        assert_within(logits, exact, 1e-3)
        return
    # The median token's, since any rounding sends a few tokens to other experts.
    ours, theirs = (
        np.median(np.linalg.norm(each - exact, axis=-1))
        for each in (logits, logits_in_transformers(model, ids, weights))
    )
    # Floret also rounds its cache, or its activations. Beside int4's error those do not count.
    assert ours < (1.1 if weights == "int4" else 2) * theirs


@pytest.fixture(scope="module", params=MODELS)
def served(request, checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model = with_tokenizer(checkpoints / request.param, folder / request.param)
    with ColdSwarm(folder) as swarm:
        swarm.serve(model, split_evenly(4, 3), weights="f32", threads=1)
        yield swarm, model


def test_greedy_tokens_and_logits_match(served):
    swarm, model = served
    prompt = random_ids(PROMPT_TOKENS)
    reference = base_model(model)
    reference.generation_config.eos_token_id = None
    settings = {"max_new_tokens": NEW_TOKENS, "do_sample": False}
    ids = reference.generate(torch.tensor([prompt]), **settings)[0].tolist()

    asked = question(new_tokens=NEW_TOKENS) | {"prompt_ids": ",".join(map(str, prompt))}
    answer = swarm.generate(model, **asked | {"temperature": 0})
    assert prompt + answer.summary["ids"] == ids
    logits = remote_logits(swarm, model, as_decoded(ids), legs=3, threads=1)
    assert_within(logits, logits_in_transformers(model, ids), 1e-3)


def test_outputs_and_input_gradients_match(served, checkpoints):
    swarm, model = served
    expected = load_file(checkpoints / model.name / "expected" / "model.safetensors")
    output, gradient = remote_passes(swarm, model, expected["input"], expected["output_gradient"])
    assert_within(output, expected["output"], 1e-4)
    assert_within(gradient, expected["input_gradient"], 1e-4)


@pytest.mark.parametrize("method", ["lora", pytest.param("deep-prompt", marks=pytest.mark.long)])
def test_an_adapters_gradients_match(served, method, tmp_path):
    swarm, model = served
    # test_stacked_adapters.py has the mixtures' own layers.
    attention_only = method == "lora" and model.name in ("mixtral", "qwen3_moe")
    options = {"target_modules": r".*attn\..*_proj"} if attention_only else {}
    (loss, gradients), (expected_loss, expected) = one_step(
        swarm, model, method, tmp_path, rows=2, words=(90, 110), **options
    )
    step = json.loads((tmp_path / "out" / "metrics.jsonl").read_text().splitlines()[-1])
    assert step["tokens"] > 2 * 300  # So a row is longer than the longest window.
    assert loss == pytest.approx(expected_loss, rel=TOLERANCE)
    assert_close(gradients, expected, TOLERANCE)


def in_every_type(models):
    """Each model in one type, and in the long checks in all."""
    return [
        pytest.param(model, weights, marks=[] if i % 5 == j else [pytest.mark.long])
        for i, model in enumerate(models)
        for j, weights in enumerate(WEIGHT_TYPES)
    ]


@pytest.mark.parametrize(("name", "weights"), in_every_type(MODELS))
def test_a_weight_type_stays_near_and_ignores_the_swarm(swarm, checkpoints, name, weights):
    model, ids, asked = checkpoints / name, random_ids(PROMPT_TOKENS), question(PROMPT_TOKENS)
    swarm.start().wait_ready()  # Through it, the client finds the nodes that come later.
    (whole,) = swarm.serve(model, ["0:4"], weights=weights, threads=2)
    logits = remote_logits(swarm, model, [ids], legs=1)
    assert_near(logits, model, ids, weights)

    reference = swarm.generate(model, **asked)
    answer = swarm.stream(model, lockstep=True, **asked).pause_after(10)
    swarm.serve(model, ["0:1", "1:4"], weights=weights, threads=1, max_batch_size=100)
    whole.kill()
    # The replay shares its batches with another client's prompt.
    answer.resume()
    split = remote_logits(swarm, model, as_decoded(ids), legs=2, chunk_tokens=37, threads=1)
    assert_recovered(answer, reference)
    assert_same_logits([split, logits])


def test_a_reused_prefix_and_speculation_change_no_bit_under_a_window(swarm, checkpoints):
    model = checkpoints / "mixtral"
    asked = question(PROMPT_TOKENS) | {"temperature": 0}
    swarm.serve(model, ["0:2", "2:4"], prefix_cache="on", threads=1)
    reference = swarm.generate(model, no_speculation=True, **asked)
    answer = swarm.generate(model, draft=model, **asked)
    assert answer.tokens == same_as(reference.tokens)
    assert (answer.summary["speculation"]["drafted"] > 0) == IS_EXACT
    assert all(node["reused_tokens"] > 500 for node in swarm.status()["models"][0]["nodes"])


def test_mistrals_window_is_4096_when_absent_and_none_when_null(tmp_path, checkpoints):
    ids, expected = random_ids(4200), []
    for name, window in {"absent": {}, "null": {"sliding_window": None}}.items():
        model = shutil.copytree(checkpoints / "mistral", tmp_path / name)
        config = json.loads((model / "config.json").read_text())
        del config["sliding_window"], config["max_position_embeddings"]
        (model / "config.json").write_text(json.dumps(config | window | {"num_hidden_layers": 1}))
        expected.append(logits_in_transformers(model, ids))
        with ColdSwarm(tmp_path) as swarm:
            swarm.serve(model, ["0:1"], weights="f32")
            assert_within(remote_logits(swarm, model, as_decoded(ids), legs=1), expected[-1], 1e-3)
    assert np.abs(expected[0] - expected[1]).max() > 0.01


def test_yarn_as_qwen_adds_it_reaches_past_max_position_embeddings(swarm, checkpoints, tmp_path):
    model = shutil.copytree(checkpoints / "qwen2", tmp_path / "qwen2")
    config = json.loads((model / "config.json").read_text())
    config["max_position_embeddings"] = 64
    config["rope_scaling"] = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    (model / "config.json").write_text(json.dumps(config))
    swarm.serve(model, ["0:4"], weights="f32")
    ids = random_ids(256)
    logits = remote_logits(swarm, model, as_decoded(ids), legs=1)
    assert_within(logits, logits_in_transformers(model, ids), 1e-3)


def test_an_option_that_is_not_implemented_stops_a_node_by_name(swarm, checkpoints, tmp_path):
    model = shutil.copytree(checkpoints / "qwen2", tmp_path / "qwen2")
    config = json.loads((model / "config.json").read_text())
    config["rope_scaling"] = {"type": "dynamic", "factor": 2.0}
    (model / "config.json").write_text(json.dumps(config))
    node = swarm.start(model, blocks="0:4")
    assert node.process.wait(60) == 2
    assert '"rope_scaling.type" is "dynamic"' in node.log()
