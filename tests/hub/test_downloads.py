"""Byte ranges: only what is needed, only once, and whatever goes wrong on the way."""

import contextlib
import json
import os
import pty
import resource
import signal
import time
from pathlib import Path

import pytest
from checkpoint_probe import WEIGHTS, byte_ranges, random_arrays, summary, write_model
from small_disk import small_disk

MIB = 1 << 20
MODEL = "org/model"
ARRAYS = random_arrays({"a": MIB, "b": MIB, "c": MIB, "d": MIB, "large": 20 * MIB})
NAMES = list(ARRAYS)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), ARRAYS)


@pytest.fixture(autouse=True)
def published(hub, folder):
    hub.add(MODEL, folder)


@pytest.fixture
def places(folder):
    return byte_ranges(folder / WEIGHTS)


def reading(*names):
    return [f"tensor={name}" for name in names]


def contents(*names):
    return [summary(ARRAYS[name]) for name in names]


def test_fetches_only_what_is_asked_and_neighbours_in_one_request(hub, probe, places):
    assert probe(MODEL, "prefetch=d,b,a", *reading(*"abd"))[1:] == contents(*"abd")
    header = [(0, 8), (8, places[""][1])]
    assert hub.ranges_served(WEIGHTS) == [*header, (places["a"][0], places["b"][1]), places["d"]]

    hub.forget_traffic()
    assert probe(MODEL, "prefetch=a,b,c,d", *reading("c"))[1:] == contents("c")
    assert hub.served == [(WEIGHTS, *places["c"])]


def test_splits_a_long_range_between_connections(hub, probe, tmp_path):
    arrays = random_arrays({"long": 40 * MIB})
    hub.add("org/long", write_model(tmp_path / "long", arrays))
    holds = [hub.inject(at_least=MIB, cut_after=0, hold=True) for _ in range(2)]
    process = probe.start("org/long", "tensor=long")
    assert all(hold.reached.wait(60) for hold in holds)
    for hold in holds:
        hold.release.set()
    assert probe.finish(process) == [summary(arrays["long"])]


def test_processes_download_side_by_side_and_nothing_twice(hub, probe, places):
    holds = [hub.inject(at_least=MIB, cut_after=1000, hold=True) for _ in range(4)]
    wishes = [*"abcd", *"abcd"]
    processes = [probe.start(MODEL, *reading(name)) for name in wishes]
    assert all(hold.reached.wait(60) for hold in holds)
    for hold in holds:
        hold.release.set()
    for name, process in zip(wishes, processes, strict=True):
        assert probe.finish(process) == contents(name)
    assert hub.bytes_served(WEIGHTS) == places["d"][1]


def test_carries_on_where_a_connection_was_cut(hub, probe, places):
    # More cuts than a request has tries: each one that brought bytes earns new tries.
    hub.inject(at_least=MIB, cut_after=100_001, times=7)
    assert probe(MODEL, *reading("large")) == contents("large")
    assert hub.bytes_served(WEIGHTS) == places[""][1] + 20 * MIB


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_resumes_after_being_ended(hub, probe, places, ending):
    hold = hub.inject(at_least=MIB, cut_after=19 * MIB, hold=True)
    process = probe.start(MODEL, *reading("large"))
    assert hold.reached.wait(60)
    wait_until_recorded(probe, places["large"][0] + 8 * MIB)
    process.send_signal(ending)
    probe.finish(process, 1 if ending == signal.SIGTERM else -ending)
    assert ("stopped" in probe.stderr) == (ending == signal.SIGTERM)

    probe.environment["HF_HUB_OFFLINE"] = "1"
    assert "not cached" in probe.error(2, MODEL, *reading("large"))
    probe.environment["HF_HUB_OFFLINE"] = "0"
    hub.forget_traffic()
    assert probe(MODEL, *reading("large")) == contents("large")
    assert MIB <= hub.bytes_served(WEIGHTS) <= 12 * MIB


def cached(probe, kind):
    (path,) = Path(probe.environment["FLORET_HOME"]).glob(f"cache/hub/v1/*/*/{kind}/{WEIGHTS}")
    return path


def wait_until_recorded(probe, offset):
    deadline = time.monotonic() + 60
    while int(cached(probe, "ranges").read_text().split()[-1]) < offset:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_a_waiting_process_can_be_stopped_and_another_takes_over_from_a_dead_one(hub, probe):
    hold = hub.inject(at_least=MIB, cut_after=10, hold=True)
    first = probe.start(MODEL, *reading("a"))
    assert hold.reached.wait(60)
    stopped, heir = (probe.start(MODEL, *reading("a")) for _ in range(2))
    for process in (stopped, heir):
        assert "downloading" in process.stderr.readline()
    stopped.terminate()
    probe.finish(stopped, 1)
    first.kill()
    probe.finish(first, -signal.SIGKILL)
    assert probe.finish(heir) == contents("a")


