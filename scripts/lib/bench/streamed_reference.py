"""transformers in float32 on a sharded model that is too large to hold: a block at a time."""

import json
from itertools import count
from pathlib import Path

import torch
from safetensors import safe_open
from transformers import AutoConfig, AutoModelForCausalLM


def log_probabilities(folder: Path, ids: list[int]) -> torch.Tensor:
    """[tokens, vocabulary]"""
    files = json.loads((folder / "model.safetensors.index.json").read_text())["weight_map"]

    def fill(module: torch.nn.Module, prefix: str) -> None:
        for name, parameter in module.named_parameters():
            with safe_open(folder / files[prefix + name], "pt") as shard:
                parameter.copy_(shard.get_tensor(prefix + name))

    config = AutoConfig.from_pretrained(folder)
    depth, config.num_hidden_layers = config.num_hidden_layers, 1
    model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    # The one block runs `depth` times, and gets the next block's weights before each.
    (block,), indices = model.model.layers, count()
    block.register_forward_pre_hook(lambda *_: fill(block, f"model.layers.{next(indices)}."))
    with torch.no_grad():
        fill(model, "")
        model.model.layers = torch.nn.ModuleList([block] * depth)
        model.config.num_hidden_layers = depth
        return model(torch.tensor([ids]), use_cache=False).logits[0].log_softmax(-1)
