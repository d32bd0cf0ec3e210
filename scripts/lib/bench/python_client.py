"""What the Python client adds to each token, beyond its own embedding and head."""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from local_swarm import BUILD

from bench.figures import SHORT_PROMPT, Target, Work, alternate, heading, judge
from bench.models import Model, fresh_prompt
from bench.rig import Rig

WORK = Work(SHORT_PROMPT, 64)
ADDED = Target(2, " ms", is_ceiling=True)


class Clock:
    """Times each token, apart from the calls that it is told to leave out."""

    def __init__(self) -> None:
        self.left_out = 0.0
        self.readings: list[tuple[float, float]] = []

    def leaving_out(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def timed(*arguments: object) -> Any:
            start = time.perf_counter()
            result = call(*arguments)
            self.left_out += time.perf_counter() - start
            return result

        return timed

    def __call__(self, _: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self.readings.append((time.perf_counter(), self.left_out))
        return scores

    def medians(self) -> tuple[float, float]:
        """Of a whole token, and of what is not left out."""
        gaps = torch.tensor(self.readings, dtype=torch.float64).diff(dim=0)
        return gaps[:, 0].median().item(), (gaps[:, 0] - gaps[:, 1]).median().item()


def time_tokens(floret: Any, model: Any) -> tuple[float, float]:
    clock, native = Clock(), floret._native.Session
    ends = model.transformer.word_embeddings, model.transformer.ln_f, model.lm_head
    for module in ends:
        module.forward = clock.leaving_out(partial(type(module).forward, module))
    with (
        patch.object(native, "step", clock.leaving_out(native.step)),
        model.inference_session(WORK.prompt_tokens + WORK.new_tokens) as session,
    ):
        prompt = torch.tensor([fresh_prompt(WORK.prompt_tokens)])
        options = {"max_new_tokens": WORK.new_tokens, "eos_token_id": None}
        model.generate(prompt, logits_processor=[clock], **options)
        # A call that asks no node shows what entering the native client costs.
        start = time.perf_counter()
        for _ in range(100):
            assert session.recoveries == 0
        entering = (time.perf_counter() - start) / 100
    whole, rest = clock.medians()
    return whole, rest + entering


def report(rig: Rig, model: Model, rounds: int) -> None:
    heading(f"{model.name}: transformers' generate in Python, {WORK}, medians of {rounds}")
    sys.path.insert(0, str(BUILD / "python"))
    floret = import_module("floret")
    torch.set_num_threads(rig.threads)
    with rig.floret(model, "bf16") as nodes, patch.dict(os.environ, nodes.swarm.environment):
        remote = floret.AutoDistributedModelForCausalLM.from_pretrained(
            model.folder, initial_peers=nodes.swarm.peers()
        )
        contenders: dict[str, Callable[[], tuple[float, float]]] = {
            "python": partial(time_tokens, floret, remote),
            "native": lambda: (1 / nodes.bench(WORK)["decode"], 0.0),
        }
        runs = alternate(contenders, rounds)
    ours, native = (1000 * median(whole for whole, _ in runs[name]) for name in runs)
    detail = f"a whole token takes {ours:.1f} ms, and {native:.1f} ms in the native client"
    judge("added to a token", 1000 * median(added for _, added in runs["python"]), ADDED, detail)
