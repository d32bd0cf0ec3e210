"""One node beside transformers on the same device. Usage: -m gpu_check.benchmark FOLDER"""

import os
import sys
from functools import partial
from pathlib import Path
from statistics import median

import torch
from arithmetic import DEVICE
from bench.against_transformers import (
    NEW_TOKENS,
    PROMPT_TOKENS,
    Rates,
    time_floret,
    time_transformers,
)
from bench.figures import alternate
from bench.models import BITS_PER_WEIGHT, Model, random_billion, random_llama
from local_swarm import LocalSwarm, Node
from transformers import AutoModelForCausalLM, logging

ON_GPU = DEVICE == "cuda"
ROUNDS = 3 if ON_GPU else 1
THREADS = min(len(os.sched_getaffinity(0)), 8)
# Of the bytes that packing saves, the share that must show in a node's memory.
LEAST_SAVING = 0.5


def make_model(folder: Path) -> Model:
    if ON_GPU:
        return Model("TinyLlama-1.1B's shape", random_billion(folder))
    shape = {"hidden_size": 512, "intermediate_size": 2048, "num_attention_heads": 8}
    shape |= {"num_hidden_layers": 16, "num_key_value_heads": 2, "vocab_size": 9216}
    return Model("A 70M model", random_llama(folder / "small", **shape))


def used_bytes(node: Node | None = None) -> int:
    if not ON_GPU:
        return node.resident_bytes() if node else 0
    free, total = torch.cuda.mem_get_info()
    return int(total - free)


def show(name: str, runs: list[Rates], peer: list[Rates], memory: str = "") -> None:
    ours, theirs = (Rates(*map(median, zip(*each, strict=True))) for each in (runs, peer))
    cells = (f"{rate:9.1f} {rate / other:5.2f}x" for rate, other in zip(ours, theirs, strict=True))
    print(f"{name:<24}{'  '.join(cells)}{memory:>11}".rstrip())


def main(folder: Path) -> None:
    logging.disable_progress_bar()
    model = make_model(folder)
    # Few processors have bfloat16 products.
    dtype = "bfloat16" if ON_GPU else "float32"
    reference = AutoModelForCausalLM.from_pretrained(model.folder, dtype=dtype).to(DEVICE)
    time_transformers(reference)
    print(f"{model.name} with random weights: {PROMPT_TOKENS} tokens of prompt, {NEW_TOKENS} new")
    print(f"{'tokens/s':<24}{'prefill':>9}{'decode':>18}{'memory':>18}")

    memory = {}
    for weights in BITS_PER_WEIGHT:
        with LocalSwarm(folder / weights) as swarm:
            before = used_bytes()
            node = swarm.start(model.folder, weights=weights, threads=THREADS).wait_ready()
            contenders = {
                "peer": partial(time_transformers, reference),
                "floret": partial(time_floret, swarm, model.folder, THREADS),
            }
            contenders["floret"]()
            runs = alternate(contenders, ROUNDS)
            memory[weights] = used_bytes(node) - before
        if weights == "bf16":
            show(f"transformers, {dtype}", runs["peer"], runs["peer"])
        show(f"Floret, {weights}", runs["floret"], runs["peer"], f"{memory[weights] / 1e6:.0f} MB")

    for weights in ("int8", "int4"):
        saving = model.blocks * (model.block_bytes("bf16") - model.block_bytes(weights))
        if memory["bf16"] - memory[weights] < LEAST_SAVING * saving:
            sys.exit(
                f"{weights} is not packed: it should take {saving / 1e6:.0f} MB less than bf16"
            )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
