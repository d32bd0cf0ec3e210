"""The models with a head: for text, and for labels."""

from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import Cache, GenerationMixin
from transformers.loss.loss_utils import ForCausalLMLoss, ForSequenceClassificationLoss
from transformers.modeling_outputs import CausalLMOutputWithPast, SequenceClassifierOutputWithPast

from floret.errors import MistakeError
from floret.model import CACHE, AutoDistributedModel, DistributedBase, RemoteCache
from floret.session import InferenceSession, outside_sessions

# A long answer grows past this while there is room, rather than claiming it all at the start.
MOST_RESERVED_AHEAD = 512


class _WithHead(DistributedBase):
    def __init__(self, body: AutoDistributedModel) -> None:
        super().__init__(body.config)
        self.transformer = body

    @property
    def model(self) -> AutoDistributedModel:
        return self.transformer

    def get_input_embeddings(self) -> nn.Module:
        return self.transformer.word_embeddings


class AutoDistributedModelForCausalLM(_WithHead, GenerationMixin):
    def __init__(self, body: AutoDistributedModel) -> None:
        super().__init__(body)
        self.generation_config = body._source.generation_config()
        table = body.word_embeddings.weight
        own = body._source.tensor("lm_head.weight")
        # If a tied pair is stored twice and differs, transformers keeps both.
        is_shared = self.config.tie_word_embeddings and (own is None or torch.equal(own, table))
        if not is_shared and (own is None or own.shape != table.shape):
            raise MistakeError(f"{body._source.name} lacks lm_head.weight {list(table.shape)}")
        self.lm_head = nn.Linear(table.size(1), len(table), bias=False, device="meta")
        self.lm_head.weight = table if is_shared else nn.Parameter(own, requires_grad=False)
        if is_shared:
            self._tied_weights_keys = {"lm_head.weight": "transformer.word_embeddings.weight"}

    def get_output_embeddings(self) -> nn.Module:
        return self.lm_head

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        past_key_values: Cache | None = None,
        labels: torch.Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        output_attentions: bool | None = None,
        return_dict: bool | None = None,
        logits_to_keep: int = 0,
        position_ids: torch.Tensor | None = None,
        token_type_ids: torch.Tensor | None = None,
        cache: Cache | None = None,
    ) -> CausalLMOutputWithPast | tuple[Any, ...]:
        body = self.transformer(
            input_ids,
            attention_mask,
            inputs_embeds,
            past_key_values,
            use_cache,
            output_hidden_states,
            output_attentions,
            position_ids=position_ids,
            token_type_ids=token_type_ids,
            cache=cache,
        )
        logits = self.lm_head(body.last_hidden_state[:, -logits_to_keep:])
        result = CausalLMOutputWithPast(
            loss=None if labels is None else ForCausalLMLoss(logits, labels, logits.size(-1)),
            logits=logits,
            hidden_states=body.hidden_states,
            **{CACHE: body.get(CACHE)},
        )
        return result.to_tuple() if return_dict is False else result

    def generate(
        self,
        inputs: torch.Tensor | None = None,
        *arguments: Any,
        session: InferenceSession | None = None,
        **options: Any,
    ) -> Any:
        """transformers' own. In a session, `inputs` and the result hold only what is new."""
        if inputs is None:
            inputs = options.pop("input_ids", None)
        given = [options.pop(name, None) for name in ("cache", "past_key_values")]
        if caches := [each for each in given if each is not None]:
            return super().generate(inputs, *arguments, **options | {CACHE: caches[0]})
        if session := session or self.transformer.h.active_session:
            return self._go_on(session, inputs, arguments, options)
        if self._setting("use_cache", arguments, options) is False:
            return super().generate(inputs, *arguments, **options)

        ahead = min(self._setting("max_new_tokens", arguments, options) or 0, MOST_RESERVED_AHEAD)
        length = self.transformer.pre_seq_len + (1 if inputs is None else inputs.size(-1)) + ahead
        session = self.inference_session(min(length, self.transformer._source.card.context_length))
        result = None
        try:
            result = self._generate_in(session, inputs, arguments, options)
        finally:
            if not hasattr(result, CACHE):
                session.close()
        return result

    def _setting(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        given = arguments[0] if arguments else options.get("generation_config")
        if name in options:
            return options[name]
        values = getattr(given, name, None), getattr(self.generation_config, name)
        return next((value for value in values if value is not None), None)

    def _generate_in(
        self,
        session: InferenceSession,
        inputs: torch.Tensor | None,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> Any:
        options = options | {CACHE: RemoteCache(session), "use_cache": True}
        with outside_sessions():  # Guidance makes passes of its own, which must not land in one.
            return super().generate(inputs, *arguments, **options)

    def _go_on(
        self,
        session: InferenceSession,
        inputs: torch.Tensor | None,
        arguments: tuple[Any, ...],
        options: dict[str, Any],
    ) -> Any:
        """transformers is given the whole text, and computes what the session lacks of it."""
        lead = self.transformer.pre_seq_len
        if options.get("inputs_embeds") is not None:
            raise MistakeError("in a session, generate takes token ids and not inputs_embeds")
        if session.position > max(session._generated, lead):
            raise MistakeError("generate cannot go on from steps whose tokens it has not seen")
        setting = partial(self._setting, arguments=arguments, options=options)
        ends = setting("eos_token_id")
        ends = torch.as_tensor([] if ends is None else ends, dtype=torch.int64).flatten()
        mask = options.get("attention_mask")
        if inputs is not None and mask is None:
            mask = _guess_mask(inputs, setting("pad_token_id"), ends)
        known = 0 if session.output_ids is None else session.output_ids.size(1)
        if known:
            inputs = _joined(session.output_ids, inputs)
            mask = _joined(session._output_mask, mask)

        # The nodes hold every candidate of a search, and not the one that it returns.
        is_search = max(setting("num_beams") or 1, setting("num_return_sequences") or 1) > 1
        trusted = 0 if is_search or not known else min(session.position, lead + known - 1)
        session._keep(trusted)
        try:
            result = self._generate_in(
                session, inputs, arguments, options | {"attention_mask": mask}
            )
            whole = result if isinstance(result, torch.Tensor) else result.sequences
            session.output_ids = whole
            session._output_mask, unpadded = _extend_mask(mask, whole, ends)
            trusted = 0 if is_search else min(session.position, lead + unpadded)
        finally:
            session._keep(trusted)
            session._generated = trusted
        if isinstance(result, torch.Tensor):
            return whole[:, known:].clone()
        result.sequences = whole[:, known:].clone()
        return result


def _joined(earlier: torch.Tensor, later: torch.Tensor | None) -> torch.Tensor:
    if later is not None and len(later) != len(earlier):
        raise MistakeError(f"the session has {len(earlier)} rows, not {len(later)}")
    return earlier if later is None else torch.cat([earlier, later.to(earlier)], dim=1)


def _guess_mask(ids: torch.Tensor, pad: int | None, ends: torch.Tensor) -> torch.Tensor:
    """As transformers does."""
    return torch.ones_like(ids) if pad is None or pad in ends else (ids != pad).long()


def _extend_mask(
    mask: torch.Tensor | None, whole: torch.Tensor, ends: torch.Tensor
) -> tuple[torch.Tensor, int]:
    """What follows an end token is padding. Also returns the column at which the first begins."""
    mask = torch.ones_like(whole[:, :1]) if mask is None else mask.to(whole)
    is_end = torch.isin(whole[:, mask.size(1) :], ends.to(whole)).long()
    is_real = is_end.cumsum(1) == is_end
    before = mask.repeat_interleave(len(whole) // len(mask), dim=0)
    return torch.cat([before, is_real.long()], dim=1), mask.size(1) + int(is_real.all(0).sum())


class AutoDistributedModelForSequenceClassification(_WithHead):
    """Its head, `score`, reads each row's last real token. It is trained here."""

    def __init__(self, body: AutoDistributedModel) -> None:
        super().__init__(body)
        self.num_labels = self.config.num_labels
        self.score = nn.Linear(self.config.hidden_size, self.num_labels, bias=False)
        saved = body._source.tensor("score.weight")
        if saved is None:
            nn.init.normal_(self.score.weight, std=self.config.initializer_range)
        elif saved.shape == self.score.weight.shape:
            self.score.weight = nn.Parameter(saved.float())
        else:
            raise MistakeError(f"the saved head has {len(saved)} labels, not {self.num_labels}")

    def forward(
        self,
        input_ids: torch.Tensor | None = None,
        attention_mask: torch.Tensor | None = None,
        inputs_embeds: torch.Tensor | None = None,
        labels: torch.Tensor | None = None,
        output_hidden_states: bool | None = None,
        return_dict: bool | None = None,
        token_type_ids: torch.Tensor | None = None,
    ) -> SequenceClassifierOutputWithPast | tuple[Any, ...]:
        body = self.transformer(
            input_ids,
            attention_mask,
            inputs_embeds,
            output_hidden_states=output_hidden_states,
            token_type_ids=token_type_ids,
        )
        hidden = body.last_hidden_state
        counts = torch.arange(1, hidden.size(1) + 1, device=hidden.device).expand(len(hidden), -1)
        if attention_mask is not None:
            counts = counts * attention_mask
        if input_ids is not None and self.config.pad_token_id is not None:
            counts = counts * (input_ids != self.config.pad_token_id)
        last = hidden[torch.arange(len(hidden)), counts.argmax(1)]
        logits = self.score(last.to(self.score.weight.dtype))
        loss = (
            None if labels is None else ForSequenceClassificationLoss(labels, logits, self.config)
        )
        result = SequenceClassifierOutputWithPast(
            loss=loss, logits=logits, hidden_states=body.hidden_states
        )
        return result.to_tuple() if return_dict is False else result
