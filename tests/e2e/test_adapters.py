"""Inference with adapters: it computes what peft does, and keeps every promise of exactness."""

import json

import numpy as np
import pytest
import torch
from adapter_references import FAMILIES, METHODS, Adapted
from arithmetic import IS_EXACT, same_as
from fake_hub import FakeHub
from local_swarm import split_evenly
from remote_probe import remote_logits
from safetensors.numpy import load_file
from swarm_tools import ColdSwarm, assert_recovered, question, route_of

# A layer of the attention, one of the MLP, and the embeddings.
LAYERS = {
    "llama": ("v_proj", "down_proj", ["embed_tokens"]),
    "bloom": ("query_key_value", "dense_4h_to_h", ["word_embeddings"]),
    "gpt2": ("c_attn", "mlp.c_proj", ["wte", "wpe"]),
}


def recipes(family):
    attention, mlp, embeddings = LAYERS[family]
    return {
        "all-linear": {},
        "some-layers": {"target_modules": [attention, mlp], "layers_to_transform": [0, 3]},
        "rslora-with-patterns": {
            "use_rslora": True,
            "rank_pattern": {rf"2\.\w+\.{attention}": 17, attention: 1},
            "alpha_pattern": {mlp: 2.5},
        },
        "ends": {"target_modules": [*embeddings, "lm_head", mlp]},
        "bare-model": {"bare": True, "target_modules": rf".*[12]\.\w+\.{attention}"},
        "prompt": {"method": "prompt"},
        "deep-prompt": {"method": "deep-prompt"},
    }


@pytest.fixture(scope="module", params=FAMILIES)
def served(request, checkpoints, tmp_path_factory):
    model = checkpoints / request.param
    with ColdSwarm(tmp_path_factory.mktemp("served")) as swarm:
        swarm.serve(model, split_evenly(4, 3), weights="f32", threads=1)
        yield swarm, model


@pytest.fixture(scope="module")
def folders(checkpoints, tmp_path_factory):
    """Adapters of the tiny Llama."""
    root, tiny = tmp_path_factory.mktemp("adapters"), checkpoints / "llama"
    adapters = {method: Adapted(tiny, method) for method in METHODS}
    adapters["other-lora"] = Adapted(tiny, "lora", seed=1)
    adapters["rescaled"] = Adapted(tiny, "lora", lora_alpha=6)
    adapters["first-block"] = Adapted(tiny, "lora", target_modules=r".*\.0\..*v_proj")
    adapters["other-blocks"] = Adapted(tiny, "deep-prompt")
    adapters["other-blocks"].parameters["block_prompts"].data.neg_()
    return {name: adapter.save(root / name) for name, adapter in adapters.items()}


def check_logits(swarm, model, adapted, folder, **options):
    plain = load_file(model / "expected" / "model.safetensors")
    ids = plain["ids"].astype(int).tolist()
    with torch.no_grad():
        expected = adapted.logits(torch.tensor([ids]))[0].numpy()
    assert np.abs(expected - plain["logits"]).max() > 0.05

    feeds = [ids[:-3], *([token] for token in ids[-3:])]
    logits = remote_logits(swarm, model, feeds, adapter=adapted.save(folder), **options)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize("recipe", recipes("llama"))
def test_logits_match_peft(served, recipe, tmp_path):
    swarm, model = served
    adapted = Adapted(model, **{"method": "lora", **recipes(model.name)[recipe]})
    # Chunks that are shorter than a prompt, so that it spans two.
    check_logits(swarm, model, adapted, tmp_path / "adapter", legs=3, chunk_tokens=3, threads=1)


def test_libtorch_kernels_match_too(swarm, checkpoints, tmp_path):
    model, settings = checkpoints / "gpt2", {"kernels": "libtorch", "threads": 1}
    swarm.serve(model, ["0:4"], weights="f32", **settings)
    lora = Adapted(model, "lora", **recipes("gpt2")["ends"])
    check_logits(swarm, model, lora, tmp_path / "lora", legs=1, **settings)
    check_logits(swarm, model, Adapted(model, "deep-prompt"), tmp_path / "deep", legs=1, **settings)


def answers_alone(swarm, model, adapters, asked):
    answers = [swarm.generate(model, adapter=adapter, **asked) for adapter in adapters]
    assert len({json.dumps(answer.tokens) for answer in answers}) == len(answers)
    return answers


