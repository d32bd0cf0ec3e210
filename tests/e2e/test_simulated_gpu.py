"""Real nodes, with tests/simulated_gpu in CUDA's place."""

import re
from pathlib import Path

import pytest
from local_swarm import BUILD
from swarm_tools import assert_greedy_as_transformers, question

LIBTORCH = re.findall("^LIBTORCH:.*?=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[0]
pytestmark = pytest.mark.skipif(
    Path(LIBTORCH, "lib/libtorch_cuda.so").exists(),
    reason="this build has the real CUDA, for which there is scripts/gpu-check",
)

SMALL = {"device": None, "kv_cache_size": "1MiB", "max_batch_size": 64, "threads": 1}


def gpus(count, size=1 << 30):
    """The environment of a machine that has them."""
    return {
        "LD_PRELOAD": str(BUILD / "tests" / "libsimulated_gpu.so"),
        "SIMULATED_GPUS": str(count),
        "SIMULATED_GPU_BYTES": str(size),
    }


def devices_in_status(swarm):
    nodes = sorted(swarm.status()["models"][0]["nodes"], key=lambda node: node["blocks"])
    return [node["device"] for node in nodes]


def test_a_node_takes_a_gpu_unless_it_has_none_or_is_told_not_to(swarm, tiny):
    swarm.serve(tiny, ["0:2"], environment=gpus(1), **SMALL)
    swarm.serve(tiny, ["2:3"], environment=gpus(0), **SMALL)
    swarm.serve(tiny, ["3:4"], environment=gpus(1), **SMALL | {"device": "cpu"})
    assert devices_in_status(swarm) == ["cuda", "cpu", "cpu"]
    assert_greedy_as_transformers(swarm, tiny)


def test_two_gpus_hold_what_one_cannot(swarm, deep):
    size = 8 << 20  # The blocks take 7 MB.
    options = SMALL | {"kv_cache_size": "2MiB"}
    alone = swarm.start(deep, blocks="0:30", environment=gpus(1, size), **options)
    assert alone.process.wait(60) == 2
    assert "the memory to spare on cuda:0" in alone.log()

    swarm.serve(deep, ["0:30"], environment=gpus(2, size), **options)
    assert_greedy_as_transformers(swarm, deep)


def test_a_prompt_that_fills_the_gpu_fails_and_the_node_goes_on(swarm, tiny):
    options = SMALL | {"max_batch_size": 512}
    (node,) = swarm.serve(tiny, ["0:4"], environment=gpus(1, 3 << 20), **options)
    long = swarm.stream(tiny, **question(prompt_tokens=480, new_tokens=1), timeout="2s")
    assert long.wait() != 0
    assert "cuda:0 is out of memory" in long.errors

    assert_greedy_as_transformers(swarm, tiny)
    assert "crashed" not in node.log()
    assert node.stop() == 0


@pytest.mark.parametrize(
    ("count", "device", "message"),
    [(2, "cuda:7", "there is no cuda:7: the last GPU is cuda:1"), (0, "cuda", "CUDA finds no GPU")],
)
def test_a_gpu_that_is_not_there_is_a_clear_error(swarm, tiny, count, device, message):
    node = swarm.start(tiny, device=device, environment=gpus(count))
    assert node.process.wait(60) == 2
    (error,) = node.log().splitlines()
    assert message in error


def test_a_cluster_gives_each_agent_what_fits_its_gpus(swarm, cluster, deep):
    swarm.environment |= gpus(2, 4 << 20)
    cluster.start_agents(2)
    cluster.describe(node=SMALL | {"max_batch_size": 16}, models=[deep])
    cluster.run("up")
    assert len(cluster.nodes("blocks")) == 2, cluster.status()
    assert len(swarm.generate(deep, **cluster.desk, **question(new_tokens=3)).tokens) == 3
    assert all("memory to spare" not in agent.log() for agent in cluster.agents)
