import argparse
import os
import subprocess
from pathlib import Path

from local_swarm import BUILD

from bench import models, recovery, speed

PARTS = ["speed", "recovery", "routing"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench")
    parser.add_argument("parts", nargs="*", choices=PARTS, help="default: all")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--models", type=Path, required=True, help="keeps the random model")
    options = parser.parse_args()
    parts = options.parts or PARTS

    print(f"{options.threads} threads, medians of {options.rounds} rounds")
    if "speed" in parts:
        speed.report("SmolLM2-135M", models.smollm(), options.threads, options.rounds)
        billion = models.random_billion(options.models)
        speed.report("TinyLlama-1.1B's shape", billion, options.threads, options.rounds)
    if "recovery" in parts:
        recovery.report(models.smollm(), options.threads, options.rounds)
    if "routing" in parts:
        print("\n1,000 simulated nodes", flush=True)
        subprocess.run([BUILD / "tests" / "probe_routing"], check=True)


main()
