"""Every fenced block is run by some test, or says with `text` that it is no example."""

import ast
import re

import manual
from manual import ROOT, blocks_of, find_block

RUN_BY_SCRIPTS = {"docs/install.md": "scripts/check-packages"}


def pages():
    files = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.md")]
    return sorted(str(file.relative_to(ROOT)) for file in files)


def claimed_by_tests():
    """Read from the source, so that the long tests count in a run that leaves them out."""
    for file in ROOT.glob("tests/**/test_*.py"):
        for test in ast.parse(file.read_text()).body:
            if not (isinstance(test, ast.FunctionDef) and test.name.startswith("test_")):
                continue
            for node in ast.walk(test):
                match node:
                    case ast.Call(ast.Name("example"), [ast.Constant(page), ast.Constant(words)]):
                        yield find_block(page, words)


def claimed_by_probes():
    """tests/CMakeLists.txt writes a page's C++ blocks to numbered files."""
    for file in ROOT.glob("tests/probes/*.cpp"):
        for page, number in re.findall(
            r'^#include "docs/(\w+)_(\d+)\.inc"', file.read_text(), re.M
        ):
            in_cpp = [block for block in blocks_of(f"docs/{page}.md") if block.language == "cpp"]
            yield in_cpp[int(number) - 1]


def test_every_block_is_claimed():
    claimed = {*claimed_by_tests(), *claimed_by_probes()}
    blocks = [block for page in pages() if page not in RUN_BY_SCRIPTS for block in blocks_of(page)]
    assert claimed <= set(blocks)
    left = [block for block in blocks if block not in claimed and block.language != "text"]
    assert [f"{block.page}:{block.line}" for block in left] == []


def test_a_page_that_a_script_runs_has_its_script():
    for page, script in RUN_BY_SCRIPTS.items():
        assert (ROOT / page).exists() <= (ROOT / script).exists()


def test_no_kind_of_fence_hides_a_block(tmp_path, monkeypatch):
    monkeypatch.setattr(manual, "ROOT", tmp_path)
    (tmp_path / "page.md").write_text(
        "```\n bare\n```\n1. Do\n\n   ```sh\n   a\n     b\n   ```\n~~~c\n```\n~~~\n```json\nopen\n"
    )
    assert [(block.line, block.language, block.text) for block in blocks_of("page.md")] == [
        (1, "", " bare\n"),
        (6, "sh", "a\n  b\n"),
        (10, "c", "```\n"),
        (13, "json", "open\n"),
    ]
