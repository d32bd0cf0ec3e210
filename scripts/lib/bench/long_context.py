"""What a context of 8,192 tokens costs beyond one of 800, on blocks of a 7B model's shape."""

import time
from functools import partial
from itertools import islice, pairwise
from pathlib import Path
from statistics import median

from local_swarm import Generation, LocalSwarm, peak_resident_bytes

from bench.figures import Target, alternate, heading, judge
from bench.models import Model, prompt
from bench.random_checkpoint import MISTRAL_7B, write_checkpoint
from bench.rig import Rig

SHORT, LONG = 800, 8192
# The long prompt takes half a minute for each block. The head is kept as small beside these blocks
# as it is in the whole model.
CONFIG = MISTRAL_7B | {"num_hidden_layers": 2, "vocab_size": 2048}
# What a client cuts the short prompt into. Longer chunks take more scratch, whatever the context.
CHUNK = 64
BURST = 16
# A paused client is a little ahead of what has been read from it.
HEAD_START = 4
NOISE = 1.05


def time_burst(answer: Generation) -> float:
    """The median time of a token."""
    times = [time.monotonic() for _ in islice(answer, HEAD_START + BURST)]
    return median(later - earlier for earlier, later in pairwise(times[HEAD_START:]))


def prefill_work(model: Model, context: int) -> float:
    """Multiplications for a prompt's average token in one block."""
    return model.block_bytes("bf16") / 2 + context * int(model.config["hidden_size"])


def report(rig: Rig, folder: Path, rounds: int) -> None:
    model = Model("7B", write_checkpoint(folder / "model", CONFIG))
    heading(f"{model.blocks} such blocks: a context of {LONG:,} against one of {SHORT}")
    bursts = 4 * rounds
    new_tokens = (bursts + 1) * (HEAD_START + BURST)
    answers, peaks = {}, {}
    with LocalSwarm(folder) as swarm:
        room = model.cache_bytes(2 * (LONG + new_tokens))
        flags = {"threads": rig.threads, "kv_cache_size": room, "prefix_cache": "off"}
        node = swarm.start(model.folder, max_batch_size=CHUNK, **flags).wait_ready()
        for context in (SHORT, LONG):
            answers[context] = swarm.stream(
                model.folder,
                prompt_ids=",".join(
                    str(each % model.config["vocab_size"]) for each in prompt(context)
                ),
                max_new_tokens=new_tokens,
                ignore_eos=True,
                threads=rig.threads,
                lockstep=True,
            ).pause_after(HEAD_START)
            peaks[context] = peak_resident_bytes(node.process)
        gaps = alternate({key: partial(time_burst, each) for key, each in answers.items()}, bursts)
        waits = {key: each.finish().summary["first_token_s"] / key for key, each in answers.items()}

    slower = median(long / short for long, short in zip(gaps[LONG], gaps[SHORT], strict=True))
    read = {each: model.bytes_per_token("bf16", each + new_tokens // 2) for each in answers}
    needed = read[LONG] / read[SHORT]
    rates = f"{1 / median(gaps[LONG]):.1f} and {1 / median(gaps[SHORT]):.1f} tokens/s"
    detail = f"{rates}; it reads {needed:.2f}x the bytes"
    judge("a new token's time", slower, Target(needed * NOISE, is_ceiling=True), detail)

    needed = prefill_work(model, LONG) / prefill_work(model, SHORT)
    detail = f"{1 / waits[LONG]:.0f} and {1 / waits[SHORT]:.0f} tokens/s; {needed:.2f}x the sums"
    ceiling = Target(needed * NOISE, is_ceiling=True)
    judge("a prompt token's time", waits[LONG] / waits[SHORT], ceiling, detail)

    # The short session stays open, so the long one's whole cache comes on top.
    cache, grown = model.cache_bytes(LONG) / 1e6, (peaks[LONG] - peaks[SHORT]) / 1e6
    ceiling = Target(cache * NOISE, " MB", is_ceiling=True)
    judge("the node's peak memory grows", grown, ceiling, f"keys and values take {cache:.0f} MB")
