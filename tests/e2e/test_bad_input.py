"""Each mistake gets its exit status, and a message that names the cause."""

import json
import shutil
import socket

import pytest


def assert_fails(result, status, *naming):
    assert result.returncode == status, result.stderr
    assert result.stdout == ""
    for words in naming:
        assert words in result.stderr


def serve(swarm, *words, **options):
    return swarm.run("serve", *words, **{"listen": "127.0.0.1:0", **options})


@pytest.fixture
def copy(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "copy")


@pytest.mark.parametrize("damage", [lambda data: data[:-100], lambda data: data[:20] + data[40:]])
def test_a_damaged_checkpoint(swarm, copy, damage):
    file = copy / "model.safetensors"
    file.write_bytes(damage(file.read_bytes()))
    assert_fails(serve(swarm, copy), 2, str(file))
    assert_fails(swarm.run("generate", copy, prompt_ids="1"), 2, str(file))


def test_a_checkpoint_that_is_a_pickle(swarm, copy):
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    assert_fails(serve(swarm, copy), 2, "pickle")


def test_an_unknown_architecture(swarm, copy):
    config = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(config | {"model_type": "mamba"}))
    assert_fails(serve(swarm, copy), 2, "mamba")


@pytest.mark.parametrize("device", ["cuda", "cuda:0", "cuda:0,cuda:1"])
def test_a_gpu_that_is_not_there_is_missed_before_the_model(swarm, device):
    hidden = {"CUDA_VISIBLE_DEVICES": "", "HF_HUB_OFFLINE": "1"}
    result = serve(swarm, "no/such-model", device=device, environment=hidden)
    assert_fails(result, 2, "CUDA", "--device cpu")


def test_a_mistyped_config_key(swarm, tmp_path):
    (tmp_path / "node.json").write_text('{"num_blokcs": 2}')
    result = serve(swarm, config=tmp_path / "node.json")
    assert_fails(result, 2, "node.json", "num_blokcs", 'did you mean "num_blocks"')


@pytest.mark.parametrize(
    ("options", "naming"),
    [
        ({"blocks": "2:9"}, ["2:9", "4 blocks"]),
        ({"blocks": "3:1"}, ["--blocks", "3:1"]),
        ({"num_blocks": 5}, ["num_blocks", "4 blocks"]),
        ({"kv_cache_size": "1KB"}, ["kv_cache_size"]),
        ({"max_memory": "1KB"}, ["max_memory"]),
        ({"weights": "f64"}, ["--weights", "f64"]),
        ({"device": "tpu"}, ["--device", "tpu", "cuda:N"]),
        ({"device": "cuda", "kernels": "tuned"}, ["tuned", "CPU only"]),
        ({"swarm_key": "/no/such/key"}, ["/no/such/key"]),
        ({"colour": "red"}, ["--colour"]),
    ],
)
def test_a_wrong_flag_for_a_node(swarm, tiny, options, naming):
    assert_fails(serve(swarm, tiny, **options), 2, *naming)


@pytest.mark.parametrize(
    ("options", "naming"),
    [
        ({"prompt_ids": "1,211"}, ["211", "vocabulary"]),
        ({"prompt_ids": "1,-4"}, ["-4", "vocabulary"]),
        ({"prompt_ids": "1,two"}, ["--prompt-ids", "two"]),
        ({"prompt_ids": ",".join(["1"] * 513)}, ["513", "context of 512"]),
        ({"prompt_ids": "1", "top_p": 0}, ["top-p"]),
        ({"prompt": "words"}, ["tokenizer.json"]),
        ({}, ["--prompt"]),
    ],
)
def test_a_wrong_request(swarm, tiny, options, naming):
    assert_fails(swarm.run("generate", tiny, **options), 2, *naming)


@pytest.mark.parametrize(
    ("options", "naming"),
    [
        ({"concurrency": 0}, "concurrency"),
        ({"rounds": 0}, "rounds"),
        ({"prompt_tokens": 500}, "context of 512"),
    ],
)
def test_a_wrong_workload(swarm, tiny, options, naming):
    assert_fails(swarm.run("bench", tiny, **options), 2, naming)


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
def test_a_port_in_use(swarm, kind):
    with socket.socket(socket.AF_INET, kind) as holder:
        holder.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        assert_fails(serve(swarm, listen=address), 1, address, "in use")


def test_an_unreachable_peer(swarm):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        assert_fails(swarm.run("status", join=address, timeout="1s"), 1, address, "nothing listens")


def test_a_wrong_swarm_key(swarm, tiny, tmp_path):
    swarm.serve(tiny, ["0:4"])
    key = tmp_path / "other.key"
    key.write_text("another swarm's secret, of enough bytes")
    assert_fails(swarm.run("generate", tiny, prompt_ids="1", swarm_key=key), 1, "swarm key")
    assert_fails(serve(swarm, swarm_key=key), 1, "swarm key")


def test_uncovered_blocks(swarm, tiny):
    swarm.serve(tiny, ["1:3"])
    result = swarm.run("generate", tiny, prompt_ids="1", timeout="500ms")
    assert_fails(result, 1, "blocks 0:1, 3:4")


def test_other_weights_under_the_same_name(swarm, tiny, tmp_path):
    tuned = shutil.copytree(tiny, tmp_path / tiny.name)
    data = (tuned / "model.safetensors").read_bytes()
    (tuned / "model.safetensors").write_bytes(data[:-60_000] + bytes(60_000))
    swarm.serve(tuned, ["0:4"])
    assert_fails(swarm.run("generate", tiny, prompt_ids="1", timeout="500ms"), 1, "other weights")


def test_a_cache_that_is_too_small(swarm, tiny):
    swarm.serve(tiny, ["0:4"], kv_cache_size="64KiB")
    result = swarm.run("generate", tiny, prompt_ids="1", max_new_tokens=400, timeout="500ms")
    assert_fails(result, 1, "busy", "kv_cache_size")


def test_an_invitation_that_nobody_could_use(swarm):
    swarm.start().wait_ready()
    assert_fails(swarm.run("invite"), 1, "--listen 0.0.0.0:7470")
