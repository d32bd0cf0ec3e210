"""Hosts in network namespaces, on a bridge that has a namespace of its own.

No route leads out, and the machine's own network is never touched. The namespaces have no names:
each lasts as long as its processes, so there is nothing to clean up.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from process_group import ProcessGroup

MAX_HOSTS = 250
PACKAGES = {"ip": "iproute2", "nft": "nftables", "nsenter": "util-linux", "unshare": "util-linux"}
RULES = """
table inet floret {
  chain partition { type filter hook input priority 0; }
  chain firewall { type filter hook input priority 1; }
}
"""


class NetworkError(Exception):
    """This machine cannot make or change the network."""


def tool(name: str) -> str:
    if found := shutil.which(name) or shutil.which(name, path="/usr/sbin:/sbin"):
        return found
    raise NetworkError(f"partitions and delay need `{name}`; install {PACKAGES[name]}")


def run(command: Sequence[str], script: str = "") -> None:
    result = subprocess.run(command, input=script, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        raise NetworkError(f"`{' '.join(command)}` failed: {result.stderr.strip()}")


def entrance_to(pid: int) -> list[str]:
    """The words that make a command run in the namespaces of that process."""
    as_root = ["--user", "--preserve-credentials"] if os.geteuid() != 0 else []
    namespaces = [f"--target={pid}", *as_root, "--net", "--mount"]
    return [tool("nsenter"), *namespaces, "env", f"--chdir={Path.cwd()}"]


@dataclass(frozen=True)
class Host:
    """Other hosts reach it by its name too."""

    name: str
    number: int
    pid: int

    @property
    def ipv4(self) -> str:
        return f"192.0.2.{self.number}"

    @property
    def ipv6(self) -> str:
        return f"2001:db8::{self.number}"

    def wrap(self, command: Sequence[str]) -> list[str]:
        return [*entrance_to(self.pid), *command]

    def filter(self, chain: str, rules: Iterable[str]) -> None:
        """Replaces one chain's rules for what comes in."""
        lines = [f"flush chain inet floret {chain}"]
        lines += [f"add rule inet floret {chain} {rule}" for rule in rules]
        run(self.wrap([tool("nft"), "--file", "-"]), RULES + "\n".join(lines) + "\n")

    def admit_nothing_inbound(self) -> None:
        """As behind a home router: only replies get in."""
        replies = "ct state established,related accept"
        self.filter("firewall", ["iif lo accept", replies, "meta l4proto { tcp, udp } drop"])


class Network:
    def __init__(self, processes: ProcessGroup, folder: Path) -> None:
        for name in PACKAGES:
            tool(name)
        self.hosts: list[Host] = []
        self._processes = processes
        self._delay_lines: dict[Host, subprocess.Popen[str]] = {}
        as_root = ["--user", "--map-root-user"] if os.geteuid() != 0 else []
        self._switch = entrance_to(self._hold([tool("unshare"), *as_root, "--net", "--mount"]))
        self._configure(self._switch, "link add name switch up type bridge")
        self._names = folder.resolve() / "hosts"
        self._names.write_text("127.0.0.1 localhost\n::1 localhost\n")
        run([*self._switch, "mount", "--no-mtab", "--bind", str(self._names), "/etc/hosts"])

    def add_host(self, name: str) -> Host:
        if len(self.hosts) == MAX_HOSTS:
            raise NetworkError(f"a network has at most {MAX_HOSTS} hosts")
        host = Host(
            name, len(self.hosts) + 1, self._hold([*self._switch, tool("unshare"), "--net"])
        )
        self._configure(
            self._switch,
            f"link add port{host.number} type veth peer name eth0 netns {host.pid}",
            f"link set port{host.number} master switch up",
        )
        self._configure(
            host.wrap([]),
            f"address add {host.ipv4}/24 dev eth0",
            f"address add {host.ipv6}/64 dev eth0 nodad",
            "link set eth0 up",
            "link set lo up",
        )
        with self._names.open("a") as names:
            names.write(f"{host.ipv4} {name}\n")
        self.hosts.append(host)
        return host

    def partition(self, *sides: Sequence[Host]) -> None:
        """Packets between sides vanish without a word. A host on no side still reaches everyone.

        It replaces any earlier partition.
        """
        for host in self.hosts:
            apart = [other for side in sides if host not in side for other in side]
            if not any(host in side for side in sides):
                apart = []
            rules = [f"ip saddr {other.ipv4} drop" for other in apart]
            host.filter("partition", rules + [f"ip6 saddr {other.ipv6} drop" for other in apart])

    def heal(self) -> None:
        self.partition()

    def delay(self, host: Host, seconds: float) -> None:
        """Delays the host's link in each direction. Zero restores it."""
        port, near, far = (f"{role}{host.number}" for role in ("port", "near", "far"))
        if line := self._delay_lines.pop(host, None):
            line.kill()
            line.wait()
            self._configure(self._switch, f"link delete {near}", f"link set {port} master switch")
        if seconds == 0:
            return
        self._configure(
            self._switch,
            f"link add {near} up type veth peer name {far}",
            f"link set {far} up",
        )
        program = str(Path(__file__).with_name("delay_line.py"))
        command = [*self._switch, sys.executable, program, port, near, str(seconds)]
        self._delay_lines[host] = self._start(command, "cannot delay a link")
        self._configure(self._switch, f"link set {port} nomaster", f"link set {far} master switch")

    def _hold(self, unshare: Sequence[str]) -> int:
        """Starts a process that only keeps new namespaces alive."""
        advice = (
            "partitions and delay need network namespaces; run as root, or allow user namespaces"
        )
        return self._start([*unshare, "sh", "-c", "echo ready; exec sleep infinity"], advice).pid

    def _start(self, command: Sequence[str], failure: str) -> "subprocess.Popen[str]":
        process = self._processes.spawn(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert process.stdout
        with process.stdout as output:
            if (first := output.readline()) != "ready\n":
                raise NetworkError(f"{failure} ({(first + output.read()).strip()})")
        return process

    @staticmethod
    def _configure(entrance: Sequence[str], *commands: str) -> None:
        run([*entrance, tool("ip"), "-batch", "-"], "\n".join(commands) + "\n")
