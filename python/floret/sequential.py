"""A range of a model's blocks, computed by whichever nodes serve them."""

import secrets
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Self

import torch
from torch import nn
from torch.autograd.function import once_differentiable

from floret import _native
from floret._arrays import pad, real_tokens, take_pass, to_array, to_tensor
from floret._source import Source
from floret._tuning import BlockTuning
from floret.errors import MistakeError
from floret.session import InferenceSession, active_session
from floret.swarm import DHT, connect, now_or_later, swarm_of


@dataclass(frozen=True)
class Served:
    """Which model, in which swarm."""

    dht: DHT
    card: _native.Card
    preloaded: _native.Adapter | None = None
    # Versions of an adapter with one lineage replace each other on the nodes.
    lineage: int = field(default_factory=lambda: secrets.randbits(64))

    def __deepcopy__(self, _: object) -> "Served":
        return Served(self.dht, self.card, self.preloaded)


class _RemotePass(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, done: _native.Pass, first: int, tokens: torch.Tensor, *values: torch.Tensor
    ) -> torch.Tensor:
        context.done, context.blocks = done, range(first, first + len(values))
        context.place = tokens.device, tokens.dtype
        return to_tensor(done.output()).to(tokens)

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        of_tokens, of_values = take_pass(context).backward(to_array(gradient))
        by_block = {block: to_tensor(values) for block, values in of_values if values.size}
        of_blocks = (by_block.get(block) for block in context.blocks)
        return None, None, to_tensor(of_tokens).to(*context.place), *of_blocks


