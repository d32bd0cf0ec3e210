"""What scripts/gpu-check adds to the other tests. Each also runs on the CPU, as its rehearsal."""

import contextlib
import os
import resource
from pathlib import Path

import numpy as np
import pytest
from arithmetic import DEVICE, same_as
from bench.models import random_llama
from local_swarm import status_bytes
from remote_probe import remote_logits, remote_passes
from safetensors.numpy import load_file
from swarm_tools import ColdSwarm, question

NAMES = sorted(f.parent.name for f in Path(os.environ["FLORET_FIXTURES"]).glob("*/expected"))
FAMILIES = [name for name in NAMES if "-" not in name]
# What rounding costs one matrix, in the root mean square. A model's thirty add theirs.
ROUNDING = {"f16": 2**-11, "bf16": 2**-8, "int8": 2.65 / 127 / 12**0.5, "int4": 4.1 / 15 / 12**0.5}
THROUGH_A_MODEL = 30**0.5
SPARE_BYTES = 64 << 20


def expected_of(model):
    return load_file(model / "expected" / "model.safetensors")


def compute(swarm, model, legs=1):
    """As in the model's `expected`. The logits come from two chunks, and then single tokens."""
    given = expected_of(model)
    output, gradient = remote_passes(swarm, model, given["input"], given["output_gradient"])
    ids = given["ids"].astype(int).tolist()
    feeds = [ids[:29], ids[29:-5], *([token] for token in ids[-5:])]
    logits = remote_logits(swarm, model, feeds, legs=legs, threads=1)
    return {"output": output, "input_gradient": gradient, "logits": logits}


def assert_matches_transformers(swarm, model, legs=1):
    found, expected = compute(swarm, model, legs), expected_of(model)
    for name, tolerance in {"output": 1e-4, "input_gradient": 1e-4, "logits": 1e-3}.items():
        np.testing.assert_allclose(found[name], expected[name], 0, tolerance, err_msg=name)


def assert_typically_within(found, expected, bound):
    """The median over tokens, since rounding sends a few of a mixture's to other experts."""
    for name, values in found.items():
        errors = np.linalg.norm(values - expected[name], axis=-1)
        assert np.isfinite(errors).all(), name
        assert np.median(errors / np.linalg.norm(expected[name], axis=-1)) < bound, name


@pytest.mark.parametrize("name", NAMES)
def test_a_checkpoint_matches_transformers(swarm, checkpoints, name):
    swarm.serve(checkpoints / name, ["0:4"], weights="f32", threads=1)
    assert_matches_transformers(swarm, checkpoints / name)


@pytest.mark.parametrize("weights", ROUNDING)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_weight_type_costs_only_its_rounding(swarm, checkpoints, tmp_path, family, weights):
    model = checkpoints / family
    swarm.serve(model, ["0:4"], weights=weights, threads=1)
    found = compute(swarm, model)
    assert_typically_within(found, expected_of(model), ROUNDING[weights] * THROUGH_A_MODEL)
    if weights == "int4":  # So wide a bound would hide a mistake that the tuned kernels show.
        with ColdSwarm(tmp_path / "tuned") as tuned:
            tuned.serve(model, ["0:4"], weights=weights, threads=1, kernels="tuned")
            assert_typically_within(
                found, compute(tuned, model), ROUNDING["int8"] * THROUGH_A_MODEL
            )


def test_a_node_takes_a_gpu_unasked_if_there_is_one(swarm, tiny):
    swarm.serve(tiny, ["0:4"], device=None)
    assert [node["device"] for node in swarm.status()["models"][0]["nodes"]] == [DEVICE]
    assert_matches_transformers(swarm, tiny)


def test_several_devices_share_a_node(swarm, tiny):
    devices = ["cpu", "cpu"]
    if DEVICE == "cuda":
        import torch

        devices = ["cuda:0", f"cuda:{torch.cuda.device_count() - 1}"]
    swarm.serve(tiny, ["0:4"], device=",".join(devices))
    assert_matches_transformers(swarm, tiny)


@contextlib.contextmanager
def gpu_filled(_):
    import torch

    hoard, size = [], 1 << 30
    while size >= SPARE_BYTES // 8:
        if torch.cuda.mem_get_info()[0] >= size + SPARE_BYTES:
            hoard.append(torch.empty(size, dtype=torch.uint8, device="cuda"))
        else:
            size //= 2
    yield
    hoard.clear()
    torch.cuda.empty_cache()


@contextlib.contextmanager
def heap_capped(node):
    cap = status_bytes(node.process, "VmData") + SPARE_BYTES
    limits = resource.prlimit(node.process.pid, resource.RLIMIT_DATA)
    resource.prlimit(node.process.pid, resource.RLIMIT_DATA, (cap, limits[1]))
    yield
    resource.prlimit(node.process.pid, resource.RLIMIT_DATA, limits)


def test_running_out_of_memory_fails_the_task_and_not_the_node(swarm, tmp_path):
    # Each of the MLP's activations takes 128 KiB a token.
    shape = {"hidden_size": 32, "intermediate_size": 32768, "num_attention_heads": 2}
    model = random_llama(tmp_path / "wide", num_hidden_layers=1, vocab_size=211, **shape)
    (node,) = swarm.serve(model, ["0:1"], weights="f32", threads=1)
    large = np.random.default_rng(0).standard_normal((1, 2048, 32), np.float32)
    small = remote_passes(swarm, model, large[:, :8], large[:, :8])
    reference = swarm.generate(model, **question())
    answer = swarm.stream(model, lockstep=True, **question()).pause_after(10)

    with (gpu_filled if DEVICE == "cuda" else heap_capped)(node):
        with pytest.raises(AssertionError, match="memory"):
            remote_passes(swarm, model, large, large, timeout="3s")
        assert node.running

    assert answer.finish().tokens == same_as(reference.tokens)
    assert answer.summary["recoveries"] == 0
    output, _ = remote_passes(swarm, model, large, large)
    np.testing.assert_allclose(output[:, :8], small[0], rtol=0, atol=1e-4)
    assert "crashed" not in node.log()
