"""LoRA on routers and experts, which peft stacks and Floret adapts one by one."""

import numpy as np
import pytest
import torch
from adapter_references import Adapted, OneByOne, loaded_by_peft
from remote_probe import remote_logits
from safetensors.torch import load_file
from swarm_tools import ColdSwarm, question
from training_references import (
    PLAINLY,
    TOLERANCE,
    as_batch,
    assert_close,
    first_gradients,
    loss_of,
    train,
    write_examples,
)
from training_tools import with_tokenizer

IDS = [3 + 37 * i % 200 for i in range(60)]
# An expert's gate, up and down.
MATRICES = {"mixtral": ["w1", "w3", "w2"], "qwen3_moe": ["gate_proj", "up_proj", "down_proj"]}
STACKED = {
    "all-linear": {},
    "gate-up": {"target_modules": None, "target_parameters": ["mlp.experts.gate_up_proj"]},
    "down-in-one-block": {
        "target_modules": ["v_proj"],
        "target_parameters": ["3.mlp.experts.down_proj", "gate.weight"],
        "use_rslora": True,
        "rank_pattern": {"gate.weight": 2},
        "alpha_pattern": {"experts.down_proj": 9},
    },
    "bare-model": {
        "bare": True,
        "target_modules": [],
        "target_parameters": ["gate_up_proj", "down_proj"],
        "r": 4,
    },
}
# The last has dense blocks too, and stores its experts stacked.
MODELS = [*MATRICES, "qwen3_moe-options"]
stored_one_by_one = pytest.mark.parametrize("served", MATRICES, indirect=True)


@pytest.fixture(scope="module")
def swarms(checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    with ColdSwarm(folder) as swarm:
        models = {name: with_tokenizer(checkpoints / name, folder / name) for name in MODELS}
        for model in models.values():
            swarm.serve(model, ["0:1", "1:4"], weights="f32", threads=1)
        yield swarm, models


@pytest.fixture
def served(request, swarms):
    swarm, models = swarms
    return swarm, models[request.param]


def assert_logits(swarm, model, folder, reference):
    logits = remote_logits(swarm, model, [IDS[:-1], IDS[-1:]], legs=2, adapter=folder, threads=1)
    with torch.no_grad():
        expected = reference(torch.tensor([IDS]))[0].numpy()
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-4)
    return logits


def assert_peft_agrees(swarm, model, folder):
    loaded = loaded_by_peft(model, folder)
    logits = assert_logits(swarm, model, folder, lambda ids: loaded(input_ids=ids).logits)
    with torch.no_grad(), loaded.disable_adapter():
        assert np.abs(logits - loaded(input_ids=torch.tensor([IDS])).logits.numpy()).max() > 0.01


@pytest.mark.parametrize("served", MODELS, indirect=True)
@pytest.mark.parametrize("recipe", STACKED)
def test_what_peft_writes_is_read(served, recipe, tmp_path):
    adapted = Adapted(served[1], "lora", **STACKED[recipe])
    assert_logits(*served, adapted.save(tmp_path / "adapter"), adapted.logits)


@stored_one_by_one
def test_uneven_ranks_on_some_matrices_are_read_and_saved_for_peft(served, tmp_path):
    swarm, model = served
    gate, up, down = MATRICES[model.name]
    targets = ["gate", f"1.{gate}", f"experts.2.{down}", up]
    adapted = OneByOne(model, targets, ranks={f"0.{up}": 5, f"1.{gate}": 2})
    write_examples(tmp_path / "data.jsonl", 2)
    # The first step of a warm-up changes nothing.
    train(swarm, model, "lora", adapted, tmp_path, steps=1, warmup_steps=1)
    assert_logits(swarm, model, tmp_path / "start", adapted.logits)
    assert_logits(swarm, model, tmp_path / "out", adapted.logits)
    assert_peft_agrees(swarm, model, tmp_path / "out")


