"""Between PyTorch and the native client, which takes and gives arrays."""

from typing import Any

import torch
from numpy.typing import NDArray

from floret.errors import MistakeError


def to_array(tensor: torch.Tensor) -> NDArray[Any]:
    """Floats become float32, and whole numbers int64."""
    dtype = torch.float32 if tensor.is_floating_point() else torch.int64
    dtype = torch.bool if tensor.dtype == torch.bool else dtype
    return tensor.detach().to("cpu", dtype).contiguous().numpy()


def to_tensor(array: NDArray[Any]) -> torch.Tensor:
    tensor = torch.from_numpy(array)
    return tensor.view(torch.bfloat16) if tensor.dtype == torch.int16 else tensor


def take_pass(context: Any) -> Any:
    """The forward pass that a backward one needs, which is then let go as saved tensors are."""
    if context.done is None:
        raise MistakeError("a second backward pass through the same graph needs retain_graph=True")
    done = context.done
    if not getattr(torch._C._autograd, "_get_current_graph_task_keep_graph", lambda: True)():
        context.done = None
    return done


def real_tokens(hidden: torch.Tensor, mask: torch.Tensor | None, width: int) -> torch.Tensor:
    """Which of [rows, tokens] are not padding. Only those travel."""
    if hidden.dim() != 3 or hidden.size(2) != width or not hidden.is_floating_point():
        shape = list(hidden.shape)
        raise MistakeError(f"expected floats [rows, tokens, {width}], not {hidden.dtype} {shape}")
    if mask is None:
        return torch.ones(hidden.shape[:2], dtype=torch.bool, device=hidden.device)
    if mask.shape != hidden.shape[:2]:
        raise MistakeError(
            f"attention_mask is {list(mask.shape)}, but the tokens are {list(hidden.shape[:2])}"
        )
    return mask.to(hidden.device, torch.bool)


def pad(tokens: torch.Tensor, is_real: torch.Tensor, like: torch.Tensor) -> torch.Tensor:
    """Undoes `like[is_real]`, with zeros for the padding."""
    return torch.zeros_like(like).index_put((is_real,), tokens.to(like))
