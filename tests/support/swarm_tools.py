"""What the tests of failover and placement share."""

import contextlib
import json
import os
import socket
import threading

import numpy as np
import pytest
from arithmetic import IS_EXACT, TOLERANCE, same_as
from local_swarm import LocalSwarm
from safetensors.numpy import load_file, save_file

# Records that last a second or two, so that a test need not wait long for a loss to show.
BRISK = {"threads": 1, "update_period": "500ms", "expiration": "2s", "balance_period": "500ms"}
BYTES_PER_TOKEN = 84 * 4  # A token's activations in the tiny Llama.


class ColdSwarm(LocalSwarm):
    """Its nodes keep no prefixes unless they are told to, so asking twice computes twice."""

    def start(self, model=None, **options):
        return super().start(model, **{"prefix_cache": "off", **options})


def question(prompt_tokens=12, new_tokens=40):
    """Flags for `generate`. It samples, since a random model's greedy answer soon repeats."""
    ids = ",".join(str(3 + 37 * i % 200) for i in range(prompt_tokens))
    flags = {"prompt_ids": ids, "max_new_tokens": new_tokens, "ignore_eos": True}
    return flags | {"temperature": 1, "seed": 7, "threads": 1}


def route_of(answer):
    return [leg["address"] for leg in answer.summary["route"]]


def assert_greedy_as_transformers(swarm, model, **options):
    # They take seconds to import.
    import torch
    import transformers

    asked = question(new_tokens=20) | {"temperature": 0}
    prompt = torch.tensor([[int(token) for token in asked["prompt_ids"].split(",")]])
    reference = transformers.AutoModelForCausalLM.from_pretrained(model)
    reference.generation_config.eos_token_id = None
    expected = reference.generate(
        prompt, max_new_tokens=20, do_sample=False, output_logits=True, return_dict_in_generate=True
    )
    ids = expected.sequences[0, -20:].tolist()
    logprobs = torch.cat(expected.logits).log_softmax(-1)[range(20), ids].tolist()
    answer = swarm.generate(model, **asked, **options)
    assert answer.summary["ids"] == ids
    assert [token["logprob"] for token in answer.tokens] == pytest.approx(logprobs, abs=1e-3)
    return answer


def assert_recovered(answer, reference, recoveries=1):
    answer.finish()
    for number, (token, expected) in enumerate(zip(answer.tokens, reference.tokens, strict=True)):
        assert token == same_as(expected), f"token {number} is {token}, not {expected}"
    assert answer.summary["recoveries"] == recoveries, answer.errors
    assert answer.summary["exact"] == (IS_EXACT or recoveries == 0)


def assert_same_logits(results):
    """Bit for bit, if the nodes are exact."""
    assert len(results) > 1
    if IS_EXACT:
        assert len({logits.tobytes() for logits in results}) == 1
    else:
        np.testing.assert_allclose(np.max(results, 0), np.min(results, 0), 0, TOLERANCE)


def deepen(tiny, folder, depth):
    """Writes a Llama of `depth` blocks, which repeats those of the tiny one."""
    config = json.loads((tiny / "config.json").read_text())
    tensors = load_file(tiny / "model.safetensors")
    for block in range(config["num_hidden_layers"], depth):
        source = f"layers.{block % config['num_hidden_layers']}."
        for name in [name for name in tensors if source in name]:
            tensors[name.replace(source, f"layers.{block}.")] = tensors[name].copy()
    folder.mkdir(exist_ok=True)
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config | {"num_hidden_layers": depth}))
    return folder


class WiredNode:
    """A node behind a TCP relay, which can kill it once it has been sent so many bytes.

    That puts a death inside a prompt or a replay, where the client prints nothing to wait for.
    """

    def __init__(self, swarm, model, fuse=None, **options):
        self.node = swarm.start(model, announce="127.0.0.2:0", **options).wait_ready()
        self.fuse = fuse
        self._port = int(self.node.address.split(":")[1])
        self._door = socket.create_server(("127.0.0.2", self._port))
        self._door.settimeout(0.2)
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with self._door:
            while self.node.running:
                with contextlib.suppress(OSError):
                    outer, _ = self._door.accept()
                    threading.Thread(target=self._relay, args=[outer], daemon=True).start()

    def _relay(self, outer):
        with (
            contextlib.suppress(OSError),
            outer,
            socket.create_connection(("127.0.0.1", self._port)) as inner,
        ):
            replies = threading.Thread(target=self._copy, args=[inner, outer, False], daemon=True)
            replies.start()
            self._copy(outer, inner, True)
            replies.join()

    def _copy(self, source, target, inbound):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(2048):
                if inbound and self.fuse is not None:
                    self.fuse -= len(data)
                    if self.fuse <= 0:
                        self.node.kill()
                        break
                target.sendall(data)
        with contextlib.suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)


def shrink_quarantine(swarm):
    """ASan holds back 256 MiB of freed memory, which a test of memory would take for growth."""
    swarm.environment["ASAN_OPTIONS"] = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=8"
