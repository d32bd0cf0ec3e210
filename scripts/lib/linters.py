"""What scripts/lint runs: each linter, on the files that are its business."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import clang_tidy

CLANG_FORMAT = "clang-format-19"
# The pinned versions, not whichever come first in PATH.
RUFF = str(Path(sys.executable).with_name("ruff"))
MYPY = str(Path(sys.executable).with_name("mypy"))
TOOLS = (CLANG_FORMAT, clang_tidy.TIDY, clang_tidy.SCANNER, RUFF, MYPY, "shellcheck", "git")


def project_files(named: Sequence[Path]) -> list[Path]:
    """The files that git tracks or would track, at or under the paths named."""
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.run(listing, check=True, stdout=subprocess.PIPE, text=True).stdout
    files = sorted({Path(name) for name in names.split("\0") if Path(name).is_file()})
    chosen: set[Path] = set()
    for path in named:
        inside = {file for file in files if file.absolute().is_relative_to(path)}
        if not inside:
            sys.exit(f"error: {path} names no file of the project")
        chosen |= inside
    return sorted(chosen) if named else files


def written_in(file: Path, suffix: str, interpreter: bytes) -> bool:
    if file.suffix:
        return file.suffix == suffix
    with file.open("rb") as stream:
        return re.match(rb"#!.*\b" + interpreter, stream.readline()) is not None


def passes(command: Sequence[str], files: Sequence[Path]) -> bool:
    return not files or subprocess.run([*command, *files], check=False).returncode == 0


def have_own_names(headers: Sequence[Path]) -> bool:
    """The linker silently gives two classes of one name the same inline functions."""
    homes: dict[str, list[str]] = {}
    for header in headers:
        text = header.read_text()
        scope = re.search(r"^namespace ([\w:]+) \{", text, re.M)
        for name in re.findall(r"^(?:class|struct) (\w+)(?: [^;]*?)? \{", text, re.M):
            homes.setdefault(f"{scope[1] if scope else ''}::{name}", []).append(str(header))
    shared = {name: files for name, files in homes.items() if len(files) > 1}
    for name, files in shared.items():
        print(f"{name} is defined in {' and '.join(files)}")
    return not shared


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/lint")
    for given_by_the_wrapper in ("--root", "--build", "--cache"):
        parser.add_argument(given_by_the_wrapper, type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--fix", action="store_true", help="apply clang-format and ruff's fixes")
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders (default: all)")
    options = parser.parse_args()
    if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
        sys.exit(f"error: cannot find {', '.join(missing)}; run scripts/setup --dev")

    named = [path.resolve() for path in options.paths]
    checkout = clang_tidy.Checkout(options.root, options.build.absolute())
    os.chdir(checkout.root)
    files = project_files(named)
    cpp = [file for file in files if file.suffix in (".cpp", ".hpp")]
    python = [file for file in files if written_in(file, ".py", b"python")]
    typed = [file for file in python if not file.is_relative_to("tests")]
    shell = [file for file in files if written_in(file, ".sh", rb"(ba)?sh\b")]
    formatted = cpp + [file for file in files if file.suffix == ".js"]
    sources = [file for file in cpp if file.suffix == ".cpp"]

    if options.fix:
        passes([CLANG_FORMAT, "-i"], formatted)
        passes([RUFF, "check", "--fix-only", "--quiet"], python)
        passes([RUFF, "format", "--quiet"], python)
    verdicts = {
        "clang-format": passes([CLANG_FORMAT, "--dry-run", "--Werror"], formatted),
        "ruff check": passes([RUFF, "check", "--quiet"], python),
        "ruff format": passes([RUFF, "format", "--check", "--quiet"], python),
        "mypy": passes([MYPY, "--scripts-are-modules", "--no-error-summary"], typed),
        "shellcheck": passes(["shellcheck", "-x", "--source-path=SCRIPTDIR"], shell),
        "class names": have_own_names([file for file in cpp if file.suffix == ".hpp"]),
        "clang-tidy": clang_tidy.passes(sources, checkout, options.cache),
    }
    if failed := [name for name, passed in verdicts.items() if not passed]:
        sys.exit(f"error: findings from {', '.join(failed)}")
    print(f"== no findings in {len(formatted) + len(python) + len(shell)} files", file=sys.stderr)


if __name__ == "__main__":
    main()
