"""The demo's two acts: an answer through three nodes, and the same one while a node dies."""

import argparse
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from arithmetic import REAL_MODEL_WEIGHTS, same_as
from local_swarm import Generation, LocalSwarm, Node, SwarmError, wait_for

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
THIRDS = ["0:10", "10:20", "20:30"]
KILL_AFTER_TOKENS = 12
LONGEST_DOWNLOAD = 3600
SECONDS_BETWEEN_REPORTS = 2


def say(text: str) -> None:
    print(f"\n== {text}", flush=True)


def start(swarm: LocalSwarm, ranges: list[str]) -> list[Node]:
    """Until all are ready, shows each node's latest log line, which is its download's progress."""
    nodes = [swarm.start(MODEL, blocks=blocks, weights=REAL_MODEL_WEIGHTS) for blocks in ranges]
    next_report = time.monotonic() + SECONDS_BETWEEN_REPORTS

    def show_progress() -> bool:
        nonlocal next_report
        loading = [node for node in nodes if node.running and not node.ready_lines]
        if time.monotonic() >= next_report:
            next_report += SECONDS_BETWEEN_REPORTS
            for node in loading:
                print(*node.log().splitlines()[-1:], file=sys.stderr)
        return not loading

    wait_for("the model to download", show_progress, LONGEST_DOWNLOAD)
    for node in nodes:
        print(node.wait_ready().ready_lines[-1], flush=True)
    return nodes


def ask(
    swarm: LocalSwarm, question: str, after_token: Callable[[int], None] | None = None
) -> Generation:
    prompt = f"<|im_start|>user\n{question}<|im_end|>\n<|im_start|>assistant\n"
    answer = swarm.stream(MODEL, prompt=prompt, max_new_tokens=120, lockstep=bool(after_token))
    for count, token in enumerate(answer, 1):
        print(token["text"], end="", flush=True)
        if after_token:
            after_token(count)
    summary = answer.finish().summary
    legs = ("{} (blocks {}:{})".format(leg["address"], *leg["blocks"]) for leg in summary["route"])
    print(f"\n\nroute: {' -> '.join(legs)}")
    print(
        f"speed: {summary['tokens_per_s']:.0f} tokens/s, "
        f"the first after {summary['first_token_s']:.2f} s"
    )
    return answer


def perform(swarm: LocalSwarm, question: str) -> None:
    say(f"starting three nodes, each with a third of {MODEL}")
    nodes = start(swarm, THIRDS[:1]) + start(swarm, THIRDS[1:])
    say(question)
    calm = ask(swarm, question)

    say("starting a spare for the middle third")
    replicas = {node.address: node for node in [nodes[1], *start(swarm, THIRDS[1:2])]}

    def kill_the_busy_replica(count: int) -> None:
        if count != min(KILL_AFTER_TOKENS, len(calm.tokens) // 2):
            return
        for address in swarm.busy_nodes() & replicas.keys():
            replicas[address].kill()
            print(f" [killed {address}]", end="", flush=True)

    say("the same question, while a node is killed")
    shaken = ask(swarm, question, kill_the_busy_replica)
    if shaken.tokens != same_as(calm.tokens):
        raise SwarmError("the second answer differs from the first")
    recoveries = shaken.summary["recoveries"]
    say(f"recoveries: {recoveries}; every token and log-probability is the same as before")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--home", required=True, help="FLORET_HOME, which keeps the download")
    options = parser.parse_args()
    try:
        with (
            tempfile.TemporaryDirectory() as logs,
            LocalSwarm(Path(logs), {"FLORET_HOME": options.home}) as swarm,
        ):
            perform(swarm, options.question)
    except SwarmError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
