import argparse
import os
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from local_swarm import BUILD

from bench import against_peers, api, memory, models, recovery, speculation, splits, start, waits
from bench.disturbance import adopt_orphans, warning_of_disturbance
from bench.figures import heading
from bench.gguf_files import GgufFiles
from bench.models import BITS_PER_WEIGHT, Model
from bench.peer import Peer
from bench.rig import Rig, Subject
from bench.trials import Trials

SHAPES = ["135M", "1B"]
# The rows of `speed`, and the shapes that each runs on unless --shape says otherwise.
ROWS: dict[str, tuple[Callable[[Rig, Subject], None], list[str]]] = {
    "short": (against_peers.short, SHAPES),
    "long": (against_peers.long, SHAPES),
    "sessions": (against_peers.sessions, ["1B"]),
    "hops": (splits.hops, ["135M"]),
    "pipeline": (splits.pipeline, SHAPES),
    "gap": (waits.gap, SHAPES),
    "prefix": (waits.prefix, SHAPES),
    "memory": (memory.memory, SHAPES),
}
OTHER_PARTS = [
    "trials",
    "transformers",
    "speculation",
    "quality",
    "training",
    "recovery",
    "routing",
    "experts",
    "api",
    "python",
    "size",
    "start",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("--deps", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument(
        "parts",
        nargs="*",
        choices=["speed", *ROWS, *OTHER_PARTS],
        help=f"default: speed, which is {', '.join(ROWS)}",
    )
    parser.add_argument("--shape", action="append", choices=SHAPES, help="only this model")
    parser.add_argument(
        "--weights", action="append", choices=BITS_PER_WEIGHT, help="only this type"
    )
    parser.add_argument(
        "--peer",
        action="append",
        default=[],
        type=parse_peer,
        metavar="[NAME=]LLAMA_BENCH",
        help="another build or fork of llama.cpp",
    )
    parser.add_argument(
        "--rounds", type=positive, help="default: from 1 to 5, by what a round costs"
    )
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    return parser.parse_args()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def parse_peer(text: str) -> Peer:
    name, _, path = text.rpartition("=")
    if not (Path(path).is_file() and os.access(path, os.X_OK)):
        raise argparse.ArgumentTypeError(f"{path} is not a program")
    return Peer(name or path, Path(path).absolute())


def make_rig(options: argparse.Namespace) -> Rig:
    cache, programs = options.deps / "bench-models", options.deps / "llama.cpp" / "bin"
    cache.mkdir(exist_ok=True)
    peers = [Peer("llama.cpp", programs / "llama-bench"), *options.peer]
    files = GgufFiles(cache, programs / "llama-quantize")
    trials = Trials(peers, files, options.threads, cache / "trials.json")
    return Rig(options.weights or list(BITS_PER_WEIGHT), options.threads, files, trials, cache)


def make_subject(shape: str, cache: Path, rounds: int | None) -> Subject:
    if shape == "135M":
        return Subject(Model(shape, models.smollm()), 64, rounds or 5, rounds or 1)
    return Subject(Model(shape, models.random_billion(cache)), 32, rounds or 3, rounds or 1)


def main() -> None:
    options = parse_arguments()
    parts = options.parts or ["speed"]
    rig, rounds = make_rig(options), options.rounds or 5

    def subjects(shapes: list[str]) -> list[Subject]:
        return [make_subject(shape, rig.cache, options.rounds) for shape in options.shape or shapes]

    adopt_orphans()
    began = time.monotonic()
    print(f"{rig.threads} threads", flush=True)
    if "trials" in parts:
        for subject in subjects(SHAPES):
            against_peers.trials(rig, subject)
    for name, (row, shapes) in ROWS.items():
        for subject in subjects(shapes) if {name, "speed"} & set(parts) else []:
            with warning_of_disturbance():
                row(rig, subject)
    if "transformers" in parts:
        from bench import against_transformers  # It takes seconds to import.

        for subject in subjects(SHAPES):
            against_transformers.report(
                subject.model.name, subject.model.folder, rig.threads, rounds
            )
    if "quality" in parts:
        from bench import quality  # As slow to import.

        quality.report()
    if "training" in parts:
        from bench import training  # As slow to import.

        with warning_of_disturbance():
            training.report(rig, Model("135M", models.smollm()), options.rounds or 3)
    if "speculation" in parts:
        with warning_of_disturbance():
            speculation.report(rig.threads, options.rounds or 3)
    if "recovery" in parts:
        with warning_of_disturbance():
            recovery.report(models.smollm(), rig.threads, rounds)
    if "experts" in parts:
        from bench import experts  # As slow to import.

        with warning_of_disturbance():
            experts.report(options.deps / "hivemind/bin/python", rig.threads, options.rounds or 3)
    if "api" in parts:
        with warning_of_disturbance():
            api.report(rig, Model("135M", models.smollm()), rounds)
    if "python" in parts:
        from bench import python_client  # As slow to import.

        petals = options.deps / "petals/bin/python"
        with warning_of_disturbance():
            python_client.report(rig, Model("135M", models.smollm()), petals, rounds)
    if "size" in parts:
        from bench import size  # As slow to import.

        with warning_of_disturbance():
            size.report(rig, rounds)
    if "start" in parts:
        with warning_of_disturbance():
            start.report(rig.cache, options.rounds or 3)
    if "routing" in parts:
        heading("1,000 simulated nodes")
        subprocess.run([BUILD / "tests" / "probe_routing"], check=True)
    heading(f"That took {(time.monotonic() - began) / 60:.1f} minutes.")


main()
