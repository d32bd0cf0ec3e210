import pytest
from local_swarm import LocalSwarm


@pytest.fixture
def swarm(tmp_path):
    with LocalSwarm(tmp_path) as swarm:
        yield swarm
