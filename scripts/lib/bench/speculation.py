"""Decoding with and without speculation, through three nodes that are 20 ms apart."""

import tempfile
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from local_swarm import Json, LocalSwarm, SwarmError, split_evenly

from bench.figures import Target, alternate, heading, judge

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BLOCKS = 30
ROUND_TRIP = 0.02
NEW_TOKENS = 80
QUOTING, ANY = Target(2), Target(0.95)

PASSAGE = (
    "The lighthouse on Marrow Point was built in 1871, after two winters in which eleven ships "
    "were lost on the reef. Its first keeper, a retired cooper named Edith Vane, climbed the "
    "ninety steps every evening for thirty years. She kept a diary of the weather, the birds and "
    "the passing boats, which the village museum still shows to anyone who asks."
)
CODE = """def total_price(items, tax_rate):
    subtotal = 0
    for item in items:
        if item.quantity > 0:
            subtotal += item.price * item.quantity
    tax = subtotal * tax_rate
    return round(subtotal + tax, 2)
"""


class Text(NamedTuple):
    name: str
    request: str
    target: Target
    temperature: float = 0


TEXTS = [
    Text("repeats a passage", f"Repeat this text word for word:\n\n{PASSAGE}", QUOTING),
    Text("edits code", f"Rename the function to order_total:\n\n```python\n{CODE}```", QUOTING),
    Text("explains", "Explain why the sky is blue.", ANY),
    Text("tells a story, sampled", "Write a story about a fox who learns to sail.", ANY, 0.9),
]


def as_chat(request: str) -> str:
    return f"<|im_start|>user\n{request}<|im_end|>\n<|im_start|>assistant\n"


def compare(swarm: LocalSwarm, model: Path, text: Text, rounds: int, **flags: object) -> None:
    def answer(speculate: bool) -> Json:
        return swarm.generate(
            model,
            prompt=as_chat(text.request),
            max_new_tokens=NEW_TOKENS,
            temperature=text.temperature,
            seed=1,
            no_speculation=not speculate,
            **flags,
        ).summary

    runs = alternate({on: partial(answer, on) for on in (False, True)}, rounds)
    if any(run["ids"] != runs[False][0]["ids"] for run in runs[False] + runs[True]):
        raise SwarmError(f"the answer that {text.name} was not always the same")
    plain, guessing = (median(run["tokens_per_s"] for run in runs[on]) for on in (False, True))
    last = runs[True][-1]
    guessed = f"{last['speculation']['accepted']} of {len(last['ids'])} tokens guessed"
    detail = f"{guessing:.1f} tokens/s against {plain:.1f}; {guessed}"
    judge(text.name, guessing / plain, text.target, detail)


def report(threads: int, rounds: int) -> None:
    from huggingface_hub import snapshot_download

    files = ["*config.json", "model.safetensors", "tokenizer.json"]
    model = Path(snapshot_download(MODEL, allow_patterns=files))
    setting = f"3 nodes, {1000 * ROUND_TRIP:.0f} ms round trips, medians of {rounds}"
    heading(f"135M: speculation by lookup against none, {setting}")
    with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder)) as swarm:
        client, *hosts = (swarm.network.add_host(f"host{i}") for i in range(4))
        for host in (client, *hosts):
            swarm.network.delay(host, ROUND_TRIP / 4)  # A round trip crosses two links twice.
        for host, blocks in zip(hosts, split_evenly(BLOCKS, len(hosts)), strict=True):
            swarm.serve(model, [blocks], host=host, threads=threads)
        for text in TEXTS:
            compare(swarm, model, text, rounds, host=client, threads=threads)
