"""Published chat templates, which `scripts/setup --test` takes from the trl package."""

import os
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
FOLDER = Path(os.environ.get("FLORET_DEPS") or CACHE / "floret-deps") / "chat-templates"


def template(name: str) -> str:
    """Takes "smollm2", "llama3.1", "qwen2.5", "qwen3", "mistral", or any other of `names()`."""
    return (FOLDER / f"{name.replace('.', '_')}.jinja").read_text(encoding="utf-8")


def names() -> list[str]:
    return sorted(file.stem for file in FOLDER.glob("*.jinja"))
