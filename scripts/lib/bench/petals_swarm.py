"""Runs Petals' server and client in a network namespace that has nothing but loopback."""

import json
import os
import select
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from subprocess import PIPE
from typing import Any

from local_swarm import PATIENCE, Json, SwarmError
from process_group import ProcessGroup
from virtual_network import entrance_to, tool

from bench.models import Model
from bench.token_clock import Timing

DTYPES = {"f32": "float32", "bf16": "bfloat16"}
ENVIRONMENT = {
    "HF_HUB_OFFLINE": "1",
    # Its other strategy needs torch_shm_manager, which conda-forge's PyTorch cannot run.
    "HIVEMIND_MEMORY_SHARING_STRATEGY": "file_descriptor",
}


def isolation() -> list[str]:
    """The words that make a command run in a new namespace."""
    as_root = ["--user", "--map-root-user"] if os.geteuid() != 0 else []
    script = '"$0" link set lo up && exec "$@"'
    return [tool("unshare"), *as_root, "--net", "--mount", "sh", "-c", script, tool("ip")]


@contextmanager
def petals(
    python: Path, model: Model, weights: str, threads: int
) -> Iterator[Callable[[list[int], int], Timing]]:
    """One server with all the blocks. What it yields takes a prompt and a number of new tokens."""
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        log = stack.enter_context(tempfile.TemporaryFile("a+"))
        processes = ProcessGroup()
        stack.callback(processes.close)
        environment = os.environ | ENVIRONMENT | {"PETALS_CACHE": folder}
        shared = {"model": str(model.folder), "dtype": DTYPES[weights], "threads": threads}

        def start(place: list[str], role: str, settings: Json) -> Any:
            words = ["-m", "bench.petals_peer", folder, role, json.dumps(shared | settings)]
            command = [*place, str(python), *words]
            return processes.spawn(command, stdin=PIPE, stdout=PIPE, stderr=log, env=environment)

        def answer(process: Any) -> str:
            if select.select([process.stdout], [], [], PATIENCE)[0] and (
                line := process.stdout.readline()
            ):
                return str(line).strip()
            log.seek(0)
            raise SwarmError(f"Petals did not answer:\n{log.read()}")

        blocks = f"0:{model.blocks}"
        server = start(isolation(), "serve", {"block_indices": blocks, "num_handlers": 1})
        client = start(entrance_to(server.pid), "call", {"address": answer(server)})

        def generate(prompt: list[int], new_tokens: int) -> Timing:
            print(json.dumps([prompt, new_tokens]), file=client.stdin, flush=True)
            return Timing(*json.loads(answer(client)))

        yield generate
