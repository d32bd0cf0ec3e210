"""The command line, as scripts and operators use it."""

import contextlib
import json
import os
import pty
import re
import shutil
import signal
import socket
import stat
import subprocess
import sys
import termios

import pytest
from arithmetic import DEVICE
from fake_hub import FakeHub
from local_swarm import ROOT, LocalSwarm, wait_for


def test_version_names_the_release_and_the_protocol(swarm):
    assert re.fullmatch(r"floret \d+\.\d+\.\d+ \(protocol \d+\)\n", swarm.run("--version").stdout)


def test_status_shows_coverage_and_nodes(swarm, tiny):
    bootstrap = swarm.start().wait_ready()
    first, second = swarm.serve(tiny, ["0:2", "1:3"], weights="bf16")
    assert bootstrap.ready_lines == [f"ready {bootstrap.address}"]
    assert first.ready_lines == [f"ready {first.address} blocks 0:2"]

    (model,) = swarm.status()["models"]
    assert (model["name"], model["num_blocks"], model["coverage"]) == ("llama", 4, [1, 2, 1, 0])
    assert [
        (node["address"], node["blocks"], node["state"], node["weights"], node["device"])
        for node in model["nodes"]
    ] == [
        (first.address, [0, 2], "online", "bf16", DEVICE),
        (second.address, [1, 3], "online", "bf16", DEVICE),
    ]
    assert "MISSING 3:4" in swarm.run("status").stdout
    assert stat.S_IMODE((swarm.folder / "home" / "swarm.key").stat().st_mode) == 0o600


def test_generate_prints_each_token_and_a_closing_line(swarm, tiny):
    first, second = swarm.serve(tiny, ["0:1", "1:4"])
    answer = swarm.generate(tiny, prompt_ids="5,6,7", max_new_tokens=6, ignore_eos=True)
    assert [list(token) for token in answer.tokens] == [["id", "text", "logprob"]] * 6
    assert answer.summary.pop("first_token_s") > 0
    assert answer.summary.pop("tokens_per_s") > 0
    counts = answer.summary.pop("speculation")
    assert list(counts) == ["drafted", "accepted", "rejected", "most_steps_in_flight"]
    assert answer.summary == {
        "done": True,
        "ids": [token["id"] for token in answer.tokens],
        "text": "",
        "finish_reason": "length",
        "recoveries": 0,
        "exact": True,
        "route": [
            {"address": first.address, "blocks": [0, 1]},
            {"address": second.address, "blocks": [1, 4]},
        ],
    }


def test_bench_reports_figures_that_agree_with_each_other(swarm, tiny):
    nodes = swarm.serve(tiny, ["0:1", "1:4"])
    workload = {"concurrency": 3, "prompt_tokens": 40, "new_tokens": 9}
    speed = json.loads(swarm.run("bench", tiny, rounds=1, json=True, **workload).stdout)
    assert speed.items() >= workload.items()
    assert [leg["address"] for leg in speed["route"]] == [node.address for node in nodes]
    assert 0 < speed["first_token_s"] <= 3 * 40 / speed["prefill_tokens_per_s"]
    assert 0 < speed["gap_median_s"] <= speed["gap_worst_s"] <= 3 * 8 / speed["tokens_per_s"]

    assert re.search(r"^decode +[\d.]+ tokens/s$", swarm.run("bench", tiny).stdout, re.MULTILINE)
    assert json.loads(swarm.run("bench", tiny, new_tokens=1, json=True).stdout)["tokens_per_s"] == 0


def test_a_seed_repeats_a_sampled_answer(swarm, tiny):
    swarm.serve(tiny, ["0:4"])
    request = {"prompt_ids": "5", "temperature": 1.5, "top_k": 50, "ignore_eos": True}
    first, again, other = (swarm.generate(tiny, seed=s, **request).tokens for s in (1, 1, 2))
    assert first == again != other


