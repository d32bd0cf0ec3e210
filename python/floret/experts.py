"""The swarm's experts as modules. A backward pass trains those that it reaches, on their nodes."""

import math
import os
from collections.abc import Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

import torch
from torch import nn
from torch.autograd.function import once_differentiable

from floret import _native
from floret._arrays import take_pass, to_array, to_tensor
from floret.errors import MistakeError
from floret.swarm import DHT, check_not_forked, experts_of, now_or_later, seconds

# Below any real score, and yet finite, so that a search may still fall back on it.
DROPOUT_PENALTY = 1e4

Outputs: TypeAlias = torch.Tensor | tuple[torch.Tensor, ...]


class _JoinGraph(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, remote: Any, done: Any, _anchor: torch.Tensor, *inputs: torch.Tensor
    ) -> tuple[torch.Tensor, ...]:
        context.remote, context.done = remote, done
        context.save_for_backward(*inputs)
        return tuple(to_tensor(output).to(inputs[0].device) for output in done.outputs())

    @staticmethod
    @once_differentiable
    def backward(context: Any, *gradients: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        done = take_pass(context)
        # This raises before anything is trained if an input has changed.
        inputs = context.saved_tensors
        of_floats = iter(context.remote.backward(done, [to_array(g) for g in gradients]))
        of_inputs = (
            to_tensor(next(of_floats)).to(x) if x.is_floating_point() else None for x in inputs
        )
        return None, None, None, *of_inputs


def _join_graph(remote: object, done: object, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    # It stands for the experts' weights, which must learn even if no input needs a gradient.
    anchor = torch.empty(0, requires_grad=True)
    return list(_JoinGraph.apply(remote, done, anchor, *inputs))


def _one_or_all(outputs: Sequence[torch.Tensor]) -> Outputs:
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


class RemoteExpert(nn.Module):
    """One expert, such as "ffn.3.17". It has no parameters here. Making it waits for its node."""

    def __init__(self, uid: str, dht: DHT) -> None:
        super().__init__()
        self.uid = uid
        self._process = os.getpid()
        self._expert = experts_of(dht).expert(uid)

    def extra_repr(self) -> str:
        return self.uid

    def forward(self, *inputs: torch.Tensor) -> Outputs:
        check_not_forked(self._process)
        done = self._expert.forward([to_array(x) for x in inputs])
        return _one_or_all(_join_graph(self._expert, done, inputs))


def get_experts(
    dht: DHT, uids: Sequence[str], *, return_future: bool = False
) -> list[RemoteExpert | None] | Future[list[RemoteExpert | None]]:
    """The expert of each uid, or None if no node serves it."""

    def find() -> list[RemoteExpert | None]:
        served = zip(uids, experts_of(dht).serves(list(uids)), strict=True)
        return [RemoteExpert(uid, dht) if is_served else None for uid, is_served in served]

    return now_or_later(find, return_future)


class RemoteMixtureOfExperts(nn.Module):
    """A linear gate, `proj`, scores each coordinate of a grid of experts.

    Each sample goes to its `k_best`, and their outputs are weighted by the softmax of the scores of
    those that answered. The gate sees the first input, averaged over its middle dimensions.
    """

    def __init__(
        self,
        *,
        in_features: int,
        grid_size: Sequence[int],
        dht: DHT,
        uid_prefix: str,
        k_best: int,
        k_min: int = 1,
        backward_k_min: int = 1,
        forward_timeout: float | None = None,
        backward_timeout: float | None = None,
        timeout_after_k_min: float | None = None,
    ) -> None:
        super().__init__()
        self.grid_size = list(grid_size)
        self._process = os.getpid()
        self._mixture = _native.Mixture(
            experts_of(dht),
            uid_prefix.removesuffix("."),
            self.grid_size,
            k_best,
            k_min,
            backward_k_min,
            _limit("forward_timeout", forward_timeout),
            _limit("backward_timeout", backward_timeout),
            _limit("timeout_after_k_min", timeout_after_k_min),
        )
        self.proj = nn.Linear(in_features, sum(self.grid_size))

    def forward(self, *inputs: torch.Tensor) -> Outputs:
        scores = self.proj(self._features(inputs)).split(self.grid_size, dim=1)
        outputs, experts = self._consult(scores, inputs)
        logits = _pick(scores, experts).sum(2)
        # Not -infinity, which would give NaN for a sample that has no expert.
        logits = logits.masked_fill(experts[..., 0] < 0, torch.finfo(logits.dtype).min)
        return _one_or_all(_weigh(outputs, logits.softmax(1)))

    def _features(self, inputs: Sequence[torch.Tensor]) -> torch.Tensor:
        width = self.proj.in_features
        shape = list(inputs[0].shape) if inputs else []
        if len(shape) < 2 or shape[-1] != width or 0 in shape:
            raise MistakeError(
                f"a mixture's first input must be [samples, ..., {width}], not {shape}"
            )
        return inputs[0].reshape(shape[0], -1, width).mean(1)

    def _consult(
        self, scores: Sequence[torch.Tensor], inputs: Sequence[torch.Tensor]
    ) -> tuple[list[torch.Tensor], torch.Tensor]:
        """Outputs [samples, k_best, ...], and the coordinates of those that answered, or -1."""
        check_not_forked(self._process)
        done = self._mixture.forward([to_array(s) for s in scores], [to_array(x) for x in inputs])
        experts = to_tensor(done.experts()).to(inputs[0].device)
        return _join_graph(self._mixture, done, inputs), experts


class RemoteSwitchMixtureOfExperts(RemoteMixtureOfExperts):
    """The Switch Transformer's mixture. It returns the input plus the output, and a balancing loss.

    An expert's weight is the product of its coordinates' probabilities. In training, the gate's
    input is jittered, and a batch keeps each coordinate with the chance `grid_dropout`.
    """

    def __init__(
        self,
        *,
        k_best: int = 1,
        k_min: int = 0,
        backward_k_min: int = 0,
        jitter_eps: float = 0.01,
        utilization_alpha: float = 0.9,
        grid_dropout: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(k_best=k_best, k_min=k_min, backward_k_min=backward_k_min, **options)
        if not all(0 <= share <= 1 for share in (jitter_eps, utilization_alpha, grid_dropout)):
            raise MistakeError("jitter_eps, utilization_alpha and grid_dropout are from 0 to 1")
        self.jitter_eps, self.utilization_alpha = jitter_eps, utilization_alpha
        self.grid_dropout = grid_dropout
        even = [torch.full((size,), 1 / size) for size in self.grid_size]
        self.register_buffer("grid_utilization", torch.cat(even))

    def forward(self, *inputs: torch.Tensor) -> tuple[Outputs, torch.Tensor]:
        features = self._features(inputs)
        if self.training:
            noise = torch.empty_like(features).uniform_(-self.jitter_eps, self.jitter_eps)
            features = features * (1 + noise)
        scores = self.proj(features)
        probabilities = [each.softmax(1) for each in scores.split(self.grid_size, dim=1)]
        if self.training:
            scores = scores - DROPOUT_PENALTY * (torch.rand_like(scores[0]) >= self.grid_dropout)

        outputs, experts = self._consult(scores.split(self.grid_size, dim=1), inputs)
        first, *others = _weigh(outputs, _pick(probabilities, experts).prod(2))
        if first.shape != inputs[0].shape:
            raise MistakeError(
                f"a Switch layer adds its input {list(inputs[0].shape)} to its experts' output, "
                f"which is {list(first.shape)}"
            )
        if self.training:
            self._note_utilization(experts[experts[..., 0] >= 0])
        shares = zip(probabilities, self.grid_utilization.split(self.grid_size), strict=True)
        loss = sum(chances.mean(0).dot(used * len(used)) for chances, used in shares)
        return _one_or_all([first + inputs[0], *others]), loss

    def _note_utilization(self, answers: torch.Tensor) -> None:
        if len(answers):
            counts = [answers[:, d].bincount(minlength=n) for d, n in enumerate(self.grid_size)]
            shares = (torch.cat(counts) / len(answers)).to(self.grid_utilization)
            self.grid_utilization.lerp_(shares, 1 - self.utilization_alpha)


def _limit(name: str, value: float | None) -> float | None:
    return None if value is None or value == math.inf else seconds(name, value)


def _pick(values: Sequence[torch.Tensor], experts: torch.Tensor) -> torch.Tensor:
    """[samples, k_best, dimensions]: the value of each expert's coordinates."""
    picked = [each.gather(1, experts[..., d].clamp_min(0)) for d, each in enumerate(values)]
    return torch.stack(picked, dim=2)


def _weigh(outputs: Sequence[torch.Tensor], weights: torch.Tensor) -> list[torch.Tensor]:
    return [torch.einsum("sk,sk...->s...", weights, output.to(weights)) for output in outputs]
