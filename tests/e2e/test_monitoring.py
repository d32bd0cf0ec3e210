"""Metrics, the health check, the last error and JSON logs, from real nodes."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import socket
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pytest
from expert_probe import ExpertProbe
from local_swarm import wait_for
from swarm_tools import question

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
PROMTOOL = Path(os.environ.get("FLORET_DEPS") or CACHE / "floret-deps") / "promtool/promtool"
AS_JSON = {"FLORET_LOG_FORMAT": "json"}


def metrics_address(node):
    return wait_for("the address", lambda: re.search(r"http://(\S+)/metrics", node.log()))[1]


def fetch(node, path, method="GET", **request):
    connection = http.client.HTTPConnection(metrics_address(node), timeout=60)
    try:
        connection.request(method, path, **request)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def scrape(node):
    lines = (line for line in fetch(node, "/metrics")[1].splitlines() if line.startswith("floret_"))
    samples = (line.removeprefix("floret_").rpartition(" ") for line in lines)
    return {name: float(value) for name, _, value in samples}


def at_rest(node):
    return wait_for("the session's end", lambda: (now := scrape(node))["sessions"] == 0 and now)


def listed(swarm, **options):
    (node,) = swarm.status(**options)["models"][0]["nodes"]
    return node


def test_a_token_counts_once_however_many_devices_it_passes(swarm, tiny):
    (node,) = swarm.serve(tiny, ["0:4"], device="cpu,cpu", metrics=":0")
    swarm.generate(tiny, no_speculation=True, **question(prompt_tokens=12, new_tokens=20))
    batched = 'batch_tokens_sum{pool="inference"}'
    wait_for("the last batch", lambda: scrape(node)[batched] == 2 * 31)
    assert scrape(node)['tokens_total{pool="inference"}'] == 31


def test_the_counts_follow_an_answer_and_promtool_accepts_them(swarm, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / 'a "quoted\\ name')
    first, second = swarm.serve(model, ["0:3", "3:4"], metrics=":0", threads=1)
    assert metrics_address(first).startswith("127.0.0.1:")
    swarm.generate(model, no_speculation=True, **question(prompt_tokens=12, new_tokens=20))

    for node in (first, second):
        # The last token is drawn, but never sent.
        wait_for("the last batch", lambda n=node: scrape(n)['tokens_total{pool="inference"}'] >= 31)
        now = at_rest(node)
        assert now['tokens_total{pool="inference"}'] == 12 + 19
        assert now['tokens_total{pool="forward"}'] == 0
        assert now['batch_tokens_bucket{pool="inference",le="1"}'] == 19
        for histogram in ("batch_tokens", "queue_wait_seconds", "compute_seconds"):
            assert now[histogram + '_count{pool="inference"}'] == 20
            assert now[histogram + '_sum{pool="inference"}'] > 0
        assert now["online"] == now["node_starts_total"] == 1
        quiet = ("errors_total", "queued_tasks", "actor_restarts_total")
        assert [value for name, value in now.items() if name.startswith(quiet)] == [0] * 10

    text = fetch(first, "/metrics")[1]
    assert 'a \\"quoted\\\\ name",blocks="0:3"' in text
    verdict = subprocess.run(
        [PROMTOOL, "check", "metrics"], input=text, capture_output=True, text=True, check=False
    )
    assert (verdict.returncode, verdict.stdout + verdict.stderr) == (0, "")
    assert fetch(first, "/")[0] == 404
    assert fetch(first, "/metrics", "POST")[0] == 405


def test_an_expert_counts_rows(swarm):
    node = swarm.start(expert_uids="e.1", hidden_dim=8, metrics=0, threads=1).wait_ready()
    rows = np.ones((3, 8), np.float32)
    with ExpertProbe(swarm) as probe:
        probe.forward("e.1", rows[:2])
        probe.forward("e.1", rows)
        probe.backward("e.1", rows)
    wait_for("the last batch", lambda: scrape(node)['tokens_total{pool="expert_backward"}'])
    now = scrape(node)
    assert now['tokens_total{pool="expert_forward"}'] == 5
    assert now['tokens_total{pool="expert_backward"}'] == 3


def test_health_and_gauges_follow_a_session_and_a_drain(swarm, tiny):
    (node,) = swarm.serve(tiny, ["0:4"], metrics=0, threads=1, drain_timeout="1m")
    assert fetch(node, "/health") == (200, '{"state":"online"}\n')
    answer = swarm.stream(tiny, lockstep=True, **question()).pause_after(3)
    now, status = scrape(node), listed(swarm)
    assert now["sessions"] == status["sessions"] == 1
    assert 0 < now["cache_used_bytes"] < now["cache_size_bytes"] == status["cache_size"]
    assert now["cache_free_bytes"] < now["cache_size_bytes"]
    assert status["last_error"] is None

    node.process.send_signal(signal.SIGTERM)
    wait_for("the drain", lambda: fetch(node, "/health") == (503, '{"state":"leaving"}\n'))
    answer.process.kill()


def test_a_waiting_task_and_a_lost_client_are_counted(swarm, tiny):
    holding = {"min_batch_size": 1000, "max_batch_wait": "1h", "client_timeout": "1s"}
    (node,) = swarm.serve(tiny, ["0:4"], metrics=0, threads=1, **holding)
    answer = swarm.stream(tiny, **question())
    wait_for("the prompt", lambda: scrape(node)['queued_tasks{pool="inference"}'] == 1)
    assert listed(swarm)["queued"] == 1
    answer.process.kill()
    assert at_rest(node)['errors_total{fault="gone"}'] == 1
    assert listed(swarm)["last_error"] is None


def test_starts_are_counted_and_a_taken_port_is_named(swarm, tmp_path):
    node = swarm.start(metrics=0, state_dir=tmp_path / "state").wait_ready()
    address = metrics_address(node)
    clash = swarm.run("serve", listen="127.0.0.1:0", metrics=address)
    assert clash.returncode == 1
    assert address in clash.stderr
    assert "--metrics" in clash.stderr
    node.stop()
    assert scrape(swarm.restart(node, metrics=address).wait_ready())["node_starts_total"] == 2


def test_the_port_has_limits_and_a_crowd_does_not_keep_a_scrape_out(swarm):
    node = swarm.start(metrics=0).wait_ready()
    host, _, port = metrics_address(node).partition(":")
    with contextlib.ExitStack() as held:
        crowd = [
            held.enter_context(socket.create_connection((host, port), 60, ("127.0.0.2", 0)))
            for _ in range(32)
        ]
        assert fetch(node, "/metrics")[0] == 200
        assert crowd[0].recv(12) == b"HTTP/1.1 503"
    assert fetch(node, "/metrics", headers={"Cookie": "x" * (16 << 10)})[0] == 431
    assert fetch(node, "/metrics", body="x")[0] == 413


def test_on_loopback_a_public_name_is_taken_for_rebinding(swarm):
    node = swarm.start(metrics=0).wait_ready()
    assert fetch(node, "/metrics", headers={"Host": "localhost:9470"})[0] == 200
    for path in ("/metrics", "/health"):
        assert fetch(node, path, headers={"Host": "other.example:9470"})[0] == 403


def test_beyond_loopback_it_can_be_scraped_by_any_name(swarm):
    host = swarm.network.add_host("alone")
    node = swarm.start(host=host, metrics=f"{host.ipv4}:0").wait_ready()
    curl = ["curl", "-sf", "--noproxy", "*", "-H", "Host: node.example:9470"]
    scraped = subprocess.check_output(host.wrap([*curl, f"{metrics_address(node)}/metrics"]))
    assert b"floret_online 1" in scraped


def test_json_logs_are_an_object_a_line(swarm, tiny):
    (node,) = swarm.serve(tiny, ["0:4"], threads=1, environment=AS_JSON | {"TZ": "XYZ-9"})
    node.stop()
    entries = [json.loads(line) for line in node.log().splitlines()]
    assert {"level": "info", "message": "leaving the swarm"}.items() <= entries[-1].items()
    assert "metrics at" not in node.log()
    for entry in entries:
        assert list(entry) == ["time", "level", "message"]
        assert abs(datetime.fromisoformat(entry["time"]) - datetime.now(UTC)) < timedelta(hours=1)


@pytest.mark.parametrize("words", [["serve", "--config", 'no\n"such\udcff'], ["serve", "--what"]])
def test_the_final_error_is_json_too(swarm, words):
    result = swarm.run(*words, environment=AS_JSON | {"FLORET_LOG": "off"})
    (line,) = result.stderr.splitlines()
    assert (result.returncode, json.loads(line)["level"]) == (2, "error")
    assert words[-1].replace("\udcff", "\ufffd") in json.loads(line)["message"]


def test_an_unknown_log_format_is_refused(swarm):
    result = swarm.run("status", environment={"FLORET_LOG_FORMAT": "xml"})
    assert result.returncode == 2
    assert "FLORET_LOG_FORMAT is 'xml'" in result.stderr
