"""What a split costs, and what it gains."""

from functools import partial
from statistics import median

from bench.figures import Phase, Target, Work, alternate, heading, judge, median_rate
from bench.rig import Rig, Subject

CHAIN = 4
HOP_WORK = Work(prompt_tokens=8, new_tokens=128)
HOP_COST = Target(0.25, " ms", is_ceiling=True)
TWO_OVER_ONE = Target(1.6)


def hops(rig: Rig, subject: Subject) -> None:
    """A small difference of two large times, so it takes many rounds, and compares within each."""
    model, rounds = subject.model, 3 * subject.rounds
    heading(f"{model.name}: {CHAIN} nodes against one, {HOP_WORK}, medians of {rounds}")
    with rig.floret(model, "int8") as one, rig.floret(model, "int8", nodes=CHAIN) as chain:
        runs = alternate(
            {1: partial(one.bench, HOP_WORK), CHAIN: partial(chain.bench, HOP_WORK)}, rounds
        )
    whole, split = ([1000 / run["decode"] for run in runs[nodes]] for nodes in (1, CHAIN))
    cost = median(b - a for a, b in zip(whole, split, strict=True)) / (CHAIN - 1)
    detail = f"a token takes {median(split):.2f} ms against {median(whole):.2f}"
    judge("int8, each added node", cost, HOP_COST, detail)


def pipeline(rig: Rig, subject: Subject) -> None:
    model, rounds = subject.model, subject.long_rounds
    heading(f"{model.name}: two 1-thread nodes against one, medians of {rounds}")
    loads: list[tuple[str, Work, Phase]] = [
        ("int8 long prefill", subject.long._replace(new_tokens=1), "prefill"),
        (f"int8 decode, {subject.sessions.sessions} sessions", subject.sessions, "decode"),
    ]
    with (
        rig.floret(model, "int8", threads=1) as one,
        rig.floret(model, "int8", threads=1, nodes=2) as two,
    ):
        for name, work, phase in loads:
            runs = alternate({1: partial(one.bench, work), 2: partial(two.bench, work)}, rounds)
            whole, split = (median_rate(runs[nodes], phase) for nodes in (1, 2))
            judge(name, split / whole, TWO_OVER_ONE, f"{split:.1f} tokens/s against {whole:.1f}")
