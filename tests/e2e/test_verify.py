"""`floret verify`, with nodes whose copy of the model is damaged where its digest does not look."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

TUNED = {"kernels": "tuned", "device": "cpu", "threads": 1}


def damaged(model, folder, block, change):
    shutil.copytree(model, folder)
    tensors = load_file(model / "model.safetensors")
    tensors[f"model.layers.{block}.mlp.down_proj.weight"][:8] += change
    save_file(tensors, folder / "model.safetensors")
    return folder


def verify(swarm, model, **options):
    result = swarm.run("verify", model, json=True, threads=1, **options)
    nodes = {node["address"]: node for node in json.loads(result.stdout)["nodes"]}
    assert result.returncode == int(any(node["verdict"] != "ok" for node in nodes.values()))
    return nodes, result.stderr


def findings(node):
    return (
        node["verdict"],
        node["wrong_blocks"],
        node["checked_by_replica"],
        node["checked_locally"],
    )


def test_replicas_vouch_for_each_other_and_the_rest_is_computed_here(swarm, tiny):
    first, second = swarm.serve(tiny, ["0:3", "1:4"], **TUNED)
    nodes, log = verify(swarm, tiny)
    assert findings(nodes[first.address]) == findings(nodes[second.address]) == ("ok", [], 2, 1)
    assert log.count("computing block") == 2


@pytest.mark.parametrize("model", ["llama", "llama-bf16", "bloom", "gpt2", "mixtral"])
def test_sound_nodes_pass_in_any_arithmetic(swarm, checkpoints, model):
    kinds = [{}, {"weights": "int8", "compression": "uniform8"}, {"weights": "int4"}]
    kinds += [{"kernels": "libtorch"}, {"kernels": "libtorch", "weights": "int4"}]
    swarm.start().wait_ready()
    for node in [swarm.start(checkpoints / model, blocks="0:4", **TUNED | kind) for kind in kinds]:
        node.wait_ready()
    nodes, _ = verify(swarm, checkpoints / model, local=True)
    assert [findings(node) for node in nodes.values()] == [("ok", [], 0, 4)] * len(kinds)


def test_a_slight_fault_is_pinned_on_its_node_and_block(swarm, tiny, tmp_path):
    (sound,) = swarm.serve(tiny, ["0:4"], **TUNED)
    copy = damaged(tiny, tmp_path / "copy", 2, np.float32(1e-5))
    (faulty,) = swarm.serve(copy, ["0:4"], name="shed\x1b[2J", **TUNED)
    assert swarm.coverage() == [2] * 4
    nodes, log = verify(swarm, tiny)
    assert findings(nodes[sound.address]) == ("ok", [], 3, 1)
    assert findings(nodes[faulty.address]) == ("wrong", [2], 3, 1)
    assert f"floret: {faulty.address}: computes wrongly" in log

    (line,) = swarm.run("verify", tiny, allow=faulty.address).stdout.splitlines()
    assert line.startswith(f"wrong     {faulty.address} (shed")
    assert line.endswith("blocks 0:4: in block 2")
    assert line.isprintable()


@pytest.mark.parametrize("change", [1, np.nan])
def test_a_gross_fault_shows_in_other_arithmetic(swarm, tiny, tmp_path, change):
    copy = damaged(tiny, tmp_path / "copy", 1, change)
    (node,) = swarm.serve(copy, ["0:4"], kernels="libtorch", threads=1)
    assert verify(swarm, tiny)[0][node.address]["wrong_blocks"] == [1]


def test_only_local_sees_a_fault_that_replicas_share(swarm, tiny, tmp_path):
    swarm.serve(damaged(tiny, tmp_path / "copy", 3, 1), ["2:4", "2:4"], **TUNED)
    assert [findings(node) for node in verify(swarm, tiny)[0].values()] == [("ok", [], 2, 0)] * 2
    nodes, _ = verify(swarm, tiny, local=True)
    assert [findings(node) for node in nodes.values()] == [("wrong", [3], 0, 2)] * 2


def test_a_dead_node_is_unchecked_and_the_others_are_checked(swarm, tiny):
    alive, dead = swarm.serve(tiny, ["0:2", "2:4"], expiration="5m", **TUNED)
    assert swarm.coverage() == [1] * 4
    dead.kill()
    nodes, log = verify(swarm, tiny)
    assert (nodes[alive.address]["verdict"], nodes[alive.address]["error"]) == ("ok", None)
    assert nodes[dead.address]["verdict"] == "unchecked"
    assert f"{dead.address}: could not be checked" in log


def test_a_model_that_nobody_serves_is_named(swarm, tiny):
    swarm.start().wait_ready()
    result = swarm.run("verify", tiny)
    assert (result.returncode, result.stdout) == (1, "")
    assert "no node serves" in result.stderr
