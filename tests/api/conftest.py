import pytest
from api_tools import ApiSwarm, Reference
from chat_models import save_babbler, with_template


@pytest.fixture(scope="session")
def babbler(tmp_path_factory):
    return save_babbler(tmp_path_factory.mktemp("babbler"))


@pytest.fixture(scope="session")
def reference(babbler):
    return Reference(babbler)


@pytest.fixture(scope="module")
def served(babbler, tmp_path_factory):
    """Two nodes that a module's tests share, and so leave running."""
    with ApiSwarm(tmp_path_factory.mktemp("served")) as swarm:
        swarm.serve(babbler, ["0:1", "1:4"])
        yield swarm


@pytest.fixture(scope="module")
def api(served, babbler):
    base = with_template(babbler, served.folder / "base", None)
    return served.api({"babbler": babbler, "org/base": base})


@pytest.fixture
def swarm(tmp_path):
    with ApiSwarm(tmp_path) as swarm:
        yield swarm
