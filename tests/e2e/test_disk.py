"""`floret fetch`, the cap on the disk cache, and a node that is still downloading."""

import json
import shutil
import subprocess

import pytest
from bench.random_checkpoint import MISTRAL_7B, write_checkpoint
from chat_models import Reciter, with_template
from fake_hub import FakeHub
from local_swarm import FLORET, to_flags, wait_for
from swarm_tools import BRISK, question

MODEL, OTHER = "org/model", "org/other"
CONFIG = MISTRAL_7B | {
    "model_type": "llama",
    "hidden_size": 256,
    "intermediate_size": 2304,
    "num_hidden_layers": 6,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "vocab_size": 256,
}
BLOCK = 2 * 256 * (4 * 256 + 3 * 2304)
OFFLINE = {"HF_HUB_OFFLINE": "1"}


def blocks(count):
    """A cap with room for so many blocks, and for the cache's own records."""
    return int((count + 0.25) * BLOCK)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("model"), CONFIG, shard_bytes=3.5 * BLOCK)


@pytest.fixture(autouse=True)
def hub(swarm, folder):
    with FakeHub() as hub:
        hub.add(MODEL, folder)
        hub.add(OTHER, folder)
        swarm.environment |= hub.environment(swarm.folder)
        yield hub


def start_fetch(swarm, model, environment=None, **flags):
    command = [FLORET, "fetch", model, *to_flags({"threads": 1, **flags})]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(command, env=swarm.environment | (environment or {}), **streams)


def fetch(swarm, model, status=0, **flags):
    """Its stdout and stderr."""
    process = start_fetch(swarm, model, **flags)
    streams = process.communicate(timeout=120)
    assert process.returncode == status, streams[1]
    return streams


def is_cached(swarm, model, **flags):
    """This counts as a use."""
    process = start_fetch(swarm, model, OFFLINE, **flags)
    _, errors = process.communicate(timeout=120)
    assert process.returncode == 0 or "not cached" in errors, errors
    return process.returncode == 0


def disk_used(swarm):
    cache = swarm.folder / "floret" / "cache"
    return sum(
        each.lstat().st_blocks * 512
        for top in ("hub/v1", "packed-2")
        for each in (cache / top).rglob("*")
    )


def answer_from(swarm, model, **flags):
    node = swarm.start(model, blocks="0:6", threads=1, **flags).wait_ready()
    tokens = swarm.generate(model, **question(4, 4)).tokens
    node.stop()
    return tokens


def test_after_a_fetch_nodes_and_clients_need_no_hub(swarm, hub, tmp_path):
    reciter = Reciter(tmp_path / "reciter", {"greeting": ["<|python_tag|>", "Good day"]})
    talker = with_template(reciter.folder, tmp_path / "talker", "wrong")
    (talker / "chat_template.jinja").write_text("{{ messages[-1].content }}<|python_tag|>")
    commit = hub.add("org/talker", talker)
    output, errors = fetch(swarm, "org/talker")
    assert output == f"org/talker@{commit}\n"
    assert "fetched block 1, 2 of 3" in errors

    hub.close()
    swarm.environment |= OFFLINE
    swarm.start("org/talker", threads=1).wait_ready()
    assert swarm.run("chat", "org/talker", stdin="Hello\n").stdout.strip() == "Good day"


def test_a_fetch_takes_only_what_is_named(swarm, hub):
    fetch(swarm, MODEL, blocks="2:4")
    assert 2 * BLOCK < hub.bytes_served() < 2.02 * BLOCK
    assert not is_cached(swarm, MODEL, client=True)
    hub.forget_traffic()
    fetch(swarm, MODEL, client=True)
    assert hub.bytes_served() == 2 * 256 * (2 * 256 + 1)
    assert "6 blocks" in fetch(swarm, MODEL, 2, blocks="5:7")[1]


def test_packed_weights_stand_in_for_downloads_that_had_to_go(swarm, hub, folder):
    cap = blocks(3)
    fetch(swarm, MODEL, weights="int4", max_disk=cap)
    assert hub.bytes_served() < 6.1 * BLOCK
    assert disk_used(swarm) <= cap
    swarm.environment |= OFFLINE
    assert not is_cached(swarm, MODEL, blocks="0:1")
    answer = answer_from(swarm, MODEL, weights="int4", max_disk=cap)
    assert answer == answer_from(swarm, folder, weights="int4")


def test_what_was_used_longest_ago_goes_first(swarm, hub, folder):
    cap = blocks(3)
    fetch(swarm, MODEL, blocks="0:1")
    fetch(swarm, folder, blocks="0:2", weights="int8")
    fetch(swarm, MODEL, blocks="2:3")
    assert is_cached(swarm, MODEL, blocks="0:1")
    fetch(swarm, OTHER, blocks="0:1", max_disk=cap)
    assert not list(swarm.folder.glob("floret/cache/packed-2/*/*/*.int8"))
    fetch(swarm, OTHER, blocks="0:2", max_disk=cap)
    assert disk_used(swarm) <= cap
    assert [is_cached(swarm, MODEL, blocks=each) for each in ("0:1", "2:3")] == [True, False]
    # What is missing is downloaded again, rather than read as zeros.
    assert answer_from(swarm, MODEL) == answer_from(swarm, folder)


def test_room_for_one_block_never_costs_the_next(swarm, hub):
    fetch(swarm, MODEL, blocks="1:3")
    fetch(swarm, OTHER, blocks="0:1")
    hub.forget_traffic()
    swarm.start(MODEL, blocks="0:3", max_disk=blocks(3), threads=1).wait_ready()
    assert hub.bytes_served() <= BLOCK + 1024


