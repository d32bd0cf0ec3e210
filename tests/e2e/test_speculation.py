"""Guessing ahead changes no token and no log-probability."""

import json
import shutil

import numpy as np
import pytest
from arithmetic import IS_EXACT, same_as
from local_swarm import LocalSwarm
from safetensors.numpy import load_file, save_file
from swarm_tools import assert_recovered, question

# Both soon repeat themselves, but not for good, so lookup is often right and sometimes wrong.
GREEDY = question(new_tokens=200) | {"temperature": 0}
SAMPLED = question(new_tokens=200) | {"temperature": 0.05, "top_k": 5}
# Here guessing pays by so much that the governor allows it, however busy this machine is.
DELAY = 0.005


@pytest.fixture(scope="module")
def draft(checkpoints, tmp_path_factory):
    """The tiny Llama with a little noise, so that it mostly agrees with it."""
    folder = tmp_path_factory.mktemp("draft")
    shutil.copy(checkpoints / "llama" / "config.json", folder)
    tensors = load_file(checkpoints / "llama" / "model.safetensors")
    noise = np.random.default_rng(0)
    for tensor in tensors.values():
        tensor *= noise.normal(1, 0.02, tensor.shape).astype(tensor.dtype)
    save_file(tensors, folder / "model.safetensors")
    return folder


def assert_guessed(answer, **exceeded):
    """Each count is above that given. Nodes that are not exact must get no drafts at all."""
    counts = answer.summary["speculation"]
    if IS_EXACT:
        assert all(counts[name] > least for name, least in exceeded.items()), counts
    else:
        assert counts["drafted"] == 0


def near_and_far(swarm):
    near, far = (swarm.network.add_host(name) for name in ("near", "far"))
    swarm.network.delay(far, DELAY)
    return near, far


@pytest.fixture(scope="module")
def distant(checkpoints, tmp_path_factory):
    """Two nodes on a host `near`, and a host `far` whose link to them is slow."""
    with LocalSwarm(tmp_path_factory.mktemp("distant")) as swarm:
        near, far = near_and_far(swarm)
        swarm.serve(checkpoints / "llama", ["0:1", "1:4"], host=near, threads=1)
        yield swarm, near, far


@pytest.mark.parametrize("asked", [GREEDY, SAMPLED], ids=["greedy", "sampled"])
@pytest.mark.parametrize("source", ["lookup", "model"])
def test_right_and_wrong_drafts_change_nothing(distant, tiny, draft, source, asked):
    swarm, near, far = distant
    plain = swarm.generate(tiny, host=near, no_speculation=True, **asked)
    assert plain.summary["speculation"]["drafted"] == 0

    answer = swarm.generate(tiny, host=far, draft=draft if source == "model" else None, **asked)
    assert answer.tokens == same_as(plain.tokens)
    assert_guessed(answer, accepted=10, rejected=0)


@pytest.mark.parametrize("weights", ["bf16", "f16", "int8", "int4"])
def test_drafts_change_nothing_with_any_weight_type(swarm, tiny, weights):
    near, far = near_and_far(swarm)
    swarm.serve(tiny, ["0:4"], host=near, weights=weights, threads=1)
    asked = GREEDY | {"max_new_tokens": 100}
    answer = swarm.generate(tiny, host=far, **asked)
    plain = swarm.generate(tiny, host=near, no_speculation=True, **asked)
    assert answer.tokens == same_as(plain.tokens)
    assert_guessed(answer, accepted=0, rejected=0)


def test_drafts_overlap_on_a_slow_link_and_stop_at_the_end_of_the_context(distant, tiny):
    swarm, near, _ = distant
    farther = swarm.network.add_host("farther")
    swarm.network.delay(farther, 5 * DELAY)
    asked = question(400, 9999) | {"temperature": 0}
    plain = swarm.generate(tiny, host=near, no_speculation=True, **asked)
    answer = swarm.generate(tiny, host=farther, draft=tiny, **asked)
    assert answer.tokens == same_as(plain.tokens)
    assert len(answer.tokens) == 113
    assert_guessed(answer, most_steps_in_flight=1)
    counts = answer.summary["speculation"]
    # A model that drafts for itself is never wrong, unless its cache is.
    assert counts["accepted"] == counts["drafted"]


@pytest.mark.parametrize("source", ["lookup", "model"])
def test_nodes_are_killed_under_drafts(swarm, tiny, draft, source):
    near, far = near_and_far(swarm)
    swarm.start(host=near).wait_ready()
    nodes = swarm.serve(tiny, ["0:1", "1:3", "3:4"], host=near, threads=1)
    asked = SAMPLED | {"max_new_tokens": 400}
    plain = swarm.generate(tiny, host=near, no_speculation=True, **asked)

    guessing = {"no_speculation": False, "draft": draft if source == "model" else None}
    answer = swarm.stream(tiny, host=far, lockstep=True, **guessing, **asked)
    # Further apart than drafts reach, so each loss is met by itself.
    for position, victim in zip([90, 180, 270], nodes, strict=True):
        answer.pause_after(position)
        victim.kill()
        swarm.serve(tiny, [victim.blocks], host=near, threads=1)
    assert_recovered(answer, plain, recoveries=3)
    assert_guessed(answer, accepted=50, rejected=0)


def test_kernels_whose_sums_depend_on_the_grouping_get_no_drafts(swarm, tiny):
    swarm.serve(tiny, ["0:4"], kernels="libtorch", threads=1)
    assert swarm.generate(tiny, **GREEDY).summary["speculation"]["drafted"] == 0


def test_a_draft_model_with_a_shorter_context_stops_guessing(distant, tiny, tmp_path):
    swarm, near, far = distant
    short = shutil.copytree(tiny, tmp_path / "short")
    config = json.loads((short / "config.json").read_text())
    (short / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 40}))
    asked = GREEDY | {"max_new_tokens": 60}
    answer = swarm.generate(tiny, host=far, draft=short, **asked)
    plain = swarm.generate(tiny, host=near, no_speculation=True, **asked)
    assert answer.tokens == same_as(plain.tokens)
    assert_guessed(answer, drafted=0)
    assert answer.summary["speculation"]["drafted"] < 40


def test_a_draft_model_with_another_vocabulary_is_refused(swarm, tiny, tmp_path):
    def assert_refused(model, draft, naming, **options):
        result = swarm.run("generate", model, prompt_ids="1", draft=draft, **options)
        assert result.returncode == 2
        assert naming in result.stderr

    ours, theirs = (shutil.copytree(tiny, tmp_path / name) for name in ("ours", "theirs"))
    for folder, vocabulary in ((ours, {"a": 0, "b": 1}), (theirs, {"a": 1, "b": 0})):
        (folder / "tokenizer.json").write_text(json.dumps({"model": {"vocab": vocabulary}}))
    assert_refused(ours, theirs, "its tokenizer has other tokens")

    config = json.loads((theirs / "config.json").read_text())
    (theirs / "config.json").write_text(json.dumps(config | {"vocab_size": 200}))
    assert_refused(tiny, theirs, "200 tokens instead of 211")
    assert_refused(tiny, tiny, "--no-speculation", no_speculation=True)
