"""A shell into which a test types examples, and machines that each have one."""

import json
import os
import re
import select
import subprocess
import sys
from pathlib import Path

from local_swarm import BUILD, FLORET, PATIENCE, ROOT, wait_for
from virtual_network import Network

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
DEPS = Path(os.environ.get("FLORET_DEPS") or CACHE / "floret-deps")
IN_THE_BACKGROUND = re.compile(r"(?<!&)& *(#.*)?$", re.M)
HUB = """
import json, signal, sys
from fake_hub import FakeHub
with FakeHub() as hub:
    for name, folder in json.loads(sys.argv[1]).items():
        hub.add(name, folder)
    print(hub.url, flush=True)
    signal.pause()
"""


def commands_of(example):
    """Its lines, joined where the shell would ask for more."""
    commands, command = [], ""
    for line in example.splitlines():
        if not command and re.fullmatch(r" *(#.*)?", line):
            continue
        command += line + "\n"
        syntax = subprocess.run(["bash", "-n"], input=command.encode(), capture_output=True)
        if syntax.returncode == 0 and not line.endswith("\\"):
            commands.append(command)
            command = ""
    assert not command, f"the shell cannot read {command!r}"
    return commands


def is_running(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


class Shell:
    """Like a person, it waits for a background job's `ready` line before it types on."""

    def __init__(self, processes, folder, logs, environment, host=None, patience=PATIENCE):
        self.folder, self.host, self.patience = folder, host, patience
        self._logs, self._count, self._jobs = logs, 0, set()
        logs.mkdir(parents=True)
        bash = ["env", f"--chdir={folder}", "bash", "-o", "pipefail"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._bash = processes.spawn(host.wrap(bash) if host else bash, env=environment, **pipes)

    def run(self, example, stays=False, stdin=""):
        """Returns each command's stdout. With `stays`, the last is one that does not return."""
        commands = commands_of(example)
        if stays:
            commands[-1] = re.sub(r"( +#.*)?\n$", " &", commands[-1])
        return [self.type(command, stdin) for command in commands]

    def type(self, command, stdin=""):
        """Returns its stdout. It must succeed, and no earlier job may have ended."""
        self._count += 1
        given, output, errors = (
            self._logs / f"{self._count}.{end}" for end in ("in", "out", "log")
        )
        given.write_text(stdin)
        streams = f"<'{given}' >'{output}' 2>'{errors}'"
        print(f"{{ {command}\n}} {streams}; echo $? $(jobs -p)", file=self._bash.stdin, flush=True)
        answered = select.select([self._bash.stdout], [], [], self.patience)[0]
        assert answered, f"{command}\ndid not return:\n{errors.read_text()}"
        status, *jobs = self._bash.stdout.readline().split()
        assert status == "0", f"{command}\nended with {status}:\n{errors.read_text()}"
        if IN_THE_BACKGROUND.search(command):
            self._await_jobs(set(jobs) - self._jobs, output, errors)
        assert all(map(is_running, self._jobs)), f"a job ended; see {self._logs}"
        return output.read_text(errors="replace")

    def status(self):
        return json.loads(self.type(f"'{FLORET}' status --json"))

    def kill_jobs(self, signal="KILL"):
        jobs, self._jobs = " ".join(self._jobs), set()
        self.type(f"kill -{signal} {jobs} && wait")

    def _await_jobs(self, jobs, output, errors):
        def are_ready():
            assert jobs, errors.read_text()
            assert all(map(is_running, jobs)), errors.read_text()
            return len(re.findall(r"^ready .*\n", output.read_text(), re.M)) >= len(jobs)

        wait_for(f"a ready line in {output}", are_ready, self.patience)
        self._jobs |= jobs


class Machines:
    """Each has its own network namespace and home, so an example's ports and keys are the defaults.

    No route leads out. A stand-in Hub on each one's loopback serves `hub`: folders, by model id.
    """

    def __init__(self, processes, folder, hub):
        self.hub, self.homes = hub, folder / "homes"
        self._processes, self._folder = processes, folder
        self._network = Network(processes, folder)

    def add(self, name, checkout=None, **variables):
        """Its shell starts in `checkout`, or else in a home that looks like a built one."""
        host, home = self._network.add_host(name), self.homes / name
        (home / "build").mkdir(parents=True)
        (home / "build/floret").symlink_to(FLORET)
        for entry in ("config.json", "examples", "scripts"):
            (home / entry).symlink_to(ROOT / entry)
        foreign = ("FLORET_", "HF_", "XDG_")
        environment = {key: each for key, each in os.environ.items() if not key.startswith(foreign)}
        environment |= {"HOME": str(home), "HF_ENDPOINT": self._start_hub(host), "no_proxy": "*"}
        if not checkout:
            environment |= {"FLORET_BUILD": str(BUILD), "PATH": f"{BUILD}:{os.environ['PATH']}"}
        logs = self._folder / "logs" / name
        return Shell(self._processes, checkout or home, logs, environment | variables, host)

    def _start_hub(self, host):
        command = host.wrap([sys.executable, "-c", HUB, json.dumps(self.hub, default=str)])
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}
        hub = self._processes.spawn(command, env=environment, stdout=subprocess.PIPE)
        with hub.stdout:
            return hub.stdout.readline().strip()
