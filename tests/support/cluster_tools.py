"""Real agents, and the operator's commands that steer them."""

import contextlib
import json
import shutil
import socket
import ssl
import subprocess
import threading
from pathlib import Path

from arithmetic import on_chosen_arithmetic
from local_swarm import PATIENCE, wait_for

LISTENING = {"tcp": "0A", "tcp6": "0A", "udp": "07", "udp6": "07"}  # As /proc/net writes states.


class Cluster:
    """Like separate machines, its agents share no keys or state with each other or the operator.

    With `apart`, each of them and the operator also has a network namespace.
    """

    def __init__(self, swarm, apart=False):
        self.swarm = swarm
        self.agents = []
        self.file = swarm.folder / "cluster.json"
        self._apart = apart
        # Options for a command on the operator's machine, which knows only what `up` saved.
        self.desk = {"join": None, "host": swarm.network.add_host("desk") if apart else None}
        self.credentials = self.init("credentials")

    def init(self, name):
        result = self.swarm.run("cluster", "init", self.swarm.folder / name, join=None)
        assert result.returncode == 0, result.stderr
        return self.swarm.folder / name

    def start_agents(self, count, credentials=None):
        agents = []
        for _ in range(count):
            name = f"agent-{len(self.agents)}"
            bundle = self.swarm.folder / name / "bundle"
            shutil.copytree((credentials or self.credentials) / "agent", bundle)
            host = self.swarm.network.add_host(name) if self._apart else None
            flags = {
                "credentials": bundle,
                "listen": "0.0.0.0:7472" if host else "127.0.0.1:0",
                "host": host,
                "environment": {"FLORET_HOME": str(bundle.parent)},
            }
            agents.append(self._launch(name, ["agent"], flags))
            self.agents.append(agents[-1])
        return [agent.wait_ready() for agent in agents]

    def restart(self, agent):
        flags = agent.arguments | {"listen": agent.address}
        return self._launch(agent.log_file.stem, ["agent"], flags).wait_ready()

    def describe(self, agents=None, node=None, **sections):
        """Writes the cluster's file."""
        free_ports = {} if self._apart else {"listen": "127.0.0.1:0"}
        content = {
            "credentials": self.credentials.name,
            "agents": agents or [address_of(agent) for agent in self.agents],
            "node": on_chosen_arithmetic({"threads": 1, **free_ports, **(node or {})}),
            **sections,
        }
        self.file.write_text(json.dumps(content, default=str))

    def run(self, verb, expect=0, **flags):
        result = self.swarm.run("cluster", verb, self.file, **self.desk, **flags)
        assert result.returncode == expect, result.stdout + result.stderr
        return result

    def plan(self):
        return json.loads(self.run("up", dry_run=True, json=True).stdout)

    def watch(self):
        """Returns once the cluster is up."""
        flags = {**self.desk, "watch": True}
        return self._launch("watch", ["cluster", "up", self.file], flags).wait_ready()

    def status(self):
        """By each agent's address."""
        agents = json.loads(self.run("status", json=True).stdout)["agents"]
        return {agent["address"]: agent for agent in agents}

    def nodes(self, kind=None):
        """Each also names its `agent`."""
        return [
            node | {"agent": address}
            for address, agent in self.status().items()
            for node in agent["nodes"]
            if kind in (None, node["kind"])
        ]

    def await_node(self, what, check):
        return wait_for(what, lambda: next(filter(check, self.nodes()), None), 60)

    def _launch(self, name, words, flags):
        return self.swarm.launch(name, words, {"join": None, **flags})


def address_of(agent):
    host = agent.arguments["host"]
    return f"{host.ipv4}:7472" if host else agent.address


def listeners_of(agent):
    """The protocol and port of each socket on which its process awaits strangers."""
    process = Path(f"/proc/{agent.process.pid}")
    own = {link.resolve().name for link in (process / "fd").iterdir()}
    rows = (
        (protocol, line.split())
        for protocol in LISTENING
        for line in (process / "net" / protocol).read_text().splitlines()[1:]
    )
    return {
        (protocol[:3], int(row[1].split(":")[1], 16))
        for protocol, row in rows
        if row[3] == LISTENING[protocol] and f"socket:[{row[9]}]" in own
    }


def expire(bundle, credentials):
    """Gives the bundle a certificate from that CA which lasts no time at all."""
    authority, certificate = credentials / "authority", bundle / "cert.pem"
    signer = ["-CA", authority / "ca.pem", "-CAkey", authority / "ca.key"]
    ask = ["openssl", "req", "-new", "-key", bundle / "key.pem", "-subj", "/CN=Expired"]
    sign = ["openssl", "x509", "-req", *signer, "-days", "0", "-out", certificate]
    subprocess.run(sign, input=subprocess.check_output(ask), check=True)


def tls(protocol, bundle=None):
    """It shows that bundle's certificate, and accepts any."""
    context = ssl.SSLContext(protocol)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    if bundle:
        context.load_cert_chain(bundle / "cert.pem", bundle / "key.pem")
    return context


def connect(agent, context=None):
    """Without a context, in plain TCP."""
    host, port = agent.address.split(":")
    connection = socket.create_connection((host, int(port)), timeout=PATIENCE)
    return context.wrap_socket(connection) if context else connection


class Recorder:
    """Stands between the operator and an agent, and keeps what the operator says, decrypted."""

    def __init__(self, agent, credentials):
        self.said = b""
        self._agent = agent
        self._as_agent = tls(ssl.PROTOCOL_TLS_SERVER, credentials / "agent")
        self._as_operator = tls(ssl.PROTOCOL_TLS_CLIENT, credentials / "operator")
        self._door = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._door.getsockname()[1]}"
        self._thread = threading.Thread(target=self._serve, daemon=True)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._door.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._door.close()

    def _serve(self):
        with contextlib.suppress(OSError):
            while True:
                self._relay(self._door.accept()[0])

    def _relay(self, caller):
        with (
            contextlib.suppress(OSError),
            self._as_agent.wrap_socket(caller, server_side=True) as operator,
            connect(self._agent, self._as_operator) as agent,
        ):
            operator.settimeout(0.01)
            agent.settimeout(0.01)
            while True:
                self.said += self._copy(operator, agent)
                self._copy(agent, operator)

    @staticmethod
    def _copy(source, target):
        try:
            data = source.recv(65536)
        except TimeoutError:
            return b""
        if not data:
            raise ConnectionAbortedError
        target.sendall(data)
        return data
