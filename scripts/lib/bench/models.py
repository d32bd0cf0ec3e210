"""The models that are measured, as folders."""

from pathlib import Path

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, LlamaConfig


def smollm() -> Path:
    files = ["config.json", "model.safetensors"]
    return Path(snapshot_download("HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=files))


def random_billion(cache: Path) -> Path:
    """TinyLlama-1.1B's shape. Speed does not depend on the weights' values."""
    folder = cache / "llama-1.1b"
    if not folder.exists():
        config = LlamaConfig(
            hidden_size=2048,
            intermediate_size=5632,
            num_hidden_layers=22,
            num_attention_heads=32,
            num_key_value_heads=4,
            vocab_size=32000,
        )
        torch.manual_seed(0)
        draft = cache / "unfinished"
        AutoModelForCausalLM.from_config(config).to(torch.bfloat16).save_pretrained(draft)
        draft.rename(folder)
    return folder


def prompt(length: int) -> list[int]:
    return [100 + 37 * i % 9000 for i in range(length)]
