"""The C++ client library, reached through tests/probes/remote.cpp."""

import json
import subprocess

import numpy as np
from local_swarm import BUILD, PATIENCE


def probe(mode, environment=None, **job):
    command = [BUILD / "tests" / "probe_remote", mode, json.dumps(job, default=str)]
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=PATIENCE, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def remote_logits(swarm, model, feeds, legs, **options):
    """[tokens, vocabulary], through a route that must have so many legs."""
    file = swarm.folder / "logits"
    job = {"model": model, "join": swarm.peers(), "feeds": feeds, "logits": file}
    assert int(probe("logits", swarm.environment, **job | swarm.head_options() | options)) == legs
    return np.fromfile(file, np.float32).reshape(sum(map(len, feeds)), -1)


def remote_passes(swarm, model, hidden, output_gradient, **options):
    """The output of all the blocks, and the gradient of their input."""
    names = ["input", "output_gradient", "output", "input_gradient"]
    files = {name: swarm.folder / name for name in names}
    hidden.tofile(files["input"])
    output_gradient.tofile(files["output_gradient"])
    job = {"model": model, "join": swarm.peers(), "shape": hidden.shape}
    probe("blocks", swarm.environment, **job, **files, **options)
    return [np.fromfile(files[name], np.float32).reshape(hidden.shape) for name in names[2:]]
