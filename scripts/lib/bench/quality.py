"""What quantized weights cost in quality, through a real node, against transformers in float32."""

import json
import subprocess
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np
import torch
from local_swarm import BUILD, LocalSwarm
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Chapters of Python's reference manual, which every Python carries.
CHAPTERS = ["execmodel", "objects", "import", "exceptions", "debugger", "async", "naming", "try"]


class Loss(NamedTuple):
    perplexity: float  # As a multiple of float32's.
    divergence: float  # Kullback-Leibler, from float32, in nats a token.


def round_as_q4_0(weights: torch.Tensor) -> torch.Tensor:
    """Each 32 weights get the float16 step that puts the largest of them at -8."""
    groups = weights.reshape(-1, 32)
    steps = groups.gather(1, groups.abs().argmax(1, keepdim=True)) / -8
    codes = (groups / steps).nan_to_num().round().clamp(-8, 7)
    return (codes * steps.half().float()).reshape(weights.shape)


class Exam:
    """The start of some chapters, and what the float32 model expects after each token."""

    def __init__(self, chapters: int, tokens: int) -> None:
        tokenizer = AutoTokenizer.from_pretrained(MODEL)
        texts = [" ".join(topics[name].split()) for name in CHAPTERS[:chapters]]
        self.windows: list[list[int]] = [
            tokenizer(text, max_length=tokens, truncation=True).input_ids for text in texts
        ]
        self.expected = self._run_transformers(rounded=False)

    def of_q4_0(self) -> Loss:
        """Every matrix rounded, and everything else in float32."""
        return self._mark(self._run_transformers(rounded=True))

    def of_floret(self, weights: str) -> Loss:
        with tempfile.TemporaryDirectory() as folder, LocalSwarm(Path(folder)) as swarm:
            swarm.start(MODEL, weights=weights).wait_ready()
            return self._mark([self._run_floret(swarm, ids) for ids in self.windows])

    def _run_transformers(self, rounded: bool) -> list[torch.Tensor]:
        model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        for parameter in model.requires_grad_(False).parameters():
            if rounded and parameter.dim() == 2:
                parameter.copy_(round_as_q4_0(parameter))
        return [model(torch.tensor([ids])).logits[0].log_softmax(-1) for ids in self.windows]

    @staticmethod
    def _run_floret(swarm: LocalSwarm, ids: list[int]) -> torch.Tensor:
        file = swarm.folder / "logits"
        job = json.dumps(
            {"model": MODEL, "join": swarm.peers(), "feeds": [ids], "logits": str(file)}
        )
        probe = BUILD / "tests" / "probe_remote"
        subprocess.check_output([probe, "logits", job], env=swarm.environment)
        return torch.from_numpy(np.fromfile(file, np.float32)).view(len(ids), -1).log_softmax(-1)

    def _mark(self, answers: list[torch.Tensor]) -> Loss:
        surprises, divergences = [], []
        for ids, expected, answer in zip(self.windows, self.expected, answers, strict=True):
            surprises.append((expected - answer)[range(len(ids) - 1), ids[1:]])
            divergences.append((expected.exp() * (expected - answer)).sum(-1))
        return Loss(torch.cat(surprises).mean().exp().item(), torch.cat(divergences).mean().item())


def report() -> None:
    exam = Exam(len(CHAPTERS), 512)
    print(f"\nSmolLM2-135M on {sum(map(len, exam.windows))} tokens, against float32")
    print(f"  {'':<32}{'perplexity':>12}{'divergence':>12}{'of Q4_0':>10}", flush=True)
    plain = exam.of_q4_0()

    def show(name: str, loss: Loss) -> None:
        share = loss.divergence / plain.divergence
        print(
            f"  {name:<32}{loss.perplexity:11.4f}x{loss.divergence:12.4f}{share:9.2f}x", flush=True
        )

    show("plain Q4_0 rounding", plain)
    show("int4", exam.of_floret("int4"))
    show("int8", exam.of_floret("int8"))
