"""Asks Floret and transformers to apply one chat template."""

import json
import os
import re
import subprocess
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

BUILD = Path(os.environ.get("FLORET_BUILD", Path(__file__).parents[2] / "build"))
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
IGNORED = -100
BARE = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **TOKENS)


class Refused(Exception):
    pass


def ask(model, messages=(), want="text", tools=None, prompt=True, **variables):
    request = {"model": str(model), "want": want, "messages": messages, "tools": tools}
    line = json.dumps(request | {"prompt": prompt, "variables": variables}) + "\n"
    command = [BUILD / "tests/probe_chat"]
    result = subprocess.run(command, input=line.encode(), capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr
    reply = json.loads(result.stdout)
    if "error" in reply:
        raise Refused(reply["error"])
    return reply["answer"]


def with_template(folder: Path, source: str) -> Path:
    (folder / "chat_template.jinja").write_bytes(source.encode())
    (folder / "tokenizer_config.json").write_text(json.dumps(TOKENS))
    return folder


def reference(source: str, messages, prompt=True, **options) -> str:
    return BARE.apply_chat_template(
        messages, chat_template=source, add_generation_prompt=prompt, tokenize=False, **options
    )


def with_chat_tokenizer(folder: Path, source: str) -> PreTrainedTokenizerFast:
    """Saves a tokenizer of single bytes and of the special tokens that the template spells out."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({byte: index for index, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|user|>", *re.findall(r"<\|\w+\|>", source)])
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, chat_template=source, **TOKENS
    ).save_pretrained(folder)
    return PreTrainedTokenizerFast.from_pretrained(folder)
