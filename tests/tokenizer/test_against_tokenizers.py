"""Ids, decoded text and streamed text, against the `tokenizers` package on the same file."""

import functools
import json
import os
import random
import subprocess
from pathlib import Path

import pytest
import tokenizer_styles as styles
from huggingface_hub import hf_hub_download
from tokenizer_styles import (
    byte_level,
    decoder,
    metaspace,
    normalizer,
    over_bytes,
    over_characters,
    pre_tokenizer,
    replace,
    split,
    step,
    strip,
    template,
    with_added,
    with_byte_tokens,
    with_model,
)
from tokenizers import Tokenizer
from varied_text import varied_strings

BUILD = Path(os.environ.get("FLORET_BUILD", Path(__file__).parents[2] / "build"))
BEHAVIORS = ["Removed", "Isolated", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
FEW = 400

strings = functools.cache(varied_strings)


def published(model: str) -> dict:
    return json.loads(Path(hf_hub_download(model, "tokenizer.json")).read_bytes())


class Pair:
    """Floret's tokenizer and the reference, on one file."""

    def __init__(self, file: dict, folder: Path):
        self.file = file
        self.path = folder / "tokenizer.json"
        self.path.write_text(json.dumps(file))
        self.reference = Tokenizer.from_file(str(self.path))

    def ask(self, **request) -> dict:
        question = json.dumps({"encode": [], "decode": [], "stream": []} | request).encode()
        command = [BUILD / "tests/probe_tokenizer", self.path]
        result = subprocess.run(command, input=question, capture_output=True, timeout=120)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    def check(self, texts: list[str]) -> list[list[str]]:
        """Compares everything on these texts, and returns each stream's pieces."""
        ids = [encoding.ids for encoding in self.reference.encode_batch_fast(texts)]
        decoded = self.reference.decode_batch(ids)
        streams, continuations = self.cut_into_streams(ids, decoded)
        reply = self.ask(encode=texts, decode=ids, stream=streams)
        assert_same(texts, reply["encode"], ids)
        assert_same(ids, reply["decode"], decoded)
        assert_same(streams, ["".join(pieces) for pieces in reply["stream"]], continuations)
        return reply["stream"]

    def cut_into_streams(self, sequences, decoded):
        """Takes a prompt that ends between characters off the front of each sequence."""
        rng = random.Random(3)
        prompts = [ids[: rng.randint(0, len(ids))] for ids in sequences]
        shown = self.reference.decode_batch(prompts)
        streams, continuations = [], []
        for ids, whole, prompt, start in zip(sequences, decoded, prompts, shown, strict=True):
            if start.endswith("\ufffd") or not whole.startswith(start):
                prompt, start = [], ""
            streams.append([prompt, ids[len(prompt) :]])
            continuations.append(whole.removeprefix(start))
        return streams, continuations

    def check_varied(self, count: int) -> list[list[str]]:
        added = tuple(token["content"] for token in self.file["added_tokens"])
        return self.check(strings(count, 2, added))

    def check_arbitrary_ids(self, count: int) -> None:
        """A model may emit any ids: broken characters, and rows past the vocabulary."""
        rng = random.Random(4)
        size = self.reference.get_vocab_size()
        pools = [range(size + 20), range(300), range(size - 256, size)]
        sequences = [rng.choices(rng.choice(pools), k=rng.randint(0, 12)) for _ in range(count)]
        decoded = self.reference.decode_batch(sequences)
        reply = self.ask(decode=sequences, stream=[[[], ids] for ids in sequences])
        assert_same(sequences, reply["decode"], decoded)
        # A stream cannot take back the characters in a run of byte tokens that goes wrong later.
        if not self.file["model"].get("byte_fallback"):
            assert_same(sequences, ["".join(pieces) for pieces in reply["stream"]], decoded)


def assert_same(inputs, ours, expected) -> None:
    wrong = [case for case in zip(inputs, ours, expected, strict=True) if case[1] != case[2]]
    shortest = min(wrong, key=lambda case: len(str(case)), default=None)
    assert len(wrong) == 0, f"(input, Floret's, expected): {shortest!a:.1000}"


def cases(name: str, table: dict):
    return pytest.mark.parametrize(name, table.values(), ids=table.keys())


STYLES = {
    "smollm2": lambda: published("HuggingFaceTB/SmolLM2-135M-Instruct"),
    "gpt2": lambda: published("openai-community/gpt2"),
    "llama2-metaspace": styles.llama2_metaspace,
    "llama2-prepend": styles.llama2_prepend,
    "llama3": styles.llama3,
    "mistral": styles.mistral,
    "tekken": styles.tekken,
    "qwen": styles.qwen,
    "bloom": styles.bloom,
    "falcon": styles.falcon,
}
NORMALIZING_STYLES = {name: STYLES[name] for name in ("llama2-prepend", "qwen")}


@cases("make", STYLES)
def test_style(make, tmp_path):
    pair = Pair(make(), tmp_path)
    streams = pair.check_varied(10_000)
    pair.check_arbitrary_ids(2000)
    assert not any(pieces[-1] for pieces in streams), "whole characters were held back"


@cases("make", NORMALIZING_STYLES)
def test_huge_words(make, tmp_path):
    prose = "".join(strings(3000, 2, ()))
    Pair(make(), tmp_path).check([prose, " " * 100_000, "e" + "\u0301\u0323" * 20_000])


NORMALIZERS = {
    **{form: [step(form)] for form in ("NFD", "NFKC", "NFKD", "Lowercase")},
    "strip-left": [step("Strip", strip_left=True, strip_right=False)],
    "strip-right": [step("Strip", strip_left=False, strip_right=True)],
    "replace-regex": [replace(r"\s{2,}|\d+", "#", "Regex")],
    "replace-with-nothing": [replace(".", ""), replace("\0", "")],
    "nested": [step("NFKC"), normalizer(step("Lowercase"), replace("e", "É"))["normalizer"]],
}


@cases("steps", NORMALIZERS)
def test_normalizer(steps, tmp_path):
    Pair(styles.llama2_metaspace() | normalizer(*steps), tmp_path).check_varied(FEW)


SPLITTERS = {
    **{
        f"split-{behavior}-{invert}": split(r"[aeiou ]|\d+", behavior, invert)
        for behavior in BEHAVIORS
        for invert in (False, True)
    },
    **{f"empty-match-{name}": split(r"\d*|(?=e)", name) for name in BEHAVIORS},
    **{f"punctuation-{name}": step("Punctuation", behavior=name) for name in BEHAVIORS},
    "split-string": split("") | {"pattern": {"String": "."}},
    "digits": step("Digits", individual_digits=False),
    "each-digit": step("Digits", individual_digits=True),
    "whitespace": step("Whitespace"),
    "whitespace-split": step("WhitespaceSplit"),
}


@cases("splitter", SPLITTERS)
def test_splitter(splitter, tmp_path):
    # The prefix space marks the start of every word.
    steps = pre_tokenizer(splitter, byte_level(add_prefix_space=True))
    Pair(over_bytes() | steps, tmp_path).check_varied(FEW)


METASPACES = {
    **{
        f"{scheme}-{cuts}": metaspace(prepend_scheme=scheme, split=cuts)
        for scheme in ("always", "first", "never")
        for cuts in (False, True)
    },
    "old": metaspace(add_prefix_space=True, str_rep="▁"),
    "old-never": metaspace(add_prefix_space=False, prepend_scheme="never"),
}


@cases("marking", METASPACES)
@pytest.mark.parametrize("before", [[], [step("WhitespaceSplit")]], ids=["alone", "after-a-split"])
def test_metaspace(marking, before, tmp_path):
    file = over_characters() | pre_tokenizer(*before, marking) | {"decoder": marking}
    Pair(file, tmp_path).check_varied(FEW)


@pytest.mark.parametrize("normalized", [False, True])
@pytest.mark.parametrize("flags", ["", "lstrip", "rstrip", "single_word", "lstrip rstrip special"])
@cases("make", NORMALIZING_STYLES)
def test_added_tokens(make, flags, normalized, tmp_path):
    contents = ["<a>", "<a><b>", "a><", "he", "the", "e\u0301", "世界", "1 2"]
    file = with_added(
        make(), *contents, normalized=normalized, **dict.fromkeys(flags.split(), True)
    )
    pair = Pair(file, tmp_path)
    if normalized and "special" in flags:
        # `tokenizers` forgets that a token is special once it is normalized, so compare only ids.
        texts = strings(FEW, 2, tuple(contents))
        ids = [encoding.ids for encoding in pair.reference.encode_batch_fast(texts)]
        assert_same(texts, pair.ask(encode=texts)["encode"], ids)
    else:
        pair.check_varied(FEW)


def post_processor(processor: dict):
    return lambda: over_bytes() | {"post_processor": processor}


def decoded_by(*steps: dict):
    return lambda: styles.llama2_metaspace() | decoder(*steps)


OTHER_OPTIONS = {
    "unk": over_characters,
    "fuse-unk": lambda: with_model(over_characters(), fuse_unk=True),
    "no-unk": lambda: with_model(over_characters(), unk_token=None),
    "some-byte-tokens": lambda: with_byte_tokens(over_characters(), 0xD0),
    "prefix": lambda: over_characters(continuing_subword_prefix="##"),
    "suffix": lambda: over_characters(end_of_word_suffix="</w>"),
    "zero-dropout": lambda: with_model(over_bytes(), dropout=0.0),
    "added-whitespace": lambda: with_added(styles.qwen(), "  ", "   ", "\t\t", normalized=True),
    "template": post_processor(template("<s>", "<s>", "A", "</s>")),
    "roberta": post_processor(
        byte_level() | step("RobertaProcessing", cls=["<s>", 1], sep=["</s>", 2])
    ),
    "bert": post_processor(step("BertProcessing", cls=["<s>", 1], sep=["</s>", 2])),
    "no-decoding": decoded_by(),
    "strip-each-token": decoded_by(replace("▁", " "), strip(2, 0)),
    "replace-after-fuse": decoded_by(step("ByteFallback"), step("Fuse"), replace("▁", " ")),
    "regex-after-fuse": decoded_by(step("Fuse"), replace("▁+", " ", "Regex"), strip(1, 0)),
    "metaspace-after-fuse": decoded_by(step("Fuse"), metaspace()),
}


@cases("make", OTHER_OPTIONS)
def test_option(make, tmp_path):
    pair = Pair(make(), tmp_path)
    pair.check_varied(FEW)
    pair.check_arbitrary_ids(FEW)


def test_stripping_both_ends(tmp_path):
    file = over_bytes() | decoder(byte_level(), strip(2, 2))
    # `tokenizers` panics if there is nothing between the two ends.
    texts = [f"{' ' * (i % 4)}a{text}" for i, text in enumerate(strings(FEW, 2, ()))]
    pair = Pair(file, tmp_path)
    ids = [encoding.ids for encoding in pair.reference.encode_batch_fast(texts)]
    reply = pair.ask(decode=ids, stream=[[[], sequence] for sequence in ids])
    assert_same(ids, reply["decode"], pair.reference.decode_batch(ids))
    assert_same(ids, ["".join(pieces) for pieces in reply["stream"]], reply["decode"])