class RemoteSequential(nn.Module):
    """Maps hidden states [rows, tokens, hidden] under autograd. Index or slice it as a list."""

    def __init__(self, served: Served, first: int, tuning: Sequence[BlockTuning]) -> None:
        """Not for users: see `from_pretrained`, `get_remote_module`, and a model's `h`."""
        super().__init__()
        self._served = served
        self._blocks = range(first, first + len(tuning))
        self.tuning = nn.ModuleList(tuning)

    @classmethod
    def from_pretrained(
        cls,
        model: str | PathLike[str],
        *,
        revision: str | None = None,
        dht: DHT | None = None,
        **options: Any,
    ) -> Self:
        """All of a model's blocks. `options` are those of DHT."""
        dht = _connect_only(dht, options)
        card = Source(model, dht, revision).card
        return cls(Served(dht, card), 0, [BlockTuning() for _ in range(card.num_blocks)])

    @property
    def block_uids(self) -> list[str]:
        return [f"{self._served.card.digest}.{block}" for block in self._blocks]

    @property
    def active_session(self) -> InferenceSession | None:
        return active_session(self)

    def __len__(self) -> int:
        return len(self._blocks)

    def __iter__(self) -> Iterator["RemoteSequential"]:
        return (self[index] for index in range(len(self)))

    def __getitem__(self, index: int | slice) -> "RemoteSequential":
        chosen = self._blocks[index]
        blocks = range(chosen, chosen + 1) if isinstance(chosen, int) else chosen
        if not blocks or blocks.step != 1:
            raise MistakeError("a slice needs one or more consecutive blocks")
        tuning = [self.tuning[block - self._blocks.start] for block in blocks]
        return RemoteSequential(self._served, blocks.start, tuning)

    def __repr__(self) -> str:
        return f"RemoteSequential({self.block_uids[0]} to {self._blocks[-1]})"

    def inference_session(self, max_length: int = 1) -> InferenceSession:
        """The nodes promise each row `max_length` positions. It may grow while they have room."""
        card = self._served.card
        if not isinstance(max_length, int) or not 1 <= max_length <= card.context_length:
            raise MistakeError(
                f"max_length must be from 1 to the context of {card.context_length}, "
                f"not {max_length}"
            )

        def ranges(prompts: torch.Tensor | None, each_block: bool) -> list[_native.Blocks]:
            adapter, _ = self._adapter(self._shared_prompts(prompts))
            cuts = [range(b, b + 1) for b in self._blocks] if each_block else [self._blocks]
            return [self._remote(blocks, adapter) for blocks in cuts]

        return InferenceSession(self, ranges, card, max_length)

    def forward(
        self,
        inputs: torch.Tensor,
        prompts: torch.Tensor | None = None,
        *,
        attention_mask: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """`prompts`, [blocks, rows or 1, length, hidden], are added to each block's first inputs.

        Padding is left out, so a row's positions count its real tokens. Its outputs are zero.
        """
        if session := self.active_session:
            return session.step(inputs, prompts, attention_mask=attention_mask)
        is_real = real_tokens(inputs, attention_mask, self._served.card.hidden_size)
        if prompts is not None and _differ_by_row(prompts, len(inputs)):
            rows = zip(inputs.split(1), prompts.split(1, dim=1), is_real.split(1), strict=True)
            return torch.cat([self(x, prompt, attention_mask=mask) for x, prompt, mask in rows])

        tokens = inputs[is_real]
        lengths = [length for length in is_real.sum(1).tolist() if length > 0]
        if not lengths:
            return pad(tokens, is_real, inputs)
        adapter, values = self._adapter(self._shared_prompts(prompts))
        keep = torch.is_grad_enabled() and any(each.requires_grad for each in (tokens, *values))
        done = self._remote(self._blocks, adapter).forward(lengths, to_array(tokens), keep)
        return pad(_RemotePass.apply(done, self._blocks.start, tokens, *values), is_real, inputs)

    def _remote(self, blocks: range, adapter: _native.Adapter) -> _native.Blocks:
        swarm = swarm_of(self._served.dht)
        return _native.Blocks(swarm, self._served.card, blocks.start, blocks.stop, adapter)

    def _shared_prompts(self, prompts: torch.Tensor | None) -> list[torch.Tensor | None]:
        if prompts is None:
            return [None] * len(self)
        wanted = (len(self), self._served.card.hidden_size)
        is_shared = prompts.dim() == 4 and (prompts.size(1) == 1 or prompts.stride(1) == 0)
        if not is_shared or (len(prompts), prompts.size(3)) != wanted:
            raise MistakeError(
                f"prompts must be [{wanted[0]}, 1, length, {wanted[1]}], or outside a session have "
                f"one for each row, not {list(prompts.shape)}"
            )
        return list(prompts[:, 0])

    def _adapter(
        self, prompts: Sequence[torch.Tensor | None]
    ) -> tuple[_native.Adapter, list[torch.Tensor]]:
        flat = [tuning.flatten(prompt) for tuning, prompt in zip(self.tuning, prompts, strict=True)]
        values = [each for _, each in flat]
        if self._served.preloaded is None:
            parts = [_native.Part()] * self._blocks.start + [part for part, _ in flat]
            return _native.Adapter(parts, self._served.lineage), values
        if any(each.numel() for each in values):
            raise MistakeError("an adapter that the nodes preload cannot be joined with another")
        return self._served.preloaded, values


def _differ_by_row(prompts: torch.Tensor, rows: int) -> bool:
    return prompts.dim() == 4 and prompts.size(1) == rows > 1 and prompts.stride(1) != 0


def _connect_only(dht: DHT | None, options: dict[str, Any]) -> DHT:
    dht = connect(dht, options)
    if options:
        raise TypeError(f"unexpected arguments: {', '.join(options)}")
    return dht


Found = RemoteSequential | list[RemoteSequential | None] | None


def get_remote_module(
    uids: str | Sequence[str],
    *,
    return_future: bool = False,
    dht: DHT | None = None,
    **options: Any,
) -> Found | Future[Found]:
    """The block of each uid, "DIGEST.INDEX", or None if no node serves it.

    One uid gives one result, and several give a list. `options` are those of DHT.
    """

    def find() -> Found:
        own = _connect_only(dht, options)
        names = [uids] if isinstance(uids, str) else list(uids)
        blocks = [
            RemoteSequential(Served(own, found[0]), found[1], [BlockTuning()]) if found else None
            for found in _native.find_blocks(swarm_of(own), names)
        ]
        return blocks[0] if isinstance(uids, str) else blocks

    return now_or_later(find, return_future)
