"""Real `floret` processes on this machine, for the demo, the benchmark and the tests."""

import fcntl
import json
import os
import select
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self, TypeVar
from urllib.parse import quote

from arithmetic import for_a_client_of, on_chosen_arithmetic
from process_group import ProcessGroup
from virtual_network import Host, Network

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


def status_bytes(process: "subprocess.Popen[str]", field: str) -> int:
    status = Path(f"/proc/{process.pid}/status").read_text()
    return 1024 * int(status.partition(f"{field}:")[2].split()[0])


def peak_resident_bytes(process: "subprocess.Popen[str]") -> int:
    return status_bytes(process, "VmHWM")


class Node:
    """One `floret serve`, agent or watcher, with its stderr in a log file."""

    def __init__(
        self, process: "subprocess.Popen[str]", log: Path, arguments: Mapping[str, Any]
    ) -> None:
        self.process = process
        self.log_file = log
        self.arguments = arguments
        self.ready_lines: list[str] = []
        self._reader = threading.Thread(target=self._read_ready_lines, daemon=True)
        self._reader.start()

    def _read_ready_lines(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                if line.startswith("ready "):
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

    def freeze(self) -> None:
        self.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.process.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

    def thaw(self) -> None:
        self.process.send_signal(signal.SIGCONT)

    def open_descriptors(self) -> int:
        return len(list(Path(f"/proc/{self.process.pid}/fd").iterdir()))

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
        self.errors = ""
        self._reader: threading.Thread | None = None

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

    def pause_after(self, count: int) -> Self:
        """Returns once a client in lockstep has printed `count` tokens.

        It may compute one more, but goes no further until it is read again.
        """
        unread = iter(self)
        while len(self.tokens) < count - 1 and next(unread, None):
            pass
        poll = select.poll()
        poll.register(self.process.stdout or -1, select.POLLIN)
        events = poll.poll(PATIENCE * 1000)
        if len(self.tokens) < count - 1 or not any(event & select.POLLIN for _, event in events):
            self.process.kill()
            self.wait()
            raise SwarmError(f"the answer ended before token {count}:\n{self.errors}")
        return self

    def resume(self) -> None:
        """Reads the rest in the background."""
        self._reader = threading.Thread(target=list, args=[self], daemon=True)
        self._reader.start()

    def wait(self) -> int:
        """Reads to the end, and returns the exit status."""
        if self._reader:
            self._reader.join()
        if self.process.stdout and not self.process.stdout.closed:
            for _ in self:
                pass
            _, self.errors = self.process.communicate(timeout=PATIENCE)
        return self.process.returncode

    def finish(self) -> Self:
        if status := self.wait():
            raise SwarmError(f"generate exited with status {status}:\n{self.errors}")
        return self


def one_line_pipe() -> tuple[int, int]:
    """Its writer blocks while a single write is unread."""
    reader, writer = os.pipe2(os.O_DIRECT | os.O_CLOEXEC)
    fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 1)
    return reader, writer


