"""One node and its client, beside the fastest peer."""

from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any, NamedTuple

from bench.figures import (
    PHASES,
    Phase,
    Rates,
    Target,
    Work,
    alternate,
    heading,
    judge,
    median_rate,
    show,
)
from bench.models import Model
from bench.rig import Rig, Subject
from bench.trials import Entry

LEVEL = Target(1.0)
DECODE_TARGETS = {
    ("1B", "int8"): Target(1.1),
    ("1B", "int4"): Target(1.15),
    ("1B", "bf16"): Target(0.95),
    ("135M", "int8"): LEVEL,
}
# The larger model's decoding may meet this instead.
BANDWIDTH_SHARE = 0.88
OVER_PEER_BATCHED = Target(1.05)
OVER_ONE_SESSION = Target(3.0)
# Below so many bytes of weights times tokens, page faults would show: a peer warms up first.
BRIEF_RUN = 1e11


class Standing(NamedTuple):
    """Median rates."""

    ours: float
    peers: Mapping[Entry, float]

    @property
    def ratio(self) -> float:
        return self.ours / max(self.peers.values())

    def __str__(self) -> str:
        fastest_first = sorted(self.peers, key=self.peers.__getitem__, reverse=True)
        peers = "; ".join(f"{self.peers[entry]:.1f} {entry}" for entry in fastest_first)
        return f"{self.ours:.1f} tokens/s against {peers}"


class Race:
    """Floret and the peers on one workload. `runs` holds what each round gave."""

    def __init__(
        self, rig: Rig, model: Model, weights: str, work: Work, phases: list[Phase]
    ) -> None:
        self._rig, self._model, self._work = rig, model, work
        self._entries = [
            entry
            for phase in phases
            for entry in rig.trials.contenders(model, weights, work, phase)
        ]
        self.runs: dict[object, list[Any]] = {}

    def run(self, rounds: int, floret: Callable[[], Rates], **others: Callable[[], object]) -> None:
        contenders: dict[object, Callable[[], Any]] = {"floret": floret}
        contenders.update({entry: partial(self._run_peer, entry) for entry in self._entries})
        contenders.update(others.items())
        self.runs = alternate(contenders, rounds)

    def standing(self, phase: Phase) -> Standing:
        """Each peer counts with the fastest of its entries."""
        rates = {entry: median_rate(self.runs[entry], phase) for entry in self._entries}
        best = {entry.peer: entry for entry in sorted(rates, key=rates.__getitem__)}
        ours = median_rate(self.runs["floret"], phase)
        return Standing(ours, {entry: rates[entry] for entry in best.values()})

    def _run_peer(self, entry: Entry) -> Rates:
        file = self._rig.files.get(self._model, entry.file_type, self._model.blocks)
        work, threads = self._work, self._rig.threads
        is_brief = file.stat().st_size * work.sessions * work.prompt_tokens < BRIEF_RUN
        return entry.peer.run(file, entry.settings, work, threads, 2 if is_brief else 1)[-1]


def short(rig: Rig, subject: Subject) -> None:
    model, work = subject.model, subject.short
    heading(f"{model.name}: {work}, medians of {subject.rounds}")
    for weights in rig.weights:
        race = Race(rig, model, weights, work, PHASES)
        with rig.floret(model, weights) as floret:
            race.run(subject.rounds, partial(floret.bench, work), bandwidth=rig.bandwidth)
        prefill, decode = map(race.standing, PHASES)
        judge(f"{weights} prefill", prefill.ratio, LEVEL, str(prefill))

        context = work.prompt_tokens + work.new_tokens // 2
        read = decode.ours * model.bytes_per_token(weights, context)
        bandwidth = median(race.runs["bandwidth"])
        share = read / bandwidth
        target = DECODE_TARGETS.get((model.name, weights))
        by_share = model.name == "1B" and share >= BANDWIDTH_SHARE
        met = (target.is_met_by(decode.ratio) or by_share) if target else None
        show(f"{weights} decode", f"{decode.ratio:.2f}x", str(decode), target or "", met)
        show(
            f"{weights} decode, of bandwidth",
            f"{share:.0%}",
            f"{read / 1e9:.1f} of {bandwidth / 1e9:.1f} GB/s",
            f"or {BANDWIDTH_SHARE:.0%}" if model.name == "1B" else "",
        )


def long(rig: Rig, subject: Subject) -> None:
    model, work = subject.model, subject.long
    heading(f"{model.name}: {work}, medians of {subject.long_rounds}")
    for weights in rig.weights:
        race = Race(rig, model, weights, work, PHASES)
        with rig.floret(model, weights) as floret:
            race.run(subject.long_rounds, partial(floret.bench, work))
        for phase in PHASES:
            standing = race.standing(phase)
            judge(f"{weights} {phase}", standing.ratio, LEVEL, str(standing))


def sessions(rig: Rig, subject: Subject) -> None:
    model, work = subject.model, subject.sessions
    heading(f"{model.name}: {work}, medians of {subject.rounds}")
    race = Race(rig, model, "int8", work, ["decode"])
    with rig.floret(model, "int8") as floret:
        alone = partial(floret.bench, work._replace(sessions=1))
        race.run(subject.rounds, partial(floret.bench, work), alone=alone)
    together, single = race.standing("decode"), median_rate(race.runs["alone"], "decode")
    has_targets = model.name == "1B"
    judge("int8 decode", together.ratio, OVER_PEER_BATCHED if has_targets else None, str(together))
    judge(
        "int8 decode, over one session",
        together.ours / single,
        OVER_ONE_SESSION if has_targets else None,
        f"{together.ours:.1f} tokens/s against {single:.1f}",
    )


def trials(rig: Rig, subject: Subject) -> None:
    """Only finds and shows the peers' settings, which the other rows do when they need them."""
    model = subject.model
    loads = [
        (weights, work, PHASES) for weights in rig.weights for work in (subject.short, subject.long)
    ]
    heading(f"{model.name}: the peers that are measured")
    for weights, work, phases in [*loads, ("int8", subject.sessions, PHASES[1:])]:
        for phase in phases:
            entries = rig.trials.contenders(model, weights, work, phase)
            print(f"  {weights} {phase}, {work}: {'; '.join(map(str, entries))}", flush=True)
