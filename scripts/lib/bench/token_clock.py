"""Times transformers' `generate` on a distributed model. Petals' environment imports this too."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from statistics import median
from typing import Any, NamedTuple
from unittest.mock import patch

import torch


class Timing(NamedTuple):
    """Seconds for the median token after the first, with and without the model's two ends."""

    whole: float
    without_ends: float
    tokens: list[int]


class Clock:
    """A logits processor that times each token, and the calls that it is told to leave out."""

    def __init__(self, now: Callable[[], float] = time.perf_counter) -> None:
        self._now = now
        self._left_out = 0.0
        self._readings: list[tuple[float, float]] = []

    @contextmanager
    def leaving_out(self, module: Any) -> Iterator[None]:
        forward = module.forward

        def timed(*arguments: object) -> Any:
            start = self._now()
            result = forward(*arguments)
            self._left_out += self._now() - start
            return result

        with patch.object(module, "forward", timed):
            yield

    def __call__(self, _: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        now = self._now()
        self._readings.append((now, now - self._left_out))
        return scores

    def medians(self) -> tuple[float, float]:
        """Of a whole token, and of what is not left out."""
        whole, rest = (
            median(later - earlier for earlier, later in pairwise(readings))
            for readings in zip(*self._readings, strict=True)
        )
        return whole, rest


def time_generate(model: Any, prompt: list[int], new_tokens: int) -> Timing:
    clock = Clock()
    with ExitStack() as stack:
        for module in model.transformer.word_embeddings, model.transformer.ln_f, model.lm_head:
            stack.enter_context(clock.leaving_out(module))
        ids = torch.tensor([prompt])
        text = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            max_new_tokens=new_tokens,
            do_sample=False,
            eos_token_id=None,
            logits_processor=[clock],
        )
    return Timing(*clock.medians(), text[0, len(prompt) :].tolist())
