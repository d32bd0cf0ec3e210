"""A whole model: its embeddings and final norm are here, and its blocks in the swarm."""

from collections.abc import Sequence
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn
from transformers import Cache, PreTrainedModel
from transformers.modeling_outputs import BaseModelOutputWithPast

from floret import _native
from floret._arrays import real_tokens, to_tensor
from floret._source import Source
from floret._tuning import BlockTuning, fresh_lora
from floret.errors import MistakeError
from floret.sequential import RemoteSequential, Served
from floret.session import InferenceSession
from floret.swarm import DHT, connect, swarm_of

TUNING_MODES = (None, "ptune", "deep_ptune", "lora")
# transformers renamed `past_key_values` within its version 5. Either name is taken.
CACHE = "cache" if "cache" in BaseModelOutputWithPast.__dataclass_fields__ else "past_key_values"


class RemoteCache(Cache):
    """A session, as transformers' `past_key_values`. It hides a tuned prompt's positions."""

    def __init__(self, session: InferenceSession) -> None:
        super().__init__(layers=[])
        self.session = session

    def get_seq_length(self, layer_idx: int = 0) -> int:
        return max(self.session.position - self.session._lead, 0)

    def reorder_cache(self, beam_idx: torch.Tensor) -> None:
        self.session._reorder(beam_idx)

    def crop(self, tokens_to_remove: int) -> None:
        """As in transformers, a positive number is how many to keep instead."""
        length = self.get_seq_length()
        removed = length - tokens_to_remove if tokens_to_remove > 0 else -tokens_to_remove
        self.session.position -= min(max(removed, 0), length)

    def reset(self) -> None:
        self.session.position = 0


class DistributedBase(PreTrainedModel):
    """What the three models share: how they are loaded, and how their tuning is saved."""

    base_model_prefix = "transformer"

    @classmethod
    def from_pretrained(
        cls,
        model: str | PathLike[str],
        *,
        revision: str | None = None,
        dht: DHT | None = None,
        dtype: torch.dtype | str | None = None,
        torch_dtype: torch.dtype | str | None = None,
        tuning_mode: str | None = None,
        pre_seq_len: int = 0,
        lora_rank: int = 8,
        lora_alpha: float | None = None,
        lora_targets: Sequence[str] | None = None,
        active_adapter: str | PathLike[str] | None = None,
        **options: Any,
    ) -> Self:
        """Downloads only the embeddings and the head, which are frozen.

        `options` are those of DHT, or else settings of the config, such as `num_labels`.
        """
        if tuning_mode not in TUNING_MODES:
            raise MistakeError(f"tuning_mode is one of {TUNING_MODES}, not {tuning_mode!r}")
        if (pre_seq_len > 0) != (tuning_mode in ("ptune", "deep_ptune")):
            raise MistakeError("ptune and deep_ptune need a pre_seq_len, and nothing else has one")
        if tuning_mode and active_adapter:
            raise MistakeError(
                "give tuning_mode or active_adapter; a folder can be trained further"
            )
        dht = connect(dht, options)
        source = Source(model, dht, revision)
        _configure(source, options)

        body = AutoDistributedModel(source, dht)
        if active_adapter:
            body._use_adapter(fspath(active_adapter))
        elif tuning_mode == "lora":
            targets = [lora_targets] if isinstance(lora_targets, str) else lora_targets
            alpha = lora_rank if lora_alpha is None else lora_alpha
            body.h.tuning = nn.ModuleList(fresh_lora(source.layers(), lora_rank, alpha, targets))
        elif tuning_mode:
            body._start_prompts(pre_seq_len, is_deep=tuning_mode == "deep_ptune")
        whole = body if cls is AutoDistributedModel else cls(body)
        _convert_frozen(whole, dtype or torch_dtype or torch.float32, body)
        return whole.eval()

    def inference_session(self, max_length: int = 1) -> InferenceSession:
        """Inside its `with` block, each call or `generate` goes on where the last one ended."""
        return self.base_model.h.inference_session(max_length)

    def save_adapter(self, folder: str | PathLike[str]) -> None:
        """Writes the prompts or LoRA as a folder for `active_adapter`, `--adapter` and PEFT."""
        body = self.base_model
        prompt = body.prompt_embeddings
        ends, _ = BlockTuning().flatten(None if prompt is None else prompt.weight)
        blocks = [tuning.flatten()[0] for tuning in body.h.tuning]
        _native.save_adapter(folder, ends, blocks, body._source.layers(), body._source.name)


