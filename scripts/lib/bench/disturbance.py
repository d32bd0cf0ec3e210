"""Notices when other programs used the processors during a measurement."""

import ctypes
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Of the cores that this process may use.
TOLERATED_SHARE = 0.05
PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Or the time of a peer's workers, which are killed with it, would count as others'."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))


def foreign_seconds(cores: set[int]) -> float:
    """The time that those cores were busy, less that of this process and its ended children."""
    lines = (line.split() for line in Path("/proc/stat").read_text().splitlines())
    names = {f"cpu{core}" for core in cores}
    ticks = sum(int(count) for name, *counts in lines if name in names for count in counts[:3])
    return ticks / os.sysconf("SC_CLK_TCK") - sum(os.times()[:4])


class Disturbance:
    """Counts from when it is made. Ask it once every child process has ended."""

    def __init__(self) -> None:
        self._cores = os.sched_getaffinity(0)
        self._start = time.monotonic()
        self._foreign_before = foreign_seconds(self._cores)

    def share(self) -> float:
        """What other programs took of the cores, or 0 if that is too little to matter."""
        available = (time.monotonic() - self._start) * len(self._cores)
        share = (foreign_seconds(self._cores) - self._foreign_before) / available
        return share if share > TOLERATED_SHARE else 0.0


@contextmanager
def warning_of_disturbance() -> Iterator[None]:
    disturbance = Disturbance()
    yield
    if share := disturbance.share():
        print(f"  UNRELIABLE: other programs took {share:.0%} of the cores", flush=True)
