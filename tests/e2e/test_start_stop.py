"""A node stops at any moment of its life, and starts again from what that left."""

import random
import re
import signal
import time
from pathlib import Path

import pytest
from local_swarm import wait_for
from swarm_tools import BRISK, question

MOMENTS = ["launched", "starting", "ready", "holding a session", "computing"]


def takes_signals(node):
    """Until then the process has opened nothing, and a signal just ends it."""
    status = Path(f"/proc/{node.process.pid}/status").read_text()
    held_back = int(re.search(r"SigBlk:\s*(\w+)", status)[1], 16)
    return held_back == 1 << (signal.SIGINT - 1) | 1 << (signal.SIGTERM - 1)


@pytest.fixture(autouse=True)
def _children_hear_ctrl_c():
    """A suite that runs as a background job ignores it, and so would a node at its launch."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def start_and_stop(swarm, model, moment, draw, peer):
    flags = {"blocks": "0:4", "state_dir": swarm.folder / "state", "drain_timeout": "100ms"}
    node = swarm.start(model, join=draw.choice([None, peer.address]), **BRISK, **flags)
    client = None
    if moment == "starting":
        wait_for("the node to take signals", lambda: takes_signals(node))
    elif moment != "launched":
        node.wait_ready()
    if moment in ("holding a session", "computing"):
        asked = question(new_tokens=200)
        client = swarm.stream(model, lockstep=True, join=node.address, **asked).pause_after(2)
    if moment == "computing":
        client.resume()
    time.sleep(0.001 * 300 ** draw.random())

    how = draw.choice([signal.SIGTERM, signal.SIGINT])
    allowed = [0] if takes_signals(node) else [0, -how]
    if draw.random() < 0.25:
        node.process.send_signal(how)
    assert node.stop(how) in allowed, node.log()
    if client:
        client.process.kill()
        client.wait()


@pytest.mark.parametrize("times", [len(MOMENTS), pytest.param(200, marks=pytest.mark.long)])
def test_a_node_stops_cleanly_at_any_moment(swarm, tiny, times):
    peer = swarm.start(**BRISK).wait_ready()
    for seed in range(times):
        moment = MOMENTS[seed % len(MOMENTS)]
        print(f"seed {seed}: {moment}")
        start_and_stop(swarm, tiny, moment, random.Random(seed), peer)
    assert peer.stop() == 0
