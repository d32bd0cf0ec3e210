"""Prefill and decode through three nodes beside transformers, and what an idle node costs."""

import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import torch
from local_swarm import BUILD, LocalSwarm, Node, split_evenly
from transformers import AutoModelForCausalLM

from bench.models import fresh_prompt

PROMPT_TOKENS = 256
NEW_TOKENS = 32
IDLE_SECONDS = 10
WEIGHT_BYTES = 2


class Rates(NamedTuple):
    prefill: float
    decode: float


def time_transformers(model: Any) -> Rates:
    with torch.inference_mode():
        times = [time.perf_counter()]
        ids, cache = torch.tensor([fresh_prompt(PROMPT_TOKENS)]), None
        for _ in range(NEW_TOKENS):
            output = model(
                ids.to(model.device), past_key_values=cache, use_cache=True, logits_to_keep=1
            )
            ids, cache = output.logits.argmax(-1).cpu(), output.past_key_values
            times.append(time.perf_counter())
    return Rates(PROMPT_TOKENS / (times[1] - times[0]), (NEW_TOKENS - 1) / (times[-1] - times[1]))


def time_floret(swarm: LocalSwarm, model: Path, threads: int) -> Rates:
    summary = swarm.generate(
        model,
        prompt_ids=",".join(map(str, fresh_prompt(PROMPT_TOKENS))),
        max_new_tokens=NEW_TOKENS,
        ignore_eos=True,
        no_speculation=True,
        threads=threads,
    ).summary
    return Rates(PROMPT_TOKENS / summary["first_token_s"], summary["tokens_per_s"])


def read_bandwidth(threads: int) -> float:
    return float(subprocess.check_output([BUILD / "tests" / "probe_bandwidth", str(threads)])) * 1e9


def weight_bytes(module: Any) -> int:
    return WEIGHT_BYTES * int(sum(weight.numel() for weight in module.parameters()))


def report_idle(nodes: list[Node], block_bytes: int) -> None:
    before = [node.cpu_seconds() for node in nodes]
    time.sleep(IDLE_SECONDS)
    cpu = max(node.cpu_seconds() - start for node, start in zip(nodes, before, strict=True))
    ranges = [range(*map(int, node.blocks.split(":"))) for node in nodes]
    extra = max(
        node.resident_bytes() - len(blocks) * block_bytes
        for node, blocks in zip(nodes, ranges, strict=True)
    )
    print(f"  idle node, at most: {cpu / IDLE_SECONDS:.2%} of a core, ", end="")
    print(f"{extra / 1e6:.0f} MB resident above its blocks")


def report(title: str, model: Path, threads: int, rounds: int) -> None:
    print(f"\n{title}: {PROMPT_TOKENS} tokens of prompt, {NEW_TOKENS} new", flush=True)
    torch.set_num_threads(threads)
    reference = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
    blocks = reference.model.layers
    bytes_per_token = weight_bytes(blocks) + weight_bytes(reference.lm_head)

    with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder)) as swarm:
        nodes = swarm.serve(model, split_evenly(len(blocks), 3), threads=threads, weights="bf16")
        ours, theirs, bandwidths = [], [], []
        for _ in range(rounds):
            theirs.append(time_transformers(reference))
            bandwidths.append(read_bandwidth(threads))
            ours.append(time_floret(swarm, model, threads))

        floret, peer = (Rates(*map(median, zip(*runs, strict=True))) for runs in (ours, theirs))
        print(f"  {'tokens/s':<24}{'prefill':>9}{'decode':>9}")
        print(f"  {'Floret, bf16, 3 nodes':<24}{floret.prefill:9.1f}{floret.decode:9.1f}")
        print(f"  {'transformers, float32':<24}{peer.prefill:9.1f}{peer.decode:9.1f}")
        ratios = Rates(floret.prefill / peer.prefill, floret.decode / peer.decode)
        print(f"  {'ratio':<24}{ratios.prefill:8.2f}x{ratios.decode:8.2f}x")
        streamed, bandwidth = floret.decode * bytes_per_token, median(bandwidths)
        print(f"  decode reads {streamed / 1e9:.1f} GB/s of weights: ", end="")
        print(f"{streamed / bandwidth:.0%} of the measured {bandwidth / 1e9:.1f} GB/s")
        report_idle(nodes, weight_bytes(blocks[0]))