@stored_one_by_one
def test_gradients_match_pefts(served, tmp_path):
    swarm, model = served
    adapted = OneByOne(model, ["q_proj", "gate", *MATRICES[model.name]])
    lines = write_examples(tmp_path / "data.jsonl", 7)
    settings = {"steps": 1, "warmup_steps": 1, "batch_size": 7, "max_grad_norm": 0}
    (step,) = train(swarm, model, "lora", adapted, tmp_path, **settings)

    reference = loaded_by_peft(model, tmp_path / "start", is_trainable=True)
    reference.logits = lambda ids: reference(input_ids=ids).logits
    loss = loss_of(reference, *as_batch(model, lines))
    loss.backward()
    assert step["loss"] == pytest.approx(loss.item(), rel=TOLERANCE)
    # Stacking gives B zeros where an expert's gate meets the ranks of its up.
    trained = {name: each for name, each in reference.named_parameters() if each.requires_grad}
    expected = {name: each.grad * (each != 0) for name, each in trained.items()}
    # peft stacks Floret's gradients as it did the values.
    gradients = first_gradients(tmp_path / "out", tmp_path / "start")
    stacked = loaded_by_peft(model, adapted.save(tmp_path / "gradients", gradients))
    assert_close({name: stacked.get_parameter(name) for name in trained}, expected, TOLERANCE)


def train_afresh(swarm, model, folder, out="out", **options):
    write_examples(folder / "data.jsonl", 4)
    options |= {"data": folder / "data.jsonl", "out": folder / out, "steps": 3, "lr": 0.02}
    result = swarm.run("train", model, method="lora", **PLAINLY | options)
    assert result.returncode == 0, result.stderr
    return folder / out


@pytest.mark.parametrize("served", MODELS, indirect=True)
def test_mixtures_are_not_trained_by_default(served, tmp_path):
    swarm, model = served
    out = train_afresh(swarm, model, tmp_path)
    assert_peft_agrees(swarm, model, out)
    layers = {name.split(".", 5)[5] for name in load_file(out / "adapter_model.safetensors")}
    expected = [f"self_attn.{letter}_proj" for letter in "qkvo"]
    if model.name not in MATRICES:
        expected += [f"mlp.{matrix}" for matrix in MATRICES["qwen3_moe"]]
    assert layers == {f"{layer}.lora_{factor}.weight" for layer in expected for factor in "AB"}


@pytest.mark.parametrize("served", MODELS, indirect=True)
def test_trained_experts_load_in_peft_and_train_on_at_their_rank(served, tmp_path):
    swarm, model = served
    targets = ",".join(["gate", *MATRICES[model.name.split("-")[0]]])
    sizes = {"lora_targets": targets, "lora_rank": 3, "lora_alpha": 7}
    out = train_afresh(swarm, model, tmp_path, **sizes)
    assert_peft_agrees(swarm, model, out)
    assert_peft_agrees(
        swarm, model, train_afresh(swarm, model, tmp_path, "more", adapter=out, **sizes)
    )


@pytest.mark.parametrize("served", ["mixtral"], indirect=True)
def test_training_goes_on_from_what_peft_wrote(served, tmp_path):
    swarm, model = served
    adapted = Adapted(model, "lora")
    lines = write_examples(tmp_path / "data.jsonl", 4)
    metrics = train(swarm, model, "lora", adapted, tmp_path, steps=4, lr=0.01)
    expected = loss_of(adapted, *as_batch(model, lines)).item()
    assert metrics[0]["loss"] == pytest.approx(expected, rel=TOLERANCE)
    assert metrics[-1]["loss"] < metrics[0]["loss"]
    assert_peft_agrees(swarm, model, tmp_path / "out")


@pytest.mark.parametrize("served", ["mixtral"], indirect=True)
def test_what_does_not_fit_is_named(served, checkpoints, tmp_path):
    swarm, model = served

    def refusal(folder):
        result = swarm.run("generate", model, adapter=folder, **question())
        assert result.returncode == 2
        return result.stderr

    other = Adapted(checkpoints / "qwen3_moe", "lora", **STACKED["gate-up"])
    assert "experts.lora_A.weight" in refusal(other.save(tmp_path / "other"))
    plain = Adapted(model, "lora", target_modules=[], target_parameters=["q_proj.weight"])
    assert "target_parameters to 'q_proj.weight'" in refusal(plain.save(tmp_path / "plain"))