def test_what_cannot_fit_is_refused_and_nothing_is_lost(swarm, hub):
    fetch(swarm, OTHER, blocks="0:1")
    node = swarm.start(MODEL, blocks="0:2", threads=1).wait_ready()
    hub.forget_traffic()
    too_many = swarm.start(MODEL, blocks="2:6", max_disk=blocks(3), threads=1)
    assert too_many.process.wait(120) == 2
    assert "blocks 2:6 of org/model would take 15.5 MiB of the disk" in too_many.log()
    _, errors = fetch(swarm, MODEL, 2, blocks="2:3", max_disk=blocks(2), weights="int8")
    assert "running processes use" in errors
    assert "max_disk is 8.7 MiB; raise it" in errors
    assert hub.bytes_served() == 0
    assert is_cached(swarm, MODEL, blocks="0:2")

    node.kill()
    fetch(swarm, MODEL, blocks="2:4", max_disk=blocks(2))
    assert disk_used(swarm) <= blocks(2)


def test_downloads_under_way_count_before_they_arrive(swarm, hub):
    held = [hub.inject(at_least=BLOCK // 4, cut_after=0, hold=True) for _ in range(2)]
    processes = []
    for hold, model in zip(held, [MODEL, OTHER], strict=True):
        processes.append(start_fetch(swarm, model, blocks="1:2", max_disk=blocks(2)))
        assert hold.reached.wait(60)
    assert "running processes use" in fetch(swarm, MODEL, 2, blocks="2:3", max_disk=blocks(2))[1]
    # The same bytes count once, however many want them.
    processes.append(start_fetch(swarm, MODEL, blocks="1:2", max_disk=blocks(2)))
    assert any("downloading" in line for line in processes[-1].stderr)
    for hold in held:
        hold.release.set()
    for process in processes:
        _, errors = process.communicate(timeout=120)
        assert process.returncode == 0, errors
    assert disk_used(swarm) <= blocks(2)


def test_a_node_that_moves_makes_room_from_the_blocks_that_it_left(swarm, hub, folder):
    flags = {"num_blocks": 3, "max_disk": blocks(3), **BRISK}
    mover = swarm.start(MODEL, **flags).wait_ready()
    assert mover.blocks == "0:3"
    swarm.start(folder, blocks="0:3", **BRISK).wait_ready()
    assert mover.wait_ready(2).blocks == "3:6"
    assert disk_used(swarm) <= blocks(3)
    answer = swarm.generate(folder, **question(4, 4)).tokens
    mover.stop()
    assert answer == answer_from(swarm, folder)


def test_the_cap_leaves_alone_what_is_not_florets(swarm, hub, folder, tmp_path):
    commit = hub.models[MODEL].branches["main"]
    theirs = tmp_path / "huggingface/hub/models--org--model/snapshots" / commit
    own = tmp_path / "own"
    for copy in (theirs, own):
        shutil.copytree(folder, copy)
    fetch(swarm, OTHER, blocks="0:1")
    (data,) = swarm.folder.glob("floret/cache/hub/v1/org--other/*/data")
    (data / "folder").symlink_to(own)
    (data / "soft").symlink_to(own / "config.json")
    (data / "hard").hardlink_to(own / "model.safetensors.index.json")

    for model, weights in [(MODEL, "native"), (own, "int8")]:
        swarm.start(model, max_disk="1MiB", weights=weights, threads=1).wait_ready().stop()
    assert disk_used(swarm) <= 1 << 20
    for file in folder.iterdir():
        assert (theirs / file.name).read_bytes() == (own / file.name).read_bytes()
        assert (own / file.name).read_bytes() == file.read_bytes()


def test_a_node_shows_its_progress_through_a_download_that_stalls(swarm, hub):
    swarm.start(name="gate", **BRISK).wait_ready()
    stalls = [hub.inject(at_least=BLOCK // 2, cut_after=BLOCK // 2, hold=True) for _ in range(2)]
    node = swarm.start(MODEL, blocks="0:2", name="slow", **BRISK)

    def has_reached(progress):
        listed = [each for model in swarm.status()["models"] for each in model["nodes"]]
        return [each for each in listed if each["progress"] >= progress]

    for stall, progress in zip(stalls, [0.23, 0.71], strict=True):
        assert stall.reached.wait(60)
        (listed,) = wait_for(f"a progress of {progress}", lambda: has_reached(progress))  # noqa: B023
        assert (listed["state"], listed["blocks"]) == ("joining", [0, 2])
        assert f"0:2 joining {progress:.0%}" in swarm.run("status").stdout
        waiting = swarm.run("generate", MODEL, prompt_ids="1", timeout="1s")
        assert waiting.returncode == 1
        stall.release.set()
    node.wait_ready()
    (model,) = json.loads(swarm.run("status", json=True).stdout)["models"]
    assert [(each["state"], each["progress"]) for each in model["nodes"]] == [("online", None)]


def test_a_node_shows_as_joining_while_it_reads_the_headers(swarm, hub):
    swarm.start(name="gate").wait_ready()
    stall = hub.inject(file=".safetensors", at_least=1, cut_after=0, hold=True)
    node = swarm.start(MODEL, blocks="0:2", name="slow", update_period="10m", expiration="30m")
    assert stall.reached.wait(60)

    def others():
        return {
            each["name"]: (each["state"], each["progress"]) for each in swarm.status()["others"]
        }

    wait_for("the node to be listed", lambda: "slow" in others())
    assert others() == {"gate": ("online", None), "slow": ("joining", 0)}
    stall.release.set()
    node.wait_ready()
    assert others() == {"gate": ("online", None)}
