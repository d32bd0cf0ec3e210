"""Finding experts through the DHT, on real nodes."""

import itertools
import time

import numpy as np
import pytest
from expert_probe import ExpertProbe, ProbeError
from local_swarm import wait_for

NOP = {"expert_type": "nop", "hidden_dim": 4, "optimizer": "none"}
CUBE = [".".join(map(str, ["e", *place])) for place in itertools.product(range(10), repeat=3)]


def host(swarm, shares, **options):
    """A node for each list of uids."""
    nodes = []
    for uids in shares:
        nodes.append(swarm.start(expert_uids=list(uids), threads=1, **NOP | options))
        nodes[0].wait_ready()
    return [node.wait_ready() for node in nodes]


def random_scores(samples):
    return list(np.random.default_rng(0).normal(size=[3, samples, 10]).astype(np.float32))


def exhaustive(scores, k_best, uids):
    a, b, c = (each.astype(np.float64) for each in scores)
    sums = (a[:, :, None, None] + b[:, None, :, None] + c[:, None, None, :]).reshape(len(a), -1)
    return [[CUBE[i] for i in np.argsort(-row) if CUBE[i] in uids][:k_best] for row in sums]


def test_beam_search_equals_exhaustive_search_on_a_full_grid(swarm):
    host(swarm, np.random.default_rng(1).permutation(CUBE).reshape(4, -1))
    scores = random_scores(64)
    with ExpertProbe(swarm) as probe:
        for k_best in [1, 4, 37]:
            found = probe.ask("search", name="e", scores=scores, k_best=k_best)
            assert found == exhaustive(scores, k_best, set(CUBE))
        assert probe.ask("nodes_asked") == 0


@pytest.mark.parametrize(("size", "dead"), [(5, 2), pytest.param(20, 7, marks=pytest.mark.long)])
def test_beam_search_of_a_sparse_grid_returns_only_live_experts(swarm, size, dead):
    shares = np.random.default_rng(2).permutation(CUBE)[:200].reshape(size, -1)
    # The dead nodes' records and listings stay in the DHT for the whole test.
    nodes = host(swarm, shares, expiration="10m")
    live, scores = set(shares[dead:].flat), random_scores(64)
    with ExpertProbe(swarm) as veteran:
        before = veteran.ask("search", name="e", scores=scores, k_best=8)
        assert {uid for beam in before for uid in beam} - live
        for node in nodes[:dead]:
            node.kill()
        wait_for("the losses to show", lambda: not any(veteran.find(shares[:dead, 0])))
        with ExpertProbe(swarm) as newcomer:
            for probe in [veteran, newcomer]:
                for beam in probe.ask("search", name="e", scores=scores, k_best=8):
                    assert len(set(beam) & live) == len(beam) == 8
                everything = probe.ask("search", name="e", scores=scores, k_best=200)
                assert everything == exhaustive(scores, 200, live)


def test_a_thousand_experts_stay_announced(swarm):
    """Their 34 listings last for two record lifetimes."""
    swarm.start(threads=1).wait_ready()
    options = {"update_period": "250ms", "expiration": "1s", "threads": 1}
    node = swarm.start(num_experts=1000, expert_pattern="e.[0:32].[0:32]", **NOP, **options)
    assert_stay_announced(swarm, node, [f"e.{i // 32}.{i % 32}" for i in range(1024)], 4)

    # One batch calls them all, which is more than a client sends a node at once.
    rows = np.arange(8, dtype=np.float32).reshape(2, 4)
    gate = [np.zeros([64, 4], np.float32), np.zeros(64, np.float32)]
    with ExpertProbe(swarm, "mixture") as probe:
        probe.ask("make", name="e", grid=[32, 32], gate=gate, k_best=1000, k_min=1000)
        assert np.allclose(probe.ask("forward", inputs=[rows])["outputs"][0], rows)
        assert np.allclose(probe.ask("backward", gradients=[-rows])["inputs"][0], -rows, rtol=1e-4)


@pytest.mark.long
def test_a_thousand_scattered_experts_stay_announced(swarm):
    """About 1,050 listings, which last for 33 record lifetimes."""
    for _ in range(3):
        swarm.start(threads=1).wait_ready()
    places = np.random.default_rng(3).choice(100**3, 1000, replace=False)
    uids = [f"e.{i // 10000}.{i // 100 % 100}.{i % 100}" for i in places]
    (node,) = host(swarm, [uids], update_period="250ms", expiration=1, expert_type="ffn")
    assert_stay_announced(swarm, node, uids, 75)


def assert_stay_announced(swarm, node, uids, seconds):
    node.wait_ready()
    end = time.monotonic() + seconds
    while True:
        is_last = time.monotonic() > end
        with ExpertProbe(swarm) as fresh:
            assert fresh.find(uids).count(node.address) == 1000
            assert fresh.ask("nodes_asked") == 0
        if is_last:
            return


def test_a_node_is_asked_for_what_the_dht_lacks(swarm):
    uids = [f"{i:032}.0" for i in range(1500)]  # Too many names for one value.
    (node,) = host(swarm, [uids])
    with ExpertProbe(swarm) as probe:
        assert probe.find(uids) == [node.address] * len(uids)
        assert probe.ask("nodes_asked") == 1


def test_clients_follow_a_node_whose_experts_change_and_agree_on_a_contested_uid(swarm):
    first, second = host(swarm, [["e.0", "e.1"], ["e.1", "e.2"]], expiration="10m")
    rows = np.arange(20, dtype=np.float32).reshape(5, 4)
    with ExpertProbe(swarm, timeout="1s") as hasty, ExpertProbe(swarm) as patient:
        owners = patient.find(["e.0", "e.1", "e.2", "e.3", "e.1.0", "f.0"])
        assert owners[::2] == [first.address, second.address, None]
        assert owners[3::2] == [None, None]
        assert hasty.find(["e.1"]) == [owners[1]] != [None]

        patient.forward("e.2", rows)
        second.kill()
        with pytest.raises(ProbeError, match=r"the expert e\.2 at"):
            patient.backward("e.2", rows)
        with pytest.raises(ProbeError, match=r"no node serves the expert e\.2") as absence:
            hasty.forward("e.2", rows)
        assert absence.value.fault == "gone"

        # The call waits for the node, and then splits its rows to fit.
        swarm.restart(second, expert_uids=["e.3"], max_batch_size=2)
        assert np.array_equal(patient.forward("e.3", rows)[0], rows)
        assert np.array_equal(patient.backward("e.3", -rows)[0], -rows)
        assert patient.find(["e.1", "e.2"]) == [first.address, None]