def test_any_end_token_stops_an_answer_and_the_context_ends_it(swarm, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    swarm.serve(model, ["0:4"])
    endless = swarm.generate(model, prompt_ids="5,6", max_new_tokens=9999, ignore_eos=True).summary
    assert (len(endless["ids"]), endless["finish_reason"]) == (511, "length")

    ids = endless["ids"]
    (model / "generation_config.json").write_text(json.dumps({"eos_token_id": [0, ids[3]]}))
    stopped = swarm.generate(model, prompt_ids="5,6").summary
    assert (stopped["ids"], stopped["finish_reason"]) == (ids[: ids.index(ids[3]) + 1], "stop")


def test_the_example_config_starts_a_node_and_flags_beat_it(swarm, tiny):
    node = swarm.start(tiny, config=ROOT / "config.json", blocks="1:3").wait_ready()
    assert node.blocks == "1:3"


def test_paths_in_a_config_are_relative_to_it(swarm, tiny, tmp_path):
    shutil.copytree(tiny, tmp_path / "etc" / "my model")
    config = tmp_path / "etc" / "node.json"
    config.write_text('{"model": "my model", "blocks": "0:4", "state_dir": "state"}')
    assert swarm.start(config=config).wait_ready().blocks == "0:4"
    assert (tmp_path / "etc" / "state" / "identity.key").exists()


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_node_cleanly(swarm, tiny, how):
    _, leaver = swarm.serve(tiny, ["0:2", "2:4"])
    assert leaver.stop(how) == 0
    assert swarm.status()["models"][0]["coverage"] == [1, 1, 0, 0]


def test_pools_report_their_rates(swarm, tiny):
    (node,) = swarm.serve(tiny, ["0:4"], stats_report_interval="100ms")
    swarm.generate(tiny, prompt_ids="5")
    report = r"pool inference: [1-9][\d.]* batches/s, [1-9][\d.]* tokens/s, \d+ queued"
    assert wait_for("a report", lambda: re.search(report, node.log()))


def test_the_cache_of_a_client_that_dies_comes_back(swarm, tiny):
    swarm.serve(tiny, ["0:4"], client_timeout="2s")
    answer = swarm.stream(tiny, prompt_ids="5", ignore_eos=True, lockstep=True).pause_after(1)
    assert swarm.busy_nodes()
    answer.process.kill()
    wait_for("the cache to be free", lambda: not swarm.busy_nodes())


def test_nodes_and_clients_download_only_their_own_parts(tmp_path, tiny):
    size = (tiny / "model.safetensors").stat().st_size
    with FakeHub() as hub, LocalSwarm(tmp_path, hub.environment(tmp_path)) as swarm:
        hub.add("org/tiny", tiny)
        swarm.serve("org/tiny", ["1:2"])
        assert hub.bytes_served("model.safetensors") < size / 3

        swarm.serve(tiny, ["0:1", "2:4"])
        before = hub.bytes_served("model.safetensors")
        assert len(swarm.generate("org/tiny", prompt_ids="5").summary["route"]) == 3
        assert 0 < hub.bytes_served("model.safetensors") - before < size / 4


@pytest.mark.real_model
def test_the_demo_answers_twice_and_survives_its_kill(tmp_path):
    demo = [sys.executable, ROOT / "scripts" / "lib" / "demo.py", "--home", tmp_path]
    shown = subprocess.check_output(demo, text=True)
    assert shown.count("route: ") == 2
    assert "[killed 127.0.0.1:" in shown
    assert "recoveries: 1;" in shown


def status_on_a_terminal(swarm, columns, **environment):
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, columns))
    environment = swarm.environment | {"TERM": "xterm", "LC_ALL": "C.UTF-8", **environment}
    subprocess.run(swarm.command("status"), stdout=terminal, env=environment, check=True)
    os.close(terminal)
    output = b""
    with os.fdopen(screen, "rb", buffering=0) as stream, contextlib.suppress(OSError):
        while piece := stream.read(4096):
            output += piece
    return output.decode()


def test_status_draws_a_map_that_suits_its_output(swarm, tiny):
    swarm.start(tiny, blocks="0:2", name="attic\x1b[2J").wait_ready()
    swarm.start(tiny, blocks="1:3", name=None).wait_ready()
    names = [node["name"] for node in swarm.status()["models"][0]["nodes"]]
    assert names == ["attic?[2J", socket.gethostname()]

    piped = swarm.run("status").stdout
    assert re.search(
        r"attic\?\[2J +####\.\.\.\. 0:2\n.* \.\.####\.\. 1:3\n +copies +1 2 1 !!", piped
    )
    assert "\x1b" not in piped
    assert "\x1b[32m▇▇▇▇\x1b[0m" in status_on_a_terminal(swarm, 80, NO_COLOR="")
    plain = status_on_a_terminal(swarm, 40, NO_COLOR="1")
    assert "▇▇▇▇···· 0:2" in plain
    assert "\x1b" not in plain
    assert max(map(len, plain.splitlines())) <= 40
