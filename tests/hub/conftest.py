import pytest
from checkpoint_probe import Probe
from fake_hub import FakeHub


@pytest.fixture
def hub():
    with FakeHub() as running:
        yield running


@pytest.fixture
def probe(hub, tmp_path):
    return Probe(hub.environment(tmp_path))
