"""hivemind's own server and clients, on loopback. It runs in hivemind's environment.

hivemind_peer.py FOLDER serve JSON    prints the server's address, and serves
hivemind_peer.py FOLDER call ADDRESS  answers each job on stdin with the seconds that it took
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from hivemind import DHT
from hivemind.moe import Server, get_experts
from hivemind.p2p import P2P

# By default its daemon also asks the local network's gateway for a port.
LOOPBACK_ONLY = {
    "host_maddrs": ["/ip4/127.0.0.1/tcp/0"],
    "nat_port_map": False,
    "auto_nat": False,
    "use_relay": False,
    "use_ipfs": False,
}


def serve(threads: int, **settings: Any) -> None:
    torch.set_num_threads(threads)
    server = Server.create(**settings, **LOOPBACK_ONLY, device="cpu", start=True)
    print(server.dht.get_visible_maddrs()[0], flush=True)
    sys.stdin.read()


def time_job(dht: Any, job: dict[str, Any]) -> float:
    uids = sorted({uid for client in job["clients"] for uid in client})
    experts = dict(zip(uids, get_experts(dht, uids), strict=True))
    if not all(expert and expert.info for expert in experts.values()):
        sys.exit("hivemind's server has not announced all its experts")
    x, gradient = torch.randn(job["shape"]), job["gradient_size"] * torch.randn(job["shape"])

    def call_in_turn(client: list[str]) -> None:
        for uid in client:
            with torch.set_grad_enabled(job["backward"]):
                output = experts[uid](x)
            if job["backward"]:
                output.backward(gradient)

    with ThreadPoolExecutor(len(job["clients"])) as pool:
        start = time.perf_counter()
        list(pool.map(call_in_turn, job["clients"]))
        return time.perf_counter() - start


def call(address: str) -> None:
    torch.set_num_threads(1)
    dht = DHT([address], **LOOPBACK_ONLY, client_mode=True, start=True)
    for line in sys.stdin:
        print(time_job(dht, json.loads(line)), flush=True)


P2P._UNIX_SOCKET_PREFIX = f"/unix{sys.argv[1]}/"  # Else its sockets pile up in /tmp.
if sys.argv[2] == "serve":
    serve(**json.loads(sys.argv[3]))
else:
    call(sys.argv[3])
