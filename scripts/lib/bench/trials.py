"""Finds each peer's best settings, by short runs on a model's first few blocks."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from bench.disturbance import Disturbance
from bench.figures import PHASES, SHORT_PROMPT, Phase, Rates, Work
from bench.gguf_files import FILE_TYPES, GgufFiles
from bench.models import Model
from bench.peer import Peer

# Of int4 blocks. With the head, that is more than most processors' caches hold.
TRIAL_BYTES = 20e6
# A setting must gain this much to be taken, and a peer come this close to the best to be measured.
LEAST_GAIN = 1.03
CONTENDER_SHARE = 0.85
DEFAULT_UBATCH = 512
SHORT_REPEATS = 2

# Settings that exclude each other.
Choice = list[str]
# How the weights lie in memory, for which a short prompt is trial enough.
WEIGHT_CHOICES = [["repack"], ["huge pages"], ["merged QKV"]]
# These seldom hurt, so they stay on unless a trial shows that they do.
PRESUMED = ["repack", "huge pages"]


class Entry(NamedTuple):
    """A peer, set up in one way."""

    peer: Peer
    file_type: str
    settings: tuple[str, ...] = ()

    def toggled(self, setting: str) -> "Entry":
        return self._replace(settings=tuple(sorted({*self.settings} ^ {setting})))

    def __str__(self) -> str:
        return f"{self.peer.name} ({', '.join([self.file_type, *self.settings])})"


def climb(start: Entry, choices: Iterable[Choice], rate: Callable[[Entry], float]) -> Entry:
    """Makes each choice in turn, and keeps its fastest alternative if that gains."""
    best = start
    for alternatives in choices:
        fastest = max(map(best.toggled, alternatives), key=rate, default=best)
        if rate(fastest) > LEAST_GAIN * rate(best):
            best = fastest
    return best


def choices_for(work: Work, phase: Phase) -> Iterator[Choice]:
    """Those that depend on the workload."""
    yield ["no flash attention"]
    if phase == "prefill":
        yield (
            ["ubatch 128", "ubatch 2048"] if work.prompt_tokens > DEFAULT_UBATCH else ["ubatch 128"]
        )
    if work.sessions > 1:
        yield ["unified cache"]


class Trials:
    """Results are kept in `record` until a peer is rebuilt, unless the machine was busy."""

    def __init__(self, peers: list[Peer], files: GgufFiles, threads: int, record: Path) -> None:
        self._peers = peers
        self._files = files
        self._threads = threads
        self._record = record
        self._kept: dict[str, Rates] = json.loads(record.read_text()) if record.exists() else {}
        self._known: dict[str, Rates] = dict(self._kept)

    def contenders(self, model: Model, weights: str, work: Work, phase: Phase) -> list[Entry]:
        """Each peer at its best, but for those that are clearly behind."""
        able = (peer for peer in self._peers if peer.is_batched or work.sessions == 1)
        entries = (self._best_entry(peer, model, weights, work, phase) for peer in able)
        rates = {entry: self._rates(entry, model, work)[phase] for entry in entries}
        return [entry for entry in rates if rates[entry] >= CONTENDER_SHARE * max(rates.values())]

    def _best_entry(
        self, peer: Peer, model: Model, weights: str, work: Work, phase: Phase
    ) -> Entry:
        def rate(load: Work, of: Phase) -> Callable[[Entry], float]:
            return lambda entry: self._rates(entry, model, load)[of]

        def known(choices: Iterable[Choice]) -> list[Choice]:
            return [list(filter(peer.flags_for, alternatives)) for alternatives in choices]

        brief = work._replace(prompt_tokens=min(work.prompt_tokens, SHORT_PROMPT))
        presumed = tuple(sorted(filter(peer.flags_for, PRESUMED)))
        starts = [Entry(peer, file_type, presumed) for file_type in FILE_TYPES[weights]]
        # One slow trial can mislead a climb, so the other phase's winner is considered too.
        layouts = [
            climb(max(starts, key=speed), known(WEIGHT_CHOICES), speed)
            for speed in (rate(brief, each) for each in PHASES)
        ]
        layout = max(layouts, key=rate(brief, phase))
        return climb(layout, known(choices_for(work, phase)), rate(work, phase))

    def _rates(self, entry: Entry, model: Model, work: Work) -> Rates:
        program = entry.peer.program
        build = f"{program} of {program.stat().st_mtime_ns}"
        key = f"{build}, {entry.file_type} {entry.settings}, {model.name}, {work}, {self._threads}"
        if key in self._known:
            return self._known[key]
        blocks = max(2, math.ceil(TRIAL_BYTES / model.block_bytes("int4")))
        file = self._files.get(model, entry.file_type, blocks)
        disturbance = Disturbance()
        repeats = SHORT_REPEATS if work.prompt_tokens <= SHORT_PROMPT else 1
        runs = entry.peer.run(file, entry.settings, work, self._threads, repeats)
        rates: Rates = {phase: max(run[phase] for run in runs) for phase in PHASES}
        self._known[key] = rates
        if not disturbance.share():
            self._keep(key, rates)
        figures = f"prefill {rates['prefill']:.0f}, decode {rates['decode']:.0f}"
        print(f"  trial on {blocks} blocks: {entry}, {work}: {figures}", file=sys.stderr)
        return rates

    def _keep(self, key: str, rates: Rates) -> None:
        self._kept[key] = rates
        draft = self._record.with_suffix(".unfinished")
        draft.write_text(json.dumps(self._kept, indent=1))
        draft.replace(self._record)
