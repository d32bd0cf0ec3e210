"""Rows whose keys and values stay cached on the nodes from one call to the next."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

import torch

from floret import _native
from floret._arrays import pad, real_tokens, to_array, to_tensor
from floret.errors import MistakeError
from floret.swarm import check_not_forked

# From some prompts, and whether each block is to stand alone, the ranges that a step goes through.
Ranges = Callable[[torch.Tensor | None, bool], list[_native.Blocks]]

_entered: ContextVar[tuple["InferenceSession", ...]] = ContextVar("sessions", default=())


def active_session(owner: object) -> "InferenceSession | None":
    return next((each for each in reversed(_entered.get()) if each._owner is owner), None)


@contextmanager
def outside_sessions() -> Iterator[None]:
    token = _entered.set(())
    try:
        yield
    finally:
        _entered.reset(token)


class InferenceSession:
    """Made by `inference_session()`. Inside its `with` block, that module's calls go through it.

    It reaches the nodes at its first step, and keeps the adapter as it was then. No gradient passes
    through it. A step that raises has added no token. It is for one thread at a time.
    """

    def __init__(self, owner: object, ranges: Ranges, card: _native.Card, reserve: int) -> None:
        self.output_ids: torch.Tensor | None = None  # What `generate` has made so far.
        self._output_mask = torch.ones(0, 0, dtype=torch.int64)
        self._generated = 0  # How many of the positions `generate` knows the tokens of.
        self._lead = 0  # How many of them a tuned prompt takes.
        self._process = os.getpid()
        self._owner, self._ranges, self._card, self._reserve = owner, ranges, card, reserve
        self._legs: list[_native.Session] = []
        self._is_real = torch.ones(0, 0, dtype=torch.bool)  # [rows, position]
        self._sources: list[torch.Tensor | None] = []  # A reorder that each leg has yet to hear of.
        self._has_prompts = False
        self._is_closed = False

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
        # Not by a token, since a generator may be resumed in another context.
        _entered.set(tuple(each for each in _entered.get() if each is not self))

    def close(self) -> None:
        self._is_closed = True
        self._legs = []

    @property
    def position(self) -> int:
        """Each row's tokens, with padding and a tuned prompt. Set it lower to rewind."""
        return self._is_real.size(1)

    @position.setter
    def position(self, position: int) -> None:
        if not 0 <= position <= self.position:
            raise MistakeError(f"cannot rewind to {position}: the session holds {self.position}")
        if 0 < position < self._lead:
            raise MistakeError(f"cannot rewind into the tuned prompt, which ends at {self._lead}")
        if self.output_ids is not None and (position < self._generated or position == 0):
            kept = max(position - self._lead, 0)
            self.output_ids = self.output_ids[:, :kept] if kept else None
            self._output_mask = self._output_mask[:, :kept]
        self._keep(position)

    def _keep(self, positions: int) -> None:
        """Rewinds the nodes, but not the text."""
        self._is_real = self._is_real[:, :positions]
        self._generated = min(self._generated, positions)

    @property
    def route(self) -> list[tuple[str, range]]:
        """Each node's address, and the blocks that it computes."""
        return [(node, range(*blocks)) for leg in self._legs for node, blocks in leg.route()]

    @property
    def recoveries(self) -> int:
        """How often blocks had to be moved to other nodes."""
        return sum(leg.recoveries() for leg in self._legs)

    def step(
        self,
        inputs: torch.Tensor,
        prompts: torch.Tensor | None = None,
        hypo_ids: torch.Tensor | None = None,
        *,
        attention_mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Takes new tokens, [rows, tokens, hidden], through the blocks.

        Deep `prompts` go with the first step. Row i first becomes a copy of row `hypo_ids[i]`, and
        stays one if the step then raises.
        """
        if hypo_ids is not None:
            self._reorder(hypo_ids)
        return self._advance(inputs, attention_mask, prompts, each_block=False)[-1]

    def _reorder(self, sources: torch.Tensor) -> None:
        if self.position == 0:
            return
        rows = len(self._is_real)
        sources = sources.cpu()
        if sources.shape != (rows,) or sources.min() < 0 or sources.max() >= rows:
            raise MistakeError(f"a reorder needs {rows} row numbers, not {sources.tolist()}")
        self._is_real = self._is_real[sources]
        self._sources = [sources if old is None else old[sources] for old in self._sources]

    def _held(self, rows: int) -> torch.Tensor:
        """How many real tokens each row holds."""
        if self.position == 0:
            return torch.zeros(rows, dtype=torch.int64)
        if rows != len(self._is_real):
            raise MistakeError(f"the session has {len(self._is_real)} rows, not {rows}")
        return self._is_real.sum(1)

    def _advance(
        self,
        hidden: torch.Tensor,
        mask: torch.Tensor | None,
        prompts: torch.Tensor | None,
        each_block: bool,
    ) -> list[torch.Tensor]:
        """The output of each block, or only that of the last."""
        if self._is_closed:
            raise MistakeError("this inference session is closed")
        check_not_forked(self._process)
        is_real = real_tokens(hidden, mask, self._card.hidden_size)
        held = self._held(len(hidden)).tolist()
        counts = is_real.sum(1).tolist()
        if self.position == 0:
            self._open(self._ranges(prompts, each_block), len(hidden), max(counts, default=1))
            self._has_prompts = prompts is not None
        elif prompts is not None and not self._has_prompts:
            raise MistakeError("deep prompts must come with a session's first step")
        elif each_block and len(self._legs) != len(self._ranges(None, True)):
            raise MistakeError("ask for hidden states from a session's first step on")

        # Masked indexing is dear for one token, since each step leaves the caches cold.
        is_padded = sum(counts) < is_real.numel()
        outputs = [to_array(hidden[is_real] if is_padded else hidden).reshape(-1, hidden.size(2))]
        for index, leg in enumerate(self._legs):
            sources, self._sources[index] = self._sources[index], None
            order = [] if sources is None else sources.tolist()
            outputs.append(leg.step(order, held, counts, outputs[-1]))
        self._is_real = torch.cat([self._is_real, is_real.cpu()], dim=1)
        wanted = outputs[1 if each_block else -1 :]
        if is_padded:
            return [pad(to_tensor(each), is_real, hidden) for each in wanted]
        return [to_tensor(each.reshape(hidden.shape).copy()).to(hidden) for each in wanted]

    def _open(self, ranges: list[_native.Blocks], rows: int, tokens: int) -> None:
        self._legs = []  # First, to make room.
        reserve = min(max(self._reserve, tokens, 1), self._card.context_length)
        self._legs = [blocks.open_session(rows, reserve) for blocks in ranges]
        self._is_real = torch.ones(rows, 0, dtype=torch.bool)
        self._sources = [None] * len(ranges)
