"""How long users wait: beside another's long prompt, and for a prefix that a node has seen."""

import time
from itertools import pairwise
from statistics import median

from local_swarm import SwarmError

from bench.figures import LONG_PROMPT, SHORT_PROMPT, Target, heading, judge
from bench.models import fresh_prompt
from bench.rig import Floret, Rig, Subject

USUAL_GAPS = 64
GAP_OVER_USUAL = Target(5.0, is_ceiling=True)
PREFIX_TOKENS = 1000
QUESTION_TOKENS = 8
PREFIX_GAIN = Target(10.0)


def gaps_around_a_long_prompt(floret: Floret) -> tuple[list[float], list[float]]:
    """One client's gaps between tokens: alone, and from another's start until its first token."""
    prompt = fresh_prompt(SHORT_PROMPT)
    decoder = floret.stream(prompt, floret.model.config["max_position_embeddings"] - len(prompt))
    arrivals = (time.perf_counter() for _ in decoder)
    before = [next(arrivals) for _ in range(USUAL_GAPS + 1)]
    newcomer = floret.stream(fresh_prompt(LONG_PROMPT), 1)
    during = before[-1:]
    for arrival in arrivals:
        during.append(arrival)
        if newcomer.process.poll() is not None:
            break
    else:
        decoder.finish()
        raise SwarmError("the decoding ended before the long prompt did")
    newcomer.finish()
    decoder.process.terminate()
    decoder.wait()
    usual, disturbed = ([b - a for a, b in pairwise(times)] for times in (before, during))
    return usual, disturbed


def gap(rig: Rig, subject: Subject) -> None:
    model, rounds = subject.model, subject.long_rounds
    heading(f"{model.name}: decoding beside a {LONG_PROMPT}-token prompt, medians of {rounds}")
    with rig.floret(model, "int8") as floret:
        runs = [gaps_around_a_long_prompt(floret) for _ in range(rounds)]
    usual = median(median(before) for before, _ in runs)
    typical, worst, total = (median(of(during) for _, during in runs) for of in (median, max, sum))
    detail = (
        f"{1000 * worst:.1f} ms at worst and {1000 * typical:.1f} as a rule, "
        f"against {1000 * usual:.1f}; the prompt took {total:.1f} s"
    )
    judge("int8, the longest gap", worst / usual, GAP_OVER_USUAL, detail)


def first_tokens(floret: Floret) -> list[float]:
    """The waits of two clients in turn, whose prompts differ only after the prefix."""
    shared = fresh_prompt(PREFIX_TOKENS)
    answers = (floret.stream(shared + fresh_prompt(QUESTION_TOKENS), 1).finish() for _ in range(2))
    return [answer.summary["first_token_s"] for answer in answers]


def prefix(rig: Rig, subject: Subject) -> None:
    model, rounds = subject.model, subject.long_rounds
    heading(f"{model.name}: the same {PREFIX_TOKENS}-token prefix again, medians of {rounds}")
    with rig.floret(model, "int8") as floret:
        runs = [first_tokens(floret) for _ in range(rounds)]
    first, again = map(median, zip(*runs, strict=True))
    detail = f"after {1000 * again:.0f} ms against {1000 * first:.0f}"
    judge("int8, the first token is sooner", first / again, PREFIX_GAIN, detail)
