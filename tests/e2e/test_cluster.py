"""One file and one command put nodes on agents, change them, and keep them there."""

import os
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from arithmetic import same_as
from cluster_tools import Cluster, address_of, listeners_of
from expert_probe import ExpertProbe
from expert_tools import UID, WIDTH, Ffn, Twin
from local_swarm import wait_for
from swarm_tools import assert_greedy_as_transformers, assert_recovered, question


def assert_answers_as_transformers(cluster, model):
    return assert_greedy_as_transformers(cluster.swarm, model, **cluster.desk)


def memory_for(cluster, model, blocks):
    """What the plan says that one node of so many blocks takes."""
    pin = {"agent": address_of(cluster.agents[0]), "blocks": f"0:{blocks}"}
    cluster.describe(models=[{"model": model, "nodes": [pin]}])
    nodes = cluster.plan()["nodes"]
    return next(node["memory_full"] for node in nodes if node["blocks"] == [0, blocks])


def agent_of(cluster, node):
    return next(agent for agent in cluster.agents if address_of(agent) == node["agent"])


def test_up_spawns_nodes_that_answer_and_down_leaves_only_the_agents(swarm, deep):
    cluster = Cluster(swarm, apart=os.geteuid() == 0)
    agents = cluster.start_agents(3)
    own_ports = [{("tcp", int(address_of(agent).split(":")[1]))} for agent in agents]
    cluster.describe(node={"max_memory": memory_for(cluster, deep, 10)}, models=[deep])
    assert cluster.plan()["models"][0]["tokens_per_s"] > 0
    assert [listeners_of(agent) for agent in agents] == own_ports

    entrance = cluster.run("up").stdout.split()[-1]
    nodes = cluster.nodes()
    assert {node["state"] for node in nodes} == {"ready"}
    assert entrance in [node["address"] for node in nodes if node["kind"] == "peer"]
    hosts = sorted((node for node in nodes if node["blocks"]), key=lambda node: node["blocks"])
    assert [node["blocks"] for node in hosts] == [[0, 10], [10, 20], [20, 30]]
    assert len({node["agent"] for node in hosts}) == 3
    route = assert_answers_as_transformers(cluster, deep).summary["route"]
    assert [leg["address"] for leg in route] == [node["address"] for node in hosts]
    assert all(listeners_of(agent) > own for agent, own in zip(agents, own_ports, strict=True))

    logs = [agent.log().count("starting") for agent in agents]
    assert {node["action"] for node in cluster.plan()["nodes"]} == {"keep"}
    assert "nothing to change" in cluster.run("up").stdout
    assert cluster.nodes() == nodes
    assert [agent.log().count("starting") for agent in agents] == logs

    cluster.run("down")
    assert [listeners_of(agent) for agent in agents] == own_ports
    assert cluster.nodes() == []


@pytest.mark.parametrize(("agents", "blocks_each"), [(3, 2), (2, 4)], ids=["split", "whole"])
def test_a_watcher_replaces_an_agent_killed_in_mid_answer(cluster, tiny, agents, blocks_each):
    cluster.start_agents(agents)
    cluster.describe(models=[{"model": tiny, "num_blocks": blocks_each}])
    watcher = cluster.watch()
    reference = cluster.swarm.generate(tiny, **question())
    (lost,) = (node for node in cluster.nodes("blocks") if node["blocks"][1] == 4)
    answer = cluster.swarm.stream(tiny, lockstep=True, **question()).pause_after(10)
    agent_of(cluster, lost).kill()

    assert_recovered(answer, reference)
    watcher.wait_ready(2)
    assert f"lost the agent at {lost['agent']}" in watcher.log()
    (heir,) = (node for node in cluster.nodes("blocks") if node["blocks"] == lost["blocks"])
    assert answer.summary["route"][-1]["address"] == heir["address"]

    # The machine comes back with its node, of which the file wants only one.
    cluster.restart(agent_of(cluster, lost))
    watcher.wait_ready(3)
    assert len(cluster.nodes("blocks")) == 4 // blocks_each
    assert cluster.swarm.generate(tiny, **question()).tokens == same_as(reference.tokens)


def test_a_change_rolls_through_full_machines_with_every_block_served(cluster, tiny):
    cluster.start_agents(2)
    full = {"max_memory": memory_for(cluster, tiny, 4)}
    cluster.describe(node=full, models=[{"model": tiny, "replicas": 2}])
    cluster.run("up")
    before = cluster.nodes()
    cluster.describe(node=full, models=[{"model": tiny, "replicas": 2, "num_handlers": 4}])
    done = threading.Event()

    def look():
        seen = []
        while not done.is_set():
            seen.append(min(cluster.swarm.coverage(), default=0))
        return seen

    with ThreadPoolExecutor() as pool:
        seen = pool.submit(look)
        try:
            cluster.run("up")
        finally:
            done.set()
    assert min(seen.result()) == 1
    assert cluster.swarm.coverage() == [2] * 4
    assert [node["kind"] for node in cluster.nodes() if node in before] == ["peer", "peer"]
    assert_answers_as_transformers(cluster, tiny)


