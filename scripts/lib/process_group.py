"""Child processes that cannot outlive this one, even if it is killed."""

import os
import subprocess
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

# The warden's stdin closes when this process ends, however that happens. The kernel sends SIGHUP
# to an orphaned group that has a frozen member.
WARDEN = "trap '' HUP; read -r _; kill -KILL 0"


class ProcessGroup:
    def __init__(self) -> None:
        self._warden = subprocess.Popen(
            ["sh", "-c", WARDEN], stdin=subprocess.PIPE, process_group=0
        )
        self._members: list[subprocess.Popen[str]] = []

    def spawn(self, command: Sequence[str], **options: Any) -> "subprocess.Popen[str]":
        """Takes Popen's options. Pipes carry text."""
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(command, process_group=self._warden.pid, text=True, **options)
        self._members.append(process)
        return process

    def close(self) -> None:
        """Kills every member."""
        assert self._warden.stdin
        self._warden.stdin.close()
        self._warden.wait()
        for process in self._members:
            process.kill()
            process.wait()
        # The members' own children, if this process adopts orphans.
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-self._warden.pid, 0)
