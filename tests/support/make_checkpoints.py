"""Writes small random checkpoints, each with what transformers computes from it in expected/.

Usage: make_checkpoints.py OUT_DIR. It does nothing when OUT_DIR is up to date.
"""

import fcntl
import hashlib
import json
import shutil
import sys
import zlib
from importlib.metadata import version
from pathlib import Path

import checkpoint_recipes
from checkpoint_recipes import COMMON, FAMILIES, RECIPES, Recipe

BATCH = 2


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
    model.to(getattr(torch, recipe.dtype)).save_pretrained(
        folder, max_shard_size=recipe.shard_size, save_original_format=not recipe.fused_experts
    )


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


def save_expected(folder: Path, tokens: int) -> None:
    import torch
    from safetensors.torch import save_file
    from transformers import AutoModelForCausalLM

    # The default form of a mixture needs widths that are multiples of four.
    model, problems = AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, experts_implementation="eager", output_loading_info=True
    )
    assert not any(problems.values()), (folder.name, problems)
    ids = torch.randint(model.config.vocab_size, (tokens,))
    logits = model(ids[None]).logits[0]

    # Hooks cut the blocks out of the model, which still makes their masks and positions.
    body = model.base_model
    blocks, final_norm = (body.h, body.ln_f) if hasattr(body, "h") else (body.layers, body.norm)
    hidden = torch.randn(BATCH, tokens, model.config.hidden_size, requires_grad=True)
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
        if not recipe.obsolete:
            edit_files(out / name, recipe)
        save_expected(out / name, recipe.tokens)
        if recipe.obsolete:
            edit_files(out / name, recipe)


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    out = Path(sys.argv[1])
    out.mkdir(parents=True, exist_ok=True)
    sources = (Path(file).read_bytes() for file in (__file__, checkpoint_recipes.__file__))
    script = hashlib.sha256(b"".join(sources)).hexdigest()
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
