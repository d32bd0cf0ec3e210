import os
from pathlib import Path

import pytest
from cluster_tools import Cluster
from swarm_tools import ColdSwarm, deepen


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """With FLORET_SHARD=2/3, only the second third of the tests runs."""
    shard, count = map(int, os.environ.get("FLORET_SHARD", "1/1").split("/"))
    items[:] = items[len(items) * (shard - 1) // count : len(items) * shard // count]


@pytest.fixture(scope="session")
def checkpoints():
    """The small random models of tests/support/make_checkpoints.py."""
    return Path(os.environ["FLORET_FIXTURES"])


@pytest.fixture
def tiny(checkpoints):
    return checkpoints / "llama"


@pytest.fixture
def swarm(tmp_path):
    with ColdSwarm(tmp_path) as swarm:
        yield swarm
    # pytest shows this only for a test that failed.
    for log in sorted(tmp_path.glob("*.log")):
        print(f"--- {log.name}\n{log.read_text(errors='replace')}")


@pytest.fixture
def cluster(swarm):
    return Cluster(swarm)


@pytest.fixture(scope="session")
def deep(checkpoints, tmp_path_factory):
    """As narrow as `tiny`, and as deep as SmolLM2-135M: 30 blocks."""
    return deepen(checkpoints / "llama", tmp_path_factory.mktemp("deep"), 30)
