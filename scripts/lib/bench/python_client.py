"""What the Python client adds to each token beyond its own embedding and head, and Petals."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from statistics import median, quantiles
from typing import Any
from unittest.mock import patch

import torch
from local_swarm import BUILD, SwarmError

from bench.figures import SHORT_PROMPT, Target, Work, alternate, heading, judge, show
from bench.models import Model, fresh_prompt, prompt
from bench.petals_swarm import DTYPES, petals
from bench.rig import Floret, Rig
from bench.token_clock import Timing, time_generate

WORK = Work(SHORT_PROMPT, 64)
ADDED = Target(2, " ms", is_ceiling=True)
# A small difference of two drifting times needs many short turns.
TURNS_IN_A_ROUND = 4
TURN = Work(SHORT_PROMPT, 12)
# PyTorch's idle threads spin for up to 0.2 s.
SPINNING_SECONDS = 0.2


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def time_bare_step(remote: Any) -> float:
    """The native client's step, with no PyTorch near it to take the node's cores or caches.

    Timing the step inside `generate` would excuse Python for whatever it slows the node by.
    """
    length = TURN.prompt_tokens + TURN.new_tokens - 1
    vectors = remote.get_input_embeddings()(torch.tensor(prompt(length))).float()
    with remote.inference_session(length) as session:
        session.step(vectors[None, : TURN.prompt_tokens])
        (native,), rows = session._legs, vectors.numpy()
        time.sleep(SPINNING_SECONDS)
        step = median(
            seconds(partial(native.step, [], [position], [1], rows[position : position + 1]))
            for position in range(TURN.prompt_tokens, length)
        )
        # A call that asks no node shows what entering the native client costs Python.
        return step - median(seconds(native.recoveries) for _ in range(100))


def judge_added_time(remote: Any, rounds: int) -> None:
    text = prompt(TURN.prompt_tokens)
    turns: dict[str, Callable[[], float]] = {
        "python": lambda: time_generate(remote, text, TURN.new_tokens).without_ends,
        "bare": partial(time_bare_step, remote),
    }
    whole, bare = alternate(turns, TURNS_IN_A_ROUND * rounds).values()
    added = [1000 * (token - step) for token, step in zip(whole, bare, strict=True)]
    low, middle, high = quantiles(added)
    detail = f"quartiles {low:.2f} and {high:.2f}; a bare step takes {1000 * median(bare):.1f} ms"
    judge("added to a token", middle, ADDED, detail)


def time_native_client(nodes: Floret) -> Timing:
    gap = nodes.measure(WORK)["gap_median_s"]
    return Timing(gap, gap, [])


def time_answers(
    nodes: Floret, clients: dict[str, Callable[[list[int], int], Timing]], rounds: int
) -> dict[str, list[Timing]]:
    """The Python clients get the same prompts, a new one each round."""
    prompts = [fresh_prompt(WORK.prompt_tokens) for _ in range(rounds)]

    def on_each_prompt(generate: Callable[[list[int], int], Timing]) -> Callable[[], Timing]:
        generate(fresh_prompt(8), 8)  # The first call connects and allocates.
        unused = iter(prompts)
        return lambda: generate(next(unused), WORK.new_tokens)

    contenders = {name: on_each_prompt(generate) for name, generate in clients.items()}
    return alternate({"native": partial(time_native_client, nodes), **contenders}, rounds)


def common_start(ours: list[int], theirs: list[int]) -> int:
    return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=True))))


def in_ms(runs: list[Timing]) -> str:
    whole = median(run.whole for run in runs)
    ends = median(run.whole - run.without_ends for run in runs)
    return f"{1000 * whole:.1f} ms a token, of which {1000 * ends:.1f} in its embedding and head"


def speedup(ours: list[Timing], theirs: list[Timing]) -> float:
    return median(run.whole for run in theirs) / median(run.whole for run in ours)


def compare_with_petals(ours: list[Timing], theirs: list[Timing], weights: str) -> None:
    judge("speed against Petals", speedup(ours, theirs), None, f"Petals: {in_ms(theirs)}")
    same = [common_start(a.tokens, b.tokens) for a, b in zip(ours, theirs, strict=True)]
    identical = sum(a.tokens == b.tokens for a, b in zip(ours, theirs, strict=True))
    show("answers that equal Petals'", f"{identical} of {len(same)}", f"same first tokens: {same}")
    # In bfloat16 Petals also rounds its activations, and both heads round their logits.
    if weights == "f32" and identical < len(same):
        raise SwarmError("in float32, Floret and Petals must choose the same tokens")


def compare(nodes: Floret, weights: str, petals_python: Path, rounds: int) -> None:
    remote = import_module("floret").AutoDistributedModelForCausalLM.from_pretrained(
        nodes.model.folder, initial_peers=nodes.swarm.peers(), dtype=DTYPES[weights]
    )
    judge_added_time(remote, rounds)
    clients: dict[str, Callable[[list[int], int], Timing]] = {
        "python": partial(time_generate, remote)
    }
    with ExitStack() as stack:
        if petals_python.exists():
            peer = petals(petals_python, nodes.model, weights, nodes.threads)
            clients["petals"] = stack.enter_context(peer)
        else:
            print("  Petals is left out: scripts/setup --bench installs it on x86-64", flush=True)
        runs = time_answers(nodes, clients, rounds)
    ours, native = runs["python"], 1000 * median(run.whole for run in runs["native"])
    detail = f"{in_ms(ours)}; floret bench takes {native:.1f}"
    judge("speed against floret bench", speedup(ours, runs["native"]), None, detail)
    if "petals" in runs:
        compare_with_petals(ours, runs["petals"], weights)


def report(rig: Rig, model: Model, petals_python: Path, rounds: int) -> None:
    sys.path.insert(0, str(BUILD / "python"))
    torch.set_num_threads(rig.threads)
    for weights in DTYPES:
        heading(f"{model.name} {weights}: generate in Python, {WORK}, medians of {rounds}")
        with rig.floret(model, weights) as nodes, patch.dict(os.environ, nodes.swarm.environment):
            compare(nodes, weights, petals_python, rounds)