class LocalSwarm:
    """A private swarm on free ports, whose keys and logs are in `folder`.

    Leaving the `with` block ends every process that it started, and so does dying.

    Everything runs on loopback, unless it is given a host of the swarm's own network:

        near, far = swarm.network.add_host("near"), swarm.network.add_host("far")
        swarm.serve(model, ["0:4"], host=far)
        swarm.generate(model, prompt="Hello", host=near)
        swarm.network.partition([near], [far])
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
        self._processes = ProcessGroup()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._processes.close()

    @cached_property
    def network(self) -> Network:
        return Network(self._processes, self.folder)

    def peers(self) -> list[str]:
        return [node.address for node in self.nodes if node.running and node.ready_lines][:4]

    def head_options(self) -> Json:
        return for_a_client_of(node.arguments for node in self.nodes)

    def start(self, model: str | Path | None = None, **options: Any) -> Node:
        """Starts a node with these `serve` flags, and does not wait for it.

        Its `name` is also its log's. It also takes a `host`, and an `environment` to add.
        """
        arguments = {"model": model, "name": f"node-{len(self.nodes)}", **options}
        flags = on_chosen_arithmetic(arguments)
        del flags["model"]
        name = quote(flags["name"] or "node", safe="")
        host = flags.get("host")
        flags.setdefault("listen", f"{host.ipv4 if host else '127.0.0.1'}:0")
        node = self.launch(name, ["serve", model] if model else ["serve"], flags)
        node.arguments = arguments
        self.nodes.append(node)
        return node

    def launch(self, name: str, words: Sequence[str | Path], flags: Mapping[str, Any]) -> Node:
        """Starts any command that stays, and prints ready lines."""
        log = self.folder / f"{name}.log"
        with log.open("a") as stderr:
            process = self._spawn(words, flags, stdout=subprocess.PIPE, stderr=stderr)
        return Node(process, log, flags)

    def restart(self, node: Node, **changes: object) -> Node:
        """Starts a node that has ended once more, at the same address. Does not wait for it."""
        address = {"listen": node.address} if node.ready_lines else {}
        return self.start(**{**address, **node.arguments, **changes})

    def serve(self, model: str | Path, ranges: Sequence[str], **options: object) -> list[Node]:
        """Starts a node for each range, and waits until all are ready."""
        nodes = []
        for blocks in ranges:
            nodes.append(self.start(model, blocks=blocks, **options))
            if not self.peers():
                nodes[-1].wait_ready()
        return [node.wait_ready() for node in nodes]

    def start_api(self, *models: str | Path, name: str = "api", **options: object) -> Node:
        """Starts `floret api` with these flags, and does not wait for it. It is not in `nodes`."""
        log = self.folder / f"{name}.log"
        flags = {"listen": "127.0.0.1:0", **options}
        with log.open("a") as stderr:
            process = self._spawn(["api", *models], flags, stdout=subprocess.PIPE, stderr=stderr)
        return Node(process, log, flags)

    def command(self, *words: str | Path, **options: object) -> list[str]:
        """A client command that joins this swarm."""
        return [str(FLORET), *map(str, words), *to_flags({"join": self.peers(), **options})]

    def run(
        self, *words: str | Path, stdin: str = "", patience: float = PATIENCE, **options: object
    ) -> "subprocess.CompletedProcess[str]":
        pipe = subprocess.PIPE
        process = self._spawn(words, options, stdin=pipe, stdout=pipe, stderr=pipe)
        output, errors = process.communicate(stdin, timeout=patience)
        return subprocess.CompletedProcess(process.args, process.returncode, output, errors)

    def status(self, **options: Any) -> Json:
        result = self.run("status", json=True, **options)
        if result.returncode != 0:
            raise SwarmError(f"status failed:\n{result.stderr}")
        status: Json = json.loads(result.stdout)
        return status

    def coverage(self, **options: Any) -> list[int]:
        """How many nodes serve each block of the swarm's one model."""
        models = self.status(**options)["models"]
        return list(models[0]["coverage"]) if models else []

    def busy_nodes(self, **options: Any) -> set[str]:
        """The addresses of those that hold a session."""
        nodes = (node for model in self.status(**options)["models"] for node in model["nodes"])
        return {node["address"] for node in nodes if node["cache_free"] < node["cache_size"]}

    def stream(self, model: str | Path, lockstep: bool = False, **options: object) -> Generation:
        """In lockstep, the client waits for each token to be read: see `Generation.pause_after`.

        Unless told otherwise it then does not speculate, which would let it compute further ahead.
        """
        reader, writer = one_line_pipe() if lockstep else os.pipe()
        flags = {"json": True, "no_speculation": lockstep, **self.head_options(), **options}
        process = self._spawn(["generate", model], flags, stdout=writer, stderr=subprocess.PIPE)
        os.close(writer)
        process.stdout = os.fdopen(reader)
        return Generation(process)

    def generate(self, model: str | Path, **options: Any) -> Generation:
        return self.stream(model, **options).finish()

    def _spawn(
        self, words: Sequence[str | Path], options: Mapping[str, Any], **streams: object
    ) -> "subprocess.Popen[str]":
        flags = dict(options)
        host: Host | None = flags.pop("host", None)
        environment = {**self.environment, **flags.pop("environment", {})}
        command = self.command(*words, **flags)
        if host:
            command = host.wrap(command)
            environment["HF_HUB_OFFLINE"] = "1"  # No route leads out of the network.
        return self._processes.spawn(command, env=environment, **streams)
