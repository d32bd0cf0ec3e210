"""The models that are measured, as folders."""

import json
import random
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

# With their scales.
BITS_PER_WEIGHT = {"bf16": 16.0, "int8": 8.25, "int4": 4.5}


@dataclass(frozen=True)
class Model:
    """A checkpoint of the Llama family."""

    name: str
    folder: Path

    @cached_property
    def config(self) -> dict[str, Any]:
        return dict(json.loads((self.folder / "config.json").read_text()))

    @property
    def blocks(self) -> int:
        return int(self.config["num_hidden_layers"])

    @property
    def kv_width(self) -> int:
        head_width = self.config["hidden_size"] // self.config["num_attention_heads"]
        return int(head_width * self.config["num_key_value_heads"])

    def block_bytes(self, weights: str) -> float:
        hidden, inner = self.config["hidden_size"], self.config["intermediate_size"]
        count: int = hidden * (2 * hidden + 2 * self.kv_width + 3 * inner)
        return count * BITS_PER_WEIGHT[weights] / 8

    def head_bytes(self, weights: str) -> float:
        count: int = self.config["hidden_size"] * self.config["vocab_size"]
        return count * BITS_PER_WEIGHT[weights] / 8

    def cache_bytes(self, tokens: int) -> int:
        """Keys and values, in 16 bits."""
        return tokens * self.blocks * 2 * self.kv_width * 2

    def bytes_per_token(self, weights: str, context: int) -> float:
        """What one step of decoding must read."""
        matrices = self.blocks * self.block_bytes(weights) + self.head_bytes(weights)
        return matrices + self.cache_bytes(context)


def smollm() -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "model.safetensors", "tokenizer.json"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


def random_billion(cache: Path) -> Path:
    """TinyLlama-1.1B's shape, with room to decode after 2,048 tokens.

    Speed does not depend on the weights' values.
    """
    return random_llama(
        cache / "tinyllama-shape",
        hidden_size=2048,
        intermediate_size=5632,
        num_hidden_layers=22,
        num_attention_heads=32,
        num_key_value_heads=4,
        vocab_size=32000,
    )


def random_llama(folder: Path, **shape: int) -> Path:
    """In bfloat16. It is written unless the folder is there."""
    if not folder.exists():
        import torch
        from transformers import AutoModelForCausalLM, LlamaConfig

        config = LlamaConfig(max_position_embeddings=4096, **shape)
        torch.manual_seed(0)
        draft = folder.with_name("unfinished")
        AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(draft)
        draft.rename(folder)
    return folder


def prompt(length: int) -> list[int]:
    return [100 + 37 * i % 9000 for i in range(length)]


def fresh_prompt(length: int) -> list[int]:
    """One that no prefix cache has seen."""
    return random.choices(range(100, 9100), k=length)
