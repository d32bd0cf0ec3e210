"""Real nodes and trainers go on from what an earlier release stored."""

import json
import shutil

import expert_tools
import pytest
import torch
from expert_probe import ExpertProbe
from expert_tools import UID, Ffn, Transformer, Twin, checkpoints_of, read_checkpoint, start_expert
from golden_files import golden
from help_pages import help_pages
from scenario_file import load_scenario

MODEL = golden("0.1.0/model")


@pytest.mark.parametrize(
    ("kind", "module", "width", "optimizer"),
    [("ffn", Ffn, 4, "adam"), ("transformer", Transformer, 16, "sgd")],
)
def test_an_expert_learns_on_as_pytorch_does(swarm, monkeypatch, kind, module, width, optimizer):
    monkeypatch.setattr(expert_tools, "WIDTH", width)
    torch.manual_seed(0)
    flags = {"expert_type": kind, "hidden_dim": width, "optimizer": optimizer}
    if kind == "transformer":
        flags["sequence_length"] = expert_tools.LENGTH
    saved = swarm.folder / "checkpoints" / UID / "00000001.safetensors"

    def take_two_steps(twin, node):
        with ExpertProbe(swarm) as probe:
            twin.train_beside(probe, 2)
        assert node.stop() == 0
        twin.assert_saved(swarm)

    def make(file):
        node = start_expert(swarm, **flags).wait_ready()
        take_two_steps(Twin(module(), swarm, optimizer=optimizer), node)
        shutil.copy(checkpoints_of(swarm)[-1], file)
        shutil.rmtree(saved.parent)

    file = golden(f"0.1.0/experts/{kind}.safetensors", make)
    saved.parent.mkdir(parents=True)
    shutil.copy(file, saved)
    twin = Twin(module(), swarm, optimizer=optimizer)
    twin.steps, _, moments = read_checkpoint(file)
    assert twin.steps == 2
    for name, weight in twin.module.named_parameters() if optimizer == "adam" else []:
        parts = ["step", "exp_avg", "exp_avg_sq"]
        twin.optimizer.state[weight] = {part: moments[f"optimizer/{name}/{part}"] for part in parts}
    take_two_steps(twin, start_expert(swarm, **flags).wait_ready())


def losses_in(metrics):
    lines = map(json.loads, metrics.read_text().splitlines())
    return {line["step"]: line["loss"] for line in lines if "loss" in line}


@pytest.mark.parametrize(
    "adapter",
    [
        {"method": "lora", "lora_rank": 1, "lora_targets": "q_proj,up_proj"},
        {"method": "prompt", "prompt_length": 2},
        {"method": "deep-prompt", "prompt_length": 2},
    ],
    ids=lambda adapter: adapter["method"],
)
def test_a_run_resumes_as_it_would_have_gone_on(swarm, adapter):
    swarm.serve(MODEL, ["0:1"], threads=1)
    data = golden("0.1.0/training/examples.jsonl")
    flags = {"batch_size": 3, "lr": 0.05, "schedule": "constant", "warmup_steps": 0, "threads": 1}

    def train(out, steps):
        result = swarm.run(
            "train", MODEL, data=data, out=out, steps=steps, resume=True, **adapter, **flags
        )
        assert result.returncode == 0, result.stderr
        return out / "metrics.jsonl"

    def make_two_steps(folder):
        # The config would name the path of this checkout.
        train(folder, 2)
        config = json.loads((folder / "adapter_config.json").read_text())
        config["base_model_name_or_path"] = "model"
        (folder / "adapter_config.json").write_text(json.dumps(config, indent=2) + "\n")

    name = f"0.1.0/training/{adapter['method']}"
    run = shutil.copytree(golden(name, make_two_steps), swarm.folder / "resumed")
    whole = golden(
        f"{name}-uninterrupted.jsonl", lambda to: shutil.copy(train(swarm.folder / "whole", 5), to)
    )
    earlier = (run / "metrics.jsonl").read_text()
    resumed = train(run, 5)
    assert resumed.read_text().startswith(earlier)
    assert list(losses_in(resumed)) == [1, 2, 3, 4, 5]
    assert losses_in(resumed) == pytest.approx(losses_in(whole), abs=1e-4)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_packed_weights_keep_their_bytes_or_move_to_another_folder(swarm, weights):
    """Their seal covers only the checkpoint, so a node would take an old layout for today's."""
    swarm.serve(MODEL, ["0:1"], threads=1, weights=weights)
    (home,) = (swarm.folder / "home/cache").glob("packed-*")
    (file,) = home.rglob(f"*.q_proj.*.{weights}")
    matrix = file.read_bytes()[8:]  # After the seal.
    releases = {"packed-2": "0.1.0"}
    recorded = golden(
        f"{releases[home.name]}/{home.name}/{weights}.bin", lambda to: to.write_bytes(matrix)
    )
    assert matrix == recorded.read_bytes()


def test_a_scenario_means_the_same():
    file = golden("0.1.0/config/scenario.json")
    flags = {
        command: [flag[2:].replace("-", "_") for flag in help_pages()[f"floret {command}"].flags]
        for command in ("serve", "generate")
    }
    scenario = load_scenario(file, flags)
    assert scenario.model == str(MODEL)
    asked = {"prompt_ids": "3,4"}
    kept = str(file.with_name("kept"))
    assert [(str(step), step.details) for step in scenario.steps] == [
        ("start a", {"flags": {"threads": 1, "blocks": "0:1"}}),
        ("start b", {"flags": {"threads": 1, "state_dir": kept}, "wait": False}),
        ("expect swarm", {"coverage": [2]}),
        ("generate calm", {"flags": asked | {"allow": "a"}, "wait": False}),
        ("generate troubled", {"flags": asked, "pause_after": 2}),
        ("freeze a", {}),
        ("resume troubled", {"pause_after": 4}),
        ("expect troubled", {"same_as": "calm", "recoveries": 1, "exact": True, "route": ["b"]}),
        ("thaw a", {}),
        ("kill a", {}),
        ("restart a", {}),
        ("delay a", {"ms": 20}),
        ("partition client | a b", {}),
        ("generate lost", {"flags": asked}),
        ("expect lost", {"fails_with": "no answer"}),
        ("heal", {}),
        ("terminate b", {}),
        ("expect b", {"log": "leaving"}),
        ("expect swarm", {"coverage": "full"}),
    ]