def test_agents_bring_their_nodes_back_without_an_operator(cluster, tiny):
    stopped, killed = cluster.start_agents(2)
    cluster.describe(models=[{"model": tiny, "num_blocks": 2}])
    cluster.run("up")
    nodes = cluster.nodes()
    assert stopped.stop() == 0
    killed.kill()
    for agent in (killed, stopped):
        cluster.restart(agent)
    wait_for("the same nodes", lambda: cluster.nodes() == nodes, 60)
    assert_answers_as_transformers(cluster, tiny)


def test_a_failing_node_is_retried_and_shows_its_last_error(cluster, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    (agent,) = cluster.start_agents(1)
    cluster.describe(models=[model])
    cluster.run("up")
    agent.stop()
    away = model.rename(tmp_path / "away")
    cluster.restart(agent)
    failed = cluster.await_node("a second failure", lambda node: node["restarts"] >= 2)
    assert failed["state"] == "failed"
    assert str(model) in failed["last_error"]
    assert failed["last_error"] in cluster.run("status").stdout
    away.rename(model)
    cluster.await_node("a recovery", lambda node: node["blocks"] and node["state"] == "ready")
    assert_answers_as_transformers(cluster, model)


def test_a_change_that_fails_leaves_the_old_nodes_serving(cluster, tiny):
    cluster.start_agents(1)
    cluster.describe(models=[tiny])
    cluster.run("up")
    nodes = cluster.nodes()
    cluster.describe(models=[{"model": tiny, "kv_cache_size": 1}])
    assert "kv_cache_size must be at least" in cluster.run("up", expect=1).stderr
    assert_answers_as_transformers(cluster, tiny)
    cluster.describe(models=[tiny])
    cluster.run("up")
    assert cluster.nodes() == nodes


def test_too_little_memory_or_a_bad_file_changes_nothing(cluster, tiny):
    cluster.start_agents(1)
    half = memory_for(cluster, tiny, 2)
    cluster.describe(node={"max_memory": half}, models=[tiny])
    for dry_run in (True, False):
        errors = cluster.run("up", expect=2, dry_run=dry_run).stderr
        assert f"{half / 2**20:.1f} MiB is lacking for 2 of the 4 blocks" in errors
    cluster.describe(models=[{"model": tiny, "replica": 1}])
    assert "replicas" in cluster.run("up", expect=2).stderr
    cluster.describe(models=[tiny / "absent"])
    assert str(tiny / "absent") in cluster.run("up", expect=2).stderr
    cluster.describe()
    assert cluster.nodes() == []


def test_experts_spread_over_agents_and_keep_what_they_learnt_through_a_change(cluster):
    cluster.start_agents(2)
    swarm = cluster.swarm
    learner = {"expert_uids": UID, "hidden_dim": WIDTH, "checkpoint_dir": "checkpoints"}
    grid = {"expert_pattern": "grid.[0:6]", "num_experts": 3, "hidden_dim": WIDTH, "replicas": 2}
    cluster.describe(experts=[learner, grid])
    cluster.run("up")
    hosts = [node for node in cluster.nodes("experts") if node["experts"] != UID]
    assert len({node["agent"] for node in hosts}) == 2
    peers = [node["address"] for node in cluster.nodes("peer")]
    torch.manual_seed(0)
    twin = Twin(Ffn(), swarm)
    with ExpertProbe(swarm, peers=peers) as probe:
        found = probe.find(f"grid.{i}" for i in range(6))
        assert sorted(found) == sorted(3 * [node["address"] for node in hosts])
        twin.train_beside(probe, 3)
    cluster.describe(experts=[learner | {"num_handlers": 4}, grid])
    cluster.run("up")
    with ExpertProbe(swarm, peers=peers) as probe:
        twin.train_beside(probe, 3)
    cluster.run("down")
    twin.assert_saved(swarm)


def test_experts_without_checkpoints_of_their_own_are_not_drawn_to_those_of_others(cluster):
    cluster.start_agents(2)
    first = {"expert_uids": "a.0", "hidden_dim": WIDTH, "checkpoint_dir": "checkpoints"}
    cluster.describe(experts=[first])
    cluster.run("up")
    cluster.run("down")
    assert list((cluster.swarm.folder / "checkpoints" / "a.0").iterdir())
    cluster.describe(experts=[first, first | {"expert_uids": "b.0"}])
    assert len({node["agent"] for node in cluster.plan()["nodes"] if node["experts"]}) == 2
