"""The parts of the check, and how one is run against a deadline."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from local_swarm import ROOT
from process_group import ProcessGroup


class Part(NamedTuple):
    name: str
    about: str
    tests: Sequence[str]  # Under tests/e2e.
    shards: int = 1


SIDE_BY_SIDE = [
    Part(
        "parity",
        "outputs, gradients and logits of every checkpoint",
        ["cuda/test_device.py::test_a_checkpoint_matches_transformers"],
        shards=4,
    ),
    Part(
        "weights",
        "every family in f16, bf16, int8 and int4",
        ["cuda/test_device.py::test_a_weight_type_costs_only_its_rounding"],
        shards=4,
    ),
    Part(
        "adapters",
        "logits and gradients against peft, over three nodes",
        [
            "test_adapters.py::test_logits_match_peft[llama-all-linear]",
            "test_adapters.py::test_logits_match_peft[llama-deep-prompt]",
            "test_adapters.py::test_logits_match_peft[gpt2-some-layers]",
            "test_training_parity.py::test_the_loss_and_every_gradient_match[llama-lora]",
            "test_training_parity.py::test_the_loss_and_every_gradient_match[llama-deep-prompt]",
            "test_training_parity.py::test_lora_trains_over_quantized_weights",
        ],
    ),
    Part(
        "failover",
        "killed nodes, shared batches and reused prefixes",
        [
            "test_failover.py::test_several_nodes_replace_one_and_the_rest_keep_their_place",
            "test_failover.py::test_a_second_kill_during_the_replay",
            "test_exactness.py::test_clients_that_share_batches_get_what_each_gets_alone",
            "test_prefix_cache.py::test_a_hit_then_a_miss_downstream_and_then_a_kill[f32]",
        ],
    ),
    Part(
        "devices",
        "the default device, and two in one node (two GPUs, if there are)",
        [
            "cuda/test_device.py::test_a_node_takes_a_gpu_unasked_if_there_is_one",
            "cuda/test_device.py::test_several_devices_share_a_node",
        ],
    ),
]
# It fills the GPU, so it needs that to itself.
MEMORY = Part(
    "memory",
    "running out of it fails the task, and not the node",
    ["cuda/test_device.py::test_running_out_of_memory_fails_the_task_and_not_the_node"],
)


@dataclass
class Outcome:
    passed: int = 0
    problems: list[str] = field(default_factory=list)


def run_python(words: Sequence[str], log: Path, deadline: float, **environment: str) -> list[str]:
    """What went wrong, if anything did."""
    processes = ProcessGroup()
    try:
        with log.open("w") as output:
            streams = {"stdout": output, "stderr": subprocess.STDOUT}
            command = [sys.executable, "-u", *words]
            process = processes.spawn(command, cwd=ROOT, env=os.environ | environment, **streams)
        status = process.wait(max(deadline - time.monotonic(), 0))
        return [f"it ended with status {status}; see {log}"] if status else []
    except subprocess.TimeoutExpired:
        return [f"it ran out of time; see {log}, or give --minutes"]
    finally:
        processes.close()


def run_shard(part: Part, shard: int, logs: Path, work: Path, deadline: float) -> Outcome:
    name = f"{part.name}-{shard}"
    report = work / f"{name}.xml"
    words = ["-m", "pytest", "-p", "no:cacheprovider", "--tb=short", f"--junitxml={report}"]
    words += [f"--basetemp={work / name}", *(f"tests/e2e/{test}" for test in part.tests)]
    share = f"{shard}/{part.shards}"
    alone = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "OMP_NUM_THREADS": "1"}
    ending = run_python(words, logs / f"{name}.log", deadline, FLORET_SHARD=share, **alone)

    outcome = Outcome()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else []:
        faults = [each for each in case if each.tag in ("failure", "error", "skipped")]
        if faults:
            cause = " ".join(faults[0].get("message", "").split())[:160]
            outcome.problems.append(f"{case.get('name')}: {cause}")
        else:
            outcome.passed += 1
    outcome.problems += ending
    return outcome
