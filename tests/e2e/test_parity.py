"""Through real node processes, Floret computes what transformers does."""

import json
import math
import subprocess

import numpy as np
import pytest
import torch
import transformers
from local_swarm import FLORET, LocalSwarm, split_evenly
from remote_probe import probe, remote_logits, remote_passes
from safetensors.numpy import load_file

PROMPTS = [
    "The capital of France is",
    "def fibonacci(n):\n    ",
    "Once upon a time, in a village by the sea, there lived",
    "Q: What is 17 + 25? Explain each step.\nA:",
    "Très bien — 你好, мир! 🌱 That is how the letter began, and",
]
REAL_MODELS = {"HuggingFaceTB/SmolLM2-135M-Instruct": 30, "openai-community/gpt2": 12}


def assert_within(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("kernels", ["tuned", "libtorch"])
@pytest.mark.parametrize("family", ["llama", "bloom", "gpt2"])
def test_small_checkpoints_match(swarm, checkpoints, family, kernels):
    model = checkpoints / family
    expected = load_file(model / "expected" / "model.safetensors")
    swarm.serve(model, split_evenly(4, 3), weights="f32", kernels=kernels)

    output, gradient = remote_passes(swarm, model, expected["input"], expected["output_gradient"])
    assert_within(output, expected["output"], 1e-4)
    assert_within(gradient, expected["input_gradient"], 1e-4)

    ids = expected["ids"].astype(int).tolist()
    feeds = [ids[:-5], *([token] for token in ids[-5:])]
    logits = remote_logits(swarm, model, feeds, legs=3, kernels=kernels)
    assert_within(logits, expected["logits"], 1e-3)


@pytest.fixture(scope="module", params=REAL_MODELS)
def real(request, tmp_path_factory):
    """A published model on three nodes, and the same in transformers."""
    name = request.param
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    reference.generation_config.eos_token_id = None
    with LocalSwarm(tmp_path_factory.mktemp("real")) as swarm:
        swarm.serve(name, split_evenly(REAL_MODELS[name], 3), weights="f32")
        yield swarm, name, reference, transformers.AutoTokenizer.from_pretrained(name)


@pytest.mark.real_model
@pytest.mark.parametrize("prompt", PROMPTS, ids=range(len(PROMPTS)))
def test_real_models_give_the_same_greedy_tokens_and_logits(real, prompt):
    swarm, name, reference, tokenizer = real
    inputs = tokenizer(prompt, return_tensors="pt")
    prompt_ids = inputs.input_ids[0].tolist()
    expected = reference.generate(
        **inputs,
        max_new_tokens=64,
        do_sample=False,
        output_logits=True,
        return_dict_in_generate=True,
    )
    expected_ids = expected.sequences[0, len(prompt_ids) :].tolist()
    expected_logits = torch.cat(expected.logits)

    answer = swarm.generate(name, prompt=prompt, max_new_tokens=64, temperature=0, ignore_eos=True)
    assert len(expected_ids) == 64
    assert answer.summary["ids"] == expected_ids
    assert answer.summary["text"] == tokenizer.decode(expected_ids, skip_special_tokens=True)
    assert len(answer.summary["route"]) == 3
    expected_logprobs = expected_logits.log_softmax(-1)[range(64), expected_ids]
    assert_within([token["logprob"] for token in answer.tokens], expected_logprobs, 1e-3)

    feeds = [prompt_ids, *([token] for token in expected_ids[:-1])]
    logits = torch.from_numpy(remote_logits(swarm, name, feeds, legs=3)[-64:])
    assert_within(logits.log_softmax(-1), expected_logits.log_softmax(-1), 1e-3)
    # All of a GPT-2 token's logits share an offset of a hundred or more, which float32 does not
    # determine to 1e-3: transformers' own is 2e-3 from what it computes in float64.
    if "gpt2" not in name:
        assert_within(logits, expected_logits, 1e-3)


@pytest.mark.real_model
def test_perplexity_matches_over_windows(real, tmp_path):
    swarm, name, reference, tokenizer = real
    text = " ".join(PROMPTS)
    (tmp_path / "text").write_text(text)
    windows = [w[None] for w in torch.tensor(tokenizer(text).input_ids).split(32) if len(w) > 1]
    predicted = sum(window.numel() - 1 for window in windows)
    with torch.no_grad():
        surprise = sum(reference(w, labels=w).loss.item() * (w.numel() - 1) for w in windows)

    result = swarm.run("perplexity", name, text=tmp_path / "text", window=32, json=True)
    assert json.loads(result.stdout) == {
        "perplexity": pytest.approx(math.exp(surprise / predicted), rel=1e-4),
        "tokens": predicted,
    }


@pytest.mark.real_model
def test_tokenize_reads_its_input_byte_for_byte(real):
    swarm, name, _, tokenizer = real
    text = "  two\r\nlines\0 and 🌱\n\n"
    printed = subprocess.check_output(
        [FLORET, "tokenize", name], input=text.encode(), env=swarm.environment
    )
    assert json.loads(printed) == tokenizer(text).input_ids


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p"), [(1, 0, 1), (0.7, 20, 1), (1.3, 0, 0.8), (0.9, 40, 0.5)]
)
def test_sampling_draws_from_the_same_distribution(tmp_path, temperature, top_k, top_p):
    logits = 3 * torch.randn(1, 300, generator=torch.Generator().manual_seed(0))
    logits.numpy().tofile(tmp_path / "logits")
    scores = transformers.TemperatureLogitsWarper(float(temperature))(None, logits)
    scores = transformers.TopKLogitsWarper(top_k or 300)(None, scores)
    expected = transformers.TopPLogitsWarper(top_p)(None, scores).softmax(-1)[0]

    draws = 40_000
    settings = {"temperature": temperature, "top_k": top_k, "top_p": top_p, "draws": draws}
    printed = probe("sample", logits=tmp_path / "logits", shape=[300], **settings)
    probabilities, counts = map(np.array, json.loads(printed))
    assert_within(probabilities, expected, 1e-6)
    assert_within(counts / draws, expected, 0.01)
    assert counts[expected == 0].sum() == 0
