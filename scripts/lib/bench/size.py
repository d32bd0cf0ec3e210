"""A model of Mistral-7B's shape, from a stand-in Hub, on four nodes that may each hold a third."""

import json
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import median

from fake_hub import FakeHub
from local_swarm import Json, LocalSwarm, Node, SwarmError, peak_resident_bytes, split_evenly

from bench import long_context
from bench.figures import SHORT_PROMPT, Target, Work, alternate, heading, judge, show
from bench.models import Model, prompt
from bench.random_checkpoint import MISTRAL_7B, write_checkpoint
from bench.rig import PATIENCE, Rig
from bench.streamed_reference import log_probabilities

NAME = "floret/seven-billion"
NODES = 4
DISK_NEEDED = 35e9
DECODING = Work(prompt_tokens=4, new_tokens=9)
QUESTION, ANSWER_TOKENS = prompt(8), 8
# The nodes keep keys and values in 16 bits, and transformers in 32.
LOGPROB_ERROR = Target(0.02, "", is_ceiling=True)


def forget_pages(files: Iterable[Path]) -> None:
    """Has the system drop these from memory, and read them from the disk again."""
    for file in files:
        with file.open("rb") as data:
            os.posix_fadvise(data.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@dataclass
class Machine:
    """What a node does not share with the others: a cache, and a Hub that counts its bytes."""

    hub: FakeHub
    home: Path
    node: Node

    def downloads(self) -> Iterator[tuple[Path, list[tuple[int, int]]]]:
        """Each file in its cache, and the ranges that it holds."""
        for record in self.home.glob("floret/cache/hub/v1/*/*/ranges/*"):
            _, *edges = map(int, record.read_text().split())
            data = record.parents[1] / "data" / record.name
            yield data, list(zip(edges[::2], edges[1::2], strict=True))

    def forget_pages(self) -> None:
        forget_pages(file for file, _ in self.downloads())

    def on_huge_pages(self) -> float:
        sizes = Path(f"/proc/{self.node.process.pid}/smaps_rollup").read_text()
        huge = 1024 * int(sizes.partition("AnonHugePages:")[2].split()[0])
        return huge / self.node.resident_bytes()

    def time_reading(self) -> float:
        buffer = memoryview(bytearray(1 << 20))
        start = time.monotonic()
        for file, ranges in self.downloads():
            with file.open("rb", buffering=0) as data:
                for begin, end in ranges:
                    for offset in range(data.seek(begin), end, len(buffer)):
                        data.readinto(buffer[: end - offset])
        return time.monotonic() - start


class Run:
    def __init__(self, rig: Rig, model: Model, folder: Path, stack: ExitStack) -> None:
        self.rig, self.model, self.folder, self.stack = rig, model, folder, stack
        self.memory_cap = sum(file.stat().st_size for file in model.folder.iterdir()) // 3
        self.swarm = stack.enter_context(LocalSwarm(folder, self.new_hub().environment(folder)))
        self.machines: list[Machine] = []
        self.failures: list[str] = []

    def new_hub(self) -> FakeHub:
        hub = self.stack.enter_context(FakeHub())
        hub.add(NAME, self.model.folder)
        return hub

    def require(self, work: str, figure: float, target: Target, detail: str) -> None:
        """For what does not depend on the machine's speed."""
        show(work, f"{figure:.5g}{target.unit}", detail, target, target.is_met_by(figure))
        if not target.is_met_by(figure):
            self.failures.append(work)

    def start_nodes(self) -> None:
        key = self.folder / "floret" / "swarm.key"
        self.swarm.start(name="gate").wait_ready()
        seen: dict[str, list[float]] = {}
        start = time.monotonic()
        for blocks in split_evenly(self.model.blocks, NODES):
            hub, home = self.new_hub(), self.folder / blocks.replace(":", "-")
            flags = {"max_memory": self.memory_cap, "threads": self.rig.threads, "swarm_key": key}
            flags["state_dir"] = home / "state"  # As a node on a fixed port has.
            node = self.swarm.start(NAME, blocks=blocks, environment=hub.environment(home), **flags)
            self.machines.append(Machine(hub, home, node))
        while any(each.node.running and not each.node.ready_lines for each in self.machines):
            if time.monotonic() - start > PATIENCE:
                break
            for model in self.swarm.status()["models"]:
                for each in model["nodes"]:
                    if each["state"] == "joining":
                        seen.setdefault(each["name"], []).append(each["progress"])
            # Four machines and a Hub would not crowd one memory, and leave it no huge pages.
            forget_pages(self.folder.glob("*/floret/cache/hub/v1/*/*/data/*"))
            forget_pages(self.model.folder.iterdir())
            time.sleep(1)
        for machine in self.machines:
            machine.node.wait_ready()
        show("a first start of all", f"{time.monotonic() - start:.0f} s", "")
        rising = sum(any(a < b for a, b in pairwise(steps)) for steps in seen.values())
        self.require("nodes seen making progress", rising, Target(NODES, ""), "in `floret status`")

    def check_downloads(self) -> None:
        own = self.model.block_bytes("bf16") * self.model.blocks / NODES
        most = max(machine.hub.bytes_served() for machine in self.machines)
        detail = f"{(most - own) / 1e6:.2f} MB beyond its blocks' {own / 1e9:.2f} GB"
        self.require("the most that one downloads", most / own, Target(1.1, "x", True), detail)

    def bench(self, work: Work) -> Json:
        flags: Json = {
            "prompt_tokens": work.prompt_tokens,
            "new_tokens": work.new_tokens,
            "rounds": 1,
        }
        done = self.swarm.run(
            "bench", NAME, threads=self.rig.threads, json=True, patience=PATIENCE, **flags
        )
        if done.returncode != 0:
            raise SwarmError(f"floret bench failed:\n{done.stderr}")
        return dict(json.loads(done.stdout))

    def measure_decoding(self, rounds: int) -> None:
        runs = alternate(
            {"decode": lambda: self.bench(DECODING)["tokens_per_s"], "read": self.rig.bandwidth},
            rounds,
        )
        rate, bandwidth = median(runs["decode"]), median(runs["read"])
        read = rate * self.model.bytes_per_token("bf16", DECODING.new_tokens)
        huge = sum(machine.on_huge_pages() for machine in self.machines) / NODES
        detail = f"{rate:.2f} tokens/s, {read / 1e9:.1f} of {bandwidth / 1e9:.1f} GB/s"
        detail += f"; {huge:.0%} of the nodes' memory is on huge pages"
        judge("decode, of bandwidth", 100 * read / bandwidth, Target(80, "%"), detail)

    def check_memory(self) -> None:
        rate = self.bench(Work(SHORT_PROMPT, 1))["prefill_tokens_per_s"]
        show(f"prefill of {SHORT_PROMPT}", f"{rate:.1f}/s", "")
        peak = max(peak_resident_bytes(machine.node.process) for machine in self.machines)
        cap = Target(self.memory_cap / 1e9, " GB", is_ceiling=True)
        self.require("the most that one has held", peak / 1e9, cap, "resident, since its start")

    def time_restart(self, machine: Machine, prepare: Callable[[], object]) -> tuple[float, float]:
        machine.node.stop()
        prepare()
        reading = machine.time_reading()
        prepare()
        start = time.monotonic()
        machine.node = self.swarm.restart(machine.node).wait_ready(timeout=PATIENCE)
        return time.monotonic() - start, reading

    def measure_restarts(self) -> None:
        for machine in self.machines:
            machine.hub.forget_traffic()
        cold = [self.time_restart(each, each.forget_pages) for each in self.machines]
        last = self.machines[-1]
        warm = [self.time_restart(last, last.time_reading)]
        for work, times, target in [
            ("a restart, over reading the disk", cold, Target(2, is_ceiling=True)),
            ("the same, with the files in memory", warm, None),
        ]:
            ready, reading = (median(each) for each in zip(*times, strict=True))
            judge(work, ready / reading, target, f"{ready:.2f} s and {reading:.2f} s")
        again = sum(machine.hub.bytes_served() for machine in self.machines)
        self.require("downloaded again", again, Target(0, " B", is_ceiling=True), "")

    def ask(self) -> list[Json]:
        flags = {"max_new_tokens": ANSWER_TOKENS, "ignore_eos": True, "threads": self.rig.threads}
        return self.swarm.generate(NAME, prompt_ids=",".join(map(str, QUESTION)), **flags).tokens

    def check_answer(self, answer: list[Json]) -> None:
        ids = [token["id"] for token in answer]
        expected = log_probabilities(self.model.folder, QUESTION + ids[:-1])[-ANSWER_TOKENS:]
        pairs = list(zip(answer, expected, strict=True))
        same = sum(token["id"] == int(row.argmax()) for token, row in pairs)
        error = max(abs(token["logprob"] - float(row[token["id"]])) for token, row in pairs)
        self.require("tokens equal to transformers'", same, Target(ANSWER_TOKENS, ""), "greedy")
        self.require("their log-probabilities' error", error, LOGPROB_ERROR, "the largest")


def four_nodes(rig: Rig, model: Model, folder: Path, rounds: int) -> list[str]:
    """Returns what failed."""
    largest = max(file.stat().st_size for file in model.folder.iterdir())
    heading(f"{model.name} on {NODES} nodes, from shards of up to {largest / 2**30:.1f} GiB")
    with ExitStack() as stack:
        run = Run(rig, model, folder, stack)
        run.start_nodes()
        run.check_downloads()
        answer = run.ask()
        run.measure_decoding(rounds)
        run.check_memory()
        run.measure_restarts()
        if run.ask() != answer:
            run.failures.append("the answer changed with the restarts")
    run.check_answer(answer)
    return run.failures


def report(rig: Rig, rounds: int) -> None:
    if shutil.disk_usage(rig.cache).free < DISK_NEEDED:
        raise SystemExit(f"the 7B run needs {DISK_NEEDED / 1e9:.0f} GB free in {rig.cache}")
    # Not in /tmp, which may lie in memory.
    with tempfile.TemporaryDirectory(dir=rig.cache) as temporary:
        folder = Path(temporary)
        model = Model("7B", write_checkpoint(folder / "model", MISTRAL_7B))
        os.sync()
        failures = four_nodes(rig, model, folder / "swarm", rounds)
        long_context.report(rig, folder / "context", rounds)
    if failures:
        raise SystemExit(f"the 7B run failed: {'; '.join(failures)}")
