"""The examples that set up and build. They share a copy of the source, and the user's caches."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from local_swarm import ROOT
from manual import example, swap
from typed_shell import DEPS, Shell

pytestmark = pytest.mark.long
HOURS = 3 * 3600


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    copy = tmp_path_factory.mktemp("source")
    listing = ["git", "-C", ROOT, "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, text=True).splitlines():
        if (ROOT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    yield copy
    shutil.rmtree(copy)


@pytest.fixture
def online(processes, checkout, tmp_path):
    """A shell on this machine's own network, for scripts that download and take free ports."""
    environment = {key: each for key, each in os.environ.items() if key != "FLORET_BUILD"}
    return Shell(processes, checkout, tmp_path / "online", environment, patience=HOURS)


@pytest.fixture
def offline(machines, checkout, model):
    ccache = subprocess.check_output(["ccache", "--get-config", "cache_dir"], text=True).strip()
    flags = os.environ.get("FLORET_CMAKE_FLAGS", "")
    shell = machines.add(
        "desk", checkout, FLORET_DEPS=str(DEPS), CCACHE_DIR=ccache, FLORET_CMAKE_FLAGS=flags
    )
    shell.patience = HOURS
    shell.type(f"mkdir ~/.cache && ln -s '{DEPS}' ~/.cache/floret-deps && ln -sfn '{model}' MODEL")
    return shell


def test_building_on_a_clusters_machine(offline, checkout):
    offline.run(example("docs/cluster.md", "export PATH"))
    assert offline.type("command -v floret") == f"{checkout}/build/floret\n"
    assert offline.type("floret serve &") == "ready 127.0.0.1:7470\n"


def test_the_digits(offline):
    printed = offline.run(example("examples/digits/README.md", "export.py"))[-1].splitlines()
    sample = example("examples/digits/README.md", "epoch 12/12").strip()
    assert len(printed) == 12
    assert re.sub(r"\d+", "0", printed[-1]) == re.sub(r"\d+", "0", sample)
    assert float(re.search(r"([\d.]+)% right", printed[-1])[1]) >= 95


@pytest.mark.real_model
def test_the_demo_and_the_tests(online):
    # One folder stands for pytest's share of the suite, which is what runs this.
    online.type("export PYTEST_ADDOPTS=tests/bench")
    demo, tests = online.run(example("README.md", "scripts/demo"))
    assert "recoveries: 1;" in demo
    assert "Status: SUCCESS" in tests
    assert " passed" in tests


def test_running_a_part_of_the_tests(offline):
    fixtures = os.environ["FLORET_FIXTURES"]
    offline.type(f"scripts/build floret test_actors && cp -rT '{fixtures}' build/fixtures")
    _, doctests, pytests = offline.run(example("docs/development.md", "--test-case"))
    assert re.search(r"test cases: +[1-9]", doctests)
    assert " passed" in pytests


def test_setting_up_for_cuda(offline):
    """With the LibTorch that is in use. `scripts/test --long cuda` takes CUDA's."""
    commands = swap(example("docs/cuda.md", "serve MODEL"), " --cuda", "")
    assert offline.run(commands, stays=True)[-1] == "ready 127.0.0.1:7470 blocks 0:30\n"


def test_checking_a_gpu(offline):
    commands = swap(example("docs/cuda.md", "gpu-check"), " --cuda", "")
    commands = swap(commands, "gpu-check", "gpu-check --device cpu devices")
    assert "PASSED" in offline.run(commands)[-1]


def test_building_against_an_installed_pytorch(offline, checkout, tmp_path):
    # The LibTorch that is in use, laid out as PyTorch's wheel has it.
    package = tmp_path / "packages/torch"
    package.mkdir(parents=True)
    (package / "__init__.py").touch()
    for folder in ("include", "lib"):
        (package / folder).symlink_to(Path(os.environ.get("LIBTORCH") or DEPS / "libtorch", folder))
    offline.type(f"export PYTHONPATH='{package.parent}'")
    offline.run(example("docs/cuda.md", "LIBTORCH="))
    assert f"{package}/lib/libtorch_cpu.so" in offline.type("ldd build/floret")


@pytest.mark.real_model
def test_the_benchmark(online):
    """On the smaller model, once. The second build of llama.cpp is the first again."""
    everything, with_a_peer = example("docs/development.md", "--peer").splitlines()
    cheaply = "scripts/bench --shape 135M --weights int8 --rounds 1"
    assert re.search("met|MISSED", online.type(swap(everything, "scripts/bench", cheaply)))
    with_a_peer = swap(with_a_peer, "/path/to", DEPS / "llama.cpp/bin")
    assert "fork" in online.type(swap(with_a_peer, "1B", "135M --rounds 1"))