def _configure(source: Source, settings: dict[str, Any]) -> None:
    """Only what leaves the blocks as they are."""
    allowed = {"num_labels", "id2label", "label2id", "problem_type", "pad_token_id"}
    if unknown := sorted(settings.keys() - allowed):
        raise TypeError(f"from_pretrained() got unexpected arguments: {', '.join(unknown)}")
    for name, value in settings.items():
        setattr(source.config, name, value)


def _convert_frozen(model: nn.Module, dtype: torch.dtype | str, body: nn.Module) -> None:
    """What is trained stays float32."""
    if isinstance(dtype, str):
        dtype = (
            body.word_embeddings.weight.dtype if dtype == "auto" else getattr(torch, dtype, None)
        )
    if not isinstance(dtype, torch.dtype) or not dtype.is_floating_point:
        raise MistakeError('dtype must be a type of floats, or "auto" for the checkpoint\'s')
    for parameter in model.parameters():
        if not parameter.requires_grad:
            parameter.data = parameter.data.to(dtype)


def _check_consecutive(positions: torch.Tensor, is_real: torch.Tensor) -> None:
    for row, mask in zip(positions.expand_as(is_real), is_real, strict=True):
        if (row[mask].diff() != 1).any():
            raise MistakeError("position_ids must count each row's real tokens, one by one")


