"""How a local swarm's nodes compute, and so how closely two of its answers must agree.

FLORET_NODES is `tuned` (the default), `libtorch` for those kernels on the CPU, or `cuda` for a GPU.
"""

import os
import sys
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

# The CPU is named, because a node takes a GPU if it finds one.
FLAGS = {
    "tuned": {"device": "cpu"},
    "libtorch": {"device": "cpu", "kernels": "libtorch"},
    "cuda": {"device": "cuda:0"},
}
NODES = os.environ.get("FLORET_NODES") or "tuned"
if NODES not in FLAGS:
    sys.exit(f"error: FLORET_NODES is '{NODES}', which is not one of {', '.join(FLAGS)}")

DEVICE = "cuda" if NODES == "cuda" else "cpu"
# Only the tuned kernels sum in one order however tokens are grouped.
IS_EXACT = NODES == "tuned"
TOLERANCE = 1e-3
# Over a real model's depth, a 16-bit cache's rounding turns sums that differ in their last bit into
# logits that differ by 1e-2. Only f32 weights have an f32 cache.
REAL_MODEL_WEIGHTS = "native" if IS_EXACT else "f32"


def on_chosen_arithmetic(options: Mapping[str, Any]) -> dict[str, Any]:
    """A node's options, with what FLORET_NODES says wherever they leave it open."""
    return FLAGS["tuned" if options.get("kernels") == "tuned" else NODES] | dict(options)


def for_a_client_of(nodes: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """A tuned, quantized head rounds its input, which turns a difference of 1e-5 into 5e-3."""
    is_quantized = any(options.get("weights") in ("int8", "int4") for options in nodes)
    return {"kernels": "libtorch"} if is_quantized and not IS_EXACT else {}


@dataclass(eq=False)
class Near:
    """Equals whatever differs only in its floats, and in each by no more than the tolerance."""

    expected: Any

    def __eq__(self, found: Any) -> bool:
        match self.expected, found:
            case float(), float() | int():
                return bool(abs(found - self.expected) <= TOLERANCE)
            case dict(), dict():
                return bool(found == {key: Near(each) for key, each in self.expected.items()})
            case list() | tuple(), list() | tuple():
                return list(found) == [Near(each) for each in self.expected]
        return bool(found == self.expected)


def same_as(answer: Any) -> Any:
    """What another answer must equal: the same tokens, and the same bits if nodes are exact."""
    if IS_EXACT:
        return answer
    # A list stays one, so that pytest shows where two differ.
    return [Near(each) for each in answer] if isinstance(answer, list) else Near(answer)
