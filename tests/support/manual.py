"""The fenced blocks of the README and the docs, for the tests that run them."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FENCED = re.compile(r"^( *)(`{3,}|~{3,})(.*?)\n(.*?)(?:^ *\2 *$|\Z)", re.M | re.S)


@dataclass(frozen=True)
class Block:
    page: str
    line: int
    language: str
    text: str


def blocks_of(page):
    markdown = (ROOT / page).read_text()
    blocks = []
    for found in FENCED.finditer(markdown):
        indent, _, language, text = found.groups()
        line = markdown.count("\n", 0, found.start()) + 1
        blocks.append(Block(page, line, language.strip(), re.sub(f"(?m)^{indent}", "", text)))
    return blocks


def find_block(page, words):
    found = [block for block in blocks_of(page) if words in block.text]
    assert len(found) == 1, f"{len(found)} blocks of {page} hold {words!r}"
    return found[0]


def example(page, words):
    """The text of the page's one block that holds these words.

    A call with two literals, in a test's own body, claims the block for tests/docs/test_claims.py.
    """
    return find_block(page, words).text


def swap(text, old, new):
    """A substitution in an example, which fails once the example no longer needs it."""
    assert old in text, f"{old!r} is not in {text!r}"
    return text.replace(old, str(new))


def json_values(text):
    """Those that follow one another, each on any number of lines."""
    values = []
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        values.append(value)
        text = text[end:]
    return values


def shape(value):
    """What sample output shares with real output: its keys, and the types of its values."""
    match value:
        case dict():
            return {key: shape(each) for key, each in value.items()}
        case list():
            return [shape(each) for each in value[:1]]
    return type(value)
