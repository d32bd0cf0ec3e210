"""Finds each peer's best settings, by short runs on a model's first few blocks."""

import json
import math
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from bench.disturbance import Disturbance
from bench.figures import Phase, Rates, Work
from bench.gguf_files import FILE_TYPES, GgufFiles
from bench.models import Model
from bench.peer import SETTINGS, Peer

# Enough blocks that even int4 weights outgrow most processors' caches.
TRIAL_BYTES = 20e6
# A setting must gain this much to be taken, and a peer come this close to the best to be measured.
LEAST_GAIN = 1.02
CONTENDER_SHARE = 0.85


class Entry(NamedTuple):
    """A peer, set up in one way."""

    peer: Peer
    file_type: str
    settings: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.peer.name} ({', '.join([self.file_type, *self.settings])})"


def climb(
    starts: Iterable[Entry], settings: Iterable[str], rate: Callable[[Entry], float]
) -> Entry:
    """From the fastest start, adds each setting in turn and keeps those that gain."""
    best = max(starts, key=rate)
    for setting in settings:
        changed = best._replace(settings=(*best.settings, setting))
        if rate(changed) > LEAST_GAIN * rate(best):
            best = changed
    return best


class Trials:
    """Results are kept in `record` until a peer is rebuilt, unless the machine was busy."""

    def __init__(self, peers: list[Peer], files: GgufFiles, threads: int, record: Path) -> None:
        self._peers = peers
        self._files = files
        self._threads = threads
        self._record = record
        self._kept: dict[str, Rates] = json.loads(record.read_text()) if record.exists() else {}
        self._known = dict(self._kept)

    def contenders(self, model: Model, weights: str, work: Work, phase: Phase) -> list[Entry]:
        """Each peer at its best, but for those that are clearly behind."""

        def rate(entry: Entry) -> float:
            return self._rates(entry, model, work)[phase]

        entries = [
            climb(
                [Entry(peer, file_type) for file_type in FILE_TYPES[weights]],
                [
                    name
                    for name in SETTINGS
                    if peer.flags_for(name) and SETTINGS[name].matters(work, phase)
                ],
                rate,
            )
            for peer in self._peers
            if peer.is_batched or work.sessions == 1
        ]
        best = max(map(rate, entries))
        return [entry for entry in entries if rate(entry) >= CONTENDER_SHARE * best]

    def _rates(self, entry: Entry, model: Model, work: Work) -> Rates:
        program = entry.peer.program
        build = f"{program} of {program.stat().st_mtime_ns}"
        key = f"{build}, {entry.file_type} {entry.settings}, {model.name}, {work}, {self._threads}"
        if key in self._known:
            return self._known[key]
        blocks = max(2, math.ceil(TRIAL_BYTES / model.block_bytes("int4")))
        file = self._files.get(model, entry.file_type, blocks)
        disturbance = Disturbance()
        rates: Rates = entry.peer.run(file, entry.settings, work, self._threads)
        self._known[key] = rates
        if not disturbance.share():
            self._keep(key, rates)
        print(f"  trial: {entry}, {work}: {rates}", file=sys.stderr)
        return rates

    def _keep(self, key: str, rates: Rates) -> None:
        self._kept[key] = rates
        draft = self._record.with_suffix(".unfinished")
        draft.write_text(json.dumps(self._kept, indent=1))
        draft.replace(self._record)
