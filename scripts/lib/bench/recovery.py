"""How long an answer stalls when the middle one of three nodes is lost and a spare is online."""

import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

from local_swarm import LocalSwarm, SwarmError

from bench.models import prompt

HISTORY = 256
TOKENS_BEFORE = 4
FAULTS = ["SIGKILL", "SIGSTOP", "partition"]


def replay_time(model: Path, threads: int, rounds: int) -> float:
    """A third of the history's time through one node with all the blocks."""
    with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder)) as swarm:
        swarm.serve(model, ["0:30"], threads=threads, prefix_cache="off")
        ids = ",".join(map(str, prompt(HISTORY)))
        answers = [swarm.generate(model, prompt_ids=ids, max_new_tokens=1) for _ in range(rounds)]
        return median(float(answer.summary["first_token_s"]) for answer in answers) / 3


def measure(swarm: LocalSwarm, model: Path, threads: int, fault: str) -> float:
    """The longest wait for a token after the fault."""
    home, *others = (swarm.network.add_host(name) for name in ("home", "left", "right"))
    swarm.serve(model, ["0:10", "20:30"], host=home, threads=threads)
    replicas = {
        swarm.serve(model, ["10:20"], host=host, threads=threads)[0]: host for host in others
    }
    answer = swarm.stream(
        model,
        prompt_ids=",".join(map(str, prompt(HISTORY - TOKENS_BEFORE))),
        max_new_tokens=TOKENS_BEFORE + 8,
        ignore_eos=True,
        threads=threads,
        host=home,
        lockstep=True,
    ).pause_after(TOKENS_BEFORE)
    busy = swarm.busy_nodes(host=home)
    (victim,) = (node for node in replicas if node.address in busy)

    if fault == "partition":
        swarm.network.partition([replicas[victim]], [home, *set(others) - {replicas[victim]}])
    times = [time.perf_counter()]
    if fault == "SIGKILL":
        victim.process.kill()
    if fault == "SIGSTOP":
        victim.freeze()
    times += (time.perf_counter() for _ in answer)
    summary = answer.finish().summary
    if summary["recoveries"] != 1 or not summary["exact"]:
        raise SwarmError(f"expected one exact recovery: {summary}")
    return max(b - a for a, b in pairwise(times))


def report(model: Path, threads: int, rounds: int) -> None:
    print(f"\nSmolLM2-135M, losing blocks 10:20 with {HISTORY} tokens of history")
    print(f"  {'ms':<12}{'stall':>8}{'replay':>8}{'beyond':>8}{'worst':>8}", flush=True)
    replay = replay_time(model, threads, rounds)
    for fault in FAULTS:
        runs = []
        for _ in range(rounds):
            with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder)) as swarm:
                stall = measure(swarm, model, threads, fault)
            runs.append((stall, replay, stall - replay))
        figures = [*map(median, zip(*runs, strict=True)), max(run[2] for run in runs)]
        print(f"  {fault:<12}" + "".join(f"{1000 * each:8.0f}" for each in figures), flush=True)
