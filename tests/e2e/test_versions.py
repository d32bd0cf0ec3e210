"""Releases that speak different protocols name both, whichever of them is asked."""

import contextlib

import local_swarm
import pytest
from golden_files import THIS_RELEASE
from local_swarm import BUILD, wait_for
from swarm_tools import BRISK, question

PROGRAMS = {"ours": BUILD / "floret", "later": BUILD / "tests/floret_later"}
VERSIONS = {"ours": f"{THIS_RELEASE} (protocol 1)", "later": "77.0.0 (protocol 77)"}
PROTOCOLS = {"ours": 1, "later": 77}
either_way = pytest.mark.parametrize(("here", "there"), [("ours", "later"), ("later", "ours")])


@contextlib.contextmanager
def running(release):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(local_swarm, "FLORET", PROGRAMS[release])
        yield


def mismatch(here, there):
    return f"runs Floret {VERSIONS[there]}, and this is {VERSIONS[here]}"


@either_way
def test_a_client_names_both(swarm, tiny, here, there):
    with running(there):
        (node,) = swarm.serve(tiny, ["0:4"], threads=1)
    with running(here):
        answer = swarm.run("generate", tiny, timeout="3s", **question())
        status = swarm.run("status")
    assert answer.returncode == 1
    assert answer.stderr.count(f"the node at {node.address} {mismatch(here, there)}") == 1
    assert f"speaks protocol {PROTOCOLS[there]}, and Floret" in answer.stderr.splitlines()[-1]
    assert f"protocol {PROTOCOLS[here]}; upgrade the older" in answer.stderr.splitlines()[-1]
    assert mismatch(here, there) in status.stderr
    assert node.stop() == 0


def test_nodes_name_both_and_each_serves_its_own_clients(swarm, tiny):
    (ours,) = swarm.serve(tiny, ["0:4"], **BRISK)
    with running("later"):
        (later,) = swarm.serve(tiny, ["0:4"], **BRISK)
    for here, there, node, other in [
        ("ours", "later", ours, later),
        ("later", "ours", later, ours),
    ]:
        warning = f"the node at {other.address} {mismatch(here, there)}"
        wait_for("the warning", lambda node=node, warning=warning: warning in node.log())
        with running(here):
            route = swarm.generate(tiny, **question(new_tokens=2)).summary["route"]
        assert [leg["address"] for leg in route] == [node.address]
        assert node.log().count(warning) == 1


@either_way
def test_an_operator_names_both(cluster, tiny, here, there):
    with running(there):
        cluster.start_agents(1)
    cluster.describe(models=[tiny])
    with running(here):
        result = cluster.run("up", expect=1)
    assert mismatch(here, there) in result.stderr
