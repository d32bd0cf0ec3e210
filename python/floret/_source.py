"""A model's files, and what transformers makes of its config. No block is ever loaded."""

import copy
import json
from os import PathLike, fspath
from typing import Any, Self

import torch
from transformers import AutoConfig, AutoModel, GenerationConfig
from transformers.pytorch_utils import Conv1D

from floret import _native
from floret._arrays import to_tensor
from floret.errors import MistakeError
from floret.swarm import DHT, swarm_of

DEFAULT_CONTEXT = 2048


def own_context(config: Any) -> int:
    """Before YaRN stretches it."""
    own = getattr(config, "max_position_embeddings", getattr(config, "seq_length", None))
    return own or DEFAULT_CONTEXT


class Source:
    def __init__(self, model: str | PathLike[str], dht: DHT, revision: str | None) -> None:
        self.name = fspath(model)
        wanted = f"{self.name}@{revision}" if revision else self.name
        self.files = _native.Files(swarm_of(dht).with_served_revision(wanted))
        try:
            config = self.config = AutoConfig.for_model(**self._json("config.json"))
        except (TypeError, ValueError) as error:
            reason = str(error).split(". ")[0]
            raise MistakeError(f"transformers cannot read {self.name}: {reason}") from error
        config.name_or_path = self.name
        self.card = self.files.card(
            config.num_hidden_layers, config.hidden_size, own_context(config)
        )
        with torch.device("meta"):  # From a copy, in which it notes its choice of kernels.
            # A config must not be able to name code for transformers to fetch.
            self._skeleton = AutoModel.from_config(
                copy.deepcopy(config), trust_remote_code=False, attn_implementation="eager"
            )
        self._prefix = self._skeleton.base_model_prefix + "."

    def __deepcopy__(self, _: object) -> Self:
        return self

    def _json(self, name: str) -> dict[str, Any]:
        return json.loads(self.files.read(name) or "{}")

    def generation_config(self) -> GenerationConfig:
        saved = self._json("generation_config.json")
        if not saved:
            return GenerationConfig.from_model_config(self.config)
        return GenerationConfig.from_dict(saved)

    def tensor(self, name: str) -> torch.Tensor | None:
        for spelling in (self._prefix + name, name):
            if (array := self.files.tensor(spelling)) is not None:
                return to_tensor(array)
        return None

    def has(self, module: str) -> bool:
        return hasattr(self._skeleton, module)

    def load(self, *spellings: str, stand_in: str | None = None) -> torch.nn.Module:
        """The module of one of these names, with its weights."""
        name = next(filter(self.has, spellings), None)
        if name is None:
            raise MistakeError(f"Floret does not run models of type {self.config.model_type}")
        module = getattr(self._skeleton, name)
        weights = {}
        for key, blank in module.state_dict().items():
            weight = self.tensor(f"{name}.{key}")
            if weight is None and stand_in:
                weight = self.tensor(stand_in)
            if weight is None or weight.shape != blank.shape:
                raise MistakeError(f"{self.name} lacks a tensor {name}.{key} {list(blank.shape)}")
            weights[key] = weight
        module.load_state_dict(weights, assign=True)
        return module.requires_grad_(False)

    def layers(self) -> list[list[_native.Layer]]:
        """Each block's linear layers."""
        blocks = "h" if self.has("h") else "layers"
        return [
            [
                _describe(name, module)
                for name, module in block.named_modules(prefix=f"{self._prefix}{blocks}.{index}")
                if isinstance(module, torch.nn.Linear | Conv1D)
            ]
            for index, block in enumerate(getattr(self._skeleton, blocks))
        ]


def _describe(name: str, module: torch.nn.Module) -> _native.Layer:
    rows, columns = module.weight.shape
    if isinstance(module, Conv1D):
        return _native.Layer(name, rows, columns, True)
    return _native.Layer(name, columns, rows, False)
