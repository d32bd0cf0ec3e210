"""Real `floret` processes on this machine, for the demo, the benchmark and the tests."""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FLORET_BUILD", ROOT / "build"))
FLORET = BUILD / "floret"
PATIENCE = 120.0

Json = dict[str, Any]
Value = TypeVar("Value")


class SwarmError(Exception):
    """A process did not do what was expected of it."""


def wait_for(what: str, check: Callable[[], Value | None], timeout: float = PATIENCE) -> Value:
    """Polls until `check` returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (value := check()):
        if time.monotonic() > deadline:
            raise SwarmError(f"waited {timeout:g} s for {what}")
        time.sleep(0.02)
    return value


def to_flags(options: Mapping[str, object]) -> list[str]:
    """{"top_k": 5, "json": True, "join": ["a", "b"], "seed": None} as command-line flags."""
    flags = []
    for key, value in options.items():
        flag = "--" + key.replace("_", "-")
        for each in value if isinstance(value, list) else [value]:
            if each is True:
                flags.append(flag)
            elif each is not None and each is not False:
                flags += [flag, str(each)]
    return flags


def split_evenly(blocks: int, parts: int) -> list[str]:
    return [f"{a}:{b}" for a, b in pairwise(blocks * i // parts for i in range(parts + 1))]


class Node:
    """One `floret serve`, with its stderr in a log file."""

    def __init__(self, command: Sequence[str], environment: Mapping[str, str], log: Path) -> None:
        self.log_file = log
        self.ready_lines: list[str] = []
        with log.open("a") as stderr:
            self.process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=stderr,
                text=True,
            )
        self._reader = threading.Thread(target=self._read_ready_lines, daemon=True)
        self._reader.start()

    def _read_ready_lines(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                self.ready_lines.append(line.strip())

    def wait_ready(self, times: int = 1, timeout: float = PATIENCE) -> Self:
        """Each move makes a node ready once more."""
        wait_for(
            f"the node that logs to {self.log_file} to be ready",
            lambda: len(self.ready_lines) >= times or not self._reader.is_alive(),
            timeout,
        )
        if len(self.ready_lines) < times:
            raise SwarmError(f"a node exited with status {self.process.wait()}:\n{self.log()}")
        return self

    @property
    def address(self) -> str:
        return self.ready_lines[-1].split()[1]

    @property
    def blocks(self) -> str:
        return self.ready_lines[-1].split()[3]

    @property
    def running(self) -> bool:
        return self.process.poll() is None

    def log(self) -> str:
        return self.log_file.read_text(errors="replace")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> int:
        """Returns its exit status."""
        self.process.send_signal(how)
        return self.process.wait(PATIENCE)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)

    def resident_bytes(self) -> int:
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")

    def cpu_seconds(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


class Generation:
    """One `floret generate --json`, read as it runs."""

    def __init__(self, process: "subprocess.Popen[str]") -> None:
        self.process = process
        self.tokens: list[Json] = []
        self.summary: Json = {}

    def __iter__(self) -> Iterator[Json]:
        """The tokens that have not been read yet."""
        assert self.process.stdout
        while line := self.process.stdout.readline():
            event = json.loads(line)
            if event.get("done"):
                self.summary = event
            else:
                self.tokens.append(event)
                yield event

    def finish(self) -> Self:
        for _ in self:
            pass
        _, errors = self.process.communicate(timeout=PATIENCE)
        if self.process.returncode != 0:
            raise SwarmError(f"generate exited with status {self.process.returncode}:\n{errors}")
        return self


class LocalSwarm:
    """A private swarm on free ports, whose keys and logs are in `folder`.

    Leaving the `with` block ends every process that it started.
    """

    def __init__(self, folder: Path, environment: Mapping[str, str] | None = None) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.environment = {
            **os.environ,
            "FLORET_HOME": str(folder / "home"),
            "FLORET_JOIN": "",
            **(environment or {}),
        }
        self.nodes: list[Node] = []
        self._clients: list[subprocess.Popen[str]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in [*self._clients, *(node.process for node in self.nodes)]:
            process.kill()
            process.wait()

    def peers(self) -> list[str]:
        return [node.address for node in self.nodes if node.running and node.ready_lines][:4]

    def start(self, model: str | Path | None = None, **options: object) -> Node:
        """Starts a node with these `serve` flags, and does not wait for it."""
        flags = to_flags({"listen": "127.0.0.1:0", "join": self.peers(), **options})
        command = [str(FLORET), "serve", *([str(model)] if model else []), *flags]
        log = self.folder / f"node-{len(self.nodes)}.log"
        self.nodes.append(Node(command, self.environment, log))
        return self.nodes[-1]

    def serve(self, model: str | Path, ranges: Sequence[str], **options: object) -> list[Node]:
        """Starts a node for each range, and waits until all are ready."""
        nodes = []
        for blocks in ranges:
            nodes.append(self.start(model, blocks=blocks, **options))
            if not self.peers():
                nodes[-1].wait_ready()
        return [node.wait_ready() for node in nodes]

    def command(self, *words: str | Path, **options: object) -> list[str]:
        """A client command that joins this swarm."""
        return [str(FLORET), *map(str, words), *to_flags({"join": self.peers(), **options})]

    def run(self, *words: str | Path, **options: object) -> "subprocess.CompletedProcess[str]":
        return subprocess.run(
            self.command(*words, **options),
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )

    def status(self) -> Json:
        result = self.run("status", json=True)
        if result.returncode != 0:
            raise SwarmError(f"status failed:\n{result.stderr}")
        status: Json = json.loads(result.stdout)
        return status

    def stream(self, model: str | Path, **options: object) -> Generation:
        command = self.command("generate", model, json=True, **options)
        self._clients.append(
            subprocess.Popen(
                command,
                env=self.environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return Generation(self._clients[-1])

    def generate(self, model: str | Path, **options: object) -> Generation:
        return self.stream(model, **options).finish()
