"""Nodes find each other and their own places, in any order, and keep them."""

import json
import re
import socket

import pytest
from arithmetic import same_as
from local_swarm import wait_for
from swarm_tools import BRISK, assert_recovered, question, route_of

WATCHED = {**BRISK, "environment": {"FLORET_LOG": "debug"}}


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return f"127.0.0.1:{server.getsockname()[1]}"


def size_of(node):
    begin, end = map(int, node.blocks.split(":"))
    return end - begin


def listed(swarm, **options):
    return sorted(n["address"] for m in swarm.status(**options)["models"] for n in m["nodes"])


def await_coverage(swarm, timeout=60, **options):
    wait_for("full coverage", lambda: min(swarm.coverage(**options), default=0) > 0, timeout)


def await_decisions_to_stay(nodes):
    wanted = {node: node.log().count("staying put") + 3 for node in nodes}
    wait_for("more looks", lambda: all(n.log().count("staying put") >= wanted[n] for n in nodes))


def test_max_memory_sets_the_number_of_blocks(swarm, deep):
    weights_per_block = 4 * (2 * 84 * 84 + 2 * 28 * 84 + 3 * 84 * 139)
    small = {"kv_cache_size": "1MB", "max_batch_size": 16}
    nodes = [swarm.start(deep, max_memory=size, **small) for size in ("3MB", "5MB", "1GB")]
    few, more, every = (size_of(node.wait_ready()) for node in nodes)
    assert 0.7 * 2e6 < few * weights_per_block < 2e6
    assert 0.7 * 4e6 < more * weights_per_block < 4e6
    assert every == 30


def test_nodes_that_start_together_divide_the_model_between_them(swarm, deep):
    swarm.start().wait_ready()
    nodes = [swarm.start(deep, num_blocks=10, **BRISK) for _ in range(3)]
    await_coverage(swarm)
    wait_for("their ready lines", lambda: all(node.ready_lines for node in nodes))
    assert swarm.coverage() == [1] * 30
    assert len({node.ready_lines[0].split()[3] for node in nodes}) > 1


@pytest.mark.parametrize("count", [12, pytest.param(32, marks=pytest.mark.long)])
def test_a_crowd_started_at_once_reaches_full_coverage(swarm, deep, count):
    seed = free_address()
    blocks = -(-36 // count)
    listens = [seed] + ["127.0.0.1:0"] * (count - 1)
    nodes = [
        swarm.start(deep, listen=at, join=seed, num_blocks=blocks, threads=1) for at in listens
    ]
    for node in nodes:
        node.wait_ready()
    await_coverage(swarm, 120)
    print(f"{count} nodes of {blocks} blocks: {swarm.coverage()}")
    assert listed(swarm) == sorted(node.address for node in nodes)
    assert len(swarm.generate(deep, **question(new_tokens=3)).tokens) == 3


def test_a_move_closes_a_gap_and_keeps_the_blocks_that_nobody_else_has(swarm, deep):
    pinned, doomed = swarm.serve(deep, ["0:12", "24:30"], **BRISK)
    mover = swarm.start(deep, num_blocks=18, **WATCHED).wait_ready()
    assert mover.blocks == "6:24"
    reference = swarm.generate(deep, **question())
    doomed.kill()

    def has_moved():
        coverage = swarm.coverage()
        assert min(coverage[:24]) > 0
        return len(mover.ready_lines) > 1

    wait_for("the move", has_moved)
    assert swarm.generate(deep, **question()).tokens == same_as(reference.tokens)
    await_decisions_to_stay([mover])
    assert [line.split()[3] for line in mover.ready_lines] == ["6:24", "12:30"]
    assert len(pinned.ready_lines) == 1


def test_an_answer_waits_for_the_move_that_closes_its_gap(swarm, deep):
    _, doomed = swarm.serve(deep, ["0:15", "15:30"], **BRISK)
    reference = swarm.generate(deep, **question())
    answer = swarm.stream(deep, lockstep=True, **question()).pause_after(10)
    swarm.serve(deep, ["15:30"], **BRISK)
    mover = swarm.start(deep, num_blocks=15, **BRISK).wait_ready()
    assert mover.blocks == "0:15"
    for node in swarm.nodes:
        if node.blocks == doomed.blocks:
            node.kill()
    assert_recovered(answer, reference)
    assert route_of(answer)[-1] == mover.address


def test_nodes_stay_put_when_pinned_or_when_a_move_would_open_a_gap(swarm, deep):
    pinned = swarm.serve(deep, ["0:10", "0:10"], **WATCHED)
    needed = swarm.start(deep, num_blocks=5, **WATCHED).wait_ready()
    await_decisions_to_stay([*pinned, needed])
    assert swarm.coverage() == [2] * 10 + [1] * 5 + [0] * 15
    assert all("moving" not in node.log() for node in [*pinned, needed])


def test_the_seed_may_start_last_and_die_first(swarm, tiny):
    address = free_address()
    halves = [swarm.start(tiny, num_blocks=2, join=address, **BRISK) for _ in range(2)]
    assert [node.wait_ready().blocks for node in halves] == ["0:2", "0:2"]
    assert "will keep trying" in halves[0].log()
    seed = swarm.start(listen=address, join=None, **BRISK).wait_ready()
    await_coverage(swarm, join=address)
    reference = swarm.generate(tiny, join=address, **question())

    seed.kill()
    late = swarm.start(tiny, blocks="0:4", join=halves[0].address, **BRISK).wait_ready()
    assert swarm.coverage(join=late.address) == [2] * 4
    again = swarm.generate(tiny, join=halves[1].address, **question())
    assert again.tokens == same_as(reference.tokens)


def test_a_restart_keeps_identity_peers_and_blocks_and_leaves_no_ghost(swarm, tiny, tmp_path):
    state = tmp_path / "state"
    (other,) = swarm.serve(tiny, ["0:2"], **BRISK)
    node = swarm.start(tiny, num_blocks=2, state_dir=state, threads=1).wait_ready()
    assert node.blocks == "2:4"
    # With both halves even, only its memory brings the node back to the second.
    second = swarm.start(tiny, blocks="2:4", **BRISK).wait_ready()
    identity = (state / "identity.key").read_bytes()
    wait_for(
        "the node to note its peers",
        lambda: other.address in json.loads((state / "state.json").read_text())["peers"],
    )
    node.kill()

    again = swarm.restart(node, listen="127.0.0.1:0", join=None).wait_ready()
    assert again.blocks == "2:4"
    assert (state / "identity.key").read_bytes() == identity
    assert listed(swarm) == sorted([other.address, second.address, again.address])


@pytest.mark.parametrize("host", ["[::1]", "localhost"])
def test_ipv6_and_host_names(swarm, tiny, host):
    nodes = swarm.serve(tiny, ["0:2", "2:4"], listen=f"{host}:0")
    route = route_of(swarm.generate(tiny, **question()))
    assert route == [node.address for node in nodes]
    assert all(re.fullmatch(re.escape(host) + r":\d+", address) for address in route)
