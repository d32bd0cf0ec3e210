"""A program on a pseudo-terminal, as a user would run it."""

import os
import re
import select
import subprocess
import termios
import time

from local_swarm import PATIENCE


class Terminal:
    """Its controlling terminal is this one, so Ctrl-C is a signal, and closing it hangs up."""

    def __init__(self, command, environment):
        self._outer, self._inner = os.openpty()
        termios.tcsetwinsize(self._outer, (50, 200))
        self.first_modes = self.modes()
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), self._inner)
        self.process = subprocess.Popen(["setsid", "--ctty", *command], env=environment, **streams)
        self._unread = b""

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._outer)
        os.close(self._inner)

    def modes(self):
        return termios.tcgetattr(self._inner)

    def type(self, keys):
        os.write(self._outer, keys.encode())

    def read_until(self, pattern):
        """What it showed before that."""
        deadline = time.monotonic() + PATIENCE
        while not (found := re.search(pattern.encode(), self._unread)):
            if select.select([self._outer], [], [], 0.1)[0]:
                self._unread += os.read(self._outer, 65536)
            elif self.process.poll() is not None or time.monotonic() > deadline:
                raise AssertionError(f"no {pattern!r} in {self._unread!r}")
        before, self._unread = self._unread[: found.start()], self._unread[found.end() :]
        return before.decode().replace("\r\n", "\n")
