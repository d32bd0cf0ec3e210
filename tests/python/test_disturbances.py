"""Deaths, Ctrl-C and other threads."""

import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import floret
import pytest
import torch
from adapter_references import base_model
from floret import AutoDistributedModelForCausalLM

IDS = torch.tensor([[5, 80, 31, 7, 150]])


def test_beam_search_survives_a_killed_node(swarm, checkpoints):
    tiny = checkpoints / "llama"
    nodes = swarm.serve(tiny, ["0:2", "2:4", "2:4"], threads=1)
    model = AutoDistributedModelForCausalLM.from_pretrained(tiny, initial_peers=swarm.peers())
    search = {"num_beams": 5, "max_new_tokens": 20, "min_new_tokens": 20, "pad_token_id": 0}

    def kill_midway(ids, scores):
        if ids.size(1) == 15:
            next(node for node in nodes if node.address == session.route[-1][0]).kill()
        return scores

    with model.inference_session(max_length=25) as session:
        ours = model.generate(IDS, logits_processor=[kill_midway], **search)
        assert session.recoveries == 1
    assert ours.tolist() == base_model(tiny).generate(IDS, **search).tolist()


def test_missing_blocks_are_named(swarm, checkpoints):
    swarm.serve(checkpoints / "llama", ["0:3"], threads=1)
    dht = floret.DHT(swarm.peers(), timeout=1)
    model = AutoDistributedModelForCausalLM.from_pretrained(checkpoints / "llama", dht=dht)
    with pytest.raises(floret.GoneError, match="3:4"):
        model(IDS)


def interrupt(call):
    """The signal comes from another Python thread, which runs only if the call released the GIL."""
    timer = threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT])
    # A shell starts its background jobs with the signal ignored.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    started = time.monotonic()
    timer.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            call()
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, inherited)
    assert time.monotonic() - started < 60, "it waited out its timeout"


def test_ctrl_c_ends_any_wait_and_the_session_goes_on(swarm, checkpoints):
    tiny = checkpoints / "llama"
    (node,) = swarm.serve(tiny, ["0:4"], threads=1)
    dht = floret.DHT(swarm.peers(), timeout=120)
    model = AutoDistributedModelForCausalLM.from_pretrained(tiny, dht=dht)
    interrupt(lambda: floret.RemoteExpert("absent.0", dht))

    with model.inference_session() as session:
        model(IDS[:, :3])
        node.freeze()
        interrupt(lambda: model(IDS[:, 3:]))
        interrupt(lambda: model.model.layers[:2](torch.zeros(1, 1, 84)))
        node.thaw()
        assert session.position == 3
        logits = model(IDS[:, 3:]).logits
    torch.testing.assert_close(logits, base_model(tiny)(IDS).logits[:, 3:], atol=1e-4, rtol=0)

    node.kill()
    interrupt(lambda: floret.DHT([node.address], timeout=120))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_is_refused_and_a_spent_graph_too(swarm, checkpoints):
    swarm.serve(checkpoints / "llama", ["0:4"], threads=1)
    blocks = floret.RemoteSequential.from_pretrained(
        checkpoints / "llama", initial_peers=swarm.peers()
    )
    hidden = torch.ones(1, 2, 84, requires_grad=True)
    if (child := os.fork()) == 0:
        signal.alarm(60)
        try:
            blocks(hidden)
        except floret.MistakeError:
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0

    total = blocks(hidden).sum()
    first, second = (torch.autograd.grad(total, hidden, retain_graph=True)[0] for _ in range(2))
    assert torch.equal(first, second)
    total.backward()
    with pytest.raises(RuntimeError, match="retain_graph"):
        total.backward()


def test_it_links_neither_libtorch_nor_caf():
    library = Path(floret._native.__file__)
    needed = subprocess.run(["ldd", library], check=True, capture_output=True, text=True).stdout
    names = [line.split()[0] for line in needed.splitlines()]
    assert any(name.startswith("libzmq") for name in names)
    assert not [name for name in names if name.startswith(("libtorch", "libc10", "libcaf"))]
