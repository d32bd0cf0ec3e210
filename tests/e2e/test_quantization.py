"""Quantized weights, through real nodes."""

import pytest
from bench.quality import Exam
from local_swarm import LocalSwarm
from remote_probe import remote_logits
from swarm_tools import assert_same_logits


@pytest.mark.real_model
def test_quantized_weights_keep_a_real_models_quality():
    exam = Exam(chapters=4, tokens=256)
    assert exam.of_floret("int8").perplexity == pytest.approx(1, abs=0.01)
    assert exam.of_floret("int4").divergence <= 0.75 * exam.of_q4_0().divergence


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_quantized_logits_ignore_the_split_and_the_chunking(tmp_path, tiny, weights):
    ids = list(range(3, 73))
    results = []
    for ranges, feeds in [(["0:4"], [ids]), (["0:1", "1:4"], [ids[:33], [ids[33]], ids[34:]])]:
        with LocalSwarm(tmp_path) as swarm:
            swarm.serve(tiny, ranges, weights=weights, threads=len(ranges))
            (model,) = swarm.status()["models"]
            assert {node["weights"] for node in model["nodes"]} == {weights}
            results.append(remote_logits(swarm, tiny, feeds, legs=len(ranges)))
    assert_same_logits(results)


def test_the_clients_head_follows_the_route_unless_told(swarm, tiny):
    swarm.serve(tiny, ["0:4"], weights="int4")
    request = {"prompt_ids": "1,2,3", "max_new_tokens": 4, "ignore_eos": True}
    followed = swarm.generate(tiny, **request).tokens
    assert followed == swarm.generate(tiny, weights="int4", **request).tokens
    assert followed != swarm.generate(tiny, weights="f32", **request).tokens
