"""Small models with random adapters in PyTorch: peft's own, and deep prompts."""

import json
import shutil
import tempfile
import warnings
import zlib
from functools import partial

import peft
import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

FAMILIES = ["llama", "bloom", "gpt2"]
METHODS = ["lora", "prompt", "deep-prompt"]
PROMPT_LENGTH = 5


def base_model(folder):
    # The default form of a mixture needs widths that are multiples of four.
    options = {"dtype": torch.float32, "experts_implementation": "eager"}
    return AutoModelForCausalLM.from_pretrained(folder, **options).eval()


def loaded_by_peft(model, adapter, **options):
    """It fails if peft misses a tensor, or finds no use for an option."""
    base = base_model(model)
    with warnings.catch_warnings(action="error"):
        return peft.PeftModel.from_pretrained(base, adapter, **options)


class Adapted:
    """`options` are its config's. With `bare`, peft is given the model without its head."""

    def __init__(self, folder, method, seed=0, bare=False, **options):
        torch.manual_seed(zlib.crc32(f"{method} {seed}".encode()))
        base = base_model(folder)
        if method == "lora":
            options = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear", **options}
            config = peft.LoraConfig(task_type=None if bare else "CAUSAL_LM", **options)
        else:
            options = {"num_virtual_tokens": PROMPT_LENGTH, **options}
            config = peft.PromptTuningConfig(task_type="CAUSAL_LM", **options)
        with warnings.catch_warnings(action="ignore"):  # About Conv1D and tied weights.
            self.peft = peft.get_peft_model(base.base_model if bare else base, config).eval()
        self.model = base if bare else self.peft
        # By the names that they are saved under.
        self.parameters = {
            "prompt_embeddings" if "prompt" in name else name.replace(".default", ""): parameter
            for name, parameter in self.peft.named_parameters()
            if parameter.requires_grad
        }
        if method == "deep-prompt":
            self._add_block_prompts(base)
        for parameter in self.parameters.values():
            torch.nn.init.normal_(parameter, std=0.07)

    def _add_block_prompts(self, base):
        body = base.base_model
        blocks = body.h if hasattr(body, "h") else body.layers
        prompts = torch.nn.Parameter(
            torch.empty(len(blocks), PROMPT_LENGTH, base.config.hidden_size)
        )
        self.parameters["block_prompts"] = prompts

        def add(index, _, arguments):
            hidden, *others = arguments
            first, rest = hidden[:, :PROMPT_LENGTH], hidden[:, PROMPT_LENGTH:]
            return torch.cat([first + prompts[index], rest], dim=1), *others

        for index, block in enumerate(blocks):
            block.register_forward_pre_hook(partial(add, index))

    def logits(self, ids):
        """[rows, tokens, vocabulary], without a prompt's positions. Padding goes on the right."""
        return self.model(input_ids=ids, use_cache=False).logits[:, -ids.shape[1] :]

    def save(self, folder):
        if "block_prompts" not in self.parameters:
            with warnings.catch_warnings(action="ignore"):  # That it saves the embeddings too.
                self.peft.save_pretrained(folder)
            return folder
        folder.mkdir()
        config = {"peft_type": "FLORET_DEEP_PROMPT", "format_version": 1}
        config["num_virtual_tokens"] = PROMPT_LENGTH
        (folder / "adapter_config.json").write_text(json.dumps(config))
        save_file(self.parameters, folder / "adapter_model.safetensors")
        return folder


class OneByOne:
    """A LoRA as peft wrote it over transformers 4, where an expert's matrices were modules.

    `model` stores its experts that way. `ranks` are exceptions to 3, by the ends of names.
    """

    ALPHA = 5

    def __init__(self, model, targets, ranks=None):
        torch.manual_seed(0)
        ranks = ranks or {}
        self.config = {"peft_type": "LORA", "task_type": "CAUSAL_LM", "target_modules": targets}
        self.config |= {"r": 3, "lora_alpha": self.ALPHA, "rank_pattern": ranks}
        self.model, self.tensors = model, {}
        self._merged = load_file(model / "model.safetensors")
        for name, weight in self._merged.items():
            layer = name.removesuffix(".weight")
            if not layer.endswith(tuple(f".{target}" for target in targets)):
                continue
            rank = next((rank for end, rank in ranks.items() if layer.endswith(f".{end}")), 3)
            down = 0.07 * torch.randn(rank, weight.shape[1])
            up = 0.07 * torch.randn(weight.shape[0], rank)
            self.tensors[f"base_model.model.{layer}.lora_A.weight"] = down
            self.tensors[f"base_model.model.{layer}.lora_B.weight"] = up
            self._merged[name] = weight + self.ALPHA / rank * up @ down

    def logits(self, ids):
        """From a checkpoint that has it merged in, since today's peft converts only some."""
        with tempfile.TemporaryDirectory() as folder:
            shutil.copy(self.model / "config.json", folder)
            save_file(self._merged, f"{folder}/model.safetensors")
            return base_model(folder)(ids).logits

    def save(self, folder, tensors=None):
        folder.mkdir()
        (folder / "adapter_config.json").write_text(json.dumps(self.config))
        save_file(tensors or self.tensors, folder / "adapter_model.safetensors")
        return folder
