"""Tiny Llamas with a tokenizer and a chat template: a random one, and one that recites."""

import json
import shutil

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast
from transformers.convert_slow_tokenizer import bytes_to_unicode

CONTEXT = 4096
END = "<|im_end|>"
SPECIAL = [END, "<|im_start|>", "<|begin_of_text|>", "<|python_tag|>", "<|eot_id|>"]
SPECIAL += ["<|start_header_id|>", "<|end_header_id|>", "<|eom_id|>"]
PLAIN_ADDED = ["<tool_call>", "</tool_call>"]  # As in Qwen, these give text.
TEMPLATE = (
    "{% if mood is defined %}Be {{ mood }}.\n{% endif %}"
    "{% for m in messages %}"
    "{% if m.content == 'forbidden' %}{{ raise_exception('this template objects') }}{% endif %}"
    "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LETTER_OF_BYTE = bytes_to_unicode()
BYTE_OF_LETTER = {letter: byte for byte, letter in LETTER_OF_BYTE.items()}


def spell(piece: bytes) -> str:
    return "".join(LETTER_OF_BYTE[byte] for byte in piece)


def bytes_of(tokenizer, token: int) -> bytes:
    return bytes(BYTE_OF_LETTER[letter] for letter in tokenizer.convert_ids_to_tokens(token))


def save_tokenizer(folder, pieces):
    """A byte's id is its value. Text is encoded byte by byte: only a model says the `pieces`."""
    words = [bytes([byte]) for byte in range(256)] + pieces
    core = Tokenizer(models.BPE({spell(word): i for i, word in enumerate(words)}, []))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    core.decoder = decoders.ByteLevel()
    core.add_special_tokens(SPECIAL)
    core.add_tokens(PLAIN_ADDED)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=core, bos_token="<|begin_of_text|>", eos_token=END, chat_template=TEMPLATE
    )
    tokenizer.save_pretrained(folder)
    return tokenizer


def new_llama(tokenizer, **shape):
    ends = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = LlamaConfig(max_position_embeddings=CONTEXT, **ends, **shape)
    return LlamaForCausalLM(config).requires_grad_(False)


def save_babbler(folder):
    """Four random blocks. Some of its tokens cross the boundaries of JSON's, or of a character."""
    pieces = [b'{"', b'":', b'":"', b'",', b'"}', b"}}", b"}\n", b"} and", b"[]", b"true", b"nul"]
    pieces += [b"\\u00", b"\\ud83d", b"-0", b"1e", b" the", b"ing", b"\xc3\xa9", b"\xa9\xc3"]
    tokenizer = save_tokenizer(folder, pieces)
    torch.manual_seed(0)
    model = new_llama(
        tokenizer,
        vocab_size=len(tokenizer),
        hidden_size=48,
        intermediate_size=80,
        num_hidden_layers=4,
        num_attention_heads=3,
        num_key_value_heads=1,
    )
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.normal_(std=0.15)
    model.save_pretrained(folder)
    return folder


def cut(text: bytes, taken) -> list[bytes] | None:
    """Into short pieces, none of which is `taken` or comes twice."""
    if not text:
        return []
    for size in range(3, len(text) + 1):
        piece = text[:size]
        if piece not in taken and (rest := cut(text[size:], {*taken, piece})) is not None:
            return [piece, *rest]
    return None


class Reciter:
    """Its blocks add nothing, and its head maps each token of a script to the next one.

    A script is a list of text, which is cut anywhere; of bytes, which are one token; and of added
    tokens. After any other token all are equally likely, so a bias can choose the script.
    """

    CERTAIN, CUE = 90, 40

    def __init__(self, folder, scripts):
        self.folder = folder
        added = SPECIAL + PLAIN_ADDED
        pieces = [part for parts in scripts.values() for part in parts if isinstance(part, bytes)]
        words = {name: [] for name in scripts}
        for name, parts in scripts.items():
            for part in parts:
                if isinstance(part, bytes):
                    words[name].append(spell(part))
                elif part in added:
                    words[name].append(part)
                else:
                    new = cut(part.encode(), {*pieces, *(token.encode() for token in added)})
                    pieces += new
                    words[name] += map(spell, new)
        tokenizer = save_tokenizer(folder, pieces)
        self.ids = {name: tokenizer.convert_tokens_to_ids(each) for name, each in words.items()}
        self._save_model(tokenizer)

    def cue(self, name):
        """The request's parameters that make it say this script."""
        return {"logit_bias": {str(self.ids[name][0]): self.CUE}, "temperature": 0}

    def _save_model(self, tokenizer):
        steps = [
            step
            for ids in self.ids.values()
            for step in zip(ids, [*ids[1:], tokenizer.eos_token_id], strict=True)
        ]
        assert len(dict(steps)) == len(steps), "a token can have only one successor"
        width = len(steps) + 1
        model = new_llama(
            tokenizer,
            vocab_size=len(tokenizer),
            hidden_size=width,
            intermediate_size=8,
            num_hidden_layers=2,
            num_attention_heads=1,
            head_dim=8,
        )
        for parameter in model.parameters():
            if parameter.dim() > 1:
                parameter.zero_()
        for unit, (token, successor) in enumerate(steps):
            model.model.embed_tokens.weight[token, unit] = 1
            model.lm_head.weight[successor, unit] = self.CERTAIN / width**0.5
        model.save_pretrained(self.folder)


def with_template(model, folder, template):
    """A copy with the same digest, so that the same nodes serve it."""
    shutil.copytree(model, folder)
    (folder / "chat_template.jinja").unlink()
    if template:
        config = json.loads((folder / "tokenizer_config.json").read_text())
        config["chat_template"] = template
        (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return folder
