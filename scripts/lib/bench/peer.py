"""A build of llama.cpp or of a fork, driven through its own benchmark programs."""

import json
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple

from bench.figures import Rates, Work


class Setting(NamedTuple):
    """How a departure from the defaults is spelled. Each program takes the first that it knows."""

    batched_bench: list[str]
    llama_bench: list[str]
    environment: dict[str, str] | None = None


# The cache stays at 16 bits, as Floret's is.
SETTINGS = {
    "repack": Setting(["-rtr"], ["-rtr 1"]),
    "huge pages": Setting(
        ["-lm none", "--no-mmap"],
        ["-lm none", "-mmp 0"],
        {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"},
    ),
    "merged QKV": Setting(["-mqkv"], ["-mqkv 1"]),
    "no flash attention": Setting(["-fa 0"], ["-fa 0"]),
    "ubatch 128": Setting(["-ub 128"], ["-ub 128"]),
    "ubatch 2048": Setting(["-ub 2048"], ["-ub 2048"]),
    "unified cache": Setting(["-kvu"], []),
}
ATTEMPTS = 3

# Runs a program with more flags, and gives its stdout and stderr.
Launch = Callable[[str], tuple[str, str]]


class PeerError(Exception):
    """A peer's program failed, or printed no result."""


@dataclass(frozen=True)
class Peer:
    name: str
    llama_bench: Path

    @property
    def program(self) -> Path:
        """llama-batched-bench if it is there, which times both phases in one run."""
        batched = self.llama_bench.with_name("llama-batched-bench")
        return batched if batched.exists() else self.llama_bench

    @property
    def is_batched(self) -> bool:
        return self.program != self.llama_bench

    def flags_for(self, setting: str) -> list[str]:
        """Empty if this build lacks it."""
        batched, single, _ = SETTINGS[setting]
        return first_known(batched if self.is_batched else single, usage(self.program))

    def run(
        self, file: Path, settings: Iterable[str], work: Work, threads: int, repeats: int
    ) -> list[Rates]:
        """Loads the model once, and gives the rates of each repeat."""
        command = [str(self.program), "-m", str(file.absolute()), "-t", str(threads)]
        environment = dict(os.environ)
        for setting in settings:
            command += self.flags_for(setting)
            environment |= SETTINGS[setting].environment or {}

        def launch(flags: str) -> tuple[str, str]:
            done = run_program([*command, *flags.split()], environment)
            if done.returncode != 0:
                raise PeerError(f"{' '.join(done.args)} failed:\n{done.stderr[-2000:]}")
            return done.stdout, done.stderr

        if self.is_batched:
            return time_batches(launch, work, repeats)
        has_depth = bool(first_known(["-d"], usage(self.program)))
        return time_phases(launch, work, repeats, has_depth)


def time_batches(launch: Launch, work: Work, repeats: int) -> list[Rates]:
    prompt, new, sessions = work
    prompts = ",".join([str(prompt)] * repeats)
    # Its log has a thread of its own, which now and then loses the last line at the exit.
    for _ in range(ATTEMPTS):
        output = launch(f"-c {sessions * (prompt + new)} -npp {prompts} -ntg {new} -npl {sessions}")
        runs = parse_batched_bench("".join(output), work)
        if len(runs) == repeats:
            return runs
    raise PeerError(f"llama-batched-bench printed no result for {work}:\n{output[1][-2000:]}")


def time_phases(launch: Launch, work: Work, repeats: int, has_depth: bool) -> list[Rates]:
    def rates(flags: str) -> list[float]:
        (test,) = json.loads(launch(f"-r {repeats} -o json {flags}")[0])
        return list(test["samples_ts"])

    prompt, new, _ = work
    prefills = rates(f"-p {prompt} -n 0")
    decodes = rates(f"-p 0 -n {new} -d {prompt}" if has_depth else f"-p 0 -n 0 -gp {prompt},{new}")
    return [{"prefill": a, "decode": b} for a, b in zip(prefills, decodes, strict=True)]


def run_program(
    command: list[str], environment: Mapping[str, str]
) -> subprocess.CompletedProcess[str]:
    # Some builds leave a log in their working folder.
    with tempfile.TemporaryDirectory() as folder:
        return subprocess.run(
            command, env=environment, cwd=folder, capture_output=True, text=True, errors="replace"
        )


@cache
def usage(program: Path) -> str:
    done = run_program([str(program), "--help"], os.environ)
    return done.stdout + done.stderr


def first_known(spellings: Iterable[str], usage: str) -> list[str]:
    known = set(re.split(r"[\s,]+", usage))
    return next((words for words in map(str.split, spellings) if words[0] in known), [])


def parse_batched_bench(output: str, work: Work) -> list[Rates]:
    """Its table's columns are PP, TG, B, N_KV, T_PP, S_PP, T_TG, S_TG, T and S."""
    lines = (line.replace("|", " ").split() for line in output.splitlines())
    ours = (cells for cells in lines if cells[:3] == list(map(str, work)))
    return [{"prefill": float(cells[5]), "decode": float(cells[7])} for cells in ours]
