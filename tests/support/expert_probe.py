"""The C++ client of experts, reached through tests/probes/expert.cpp or mixture.cpp."""

import json
import select
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from local_swarm import BUILD, PATIENCE

DTYPES = {"f32": np.float32, "i64": np.int64, "bool": np.bool_}
FAULTS = ["mistake", "busy", "gone", "internal"]


class ProbeError(Exception):
    def __init__(self, fault, message):
        super().__init__(message)
        self.fault = fault


class ExpertProbe:
    """One client, which stays in the swarm for a `with` block. Tensors are NumPy's."""

    def __init__(self, swarm, program="expert", timeout="30s", peers=None):
        self._folder = Path(tempfile.mkdtemp(prefix="probe-", dir=swarm.folder))
        self._saved = 0
        self._process = subprocess.Popen(
            [BUILD / "tests" / f"probe_{program}", timeout, *(peers or swarm.peers())],
            env=swarm.environment,
            cwd=self._folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.communicate()

    def ask(self, verb, **job):
        print(json.dumps({"do": verb, **job}, default=self._save), file=self._process.stdin)
        self._process.stdin.flush()
        assert select.select([self._process.stdout], [], [], PATIENCE)[0], "the probe hangs"
        line = self._process.stdout.readline()
        assert line, f"the probe exited with status {self._process.wait()}"
        reply = json.loads(line, object_hook=self._load)
        if "error" in reply:
            raise ProbeError(FAULTS[reply["fault"]], reply["error"])
        return reply["answer"]

    def schema(self, uid):
        return self.ask("schema", uid=uid)

    def forward(self, uid, *inputs):
        """A list of the outputs."""
        return self.ask("forward", uid=uid, inputs=inputs)

    def backward(self, uid, *output_gradients):
        """For that expert's last forward pass: a gradient for each float32 input."""
        return self.ask("backward", uid=uid, gradients=output_gradients)

    def find(self, uids):
        """The address of each one's node, or None."""
        return self.ask("find", uids=list(uids))

    def _save(self, tensor):
        array = np.asarray(tensor)
        self._saved += 1
        file = self._folder / f"question-{self._saved}"
        array.tofile(file)
        (dtype,) = (name for name, kind in DTYPES.items() if array.dtype == kind)
        return {"file": str(file), "dtype": dtype, "shape": array.shape}

    @staticmethod
    def _load(entry):
        if "file" not in entry:
            return entry
        return np.fromfile(entry["file"], DTYPES[entry["dtype"]]).reshape(entry["shape"])
