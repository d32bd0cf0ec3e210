"""Runs probe_checkpoint, and writes checkpoints for it with the safetensors package."""

import hashlib
import json
import os
import struct
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save_file

BUILD = Path(os.environ.get("FLORET_BUILD", Path(__file__).parents[2] / "build"))
WEIGHTS = "model.safetensors"
CONFIG = {"model_type": "llama", "hidden_size": 8}

Arrays = dict[str, np.ndarray[Any, Any]]


class Probe:
    def __init__(self, environment: dict[str, str] | None = None) -> None:
        self.environment = os.environ | {"FLORET_LOG": "info"} | (environment or {})

    def start(self, model: str | Path, *actions: str, **options: Any) -> subprocess.Popen[str]:
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
        command = [str(BUILD / "tests" / "probe_checkpoint"), str(model), *actions]
        return subprocess.Popen(command, env=self.environment, text=True, **options)

    def finish(self, process: subprocess.Popen[str], status: int = 0) -> list[Any]:
        try:
            output, self.stderr = process.communicate(timeout=120)
        finally:
            process.kill()
        assert process.returncode == status, self.stderr
        return [json.loads(line) for line in output.splitlines()]

    def __call__(self, model: str | Path, *actions: str) -> list[Any]:
        """The result of each action."""
        return self.finish(self.start(model, *actions))

    def error(self, status: int, model: str | Path, *actions: str) -> str:
        self.finish(self.start(model, *actions), status)
        return self.stderr.splitlines()[-1]


def random_arrays(sizes: dict[str, int], seed: int = 0) -> Arrays:
    generator = np.random.default_rng(seed)
    return {name: generator.random(size // 4, dtype=np.float32) for name, size in sizes.items()}


def summary(array: np.ndarray[Any, Any]) -> dict[str, Any]:
    """What the probe prints for a float32 tensor."""
    sha256 = hashlib.sha256(array.tobytes()).hexdigest()
    return {"dtype": "f32", "shape": list(array.shape), "sha256": sha256}


def write_model(
    folder: Path, arrays: Arrays, shards: int = 1, config: dict[str, Any] = CONFIG
) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    if shards == 1:
        save_file(arrays, folder / WEIGHTS, metadata={"format": "pt"})
        return folder
    files = {name: f"part-{i % shards}.safetensors" for i, name in enumerate(arrays)}
    for file in set(files.values()):
        save_file({name: arrays[name] for name in arrays if files[name] == file}, folder / file)
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": files}))
    return folder


def byte_ranges(path: Path) -> dict[str, tuple[int, int]]:
    """Where each tensor lies in a file. The header is under the empty name."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        header = json.loads(file.read(length))
    header.pop("__metadata__", None)
    start = 8 + length
    offsets = {name: entry["data_offsets"] for name, entry in header.items()}
    return {"": (0, start)} | {name: (start + a, start + b) for name, (a, b) in offsets.items()}
