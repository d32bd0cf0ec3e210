"""Petals' own server and client, as a private swarm. It runs in Petals' environment.

petals_peer.py FOLDER serve JSON  prints the server's address once it serves
petals_peer.py FOLDER call JSON   answers each job on stdin with its Timing

Its command line is not used, since that asks a package index for the newest version.
"""

import gc
import json
import sys
from functools import partial
from threading import Thread
from time import sleep
from typing import Any

import torch

from bench.token_clock import time_generate

PREFIX = "bench"
# By default its daemon also asks the local network's gateway for a port.
LOOPBACK_ONLY = {
    "host_maddrs": ["/ip4/127.0.0.1/tcp/0"],
    "nat_port_map": False,
    "auto_nat": False,
    "use_relay": False,
    "use_auto_relay": False,
}

answers, sys.stdout = sys.stdout, sys.stderr  # bitsandbytes prints its complaints.


def prepare_hivemind(folder: str) -> None:
    # It imports this from where PyTorch had it before 2.3, for an optimizer that Petals never uses.
    old, new = torch.cuda.amp.grad_scaler, torch.amp.grad_scaler
    old._refresh_per_optimizer_state = new._refresh_per_optimizer_state
    from hivemind.p2p import P2P

    P2P._UNIX_SOCKET_PREFIX = f"/unix{folder}/"  # Else its sockets pile up in /tmp.
    P2P.create = partial(P2P.create, **LOOPBACK_ONLY)  # Petals' client has no options for these.


def serve(model: str, dtype: str, threads: int, **settings: Any) -> None:
    from petals.server.server import Server

    torch.set_num_threads(threads)
    server = Server(
        converted_model_name_or_path=model,
        dht_prefix=PREFIX,
        device="cpu",
        torch_dtype=dtype,
        initial_peers=[],
        throughput=1.0,  # Else it runs a speed test against public servers.
        skip_reachability_check=True,
        reachable_via_relay=False,
        **LOOPBACK_ONLY,
        **settings,
    )

    def announce() -> None:
        while not server.module_container:
            sleep(0.1)
        server.module_container.ready.wait()
        print(server.dht.get_visible_maddrs()[0], file=answers, flush=True)

    Thread(target=announce, daemon=True).start()
    server.run()


def call(model: str, dtype: str, threads: int, address: str) -> None:
    from petals import AutoDistributedModelForCausalLM

    torch.set_num_threads(threads)
    remote = AutoDistributedModelForCausalLM.from_pretrained(
        model,
        dht_prefix=PREFIX,
        initial_peers=[address],
        torch_dtype=getattr(torch, dtype),
        max_retries=5,
    )
    # Its transformers falls back on this when `generate` is told that no token ends an answer.
    remote.generation_config.eos_token_id = None
    gc.disable()  # It deadlocks if an old session is collected on its event loop's thread.
    for line in sys.stdin:
        gc.collect()
        print(json.dumps(time_generate(remote, *json.loads(line))), file=answers, flush=True)


prepare_hivemind(sys.argv[1])
if sys.argv[2] == "serve":
    serve(**json.loads(sys.argv[3]))
else:
    call(**json.loads(sys.argv[3]))
