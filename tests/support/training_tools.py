"""What the tests of training and adapters share."""

import shutil
from pathlib import Path

from tokenizers import Tokenizer, decoders, models

SPECIAL_TOKENS = ["<unk>", "<s>", "</s>"]
CHARACTERS = ["\t", "\n", *map(chr, range(32, 127))]
# Some merges span a space, so a prompt's last token may change when its completion follows.
MERGES = [(" ", "t"), ("h", "e"), (" t", "he"), ("i", "n"), (" ", "a"), ("e", "r"), (" ", "s")]


def with_tokenizer(fixture: Path, folder: Path) -> Path:
    """Copies a tiny checkpoint to `folder`, with a tokenizer for ASCII whose end token is 2."""
    shutil.copytree(fixture, folder, ignore=shutil.ignore_patterns("expected"), dirs_exist_ok=True)
    pieces = SPECIAL_TOKENS + CHARACTERS + ["".join(pair) for pair in MERGES]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.BPE(vocabulary, MERGES, unk_token="<unk>"))
    tokenizer.decoder = decoders.Fuse()
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
