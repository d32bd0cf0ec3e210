"""`floret train` as people run it: their files, their mistakes, and what goes wrong on the way."""

import json
import math
import signal
import subprocess
import sys

import numpy as np
import pytest
from local_swarm import PATIENCE, ROOT, wait_for
from remote_probe import remote_logits
from safetensors import safe_open
from safetensors.numpy import load_file
from swarm_tools import BRISK, BYTES_PER_TOKEN, ColdSwarm, WiredNode
from training_tools import with_tokenizer

ROWS = [{"prompt": f"{i} and {i} is", "completion": f" {2 * i}"} for i in range(9)]
ROWS += [{"text": f"there are {i} of them"} for i in range(9)]
USUAL = {"method": "lora", "steps": 4, "batch_size": 4, "lr": 0.01, "threads": 1}
# Nobody listens here, so a command that got as far as the swarm would end with status 1.
NO_SWARM = {"join": "127.0.0.1:1", "timeout": "100ms"}


@pytest.fixture(scope="module")
def model(checkpoints, tmp_path_factory):
    return with_tokenizer(checkpoints / "llama", tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def served(model, tmp_path_factory):
    with ColdSwarm(tmp_path_factory.mktemp("served")) as swarm:
        swarm.serve(model, ["0:2", "2:4"], **BRISK)
        yield swarm


def as_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


@pytest.fixture
def data(tmp_path):
    (tmp_path / "data.jsonl").write_text(as_lines(ROWS))
    return tmp_path / "data.jsonl"


class Run:
    """One output folder, and the flags that train into it."""

    def __init__(self, swarm, model, data, name="out", **flags):
        self.swarm, self.model, self.out = swarm, model, data.parent / name
        self.flags = USUAL | {"data": data, "out": self.out} | flags

    def start(self, **changes):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return self.swarm._spawn(["train", self.model], self.flags | changes, **pipes)

    def train(self, status=0, **changes):
        """Returns what it logged."""
        return finish(self.start(**changes), status)

    def metrics(self, key="loss"):
        file = self.out / "metrics.jsonl"
        lines = file.read_text().split("\n")[:-1] if file.exists() else []
        return [(row["step"], row[key]) for row in map(json.loads, lines) if key in row]

    def saved_step(self):
        with safe_open(self.out / "checkpoint.safetensors", "np") as file:
            return int(file.metadata()["step"])

    def adapter(self):
        return load_file(self.out / "adapter_model.safetensors")


def finish(process, status=0):
    _, errors = process.communicate(timeout=PATIENCE)
    assert process.returncode == status, errors
    return errors


def assert_alike(run, reference):
    assert len(run.metrics()) == reference.flags["steps"]
    for key in ["loss", "held_out_loss"]:
        np.testing.assert_allclose(run.metrics(key), reference.metrics(key), rtol=0, atol=1e-4)
    for name, values in reference.adapter().items():
        np.testing.assert_allclose(run.adapter()[name], values, rtol=0, atol=1e-4)


def test_an_example_too_long_for_the_nodes_is_refused_before_any_step(swarm, model, data):
    swarm.serve(model, ["0:4"], max_batch_size=4, **BRISK)
    run = Run(swarm, model, data)
    assert "--max-length" in run.train(status=2)
    run.train(max_length=5, steps=1)


def test_mistakes_show_before_the_swarm_is_contacted(swarm, model, data):
    run = Run(swarm, model, data, **NO_SWARM)
    assert "did you mean q_proj?" in run.train(2, lora_targets="qproj")
    assert "either --steps or --epochs" in run.train(2, epochs=1)
    assert "--method is required" in run.train(2, method=None)
    assert "no room" in run.train(2, method="prompt", prompt_length=100_000)
    data.write_text(as_lines(ROWS[:2]) + '\n{"text": "cut\n' + as_lines([*ROWS, {"prompt": "a"}]))
    errors = run.train(2)
    assert "line 4 is not valid JSON" in errors
    assert 'line 23 needs "text"' in errors
    data.write_text(as_lines([{"messages": [{"role": "assistant", "content": "a"}]}]))
    assert "has no chat template" in run.train(2)
    assert not run.out.exists()


def test_a_messy_file_and_a_config_train_as_a_clean_file_and_flags(served, model, data, tmp_path):
    clean = Run(served, model, data, lora_targets="q_proj,v_proj", shuffle="off")
    clean.train()
    assert [step for step, _ in clean.metrics("held_out_loss")] == [0, 4]

    lines = [json.dumps({"id": i, **row}) for i, row in enumerate(ROWS)]
    (tmp_path / "messy.jsonl").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    config = USUAL | {"model": str(model), "data": "messy.jsonl", "out": "messy", "lr": 5}
    config |= {"lora_targets": ["q_proj", "v_proj"], "shuffle": False, "resume": True}
    (tmp_path / "train.json").write_text(json.dumps(config))
    result = served.run("train", config=tmp_path / "train.json", lr=USUAL["lr"])
    assert result.returncode == 0, result.stderr
    weights = "adapter_model.safetensors"
    assert (tmp_path / "messy" / weights).read_bytes() == (clean.out / weights).read_bytes()


def test_long_examples_are_truncated_and_counted(served, model, data):
    long = "0123456789" * 100
    data.write_text(as_lines([{"text": "12"}, {"text": long}, {"prompt": long, "completion": "1"}]))
    run = Run(served, model, data, steps=1, held_out=0, max_length=20)
    errors = run.train()
    assert "truncated 2 of 3 examples to 20 tokens" in errors
    assert "dropped 1 of 3 examples" in errors
    assert run.metrics("tokens") == [(1, 3 + 20)]

    context = json.loads((model / "config.json").read_text())["max_position_embeddings"]
    flags = {"method": "prompt", "prompt_length": context - 30, "held_out": 0, "steps": 1}
    assert "examples to 30 tokens" in Run(served, model, data, "prompt", **flags).train()


def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(served, model, data):
    # The first step's rate is 0, so the second ruins the adapter, and the third finds that out.
    run = Run(served, model, data, lr=1e30, warmup_steps=1, checkpoint_every=1)
    errors = run.train(1)
    assert "finite" in errors
    assert f"the checkpoint of step 1 is kept in {run.out}" in errors
    assert run.saved_step() == 1
    assert all(math.isfinite(loss) for _, loss in run.metrics())
    Run(served, model, data, "rescued", adapter=run.out).train()


def test_a_folder_is_resumed_only_by_its_own_run(served, model, data):
    run = Run(served, model, data)
    run.train()
    before = {file.name: file.read_bytes() for file in run.out.iterdir()}
    assert "add --resume" in run.train(2)
    assert "--lora-rank was 8 and is now 4" in run.train(2, resume=True, lora_rank=4)
    data.write_text(as_lines(ROWS[1:]))
    assert "--data had other examples" in run.train(2, resume=True)
    data.write_text(as_lines(ROWS))
    run.train(resume=True, **NO_SWARM)
    assert {file.name: file.read_bytes() for file in run.out.iterdir()} == before
    run.train(resume=True, steps=6)
    assert [step for step, _ in run.metrics()] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize("method", ["lora", "deep-prompt"])
def test_a_trainer_that_is_stopped_and_killed_resumes_to_the_same_end(served, model, data, method):
    flags = {"method": method, "steps": 60, "checkpoint_every": 7}
    reference = Run(served, model, data, "reference", **flags)
    reference.train()

    run = Run(served, model, data, resume=True, **flags)

    def start_and_pass(step):
        trainer = run.start()
        wait_for(f"step {step}", lambda: len(run.metrics()) >= step)
        return trainer

    trainer = start_and_pass(2)
    trainer.terminate()
    assert "--resume goes on" in finish(trainer, 1)
    assert run.saved_step() == len(run.metrics()) < 60

    trainer = start_and_pass(run.saved_step() + 9)
    trainer.kill()
    finish(trainer, -signal.SIGKILL)
    assert 0 < run.saved_step() < 60
    assert f"resuming after step {run.saved_step()}" in run.train()
    assert_alike(run, reference)


def test_one_interrupt_ends_a_trainer_that_waits_for_nodes(swarm, model, data):
    _, victim = swarm.serve(model, ["0:2", "2:4"], **BRISK)
    run = Run(swarm, model, data, steps=100_000, checkpoint_every=1)
    trainer = run.start()
    wait_for("step 2", lambda: len(run.metrics()) >= 2)
    victim.kill()
    assert any("waiting for nodes" in line for line in trainer.stderr)
    trainer.send_signal(signal.SIGINT)
    errors = finish(trainer, 1)
    assert "interrupted while some blocks have no node" in errors
    assert f"the checkpoint of step {run.saved_step()} is kept" in errors


def test_a_resumed_run_keeps_to_its_nodes_weight_type(served, swarm, model, data):
    Run(served, model, data).train()
    swarm.serve(model, ["0:4"], weights="int8", **BRISK)
    run = Run(swarm, model, data, resume=True, steps=6)
    assert "in f32; --allow-mixed would use other weights" in run.train(1, timeout="2s")
    assert run.saved_step() == 4
    run.train(allow_mixed=True)
    assert run.saved_step() == 6


class CutOffNode(WiredNode):
    """Its fuse counts what it sends, so it dies with an answer half given."""

    def _copy(self, source, target, inbound):
        super()._copy(source, target, not inbound)


@pytest.mark.parametrize("during", ["forward", "backward"])
@pytest.mark.parametrize("method", ["lora", "deep-prompt"])
def test_a_node_that_is_killed_changes_nothing(served, swarm, model, data, method, during):
    # A step is one micro-batch, which a node answers twice: with its output, and with the input's
    # gradient. The adapter is so small that all else is a fraction of one such answer.
    data.write_text(as_lines({"text": f"{i}" * 99} for i in range(8)))
    flags = {"method": method, "held_out": 0, "batch_size": 2}
    sizes = {"lora_rank": 1, "lora_targets": "q_proj"} if method == "lora" else {"prompt_length": 1}
    flags |= sizes
    answer_bytes = 2 * 100 * BYTES_PER_TOKEN
    reference = Run(served, model, data, "reference", **flags)
    reference.train()

    swarm.serve(model, ["0:2"], **BRISK)
    whole_answers = 4 if during == "forward" else 5
    victim = CutOffNode(swarm, model, (whole_answers + 0.6) * answer_bytes, blocks="2:4", **BRISK)
    run = Run(swarm, model, data, **flags)
    trainer = run.start()
    wait_for("the node's death", lambda: not victim.node.running)
    assert len(run.metrics()) == 2
    assert "another trainer" in run.train(2, resume=True)
    swarm.serve(model, ["2:3", "3:4"], **BRISK)
    finish(trainer)
    assert_alike(run, reference)


@pytest.mark.long
@pytest.mark.real_model
def test_the_documented_example(swarm, tmp_path):
    import torch
    from peft import PeftModel
    from transformers import AutoModelForCausalLM, AutoTokenizer

    example = ROOT / "examples/finetune"
    name = json.loads((example / "train.json").read_text())["model"]
    data, out = tmp_path / "todo.jsonl", tmp_path / "todo"
    data.write_bytes(subprocess.check_output([sys.executable, example / "make_data.py"]))
    swarm.serve(name, ["0:15", "15:30"], weights="f32", threads=1)
    result = swarm.run("train", config=example / "train.json", data=data, out=out, patience=900)
    assert result.returncode == 0, result.stderr
    losses = [loss for _, loss in Run(swarm, name, data, "todo").metrics("held_out_loss")]
    assert losses[-1] < losses[0] / 10

    prompt = "Remind me to walk the dog on Friday at 7am."
    assert "walk the dog" not in data.read_text()
    assert "TODO" not in swarm.generate(name, prompt=prompt, max_new_tokens=20).summary["text"]
    answer = swarm.generate(name, prompt=prompt, adapter=out).summary
    assert answer["text"] == " TODO[Fri 7am] walk the dog"

    ids = AutoTokenizer.from_pretrained(name).encode(prompt) + answer["ids"]
    base = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    with torch.no_grad():
        expected = PeftModel.from_pretrained(base, out)(torch.tensor([ids])).logits[0]
    logits = remote_logits(swarm, name, [ids], legs=2, adapter=out)
    np.testing.assert_allclose(logits, expected, rtol=0, atol=1e-3)
