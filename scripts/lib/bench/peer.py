"""A build of llama.cpp or of a fork, driven through its own benchmark programs."""

import json
import os
import re
import subprocess
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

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
# In a run of fewer bytes of weights times tokens, page faults would show: it is made twice.
BRIEF_RUN = 1e11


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

    def run(self, file: Path, settings: Iterable[str], work: Work, threads: int) -> Rates:
        command = [str(self.program), "-m", str(file), "-t", str(threads)]
        environment = dict(os.environ)
        for setting in settings:
            command += self.flags_for(setting)
            environment |= SETTINGS[setting].environment or {}

        def output_of(flags: str) -> tuple[str, str]:
            # Some builds leave a log in their working folder.
            return run_program([*command, *flags.split()], env=environment, cwd=file.parent)

        prompt, new, sessions = work
        if self.is_batched:
            context = sessions * (prompt + new)
            is_brief = file.stat().st_size * sessions * prompt < BRIEF_RUN
            prompts = f"{prompt},{prompt}" if is_brief else prompt
            table = output_of(f"-c {context} -npp {prompts} -ntg {new} -npl {sessions}")
            return parse_batched_bench("".join(table), work)
        has_depth = first_known(["-d"], usage(self.program))
        decode = f"-n {new} -d {prompt}" if has_depth else f"-n 0 -gp {prompt},{new}"
        return {
            "prefill": parse_llama_bench(output_of(f"-r 1 -o json -p {prompt} -n 0")[0]),
            "decode": parse_llama_bench(output_of(f"-r 1 -o json -p 0 {decode}")[0]),
        }


def run_program(command: list[str], **options: Any) -> tuple[str, str]:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", **options)
    if done.returncode != 0:
        raise PeerError(f"{' '.join(command)} failed:\n{done.stderr[-2000:]}")
    return done.stdout, done.stderr


@cache
def usage(program: Path) -> str:
    done = subprocess.run([program, "--help"], capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def first_known(spellings: Iterable[str], usage: str) -> list[str]:
    known = set(re.split(r"[\s,]+", usage))
    return next((words for words in map(str.split, spellings) if words[0] in known), [])


def parse_batched_bench(output: str, work: Work) -> Rates:
    """The last run counts. The columns are PP, TG, B, N_KV, T_PP, S_PP, T_TG, S_TG, T and S."""
    for line in reversed(output.splitlines()):
        cells = line.replace("|", " ").split()
        if cells[:3] == list(map(str, work)):
            return {"prefill": float(cells[5]), "decode": float(cells[7])}
    raise PeerError(f"llama-batched-bench printed no result for {work}:\n{output[-2000:]}")


def parse_llama_bench(output: str) -> float:
    (test,) = json.loads(output)
    return float(test["avg_ts"])