@pytest.mark.parametrize("kind", ["data", "ranges"])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_text("")])
def test_a_damaged_cache_is_filled_again(probe, kind, damage):
    probe(MODEL, *reading("a", "b"))
    damage(cached(probe, kind))
    assert probe(MODEL, *reading("a", "b")) == contents("a", "b")


def test_a_server_that_ignores_ranges_sends_the_file_once(hub, probe, folder):
    hub.ranges = False
    hub.inject(at_least=MIB, cut_after=100)  # The answer that shows this, which is dropped.
    assert probe(MODEL, "digest", *reading(*NAMES)) == probe(folder, "digest") + contents(*NAMES)
    assert hub.bytes_served(WEIGHTS) == 100 + (folder / WEIGHTS).stat().st_size


def test_a_server_that_ignores_ranges_can_also_be_cut(hub, probe):
    hub.ranges = False
    hub.inject(at_least=MIB, cut_after=MIB + 7, times=2)
    assert probe(MODEL, *reading(*NAMES)) == contents(*NAMES)


def test_other_bytes_than_were_asked_for_are_not_kept(hub, probe):
    hub.inject(at_least=MIB, shift=4)
    assert "other bytes" in probe.error(1, MODEL, *reading("a"))
    assert probe(MODEL, *reading("a")) == contents("a")


def test_an_expired_cdn_address_is_renewed(hub, probe):
    hold = hub.inject(at_least=MIB, cut_after=0, hold=True)
    process = probe.start(MODEL, *reading("a", "c"))
    assert hold.reached.wait(60)
    hub.signature = "2"
    hold.release.set()
    assert probe.finish(process) == contents("a", "c")


@pytest.mark.parametrize(("status", "advice"), [(429, "limiting requests"), (503, "HTTP 503")])
@pytest.mark.parametrize("at_least", [0, MIB], ids=["lookup", "download"])
def test_retries_up_to_a_bound(hub, probe, status, advice, at_least):
    fault = hub.inject(status=status, headers={"Retry-After": "0"}, times=11, at_least=at_least)
    assert advice in probe.error(1, MODEL, *reading("a"))
    assert fault.times == 5
    assert probe(MODEL, *reading("a")) == contents("a")


def test_refuses_ahead_what_the_disk_cannot_hold(hub, probe, tmp_path):
    folder = write_model(tmp_path / "huge", {})
    size = 64 * MIB
    header = {"huge": {"dtype": "F16", "shape": [size // 2], "data_offsets": [0, size]}}
    text = json.dumps(header).encode()
    (folder / WEIGHTS).write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(folder / WEIGHTS, 8 + len(text) + size)
    hub.add("org/huge", folder)
    with small_disk(tmp_path / "disk", size // 2) as disk:
        probe.environment["FLORET_HOME"] = str(disk)
        message = probe.error(1, "org/huge", "tensor=huge")
    assert "free; make room there, or set FLORET_HOME" in message
    assert hub.bytes_served(WEIGHTS) < MIB


def test_a_failed_write_is_named_and_leaves_no_false_record(probe):
    def limit_files():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (10 * MIB, 10 * MIB))

    probe(MODEL, "config")
    probe.finish(probe.start(MODEL, *reading("large"), preexec_fn=limit_files), 1)
    assert f"cannot write {cached(probe, 'data')}" in probe.stderr
    assert probe(MODEL, *reading("large")) == contents("large")


def test_progress_is_log_lines_in_a_pipe(probe):
    probe(MODEL, *reading("large"))
    assert "downloading org/model: 100% of 20.0 MiB" in probe.stderr
    assert "\x1b" not in probe.stderr
    probe(MODEL, *reading("large"))
    assert probe.stderr == ""


def test_progress_is_a_bar_on_a_terminal(probe):
    probe.environment |= {"TERM": "xterm", "NO_COLOR": "1"}
    screen, terminal = pty.openpty()
    probe.finish(probe.start(MODEL, *reading("large"), stderr=terminal))
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError), os.fdopen(screen, "rb", buffering=0) as file:
        while text := file.read(4096):
            shown += text
    assert b"[                ] 0% of 20.0 MiB" in shown
    assert b"100% of 20.0 MiB" in shown
    assert b"\x1b" not in shown.replace(b"\x1b[K", b"")
