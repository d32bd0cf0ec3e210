"""The limit on an agent's measuring, which takes its whole hour to reach."""

import json
import time

from cluster_tools import Cluster, address_of
from fake_hub import FakeHub
from local_swarm import LocalSwarm

HOUR = 3600


def test_an_agent_that_measures_for_an_hour_is_left_out(tiny, tmp_path):
    with FakeHub() as hub, LocalSwarm(tmp_path, hub.environment(tmp_path)) as swarm:
        hub.add("org/tiny", tiny)
        # One agent's download neither ends nor stands still.
        hub.inject(file="model.safetensors", at_least=8 * HOUR, drip=0.25)
        cluster = Cluster(swarm)
        agents = [address_of(agent) for agent in cluster.start_agents(2)]
        cluster.describe(models=["org/tiny"])

        began = time.monotonic()
        result = cluster.run("up", dry_run=True, json=True, patience=2 * HOUR)
        assert time.monotonic() - began >= HOUR

    (slow,) = (agent for agent in agents if f"{agent} is still measuring" in result.stderr)
    assert f"going on without the agent at {slow}: no answer in 3600 s" in result.stderr
    assert {node["agent"] for node in json.loads(result.stdout)["nodes"]} == set(agents) - {slow}