@pytest.mark.parametrize("weights", ["f32", "int4"])
def test_company_and_failover_change_no_bit(swarm, tiny, folders, weights):
    settings, asked = {"weights": weights, "threads": 1}, question(new_tokens=100)
    if not IS_EXACT:  # Of 500 draws, one falls within rounding of the line between two tokens.
        asked["temperature"] = 0
    adapters = [None, *(folders[name] for name in [*METHODS, "other-lora"])]
    _, victim = swarm.serve(tiny, ["0:1", "1:4"], **settings)
    references = answers_alone(swarm, tiny, adapters, asked)

    answers = [swarm.stream(tiny, lockstep=True, adapter=each, **asked) for each in adapters]
    for answer in answers:
        answer.pause_after(10)
    swarm.serve(tiny, ["1:2", "2:4"], **settings)
    victim.kill()
    for answer in answers:
        answer.resume()
    for answer, reference in zip(answers, references, strict=True):
        assert_recovered(answer, reference)


def test_only_the_same_adapter_reuses_a_prefix(swarm, tiny, folders):
    asked = question(prompt_tokens=100, new_tokens=3)
    adapters = [None, *folders.values()]
    (cold,) = swarm.serve(tiny, ["0:4"], threads=1)
    references = answers_alone(swarm, tiny, adapters, asked)
    cold.stop()
    swarm.serve(tiny, ["0:2", "2:4"], prefix_cache="on", threads=1)

    def tokens_reused(index):
        before = reused()
        answer = swarm.generate(tiny, adapter=adapters[index], **asked)
        assert answer.tokens == same_as(references[index].tokens)
        return (reused() - before).tolist()

    def reused():
        return np.array([node["reused_tokens"] for node in swarm.status()["models"][0]["nodes"]])

    for index in range(len(adapters)):
        assert tokens_reused(index) == [0, 0]
    for index in range(1, 1 + len(METHODS)):
        assert min(tokens_reused(index)) > 64  # A prompt's own positions shift the pages.


def test_a_preloaded_adapter_is_used_by_name(swarm, tiny, folders):
    asked = question()
    (plain,) = swarm.serve(tiny, ["0:4"], threads=1)
    reference = swarm.generate(tiny, adapter=folders["lora"], **asked)
    offered = [f"pirate={folders['lora']}", f"poet={folders['other-lora']}"]
    holders = swarm.serve(tiny, ["0:2", "2:4"], adapters=offered, threads=1)

    answer = swarm.generate(tiny, adapter="pirate", **asked)
    assert answer.tokens == same_as(reference.tokens)
    assert route_of(answer) == [node.address for node in holders]
    other = swarm.generate(tiny, adapter=folders["other-lora"], allow=plain.address, **asked)
    assert swarm.generate(tiny, adapter="poet", **asked).tokens == same_as(other.tokens)

    unknown = swarm.run("generate", tiny, adapter="parrot", timeout="1s", **asked)
    assert unknown.returncode == 2
    assert "parrot" in unknown.stderr


def test_an_adapter_comes_from_the_hub_and_then_from_its_cache(swarm, tiny, folders, tmp_path):
    swarm.serve(tiny, ["0:4"], threads=1)
    reference = swarm.generate(tiny, adapter=folders["lora"], **question())
    with FakeHub() as hub:
        hub.add("org/pirate", folders["lora"])
        for offline in ("", "1"):
            environment = hub.environment(tmp_path) | {"HF_HUB_OFFLINE": offline}
            del environment["FLORET_HOME"]  # The swarm's key is there.
            answer = swarm.generate(
                tiny, adapter="org/pirate", environment=environment, **question()
            )
            assert answer.tokens == same_as(reference.tokens)


def test_an_adapter_beyond_the_quota_is_refused_and_the_node_lives(swarm, tiny, folders):
    swarm.serve(tiny, ["0:4"], adapter_cache_size="256KiB", threads=1)
    refused = swarm.run("generate", tiny, adapter=folders["lora"], timeout="2s", **question())
    assert refused.returncode == 2
    assert "adapter_cache_size" in refused.stderr
    assert len(swarm.generate(tiny, adapter=folders["first-block"], **question()).tokens) == 40


@pytest.mark.parametrize(
    "option", [{"use_dora": True}, {"modules_to_save": ["norm"]}, {"init_lora_weights": "olora"}]
)
def test_an_option_that_is_not_implemented_is_named(swarm, tiny, tmp_path, option):
    folder = Adapted(tiny, "lora", **option).save(tmp_path / "adapter")
    result = swarm.run("generate", tiny, adapter=folder, **question())
    assert result.returncode == 2
    assert f"sets {next(iter(option))} to" in result.stderr


def test_a_node_does_not_start_with_another_models_adapter(swarm, checkpoints, folders):
    offered = f"pirate={folders['lora']}"
    node = swarm.start(checkpoints / "llama-biased", blocks="0:4", adapters=offered)
    assert node.process.wait(60) == 2
    assert "layers.0.self_attn" in node.log()
