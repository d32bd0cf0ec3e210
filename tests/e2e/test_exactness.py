"""The answer does not depend on the swarm: logits are compared bit for bit."""

import random

import pytest
from arithmetic import REAL_MODEL_WEIGHTS, same_as
from local_swarm import split_evenly
from remote_probe import remote_logits
from swarm_tools import ColdSwarm, assert_same_logits

SMOLLM = pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", 30, marks=pytest.mark.real_model)


@pytest.mark.parametrize(
    ("model", "depth"), [("llama", 4), ("llama-f16", 4), ("bloom", 4), ("gpt2", 4), SMOLLM]
)
def test_logits_ignore_the_split_the_threads_and_the_chunking(tmp_path, checkpoints, model, depth):
    weights = REAL_MODEL_WEIGHTS if "/" in model else "native"
    model = model if "/" in model else checkpoints / model
    ids = random.Random(0).choices(range(200), k=70)
    chunkings = [
        {"feeds": [ids]},
        {"feeds": [ids], "chunk_tokens": 7},
        {"feeds": [ids[:33], *([token] for token in ids[33:40]), ids[40:]]},
    ]
    results = []
    for nodes in (1, 2, 3):
        for threads in (1, 2):
            with ColdSwarm(tmp_path) as swarm:
                swarm.serve(model, split_evenly(depth, nodes), threads=threads, weights=weights)
                for chunking in chunkings:
                    logits = remote_logits(swarm, model, legs=nodes, threads=threads, **chunking)
                    results.append(logits)
    assert_same_logits(results)


def test_clients_that_share_batches_get_what_each_gets_alone(swarm, tiny):
    swarm.serve(tiny, ["0:2", "2:4"], min_batch_size=4, max_batch_wait="5ms", max_batch_size=16)
    requests = [
        {"prompt_ids": ",".join(map(str, range(3, 3 + length))), "ignore_eos": True}
        for length in (1, 9, 40, 77)
    ]
    alone = [swarm.generate(tiny, **request).tokens for request in requests]
    together = [swarm.stream(tiny, **request) for request in requests]
    assert [answer.finish().tokens for answer in together] == same_as(alone)
