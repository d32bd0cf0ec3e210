"""Experts under many clients, beside the same modules in PyTorch and hivemind's own server."""

import json
import os
import random
import select
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import torch
from local_swarm import BUILD, PATIENCE, Json, LocalSwarm, SwarmError
from process_group import ProcessGroup
from torch import nn

from bench.figures import Target, alternate, heading, judge

UIDS = [f"ffn.{number}" for number in range(16)]
WIDTH = 1024
FULL_BATCH = 256
CLIENTS = 64
ROWS = 64
REQUESTS = 2
SAMPLES = CLIENTS * REQUESTS * ROWS
GRADIENT_SIZE = 1e-3
HIVEMIND_HANDLERS = 4

# Takes whether to go backward too, and returns the seconds for SAMPLES.
Contender = Callable[[bool], float]


class LocalExperts:
    """One process with all the data at hand."""

    def __init__(self, fused: bool) -> None:
        self.experts = []
        for _ in UIDS:
            layers = nn.Linear(WIDTH, 4 * WIDTH), nn.GELU("tanh"), nn.Linear(4 * WIDTH, WIDTH)
            inner, norm = nn.Sequential(*layers), nn.LayerNorm(WIDTH, eps=1e-12)
            adam = torch.optim.Adam([*inner.parameters(), *norm.parameters()], fused=fused)
            self.experts.append((inner, norm, adam))

    def __call__(self, backward: bool) -> float:
        rows, gradient = torch.randn(2, FULL_BATCH, WIDTH)
        gradient = GRADIENT_SIZE * gradient
        start = time.perf_counter()
        with torch.set_grad_enabled(backward):
            for batch in range(SAMPLES // FULL_BATCH):
                inner, norm, adam = self.experts[batch % len(UIDS)]
                x = rows.detach().requires_grad_(backward)
                output = norm(x + inner(x))
                if backward:
                    output.backward(gradient)
                    adam.step()
                    adam.zero_grad()
        return time.perf_counter() - start


def jobs() -> Iterator[Json]:
    """Each client calls experts at random, one after another. Every server gets the same draws."""
    chance = random.Random(0)
    while True:
        clients = [chance.choices(UIDS, k=REQUESTS) for _ in range(CLIENTS)]
        yield {"clients": clients, "shape": [ROWS, WIDTH], "gradient_size": GRADIENT_SIZE}


@contextmanager
def floret(threads: int) -> Iterator[Contender]:
    with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder)) as swarm:
        swarm.start(
            expert_uids=",".join(UIDS), hidden_dim=WIDTH, max_batch_size=FULL_BATCH, threads=threads
        ).wait_ready()
        work = jobs()

        def run(backward: bool) -> float:
            job = json.dumps(next(work) | {"backward": backward, "join": swarm.peers()})
            probe = str(BUILD / "tests" / "probe_expert_load")
            return float(
                subprocess.check_output([probe, job], env=swarm.environment, timeout=PATIENCE)
            )

        yield run


@contextmanager
def hivemind(python: Path, threads: int) -> Iterator[Contender]:
    # Its other strategy needs torch_shm_manager, which conda-forge's PyTorch cannot run.
    environment = os.environ | {"HIVEMIND_MEMORY_SHARING_STRATEGY": "file_descriptor"}
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        log = stack.enter_context(tempfile.TemporaryFile("w+"))
        processes = ProcessGroup()
        stack.callback(processes.close)

        def start(*words: str) -> Any:
            command = [str(python), "-m", "bench.hivemind_peer", folder, *words]
            pipe = subprocess.PIPE
            return processes.spawn(command, stdin=pipe, stdout=pipe, stderr=log, env=environment)

        def answer(process: Any) -> str:
            if select.select([process.stdout], [], [], PATIENCE)[0] and (
                line := process.stdout.readline()
            ):
                return str(line).strip()
            log.seek(0)
            raise SwarmError(f"hivemind did not answer:\n{log.read()}")

        settings = {
            "expert_uids": UIDS,
            "hidden_dim": WIDTH,
            "max_batch_size": FULL_BATCH,
            "num_handlers": HIVEMIND_HANDLERS,
            "threads": threads,
        }
        clients = start("call", answer(start("serve", json.dumps(settings))))
        work = jobs()

        def run(backward: bool) -> float:
            print(json.dumps(next(work) | {"backward": backward}), file=clients.stdin, flush=True)
            return float(answer(clients))

        yield run


def compare(contenders: dict[str, Contender], backward: bool, rounds: int) -> None:
    runs = {name: partial(contender, backward) for name, contender in contenders.items()}
    # The first round allocates, Adam's moments above all.
    rates = {
        name: SAMPLES / median(seconds[1:]) for name, seconds in alternate(runs, rounds + 1).items()
    }
    ours = rates.pop("Floret")
    heading(f"{'Forward and backward' if backward else 'Forward'}: {ours:.0f} samples/s")
    for name, rate in rates.items():
        target = Target(1 if name == "hivemind" else 0.7)
        judge(f"against {name}", ours / rate, target, f"{rate:.0f} samples/s")


def report(hivemind_python: Path, threads: int, rounds: int) -> None:
    heading(
        f"{len(UIDS)} ffn experts of width {WIDTH}: {CLIENTS} clients that send {ROWS} rows, "
        f"and batches of up to {FULL_BATCH}"
    )
    torch.set_num_threads(threads)
    with ExitStack() as stack:
        contenders: dict[str, Contender] = {
            "PyTorch": LocalExperts(fused=False),
            "Floret": stack.enter_context(floret(threads)),
        }
        if hivemind_python.exists():
            contenders["hivemind"] = stack.enter_context(hivemind(hivemind_python, threads))
        else:
            print("  hivemind is left out: it has a wheel for x86-64 only", flush=True)
        compare(contenders, False, rounds)
        compare(contenders | {"PyTorch with fused Adam": LocalExperts(fused=True)}, True, rounds)
