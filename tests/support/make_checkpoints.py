"""Writes small random checkpoints, each with what transformers computes from it in expected/.

Usage: make_checkpoints.py OUT_DIR. It does nothing when OUT_DIR is up to date.
"""

import fcntl
import hashlib
import json
import shutil
import sys
import zlib
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

BATCH, TOKENS = 2, 70

# No width is a multiple of a vector, and the head counts are not powers of two.
COMMON = {"vocab_size": 211, "bos_token_id": 1, "eos_token_id": 2}
FAMILIES = {
    "llama": {
        "hidden_size": 84,
        "intermediate_size": 139,
        "num_hidden_layers": 4,
        "num_attention_heads": 6,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
    },
    "bloom": {"hidden_size": 78, "n_layer": 4, "n_head": 6},
    "gpt2": {"n_embd": 57, "n_layer": 4, "n_head": 3, "n_positions": 256},
}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}


@dataclass
class Recipe:
    options: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    shard_size: str = "1GB"
    # Edits to the saved files, which make them look like those of older releases.
    drop_keys: tuple[str, ...] = ()
    add_keys: dict[str, Any] = field(default_factory=dict)
    strip_prefix: str = ""


# A name starts with its family.
RECIPES = {
    "llama": Recipe(),
    "llama-bf16": Recipe({"tie_word_embeddings": True}, dtype="bfloat16", shard_size="150KB"),
    "llama-f16": Recipe(dtype="float16"),
    "llama-biased": Recipe(
        {"attention_bias": True, "mlp_bias": True, "head_dim": 38, "num_key_value_heads": 1}
    ),
    "llama-bare": Recipe({"tie_word_embeddings": True}, strip_prefix="model."),
    "llama-tied-with-head": Recipe(add_keys={"tie_word_embeddings": True}),
    "llama-linear": Recipe({"rope_parameters": {"rope_type": "linear", "factor": 2.5}}),
    "llama-llama3": Recipe(
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}}
    ),
    "llama-yarn": Recipe({"rope_parameters": YARN}),
    "llama-yarn-options": Recipe(
        {
            "rope_parameters": YARN
            | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False}
            | {"mscale": 1.5, "mscale_all_dim": 0.5}
        }
    ),
    "llama-old": Recipe(
        {"num_key_value_heads": 6},
        drop_keys=("rope_parameters", "num_key_value_heads", "head_dim", "mlp_bias", "dtype"),
        add_keys={"rope_theta": 300.0, "rope_scaling": {"type": "linear", "factor": 2.0}},
    ),
    "llama-old-llama3": Recipe(
        drop_keys=("rope_parameters",),
        add_keys={"rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    ),
    "bloom": Recipe(),
    "bloom-old": Recipe(
        drop_keys=("hidden_size", "n_head", "tie_word_embeddings"),
        add_keys={"n_embed": 78, "num_attention_heads": 6},
        strip_prefix="transformer.",
    ),
    "bloom-options": Recipe(
        {
            "apply_residual_connection_post_layernorm": True,
            "tie_word_embeddings": False,
            "hidden_size": 68,
            "n_head": 4,
        }
    ),
    "gpt2": Recipe(),
    "gpt2-old": Recipe(
        drop_keys=("tie_word_embeddings", "n_inner", "scale_attn_weights"),
        strip_prefix="transformer.",
    ),
    "gpt2-options": Recipe(
        {
            "scale_attn_by_inverse_layer_idx": True,
            "activation_function": "gelu",
            "n_inner": 101,
            "tie_word_embeddings": False,
        }
    ),
    "gpt2-unscaled": Recipe({"scale_attn_weights": False, "activation_function": "relu"}),
}


def save_random_model(folder: Path, recipe: Recipe) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    family = folder.name.split("-")[0]
    config = AutoConfig.for_model(family, **(COMMON | FAMILIES[family] | recipe.options))
    model = AutoModelForCausalLM.from_config(config)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
        elif parameter.dim() == 1:
            torch.nn.init.normal_(parameter, mean=1.0, std=0.2)
        else:
            torch.nn.init.normal_(parameter, std=0.07)
    model.to(getattr(torch, recipe.dtype)).save_pretrained(folder, max_shard_size=recipe.shard_size)


def edit_files(folder: Path, recipe: Recipe) -> None:
    from safetensors.torch import load, save_file

    config = json.loads((folder / "config.json").read_text())
    config = {key: value for key, value in config.items() if key not in recipe.drop_keys}
    (folder / "config.json").write_text(json.dumps(config | recipe.add_keys, indent=2))
    if recipe.strip_prefix:
        file = folder / "model.safetensors"
        tensors = load(file.read_bytes())
        tensors = {name.removeprefix(recipe.strip_prefix): t for name, t in tensors.items()}
        save_file(tensors, file, {"format": "pt"})


def save_expected(folder: Path) -> None:
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()
    ids = torch.randint(model.config.vocab_size, (TOKENS,))
    logits = model(ids[None]).logits[0]

    # Hooks cut the blocks out of the model, which still makes their masks and positions.
    body = model.base_model
    blocks, final_norm = (body.h, body.ln_f) if hasattr(body, "h") else (body.layers, body.norm)
    hidden = torch.randn(BATCH, TOKENS, model.config.hidden_size, requires_grad=True)
    outputs = []
    blocks[0].register_forward_pre_hook(lambda _, args: (hidden, *args[1:]))
    final_norm.register_forward_pre_hook(lambda _, args: outputs.append(args[0]))
    body(ids.expand(BATCH, -1), use_cache=False)
    output_gradient = torch.randn_like(hidden)
    (input_gradient,) = torch.autograd.grad(outputs[0], hidden, output_gradient)

    tensors = {
        "ids": ids.float(),
        "logits": logits,
        "input": hidden,
        "output": outputs[0],
        "output_gradient": output_gradient,
        "input_gradient": input_gradient,
    }
    expected = folder / "expected"
    expected.mkdir()
    (expected / "config.json").write_text("{}")
    save_file(
        {name: t.detach().contiguous() for name, t in tensors.items()},
        expected / "model.safetensors",
    )


def make_all(out: Path) -> None:
    # Imports are local because they take seconds, and an up-to-date folder needs none of them.
    import torch
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    for name, recipe in RECIPES.items():
        torch.manual_seed(zlib.crc32(name.encode()))
        shutil.rmtree(out / name, ignore_errors=True)
        save_random_model(out / name, recipe)
        edit_files(out / name, recipe)
        save_expected(out / name)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    script = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()
    wanted = f"{script} {version('torch')} {version('transformers')}"
    with (out / ".stamp").open("a+") as stamp:
        fcntl.flock(stamp, fcntl.LOCK_EX)
        stamp.seek(0)
        if stamp.read() != wanted or not all((out / name).is_dir() for name in RECIPES):
            stamp.truncate(0)
            make_all(out)
            stamp.write(wanted)


if __name__ == "__main__":
    main()
