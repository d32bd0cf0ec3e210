"""tokenizer.json files in the styles of well-known models, over small trained vocabularies."""

import functools
import json

from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from varied_text import varied_strings

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
QWEN_WORDS = LLAMA3_WORDS.replace(r"\p{N}{1,3}", r"\p{N}")
CAPITAL, SMALL = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN_WORDS = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{CAPITAL}*{SMALL}+|[^\r\n\p{{L}}\p{{N}}]?{CAPITAL}+{SMALL}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
BLOOM_WORDS = " ?[^(\\s|[.,!?…。\uff0c、।\u06d4،])]+"
SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]


def step(kind: str, **options) -> dict:
    return {"type": kind, **options}


def split(regex: str, behavior="Isolated", invert=False) -> dict:
    return step("Split", pattern={"Regex": regex}, behavior=behavior, invert=invert)


def replace(old: str, new: str, kind="String") -> dict:
    return step("Replace", pattern={kind: old}, content=new)


def byte_level(use_regex=False, add_prefix_space=False) -> dict:
    return step(
        "ByteLevel", add_prefix_space=add_prefix_space, trim_offsets=True, use_regex=use_regex
    )


def metaspace(**options) -> dict:
    return step("Metaspace", replacement="▁", **options)


def strip(start: int, stop: int) -> dict:
    return step("Strip", content=" ", start=start, stop=stop)


def normalizer(*steps: dict) -> dict:
    return {"normalizer": step("Sequence", normalizers=steps)}


def pre_tokenizer(*steps: dict) -> dict:
    return {"pre_tokenizer": step("Sequence", pretokenizers=steps)}


def decoder(*steps: dict) -> dict:
    return {"decoder": step("Sequence", decoders=steps)}


def template(*pieces: str) -> dict:
    single = [
        {"Sequence" if piece == "A" else "SpecialToken": {"id": piece, "type_id": 0}}
        for piece in pieces
    ]
    tokens = {t: {"id": t, "ids": [i], "tokens": [t]} for i, t in enumerate(SPECIAL_TOKENS)}
    return step("TemplateProcessing", single=single, pair=single, special_tokens=tokens)


def with_model(file: dict, **options) -> dict:
    return file | {"model": file["model"] | options}


def with_added(file: dict, *contents: str, **flags: bool) -> dict:
    unset = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized", "special"], False)
    first = len(file["model"]["vocab"])
    new = [{"id": first + i, "content": text} | unset | flags for i, text in enumerate(contents)]
    return file | {"added_tokens": file["added_tokens"] + new}


def train(spelling, **options) -> dict:
    """Trains on whole strings. Merges then cross every boundary, so a missed split shows."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = spelling
    trainer = trainers.BpeTrainer(
        vocab_size=4000, special_tokens=SPECIAL_TOKENS, show_progress=False, **options
    )
    tokenizer.train_from_iterator(varied_strings(3000, seed=1), trainer)
    return json.loads(tokenizer.to_str())


@functools.cache
def over_bytes() -> dict:
    spelling = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    file = train(spelling, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    return file | {"decoder": byte_level()}


@functools.cache
def over_characters(**options) -> dict:
    """Knows only the commoner characters."""
    text = "".join(varied_strings(300, seed=1)).replace(" ", "▁")
    alphabet = sorted(c for c in set(text) if text.count(c) > 2)
    spelling = pre_tokenizers.Metaspace(split=False)
    file = train(spelling, initial_alphabet=alphabet, limit_alphabet=len(alphabet), **options)
    return with_model(file, unk_token="<unk>")


def with_byte_tokens(file: dict, count=256) -> dict:
    vocab = dict(file["model"]["vocab"])
    for byte in range(count):
        vocab.setdefault(f"<0x{byte:02X}>", len(vocab))
    return with_model(file, vocab=vocab, byte_fallback=True, fuse_unk=True)


def llama2_metaspace() -> dict:
    return (
        with_byte_tokens(over_characters())
        | {"pre_tokenizer": metaspace(prepend_scheme="first", split=False)}
        | {"post_processor": template("<s>", "A")}
        | decoder(replace("▁", " "), step("ByteFallback"), step("Fuse"), strip(1, 0))
    )


def llama2_prepend() -> dict:
    file = llama2_metaspace()
    return (
        with_model(file, merges=[" ".join(pair) for pair in file["model"]["merges"]])
        | normalizer(step("Prepend", prepend="▁"), replace(" ", "▁"))
        | {"pre_tokenizer": None}
    )


def llama3() -> dict:
    # With half of the merges gone, only ignore_merges reaches the later tokens.
    merges = over_bytes()["model"]["merges"]
    file = with_model(over_bytes(), merges=merges[: len(merges) // 2], ignore_merges=True)
    return (
        with_added(file, "<|eot_id|>", "<|eom_id|>", special=True)
        | pre_tokenizer(split(LLAMA3_WORDS), byte_level())
        | {"post_processor": step("Sequence", processors=[byte_level(), template("<s>", "A")])}
    )


def mistral() -> dict:
    """From v0.3 on, whose control tokens are added ones."""
    return with_added(llama2_metaspace(), "[INST]", "[/INST]", "[TOOL_CALLS]", special=True)


def tekken() -> dict:
    """Mistral's, from NeMo on. It cuts words where their case changes."""
    return (
        with_added(with_model(over_bytes(), ignore_merges=True), "[INST]", "[/INST]", special=True)
        | pre_tokenizer(split(TEKKEN_WORDS), byte_level())
        | {"post_processor": template("<s>", "A")}
    )


def qwen() -> dict:
    file = with_model(over_bytes(), continuing_subword_prefix="", end_of_word_suffix="")
    return (
        with_added(file, "<tool_call>", "</tool_call>")
        | {"normalizer": step("NFC"), "post_processor": byte_level()}
        | pre_tokenizer(split(QWEN_WORDS), byte_level())
    )


def bloom() -> dict:
    return over_bytes() | pre_tokenizer(split(BLOOM_WORDS), byte_level())


def falcon() -> dict:
    return with_added(over_bytes(), ">>TITLE<<", ">>ANSWER<<", special=True) | pre_tokenizer(
        step("Punctuation", behavior="Contiguous"),
        byte_level(use_regex=True),
        step("Digits", individual_digits=False),
        split("[0-9][0-9][0-9]"),
    )
