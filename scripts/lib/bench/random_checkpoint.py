"""Writes a sharded checkpoint of Mistral's layout, of any size, about as fast as the disk can."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

MISTRAL_7B = {
    "model_type": "mistral",
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 32768,
    "max_position_embeddings": 32768,
    "rope_theta": 1e6,
    "rms_norm_eps": 1e-5,
    "sliding_window": None,
    "tie_word_embeddings": False,
}
# A prime, so that rows do not repeat.
POOL_WEIGHTS = 4_000_037

Shapes = dict[str, tuple[int, ...]]


def tensor_shapes(config: dict[str, Any]) -> Shapes:
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    block: Shapes = {
        "input_layernorm": (hidden,),
        "self_attn.q_proj": (hidden, hidden),
        "self_attn.k_proj": (keys, hidden),
        "self_attn.v_proj": (keys, hidden),
        "self_attn.o_proj": (hidden, hidden),
        "post_attention_layernorm": (hidden,),
        "mlp.gate_proj": (inner, hidden),
        "mlp.up_proj": (inner, hidden),
        "mlp.down_proj": (hidden, inner),
    }
    modules: Shapes = {"model.embed_tokens": (config["vocab_size"], hidden)}
    for index in range(config["num_hidden_layers"]):
        modules |= {f"model.layers.{index}.{name}": shape for name, shape in block.items()}
    modules |= {"model.norm": (hidden,), "lm_head": (config["vocab_size"], hidden)}
    return {f"{name}.weight": shape for name, shape in modules.items()}


def split_into_shards(shapes: Shapes, shard_bytes: float) -> list[Shapes]:
    """As transformers does: wherever the next tensor would not fit, even within a block."""
    shards: list[Shapes] = []
    room = 0.0
    for name, shape in shapes.items():
        if 2 * math.prod(shape) > room:
            shards.append({})
            room = shard_bytes
        shards[-1][name] = shape
        room -= 2 * math.prod(shape)
    return shards


def as_bfloat16(values: np.ndarray[Any, Any]) -> bytes:
    return bytes((values.astype(np.float32).view(np.uint32) >> 16).astype(np.uint16).tobytes())


class Weights:
    """Drawing billions would take minutes, so each matrix is one pool from a random start on."""

    def __init__(self, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._pool = memoryview(as_bfloat16(self._random.normal(0, 0.02, POOL_WEIGHTS)))

    def of_shape(self, shape: tuple[int, ...]) -> Iterator[bytes | memoryview]:
        if len(shape) == 1:
            yield as_bfloat16(self._random.normal(1, 0.1, shape))
            return
        left, start = 2 * math.prod(shape), 2 * int(self._random.integers(POOL_WEIGHTS))
        while left > 0:
            yield (piece := self._pool[start : start + left])
            left, start = left - len(piece), 0


def write_shard(file: Path, shapes: Shapes, weights: Weights) -> None:
    header, end = {}, 0
    for name, shape in sorted(shapes.items()):
        begin, end = end, end + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [begin, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with file.open("wb") as out:
        out.write(len(text).to_bytes(8, "little") + text)
        for name in header:
            out.writelines(weights.of_shape(shapes[name]))


def write_checkpoint(
    folder: Path, config: dict[str, Any], shard_bytes: float = 5e9, seed: int = 0
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    shards, weights = split_into_shards(tensor_shapes(config), shard_bytes), Weights(seed)
    files: dict[str, str] = {}
    for number, shapes in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        write_shard(folder / name, shapes, weights)
        files |= dict.fromkeys(shapes, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    return folder
