"""What adapts remote blocks, as parameters that live here and are sent along."""

import math
from collections.abc import Sequence

import torch
from torch import nn

from floret import _native
from floret._arrays import to_array, to_tensor
from floret.errors import MistakeError


class LowRank(nn.Module):
    """One layer's LoRA, under PEFT's names."""

    def __init__(self, layer: str, down: torch.Tensor, up: torch.Tensor, scale: float) -> None:
        super().__init__()
        self.layer, self.scale = layer, scale
        self.lora_A, self.lora_B = nn.Parameter(down), nn.Parameter(up)

    def extra_repr(self) -> str:
        return f"{self.layer}, rank={len(self.lora_A)}"

    def describe(self) -> _native.LowRank:
        rank, inputs = self.lora_A.shape
        return _native.LowRank(self.layer, inputs, len(self.lora_B), rank, self.scale)


class BlockTuning(nn.Module):
    """A block's LoRA, and the deep prompt that is added to its input."""

    def __init__(self, lora: Sequence[LowRank] = (), prompt: torch.Tensor | None = None) -> None:
        super().__init__()
        self.lora = nn.ModuleList(lora)
        self.prompt = None if prompt is None else nn.Parameter(prompt)

    @classmethod
    def of_part(cls, part: _native.Part) -> "BlockTuning":
        lora = [
            LowRank(
                low.layer, to_tensor(part.down(i)).clone(), to_tensor(part.up(i)).clone(), low.scale
            )
            for i, low in enumerate(part.low_ranks)
        ]
        prompt = part.prompt()
        return cls(lora, None if prompt is None else to_tensor(prompt).clone())

    def flatten(self, prompt: torch.Tensor | None = None) -> tuple[_native.Part, torch.Tensor]:
        """The part for the nodes, and its values as autograd knows them. `prompt` is one more."""
        if prompt is not None and self.prompt is not None:
            raise MistakeError("these blocks have deep prompts of their own, so take no prompts=")
        prompt = self.prompt if prompt is None else prompt
        pieces = [] if prompt is None else [prompt]
        pieces += [matrix for low in self.lora for matrix in (low.lora_A, low.lora_B)]
        if not pieces:
            return _native.Part(), torch.empty(0)
        values = torch.cat([piece.flatten().to("cpu", torch.float32) for piece in pieces])
        length, width = (0, 0) if prompt is None else prompt.shape
        low_ranks = [low.describe() for low in self.lora]
        return _native.Part(length, width, low_ranks, to_array(values)), values


def fresh_lora(
    layers: Sequence[Sequence[_native.Layer]],
    rank: int,
    alpha: float,
    targets: Sequence[str] | None,
) -> list[BlockTuning]:
    """It starts as in PEFT, and so changes nothing yet."""
    if rank < 1:
        raise MistakeError(f"lora_rank must be 1 or more, not {rank}")

    def is_named(layer: _native.Layer, target: str) -> bool:
        return f".{layer.name}".endswith(f".{target}")

    def fresh(layer: _native.Layer) -> LowRank:
        down = nn.init.kaiming_uniform_(torch.empty(rank, layer.inputs), a=math.sqrt(5))
        return LowRank(layer.name, down, torch.zeros(layer.outputs, rank), alpha / rank)

    def is_wanted(layer: _native.Layer) -> bool:
        return not targets or any(is_named(layer, target) for target in targets)

    for target in targets or []:
        if not any(is_named(layer, target) for block in layers for layer in block):
            known = ", ".join(layer.name.rpartition(".")[2] for layer in layers[0])
            raise MistakeError(f"lora_targets: no block has a layer '{target}'; they have {known}")
    return [BlockTuning([fresh(layer) for layer in block if is_wanted(layer)]) for block in layers]
