"""LoRA through two nodes beside peft on the same cores, and what training costs another client."""

import json
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import peft
import torch
from local_swarm import Json, SwarmError, wait_for
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

from bench.figures import Target, Work, alternate, heading, judge
from bench.models import Model, fresh_prompt
from bench.rig import PATIENCE, Floret, Rig
from bench.waits import GAP_OVER_USUAL

RANK = 8
TIMED_STEPS = 2
SPEED_OVER_PEFT = Target(0.9)
CHAT = Work(32, 96)


@dataclass(frozen=True)
class Batch:
    """What both sides train on at every step: texts that are cut to the same length."""

    texts: list[str]
    ids: list[list[int]]

    @property
    def tokens(self) -> int:
        return sum(map(len, self.ids))


def random_batch(model: Model, rows: int, length: int) -> Batch:
    tokenizer = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    texts = [tokenizer.decode(fresh_prompt(2 * length)) for _ in range(rows)]
    return Batch(texts, [tokenizer.encode(text).ids[:length] for text in texts])


class LocalPeft:
    def __init__(self, model: Model, batch: Batch) -> None:
        base = AutoModelForCausalLM.from_pretrained(model.folder, dtype=torch.float32)
        base.gradient_checkpointing_enable({"use_reentrant": False})
        config = peft.LoraConfig(task_type="CAUSAL_LM", r=RANK, target_modules="all-linear")
        self._model: Any = peft.get_peft_model(base, config).train()
        self._optimizer = torch.optim.AdamW(
            [weight for weight in self._model.parameters() if weight.requires_grad], lr=1e-4
        )
        self._ids = torch.tensor(batch.ids)
        rows = len(batch.ids)
        self._time_step(rows)
        self.micro_batch = min({rows, max(1, rows // 2), max(1, rows // 4), 1}, key=self._time_step)

    def _time_step(self, micro_batch: int) -> float:
        start = time.perf_counter()
        self._optimizer.zero_grad()
        for ids in self._ids.split(micro_batch):
            loss = self._model(input_ids=ids, labels=ids, use_cache=False).loss
            (loss * len(ids) / len(self._ids)).backward()
        torch.nn.utils.clip_grad_norm_(self._model.parameters(), 1.0)
        self._optimizer.step()
        return time.perf_counter() - start

    def step_seconds(self) -> list[float]:
        return [self._time_step(self.micro_batch) for _ in range(TIMED_STEPS)]


def steps_in(folder: Path) -> list[Json]:
    file = folder / "out" / "metrics.jsonl"
    whole_lines = file.read_text().split("\n")[:-1] if file.exists() else []
    return [json.loads(line) for line in whole_lines]


def train(floret: Floret, batch: Batch, folder: Path) -> list[float]:
    """The seconds of each step after the first."""
    data = folder / "data.jsonl"
    data.write_text("".join(json.dumps({"text": text}) + "\n" for text in batch.texts))
    done = floret.swarm.run(
        "train",
        floret.model.folder,
        data=data,
        out=folder / "out",
        method="lora",
        lora_rank=RANK,
        steps=1 + TIMED_STEPS,
        batch_size=len(batch.ids),
        max_length=len(batch.ids[0]),
        held_out=0,
        threads=floret.threads,
        patience=PATIENCE,
    )
    if done.returncode != 0:
        raise SwarmError(f"floret train failed:\n{done.stderr}")
    steps = steps_in(folder)
    if any(step["tokens"] != batch.tokens for step in steps):
        raise SwarmError(f"a step did not have peft's {batch.tokens} tokens: {steps}")
    return [step["seconds"] for step in steps[1:]]


def step_seconds(floret: Floret, batch: Batch) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        return train(floret, batch, Path(folder))


def chats_beside_training(floret: Floret, batch: Batch) -> list[Json]:
    """One after another, from the end of the first step to that of the last."""
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(1) as pool:
        folder = Path(name)
        training = pool.submit(train, floret, batch, folder)
        wait_for("a step of training", lambda: training.done() or steps_in(folder), PATIENCE)
        chats = [floret.measure(CHAT)]
        while not training.done() and len(steps_in(folder)) <= TIMED_STEPS:
            chats.append(floret.measure(CHAT))
        training.result()
    return chats


def report_speed(floret: Floret, batch: Batch, rounds: int) -> None:
    peer = LocalPeft(floret.model, batch)
    runs = alternate(
        {"floret": lambda: step_seconds(floret, batch), "peft": peer.step_seconds}, rounds
    )
    ours, theirs = (
        batch.tokens / median(step for run in runs[name] for step in run)
        for name in ("floret", "peft")
    )
    detail = (
        f"{ours:.0f} tokens/s against {theirs:.0f}, "
        f"peft's best with micro-batches of {peer.micro_batch}"
    )
    judge("f32, against peft", ours / theirs, SPEED_OVER_PEFT, detail)


def report_gap(floret: Floret, batch: Batch, rounds: int) -> None:
    runs = alternate(
        {
            "alone": lambda: [floret.measure(CHAT)],
            "beside": lambda: chats_beside_training(floret, batch),
        },
        rounds,
    )
    usual, typical = (
        median(chat["gap_median_s"] for run in runs[name] for chat in run)
        for name in ("alone", "beside")
    )
    worst = median(max(chat["gap_worst_s"] for chat in run) for run in runs["beside"])
    for work, gap in (("another's median gap", typical), ("another's longest gap", worst)):
        detail = f"{1000 * gap:.1f} ms against {1000 * usual:.1f} alone"
        judge(work, gap / usual, GAP_OVER_USUAL, detail)


def report(rig: Rig, model: Model, rounds: int, rows: int = 8, length: int = 256) -> None:
    heading(
        f"{model.name}: LoRA of rank {RANK} through two nodes, "
        f"{rows} rows of {length} tokens a step, medians of {rounds}"
    )
    torch.set_num_threads(rig.threads)
    batch = random_batch(model, rows, length)
    with rig.floret(model, "f32", nodes=2) as floret:
        report_speed(floret, batch, rounds)
        report_gap(floret, batch, rounds)
