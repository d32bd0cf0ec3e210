"""What every row of the comparison is given, and how it runs Floret."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from local_swarm import BUILD, Generation, Json, LocalSwarm, SwarmError, split_evenly

from bench.figures import LONG_PROMPT, SHORT_PROMPT, Rates, Work
from bench.gguf_files import GgufFiles
from bench.models import Model
from bench.trials import Trials

# A slow machine needs minutes for a long prompt on one thread.
PATIENCE = 900.0


@dataclass(frozen=True)
class Subject:
    """A model, and how much of it there is time to measure."""

    model: Model
    new_tokens: int
    rounds: int
    long_rounds: int

    @property
    def short(self) -> Work:
        return Work(SHORT_PROMPT, self.new_tokens)

    @property
    def long(self) -> Work:
        return Work(LONG_PROMPT, self.new_tokens)

    @property
    def sessions(self) -> Work:
        return Work(32, self.new_tokens, sessions=8)


@dataclass(frozen=True)
class Floret:
    """Running nodes, and clients for them."""

    swarm: LocalSwarm
    model: Model
    threads: int

    def measure(self, work: Work) -> Json:
        """What `floret bench` prints."""
        done = self.swarm.run(
            "bench",
            self.model.folder,
            prompt_tokens=work.prompt_tokens,
            new_tokens=work.new_tokens,
            concurrency=work.sessions,
            rounds=1,
            threads=self.threads,
            json=True,
            patience=PATIENCE,
        )
        if done.returncode != 0:
            raise SwarmError(f"floret bench failed:\n{done.stderr}")
        result: Json = json.loads(done.stdout)
        if len(result["route"]) != len(self.swarm.nodes):
            raise SwarmError(f"the route left a node out: {result['route']}")
        return result

    def bench(self, work: Work) -> Rates:
        result = self.measure(work)
        return {"prefill": result["prefill_tokens_per_s"], "decode": result["tokens_per_s"]}

    def stream(self, prompt: list[int], new_tokens: int, lockstep: bool = False) -> Generation:
        return self.swarm.stream(
            self.model.folder,
            prompt_ids=",".join(map(str, prompt)),
            max_new_tokens=new_tokens,
            ignore_eos=True,
            no_speculation=True,
            threads=self.threads,
            lockstep=lockstep,
        )


@dataclass(frozen=True)
class Rig:
    weights: list[str]
    threads: int
    files: GgufFiles
    trials: Trials
    cache: Path

    @contextmanager
    def floret(
        self, model: Model, weights: str, nodes: int = 1, threads: int = 0, cold: bool = False
    ) -> Iterator[Floret]:
        """Nodes that share the blocks evenly. Unless `cold`, they reuse quantized weights."""
        threads = threads or self.threads
        home = {} if cold else {"FLORET_HOME": str(self.cache / "home")}
        with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder), home) as swarm:
            ranges = split_evenly(model.blocks, nodes)
            swarm.serve(model.folder, ranges, threads=threads, weights=weights)
            yield Floret(swarm, model, threads)

    def bandwidth(self) -> float:
        """Bytes a second."""
        probe = BUILD / "tests" / "probe_bandwidth"
        return float(subprocess.check_output([probe, str(self.threads)])) * 1e9
