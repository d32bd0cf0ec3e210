"""A build against a CUDA LibTorch, where it finds no GPU."""

from pathlib import Path

import pytest
from swarm_tools import assert_greedy_as_transformers


@pytest.fixture(autouse=True)
def no_gpu_and_no_help(swarm):
    swarm.environment |= {"CUDA_VISIBLE_DEVICES": "", "LD_LIBRARY_PATH": ""}


def test_cuda_is_loaded_from_beside_libtorch(swarm):
    maps = Path(f"/proc/{swarm.start().wait_ready().process.pid}/maps").read_text()
    files = {Path(line[line.index("/") :]) for line in maps.splitlines() if ".so" in line}
    loaded = {file.name.partition(".so")[0]: file for file in files}
    installation = loaded["libtorch_cuda"].parents[2]
    for name in ("libc10_cuda", "libcudart", "libcublas", "libnvrtc", "libnvrtc-builtins"):
        assert loaded[name].is_relative_to(installation)


@pytest.mark.parametrize("device", ["cuda", "cuda:1", "cuda:0,cuda:1"])
def test_asking_for_a_gpu_blames_the_machine_and_not_the_build(swarm, tiny, device):
    node = swarm.start(tiny, device=device)
    assert node.process.wait(60) == 2
    (error,) = node.log().splitlines()
    assert "CUDA finds no GPU" in error
    assert "--device cpu" in error


@pytest.mark.parametrize("kernels", [None, "libtorch"])
def test_nodes_take_the_cpu_and_answer_rightly(swarm, tiny, kernels):
    swarm.serve(tiny, ["0:1", "1:4"], device=None, kernels=kernels)
    assert [node["device"] for node in swarm.status()["models"][0]["nodes"]] == ["cpu", "cpu"]
    assert_greedy_as_transformers(swarm, tiny)
