"""Runs clang-tidy in parallel, and skips a source whose inputs have passed before."""

import contextlib
import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# From this version on it skips system headers, which makes it several times faster.
TIDY = "clang-tidy-22"
SCANNER = "clang-scan-deps-22"
MAX_REMEMBERED = 5000
# These differ between a developer's build and CI's, and have no bearing on a finding.
IGNORED_FLAGS = ("-Werror", "-g", "-fsanitize", "-fno-sanitize", "-fdiagnostics")
# clang blames the caller of std::stable_sort for what libstdc++ 12 uses inside. g++ still warns.
ADDED_FLAGS = ("-Wno-deprecated-declarations",)


@dataclass(frozen=True)
class Checkout:
    root: Path
    build: Path

    def portable(self, text: str) -> str:
        """The text as it would read in any other clone."""
        return text.replace(str(self.build), "<build>").replace(str(self.root), "<root>")


@dataclass(frozen=True)
class Unit:
    """One entry of a compilation database."""

    directory: str
    file: str
    arguments: list[str]


def read_units(database: Path) -> dict[Path, Unit]:
    units = {}
    for entry in json.loads(database.read_text()) if database.exists() else []:
        words = [w for w in shlex.split(entry["command"]) if not w.startswith(IGNORED_FLAGS)]
        words += ADDED_FLAGS
        units[Path(entry["file"]).resolve()] = Unit(entry["directory"], entry["file"], words)
    return units


def scan_inputs(database: Path) -> dict[str, list[str]]:
    """Each source's includes, and itself. One that cannot be preprocessed is left out."""
    command = [SCANNER, f"--compilation-database={database}", "--format=experimental-full"]
    report = subprocess.run(command, check=False, capture_output=True).stdout
    return {
        step["input-file"]: step["file-deps"]
        for unit in json.loads(report or "{}").get("translation-units", [])
        for step in unit["commands"]
    }


@functools.cache
def digest(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


@functools.cache
def tool_version() -> str:
    about = subprocess.run([TIDY, "--version"], check=True, capture_output=True, text=True).stdout
    return about.splitlines()[0]  # Later lines may name the host's CPU.


def fingerprint(unit: Unit, inputs: Sequence[str], checkout: Checkout) -> str:
    configs = [folder / ".clang-tidy" for folder in Path(unit.file).parents]
    configs = [file for file in configs if file.is_relative_to(checkout.root) and file.exists()]
    files = [*configs, *(Path(unit.directory, name) for name in inputs)]
    contents = sorted({checkout.portable(f"{file} {digest(file)}") for file in files})
    facts = [tool_version(), *map(checkout.portable, unit.arguments), *contents]
    return hashlib.sha256("\n".join(facts).encode()).hexdigest()


def forget_oldest(cache: Path) -> None:
    with contextlib.suppress(FileNotFoundError):  # Another run is doing the same.
        for mark in sorted(cache.iterdir(), key=lambda m: m.stat().st_mtime)[:-MAX_REMEMBERED]:
            mark.unlink()


def check(unit: Unit, database: Path, inputs: Sequence[str], mark: Path | None) -> bool:
    """Leaves `mark` behind if the unit passes, and trusts one that is already there."""
    if not (mark and mark.exists()):
        print(f"== {TIDY} {os.path.relpath(unit.file)}", file=sys.stderr, flush=True)
        command = [TIDY, "--quiet", "-p", str(database.parent), unit.file]
        result = subprocess.run(command, check=False, capture_output=True, text=True)
        if result.returncode != 0:
            print(result.stdout or result.stderr, end="", flush=True)
            return False
        files = [Path(unit.directory, name) for name in inputs]
        if any(digest(file) != digest.__wrapped__(file) for file in files):
            return True  # Edited meanwhile, so the mark is for other contents than those checked.
    if mark:
        mark.touch()
    return True


def passes(sources: Sequence[Path], checkout: Checkout, cache: Path) -> bool:
    """Headers are checked through the sources that include them."""
    known = read_units(checkout.build / "compile_commands.json")
    units = [known[source.resolve()] for source in sources if source.resolve() in known]
    for source in sources:
        if source.resolve() not in known:
            print(f"{source} is not in {checkout.build}/compile_commands.json; run scripts/build")

    cache.mkdir(parents=True, exist_ok=True)
    cores = len(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(cores) as pool:
        database = Path(folder, "compile_commands.json")
        database.write_text(json.dumps([vars(unit) for unit in units]))
        inputs = scan_inputs(database)
        verdicts = []
        for unit in units:
            files = inputs.get(unit.file, [])
            mark = cache / fingerprint(unit, files, checkout) if files else None
            verdicts.append(pool.submit(check, unit, database, files, mark))
        passed = sum(verdict.result() for verdict in verdicts)
    forget_oldest(cache)
    return passed == len(sources)
