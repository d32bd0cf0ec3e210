"""Eight clients keep asking while nodes keep dying and coming back."""

import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from statistics import median

import pytest
from arithmetic import IS_EXACT, same_as
from swarm_tools import question, shrink_quarantine

CLIENTS = 8
# These live throughout, and are watched for leaks. Every route needs them, and some of the rest.
STEADY = ["0:1", "3:4"]
CHURNING = ["1:3", "1:3", "1:2", "1:2", "2:3", "2:3"]
SECONDS_BETWEEN_FAULTS = 2
# A client reads this slowly so that its answer lasts long enough to be hit.
SECONDS_PER_TOKEN = 0.04


def keep_asking(swarm, model, asked, reference, recoveries, done):
    while not done.is_set():
        answer = swarm.stream(model, lockstep=True, **asked)
        for _ in answer:
            time.sleep(SECONDS_PER_TOKEN)
        assert answer.finish().tokens == same_as(reference.tokens)
        assert answer.summary["exact"] == (IS_EXACT or answer.summary["recoveries"] == 0)
        recoveries.append(answer.summary["recoveries"])


def replace_one(swarm, nodes, seeded):
    """Each of their blocks has four holders, so one node can always be spared."""
    index = seeded.randrange(len(nodes))
    how = seeded.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM])
    assert nodes[index].stop(how) == (0 if how == signal.SIGTERM else -how), nodes[index].log()
    nodes[index] = swarm.restart(nodes[index], listen="127.0.0.1:0").wait_ready()


@pytest.mark.parametrize("seconds", [20, pytest.param(600, marks=pytest.mark.long)])
def test_soak(swarm, tiny, seconds):
    shrink_quarantine(swarm)
    steady = swarm.serve(tiny, STEADY, threads=1, prefix_cache="on")
    peers = [node.address for node in steady]
    # Every other one keeps its identity; the rest come back as strangers.
    nodes = [
        swarm.start(
            tiny, blocks=blocks, threads=1, state_dir=swarm.folder / str(i) if i % 2 else None
        )
        for i, blocks in enumerate(CHURNING)
    ]
    for node in nodes:
        node.wait_ready()
    questions = [question(10 + 30 * i, 150) | {"seed": i, "join": peers} for i in range(CLIENTS)]
    references = [swarm.generate(tiny, **asked) for asked in questions]
    seeded, until = random.Random(3), time.monotonic() + seconds
    samples, recoveries, done = [], [], threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [
            pool.submit(keep_asking, swarm, tiny, asked, reference, recoveries, done)
            for asked, reference in zip(questions, references, strict=True)
        ]
        try:
            # A short run on a busy machine goes on until a fault has hit an answer.
            while time.monotonic() < until or (not any(recoveries) and len(samples) < 20):
                time.sleep(SECONDS_BETWEEN_FAULTS)
                samples.append([(n.resident_bytes(), n.open_descriptors()) for n in steady])
                replace_one(swarm, nodes, seeded)
        finally:
            done.set()
    for client in clients:
        client.result()
    print(f"{len(recoveries)} answers, {len(samples)} faults, {sum(recoveries)} recoveries")
    assert sum(recoveries) > 0

    quarter = max(len(samples) // 4, 1)
    for node, history in zip(steady, zip(*samples, strict=True), strict=True):
        memory, descriptors = zip(*history, strict=True)
        # Both rise and fall with the clients of the moment, which a few samples cannot average out.
        early = (lambda each: median(each[quarter:])) if quarter >= 8 else max
        growth = [
            median(each[-quarter:]) - early(each[: 2 * quarter]) for each in (memory, descriptors)
        ]
        print(f"blocks {node.blocks} grew by {growth[0]} bytes and {growth[1]} descriptors")
        assert node.running
        assert growth[0] < 4 << 20
        assert growth[1] < 16
