"""Small models with random adapters in PyTorch: peft's own, and deep prompts."""

import json
import warnings
import zlib
from functools import partial

import peft
import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM

FAMILIES = ["llama", "bloom", "gpt2"]
METHODS = ["lora", "prompt", "deep-prompt"]
PROMPT_LENGTH = 5


def base_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval()


class Adapted:
    """`options` are LoraConfig's. With `bare`, peft is given the model without its head."""

    def __init__(self, folder, method, seed=0, bare=False, **options):
        torch.manual_seed(zlib.crc32(f"{method} {seed}".encode()))
        base = base_model(folder)
        if method == "lora":
            options = {"r": 3, "lora_alpha": 5, "target_modules": "all-linear", **options}
            config = peft.LoraConfig(task_type=None if bare else "CAUSAL_LM", **options)
        else:
            config = peft.PromptTuningConfig(
                task_type="CAUSAL_LM", num_virtual_tokens=PROMPT_LENGTH
            )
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
