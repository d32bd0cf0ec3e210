"""What a build costs before any model does: its LibTorch takes time and memory to load."""

import tempfile
import time
from pathlib import Path
from statistics import median

from local_swarm import LocalSwarm, status_bytes

from bench.figures import heading
from bench.models import random_llama


def start_once(model: Path) -> tuple[float, int, int]:
    with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder)) as swarm:
        began = time.monotonic()
        process = swarm.start(model).wait_ready().process
        seconds = time.monotonic() - began
        return seconds, status_bytes(process, "VmRSS"), status_bytes(process, "RssAnon")


def report(cache: Path, rounds: int) -> None:
    heading("A node with a tiny model, until it is ready")
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    model = random_llama(cache / "tiny", num_hidden_layers=4, vocab_size=211, **shape)
    runs = [start_once(model) for _ in range(rounds)]
    seconds, resident, private = map(median, zip(*runs, strict=True))
    print(f"  {seconds:.2f} s, {resident / 1e6:.0f} MB resident, {private / 1e6:.0f} MB private")
