import os
import sys
from pathlib import Path

import pytest
from local_swarm import LocalSwarm

sys.path.insert(0, str(Path(os.environ["FLORET_BUILD"], "python")))


@pytest.fixture(scope="session")
def checkpoints():
    return Path(os.environ["FLORET_FIXTURES"])


def private_swarm(folder):
    """This process is one of its clients."""
    with LocalSwarm(folder) as swarm, pytest.MonkeyPatch.context() as patch:
        patch.setenv("FLORET_HOME", swarm.environment["FLORET_HOME"])
        yield swarm


@pytest.fixture
def swarm(tmp_path):
    yield from private_swarm(tmp_path)


@pytest.fixture(scope="module")
def lasting_swarm(tmp_path_factory):
    yield from private_swarm(tmp_path_factory.mktemp("swarm"))
