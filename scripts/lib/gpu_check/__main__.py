import argparse
import os
import sys
import tempfile
import textwrap
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

from local_swarm import BUILD, FLORET, LocalSwarm, SwarmError

from gpu_check.parts import MEMORY, SIDE_BY_SIDE, Outcome, Part, run_python, run_shard

NAMES = [*(part.name for part in SIDE_BY_SIDE), MEMORY.name, "benchmark"]
# A shard runs up to five nodes, and each has a CUDA context.
GPU_BYTES_PER_SHARD = 4 << 30


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/gpu-check")
    parser.add_argument("parts", nargs="*", help=f"default: {', '.join(NAMES)}")
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="cpu rehearses the check itself"
    )
    parser.add_argument(
        "--minutes", type=float, default=9.5, help="what is not done by then fails (default: 9.5)"
    )
    parser.add_argument("--logs", type=Path, metavar="DIR", help="default: a temporary folder")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(NAMES):
        parser.error(f"there is no part '{unknown.pop()}'; choose from {', '.join(NAMES)}")
    options.parts = options.parts or NAMES
    return options


def check_tools(device: str, work: Path) -> None:
    if not (FLORET.exists() and (BUILD / "tests" / "probe_remote").exists()):
        sys.exit(f"error: {BUILD} lacks a program; run scripts/build floret probe_remote")
    if missing := [m for m in ("torch", "transformers", "peft", "pytest") if not find_spec(m)]:
        sys.exit(
            f"error: {sys.executable} lacks {', '.join(missing)}; "
            "run scripts/setup --cuda --test, or name another in PYTHON"
        )
    try:
        with LocalSwarm(work / "first") as swarm:
            swarm.start(device=device).wait_ready()
    except SwarmError as error:
        sys.exit(f"error: {str(error).strip()}")


def survey(device: str) -> tuple[str, int]:
    """The hardware in words, and how many shards it runs at once."""
    import torch

    shards = max(len(os.sched_getaffinity(0)) // 2, 2)
    if device == "cpu":
        return "the CPU", shards
    if not torch.cuda.is_available():
        sys.exit(f"error: the PyTorch of {sys.executable} finds no GPU; name another in PYTHON")
    count, gpu = torch.cuda.device_count(), torch.cuda.get_device_properties(0)
    hardware = f"{count} x {gpu.name}, PyTorch {torch.__version__}"
    return hardware, max(min(shards, gpu.total_memory // GPU_BYTES_PER_SHARD), 1)


def report(name: str, about: str, outcomes: Sequence[Outcome]) -> bool:
    problems = [problem for outcome in outcomes for problem in outcome.problems]
    passed = sum(outcome.passed for outcome in outcomes)
    print(f"{'FAILED' if problems else 'ok':<8}{name:<11}{about} ({passed} passed)")
    for problem in problems:
        print(f"{'':<10}{problem}")
    return not problems


class Check:
    def __init__(self, logs: Path, work: Path, minutes: float) -> None:
        self._logs, self._work, self._minutes = logs, work, minutes
        self.start = time.monotonic()
        self.verdicts: dict[str, bool] = {}

    def make_checkpoints(self) -> None:
        words = ["tests/support/make_checkpoints.py", os.environ["FLORET_FIXTURES"]]
        for problem in run_python(words, self._logs / "checkpoints.log", self._deadline(1)):
            sys.exit(f"error: making the checkpoints: {problem}")

    def test(self, parts: Sequence[Part], at_once: int, time_share: float) -> None:
        place = self._logs, self._work, self._deadline(time_share)
        with ThreadPoolExecutor(at_once) as pool:
            running = [
                [pool.submit(run_shard, part, shard + 1, *place) for shard in range(part.shards)]
                for part in parts
            ]
            for part, shards in zip(parts, running, strict=True):
                outcomes = [shard.result() for shard in shards]
                self.verdicts[part.name] = report(part.name, part.about, outcomes)

    def benchmark(self) -> None:
        log, words = self._logs / "benchmark.log", ["-m", "gpu_check.benchmark", str(self._work)]
        problems = run_python(words, log, self._deadline(1))
        about, outcome = "it runs, and int8 and int4 stay packed", Outcome(not problems, problems)
        self.verdicts["benchmark"] = report("benchmark", about, [outcome])
        print(textwrap.indent("\n".join(log.read_text().splitlines()[-8:]), " " * 10))

    def _deadline(self, share: float) -> float:
        """Each stage has its own, so that one which hangs leaves time for the rest."""
        return self.start + share * self._minutes * 60


def main(options: argparse.Namespace, work: Path) -> int:
    is_rehearsal = options.device == "cpu"
    os.environ |= {"FLORET_NODES": "libtorch" if is_rehearsal else "cuda", "HF_HUB_OFFLINE": "1"}
    os.environ.setdefault("FLORET_FIXTURES", str(BUILD.resolve() / "fixtures"))
    if is_rehearsal:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    logs = (options.logs or Path(tempfile.mkdtemp(prefix="floret-gpu-check-"))).resolve()
    logs.mkdir(parents=True, exist_ok=True)
    check = Check(logs, work, options.minutes)
    check_tools(options.device, work)
    hardware, at_once = survey(options.device)
    print(f"Checking on {hardware}. The logs are in {logs}.")

    check.make_checkpoints()
    check.test([part for part in SIDE_BY_SIDE if part.name in options.parts], at_once, 0.6)
    check.test([MEMORY] if MEMORY.name in options.parts else [], 1, 0.7)
    if "benchmark" in options.parts:
        check.benchmark()

    failed = [name for name, passed in check.verdicts.items() if not passed]
    scope = "every part" if set(options.parts) == set(NAMES) else ", ".join(check.verdicts)
    verdict = f"FAILED: {', '.join(failed)}" if failed else f"PASSED: {scope}"
    print(f"\n{verdict}, on {hardware}, in {(time.monotonic() - check.start) / 60:.1f} minutes.")
    if is_rehearsal:
        print("That was a rehearsal, and says nothing about a GPU.")
    return 1 if failed else 0


with tempfile.TemporaryDirectory() as folder:
    sys.exit(main(parse_arguments(), Path(folder)))
