"""One member asks ten times too much and sends garbage, while another keeps getting answers."""

import json
import resource
import subprocess
import threading
import time
from statistics import mean

import pytest
from arithmetic import same_as
from local_swarm import BUILD, PATIENCE, peak_resident_bytes, status_bytes
from swarm_tools import assert_greedy_as_transformers, question, shrink_quarantine

MIB = 1 << 20
REQUEST_MEMORY = 64 * MIB
# Requests, half as much again in connections, and what arrives between two looks at those.
ROOM_TO_GROW = 256 * MIB


def cap_memory(node, room):
    """An allocation beyond the cap fails. It counts what is mapped, so it is the stricter kind."""
    cap = status_bytes(node.process, "VmData") + room
    resource.prlimit(node.process.pid, resource.RLIMIT_DATA, (cap, cap))


def sample_memory(node, samples, done):
    while not done.wait(0.1) and node.running:
        samples.append(node.resident_bytes())


@pytest.mark.parametrize("seconds", [15, pytest.param(600, marks=pytest.mark.long)])
def test_overload(swarm, tiny, seconds):
    limits = {"request_memory": REQUEST_MEMORY, "kv_cache_size": "2MiB"}
    shrink_quarantine(swarm)
    (node,) = swarm.serve(tiny, ["0:4"], threads=1, prefix_cache="on", **limits)
    reference = assert_greedy_as_transformers(swarm, tiny)
    asked = question(new_tokens=20) | {"temperature": 0}
    at_rest = node.resident_bytes()
    cap_memory(node, ROOM_TO_GROW)

    samples, done, answers = [], threading.Event(), 0
    command = [BUILD / "tests" / "probe_overload", node.address]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=swarm.environment, **pipes) as member:
        try:
            assert member.stdout.readline() == "ready\n"
            threading.Thread(target=sample_memory, args=[node, samples, done]).start()
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                answer = swarm.generate(tiny, **asked)
                assert answer.tokens == same_as(reference.tokens)
                assert answer.summary["recoveries"] == 0
                answers += 1
            done.set()
            counts = json.loads(member.communicate(timeout=PATIENCE)[0])
        finally:
            done.set()
            member.kill()

    quarter = len(samples) // 4
    means = [mean(samples[i * quarter : (i + 1) * quarter]) - at_rest for i in range(4)]
    peak = peak_resident_bytes(node.process) - at_rest
    print(f"{answers} answers; {counts}")
    print(
        f"MiB above rest: {[round(each / MIB) for each in means]} by quarter, {peak // MIB} at most"
    )
    assert swarm.status()["models"][0]["nodes"][0]["last_error"] is None
    assert "bad_alloc" not in node.log()
    assert peak < ROOM_TO_GROW
    for kind in ["passes", "sessions", "stalled uploads"]:
        assert set(counts[kind]) == {"admitted", "busy"}
    assert set(counts["endless frames"]) == {"cut off"}
    assert counts["silent connections"]["cut off"] > 0
    assert counts["garbage"]["answered"] > 0
    # A short run sees too few of the rounds, in which memory rises and falls.
    if seconds >= 600:
        assert means[3] - means[1] < 8 * MIB
