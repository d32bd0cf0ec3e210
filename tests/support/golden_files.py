"""Files that releases have written. docs/compatibility.md says how to add one."""

import os
import tomllib

from local_swarm import ROOT

GOLDEN = ROOT / "tests/golden"
THIS_RELEASE = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
RELEASES = sorted({THIS_RELEASE, *(folder.name for folder in GOLDEN.glob("[0-9]*"))})


def golden(name, make=None):
    """A file or folder, such as "0.1.0/model".

    With FLORET_ADD_GOLDEN set, `make` writes one that is absent, and never one that is there.
    """
    path = GOLDEN / name
    if make and not path.exists() and os.environ.get("FLORET_ADD_GOLDEN"):
        path.parent.mkdir(parents=True, exist_ok=True)
        make(path)
    assert path.exists(), f"{name} is missing; see docs/compatibility.md"
    return path
