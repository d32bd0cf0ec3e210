"""JSON as a person wrote it, read by the rules of `floret`'s own files (docs/files.md)."""

import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Place = tuple[str | int, ...]  # The keys and indices that lead to a value.

STRING = r'"(?:[^"\\\n]|\\.)*"'
COMMENT = r"(?://|#).*|/\*[\s\S]*?\*/"
TRAILING_COMMA = r",(?=\s*(?:[\]}]|\Z))"
TOKEN = re.compile(rf"{STRING}|[\[\]{{}},:]|[^\s\[\]{{}},:]+|\n")


class TypedJsonError(Exception):
    """Its message has the line and the cause."""


@dataclass(frozen=True)
class TypedJson:
    value: Any
    lines: dict[Place, int]

    def line_of(self, place: Place) -> int:
        """A value that is absent has its parent's line."""
        return self.lines.get(place) or self.line_of(place[:-1])


def decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return re.sub(r"\r\n?", "\n", data.decode(encoding))
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise TypedJsonError(f"line {line} is not UTF-8; save the file in UTF-8") from error


def blank_out(pattern: str, text: str) -> str:
    """Outside strings, and so that all else keeps its line and column."""
    return re.sub(f"({STRING})|{pattern}", lambda m: m[1] or re.sub(".", " ", m[0]), text)


def find_lines(valid_json: str) -> dict[Place, int]:
    lines: dict[Place, int] = {}
    place: list[str | int] = []
    line, previous = 1, ""
    for token in TOKEN.findall(valid_json):
        if token == "\n":
            line += 1
            continue
        if token in ("]", "}"):
            place.pop()
        elif previous in ("", "[", "{", ","):
            if place:
                place[-1] = place[-1] + 1 if isinstance(place[-1], int) else json.loads(token)
            if tuple(place) in lines:
                raise TypedJsonError(f"line {line}: the key '{place[-1]}' stands twice")
            lines[tuple(place)] = line
        if token in ("[", "{"):
            place.append(-1 if token == "[" else "")
        previous = token
    return lines


def read_typed_json(file: Path) -> TypedJson:
    try:
        text = blank_out(TRAILING_COMMA, blank_out(COMMENT, decode(file.read_bytes())))
        return TypedJson(json.loads(text), find_lines(text))
    except OSError as error:
        raise TypedJsonError(f"cannot read it: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise TypedJsonError(f"it is not JSON: {error}") from error
