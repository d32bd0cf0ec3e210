"""A prompt that begins like an earlier one skips that part, and the answer stays the same."""

import shutil

import pytest
from arithmetic import same_as
from swarm_tools import assert_recovered, question

CACHING = {"prefix_cache": "on", "threads": 1}


def reused(swarm, *nodes):
    listed = {node["address"]: node for node in swarm.status()["models"][0]["nodes"]}
    return [listed[node.address]["reused_tokens"] for node in nodes]


def with_ids(ids, new_tokens=4):
    return question(new_tokens=new_tokens) | {"prompt_ids": ",".join(map(str, ids))}


@pytest.mark.parametrize("weights", ["f32", "bf16", "int8", "int4"])
def test_a_hit_then_a_miss_downstream_and_then_a_kill(swarm, tiny, weights):
    settings = CACHING | {"weights": weights}
    asked = question(prompt_tokens=300)
    first, second = swarm.serve(tiny, ["0:2", "2:4"], **settings)
    reference = swarm.generate(tiny, **asked)
    assert reused(swarm, first, second) == [0, 0]

    assert swarm.generate(tiny, **asked).tokens == same_as(reference.tokens)
    assert reused(swarm, first, second) == [288, 288]

    second.stop()
    (cold,) = swarm.serve(tiny, ["2:4"], **settings)
    answer = swarm.stream(tiny, lockstep=True, **asked).pause_after(10)
    assert reused(swarm, first, cold) == [576, 0]

    # What is replayed to the spares is the first node's outputs, as its cache gave them.
    spares = swarm.serve(tiny, ["2:3", "3:4"], **settings)
    cold.kill()
    assert_recovered(answer, reference)
    assert reused(swarm, *spares) == [0, 0]


def test_the_next_turn_of_a_chat_reuses_the_answer_too(swarm, tiny):
    (node,) = swarm.serve(tiny, ["0:4"], **CACHING)
    opening = list(range(3, 23))
    answer = swarm.generate(tiny, **with_ids(opening, new_tokens=80)).summary["ids"]
    next_turn = with_ids(opening + answer + opening)
    warm = swarm.generate(tiny, **next_turn)
    assert reused(swarm, node) == [96]

    (uncached,) = swarm.serve(tiny, ["0:4"], prefix_cache="off")
    for _ in range(2):
        again = swarm.generate(tiny, allow=uncached.address, **next_turn)
        assert again.tokens == same_as(warm.tokens)
    assert reused(swarm, uncached) == [0]


def test_another_client_finds_nothing_of_a_prompt(swarm, tiny, tmp_path):
    (node,) = swarm.serve(tiny, ["0:4"], **CACHING)
    asked = question(prompt_tokens=100, new_tokens=2)
    swarm.generate(tiny, **asked)
    other = tmp_path / "other"
    other.mkdir()
    shutil.copy(tmp_path / "home" / "swarm.key", other)
    for expected in (0, 96):
        swarm.generate(tiny, environment={"FLORET_HOME": str(other)}, **asked)
        assert reused(swarm, node) == [expected]


def test_a_full_cache_drops_the_oldest_prefix_and_refuses_nobody(swarm, tiny):
    (node,) = swarm.serve(tiny, ["0:4"], kv_cache_size="512KiB", **CACHING)
    # A page of tokens takes 4 x 8 KiB, and 10.5 KiB for its outputs: the cache keeps 12.
    prompts = [with_ids(range(first, first + 130)) for first in (3, 4, 5, 6, 7)]
    answers = [swarm.generate(tiny, **asked).tokens for asked in prompts]
    (status,) = swarm.status()["models"][0]["nodes"]
    assert status["cache_size"] / 2 < status["cache_used"] <= status["cache_size"]

    assert swarm.generate(tiny, **prompts[-1]).tokens == same_as(answers[-1])
    assert reused(swarm, node) == [128]
    assert swarm.generate(tiny, **prompts[0]).tokens == same_as(answers[0])
    assert reused(swarm, node) == [128]
    swarm.generate(tiny, **with_ids([9] * 500))  # It needs every page.
