"""Swarms over several hosts, each in a network namespace."""

import subprocess

import pytest
from arithmetic import same_as
from local_swarm import wait_for
from swarm_tools import BRISK, assert_recovered, question, route_of


@pytest.fixture
def hosts(swarm):
    return [swarm.network.add_host(name) for name in ("alder", "birch", "cedar")]


def at_home(swarm, host):
    """Options for a machine that shares no keys or peers with any other."""
    return {"host": host, "environment": {"FLORET_HOME": str(swarm.folder / host.name)}}


def await_coverage(swarm, wanted, **options):
    wait_for(f"coverage {wanted}", lambda: swarm.coverage(**options) == wanted, 60)


def test_hosts_join_by_invitation_are_partitioned_heal_and_serve_again(swarm, tiny, hosts):
    first, second = (at_home(swarm, host) | {"join": None} for host in hosts[:2])
    swarm.start(tiny, blocks="0:2", listen="0.0.0.0:7470", **first, **BRISK).wait_ready()
    invitation = swarm.run("invite", **first).stdout
    assert swarm.run("join", stdin=invitation, **second).returncode == 0
    joiner = swarm.start(tiny, listen=None, **second).wait_ready()
    assert joiner.address == f"{hosts[1].ipv4}:7470"
    assert swarm.coverage(**first) == swarm.coverage(**second) == [2, 2, 1, 1]
    reference = swarm.generate(tiny, **first, **question())

    swarm.network.partition([hosts[0]], [hosts[1]])
    # The hint changes once the other side's records have expired.
    wait_for(
        "the records to expire",
        lambda: (
            "start one with" in swarm.run("generate", tiny, prompt_ids=1, timeout=5, **first).stderr
        ),
    )
    assert swarm.generate(tiny, **second, **question()).tokens == same_as(reference.tokens)

    swarm.network.heal()
    assert swarm.generate(tiny, **first, **question()).tokens == same_as(reference.tokens)
    await_coverage(swarm, [2, 2, 1, 1], **first)
    await_coverage(swarm, [2, 2, 1, 1], **second)


def test_an_answer_outlasts_a_partition_that_leaves_no_route(swarm, tiny, hosts):
    for host, blocks in zip(hosts, ["0:2", "2:4"], strict=False):
        swarm.serve(tiny, [blocks], host=host, **BRISK)
    asked = {"host": hosts[2], **question()}
    reference = swarm.generate(tiny, **asked)
    answer = swarm.stream(tiny, lockstep=True, timeout="2m", **asked).pause_after(10)
    swarm.network.partition(*[[host] for host in hosts])
    answer.resume()
    for _ in range(2):
        await_coverage(swarm, [1, 1, 0, 0], host=hosts[0])
        await_coverage(swarm, [0, 0, 1, 1], host=hosts[1])
    swarm.network.heal()
    assert answer.finish().tokens == same_as(reference.tokens)
    assert answer.summary["recoveries"] >= 1


def test_a_silent_partition_is_routed_around(swarm, tiny, hosts):
    swarm.start(host=hosts[2]).wait_ready()  # Through it, the client hears of the spare.
    swarm.serve(tiny, ["0:4"], host=hosts[0])
    asked = {"host": hosts[2], **question()}
    reference = swarm.generate(tiny, **asked)
    answer = swarm.stream(tiny, lockstep=True, **asked).pause_after(10)
    (spare,) = swarm.serve(tiny, ["0:4"], host=hosts[1])
    swarm.network.partition(hosts[:1], hosts[1:])
    assert_recovered(answer, reference)
    assert route_of(answer) == [spare.address]


def test_a_client_behind_a_firewall_relays_between_nodes_that_are_cut_apart(swarm, tiny, hosts):
    for host, blocks in zip(hosts, ["0:2", "2:4"], strict=False):
        swarm.serve(tiny, [blocks], host=host, **BRISK)
    asked = {"host": hosts[2], **question()}
    reference = swarm.generate(tiny, **asked)
    hosts[2].admit_nothing_inbound()
    answer = swarm.stream(tiny, lockstep=True, **asked).pause_after(10)
    swarm.network.partition([hosts[0]], [hosts[1]])
    assert_recovered(answer, reference, recoveries=0)
    await_coverage(swarm, [1, 1, 0, 0], host=hosts[0])
    assert_recovered(swarm.stream(tiny, **asked), reference, recoveries=0)


def test_a_route_avoids_the_replica_that_is_far_away(swarm, tiny, hosts):
    nodes = {host: swarm.serve(tiny, ["0:4"], host=host)[0] for host in hosts[:2]}
    asked = {"host": hosts[2], **question(new_tokens=3)}
    for far, near in (hosts[:2], hosts[1::-1]):
        swarm.network.delay(near, 0)
        swarm.network.delay(far, 0.1)
        assert route_of(swarm.generate(tiny, **asked)) == [nodes[near].address]
    only_far = swarm.generate(tiny, allow=nodes[far].address, **asked)
    assert route_of(only_far) == [nodes[far].address]


def test_hosts_are_reached_by_name_and_over_ipv6(swarm, tiny, hosts):
    alder, birch, cedar = hosts
    swarm.serve(tiny, ["0:2"], host=alder, listen="[::]:7470", announce="alder:7470")
    swarm.serve(tiny, ["2:4"], host=birch, listen=None, join=f"[{alder.ipv6}]:7470")
    answer = swarm.generate(tiny, host=cedar, join="alder:7470", **question())
    assert route_of(answer) == ["alder:7470", f"[{birch.ipv6}]:7470"]


def test_a_node_that_announces_an_unreachable_address_says_so(swarm, tiny, hosts):
    nowhere = "192.0.2.254:7470"  # On the hosts' own network, where no host has it.
    (witness,) = swarm.serve(tiny, ["0:2"], host=hosts[0])
    (node,) = swarm.serve(tiny, ["2:4"], host=hosts[1], announce=nowhere, **BRISK)
    wait_for("the warning", lambda: "cannot reach that" in node.log(), 30)
    assert f"this node announces {nowhere}" in node.log()
    assert "Give --announce" in node.log()
    assert "cannot reach" not in witness.log()
    answer = swarm.stream(tiny, host=hosts[2], join=witness.address, timeout=6, **question())
    assert answer.wait() == 1
    assert f"the node at {nowhere} announced them, but" in answer.errors


def test_no_route_leads_out_of_the_network(swarm, hosts):
    routes = subprocess.check_output(hosts[0].wrap(["cat", "/proc/net/route"]), text=True)
    assert [line.split()[:2] for line in routes.splitlines()[1:]] == [["eth0", "000200C0"]]