class AutoDistributedModel(DistributedBase):
    """A model without a head. `h` is its RemoteSequential."""

    def __init__(self, source: Source, dht: DHT) -> None:
        super().__init__(source.config)
        self._source = source
        tied_head = "lm_head.weight" if source.config.tie_word_embeddings else None
        self.word_embeddings = source.load(
            "embed_tokens", "word_embeddings", "wte", stand_in=tied_head
        )
        self.position_embeddings, self.word_embeddings_layernorm = (
            source.load(name) if source.has(name) else None
            for name in ("wpe", "word_embeddings_layernorm")
        )
        self.prompt_embeddings: nn.Embedding | None = None
        untuned = [BlockTuning() for _ in range(source.card.num_blocks)]
        self.h = RemoteSequential(Served(dht, source.card), 0, untuned)
        self.ln_f = source.load("norm", "ln_f")

    # The names that Llama's relatives use.
    @property
    def embed_tokens(self) -> nn.Module:
        return self.word_embeddings

    @property
    def layers(self) -> RemoteSequential:
        return self.h

    @property
    def norm(self) -> nn.Module:
        return self.ln_f

    @property
    def pre_seq_len(self) -> int:
        return 0 if self.prompt_embeddings is None else self.prompt_embeddings.num_embeddings

    def get_input_embeddings(self) -> nn.Module:
        return self.word_embeddings

    def _start_prompts(self, length: int, is_deep: bool) -> None:
        """As the embeddings of random tokens, which have the scale that the blocks expect."""
        if length >= self._source.card.context_length:
            raise MistakeError(f"a pre_seq_len of {length} leaves no room in the model's context")
        table = self.word_embeddings.weight
        vectors = table[torch.randint(len(table), (length,))].float()
        self.prompt_embeddings = nn.Embedding.from_pretrained(vectors, freeze=False)
        if is_deep:
            blocks = [BlockTuning(prompt=torch.zeros_like(vectors)) for _ in range(len(self.h))]
            self.h.tuning = nn.ModuleList(blocks)

    def _use_adapter(self, name: str) -> None:
        source, dht = self._source, self.h._served.dht
        if "/" not in name and not Path(name).exists():
            preloaded = _native.Adapter.preloaded(swarm_of(dht), source.card, name)
            self.h._served = Served(dht, source.card, preloaded)
            return
        ends, blocks = source.files.read_adapter(name, source.card.hidden_size, source.layers())
        self.h.tuning = nn.ModuleList(BlockTuning.of_part(part) for part in blocks)
        if (prompt := ends.prompt()) is not None:
            vectors = to_tensor(prompt).clone()
            self.prompt_embeddings = nn.Embedding.from_pretrained(vectors, freeze=False)

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        past_key_values: Cache | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
        position_ids: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        cache: Cache | None = None,
    ) -> BaseModelOutputWithPast | tuple[Any, ...]:
        """Differentiable, unless it has a cache: `use_cache=True`, a past one, or a session."""
        if output_attentions:
            raise MistakeError("the nodes do not return attention weights")
        if token_type_ids is not None and self.position_embeddings is not None:
            raise MistakeError("token_type_ids are not supported")  # Only GPT-2 reads them.
        vectors = self._look_up(input_ids, inputs_embeds)
        session = self._session_for(past_key_values if cache is None else cache, use_cache)
        tokens = vectors.size(1)
        if attention_mask is not None and session:  # It also covers the tokens before.
            attention_mask = attention_mask[:, max(attention_mask.size(1) - tokens, 0) :]
        is_real = real_tokens(vectors, attention_mask, self._source.card.hidden_size)
        if position_ids is not None and tokens > 1:
            _check_consecutive(position_ids, is_real)
        hidden, is_real = self._embed(vectors, is_real, session)

        if session:
            session._lead = self.pre_seq_len
            outputs = session._advance(hidden, is_real, None, bool(output_hidden_states))
        else:
            outputs = []
            for blocks in self.h if output_hidden_states else [self.h]:
                outputs.append(blocks(outputs[-1] if outputs else hidden, attention_mask=is_real))
        *states, last = (each[:, each.size(1) - tokens :] for each in (hidden, *outputs))
        last = self.ln_f(last)
        result = BaseModelOutputWithPast(
            last_hidden_state=last,
            hidden_states=(*states, last) if output_hidden_states else None,
            **{CACHE: RemoteCache(session) if session else None},
        )
        return result.to_tuple() if return_dict is False else result

    def _look_up(self, ids: torch.Tensor | None, vectors: torch.Tensor | None) -> torch.Tensor:
        if (ids is None) == (vectors is None):
            raise MistakeError("give either input_ids or inputs_embeds")
        try:
            return self.word_embeddings(ids) if vectors is None else vectors
        except IndexError:
            size = len(self.word_embeddings.weight)
            raise MistakeError(f"a token id is outside the vocabulary of {size}") from None

    def _session_for(self, past: Cache | None, use_cache: bool | None) -> InferenceSession | None:
        if past is None:
            return self.h.active_session or (self.h.inference_session() if use_cache else None)
        if not isinstance(past, RemoteCache) or past.session._owner is not self.h:
            raise MistakeError(
                "past_key_values must be what this model returned: the nodes hold it"
            )
        return past.session

    def _embed(
        self, vectors: torch.Tensor, is_real: torch.Tensor, session: InferenceSession | None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The first block's input and its mask, with the tuned prompt if this is the start."""
        rows = len(vectors)
        if self.prompt_embeddings is not None and not (session and session.position):
            prompt = self.prompt_embeddings.weight.to(vectors).expand(rows, -1, -1)
            vectors = torch.cat([prompt, vectors], dim=1)
            is_real = nn.functional.pad(is_real, (self.pre_seq_len, 0), value=True)
        if self.position_embeddings is not None:
            held = session._held(rows)[:, None].to(vectors.device) if session else 0
            # The native client refuses a row that is too long, and says so better.
            positions = (held + is_real.cumsum(1) - 1).clamp(
                0, self._source.card.context_length - 1
            )
            vectors = vectors + self.position_embeddings(positions)
        if self.word_embeddings_layernorm is not None:
            vectors = self.word_embeddings_layernorm(vectors)
        return vectors, is_real
