"""A Hub or a disk that misbehaves: nothing false is kept, and nothing leaves the cache."""

import json
import re
import shutil
import socket
import ssl
import subprocess
from pathlib import Path

import pytest
from checkpoint_probe import WEIGHTS, Probe, random_arrays, summary, write_model
from fake_hub import FakeHub
from small_disk import fill_up, small_disk

MIB, TIB = 1 << 20, 1 << 40
MODEL = "org/model"
ARRAYS = random_arrays({"a": MIB, "large": 6 * MIB})
A, LARGE = summary(ARRAYS["a"]), summary(ARRAYS["large"])
NOTES = "some notes\n" * 100


@pytest.fixture
def folder(tmp_path):
    folder = write_model(tmp_path / "model", ARRAYS)
    (folder / "notes.txt").write_text(NOTES)
    return folder


@pytest.fixture(autouse=True)
def commit(hub, folder):
    return hub.add(MODEL, folder)


@pytest.fixture
def cache(probe, commit):
    return Path(probe.environment["FLORET_HOME"], "cache/hub/v1/org--model", commit)


def assert_not_cached(probe, action):
    offline = Probe(probe.environment | {"HF_HUB_OFFLINE": "1"})
    assert "not cached" in offline.error(2, MODEL, action)


def outside_the_cache(tmp_path):
    home = tmp_path / "floret" / "cache" / "hub" / "v1" / "org--model"
    files = (path for path in tmp_path.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if home not in path.parents}


@pytest.mark.parametrize("status", [301, 302, 303, 307, 308])
def test_the_token_does_not_follow_to_another_host_at_the_same_port(hub, probe, commit, status):
    probe.environment |= {"HF_TOKEN": "hf_test", "no_proxy": "*"}
    elsewhere = hub.url.replace("127.0.0.1", "localhost")
    location = {"Location": f"{elsewhere}/{MODEL}/resolve/{commit}/notes.txt"}
    hub.inject(file="notes.txt", status=status, headers=location)
    assert probe(MODEL, "read=notes.txt") == [NOTES]
    seen = {(f"http://{request.host}", request.authorization) for request in hub.requests}
    assert seen == {(hub.url, "Bearer hf_test"), (elsewhere, None)}


def test_a_redirect_cannot_read_a_local_file(hub, probe, folder):
    location = {"Location": (folder / "config.json").as_uri()}
    hub.inject(file="notes.txt", status=302, headers=location)
    assert "not HTTP" in probe.error(1, MODEL, "read=notes.txt")


def test_tls_is_checked_and_a_redirect_cannot_shed_it(hub, folder, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=hub"
    names = ["-addext", "subjectAltName=IP:127.0.0.1"]
    subprocess.run([*request.split(), *names, "-keyout", key, "-out", certificate], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    with FakeHub(tls) as secure:
        secure.add(MODEL, folder)
        probe = Probe(secure.environment(tmp_path) | {"HF_TOKEN": "hf_test"})
        assert "cannot trust" in probe.error(1, MODEL, "name")
        probe.environment["SSL_CERT_FILE"] = str(key)
        assert f"{key}; it must be there, and hold certificates" in probe.error(1, MODEL, "name")
        assert not secure.requests
        probe.environment["SSL_CERT_FILE"] = str(certificate)
        assert probe(MODEL, "tensor=a") == [A]
        secure.inject(file="notes.txt", status=307, headers={"Location": hub.url})
        assert "without TLS" in probe.error(1, MODEL, "read=notes.txt")
    assert not hub.requests


def test_eight_redirects_are_followed(hub, probe, commit):
    again = {"Location": f"/{MODEL}/resolve/main/config.json"}
    hub.inject(status=307, headers=again, times=9)
    assert "redirects more than 8 times" in probe.error(1, MODEL, "revision")
    hub.inject(status=307, headers=again, times=8)
    assert probe(MODEL, "revision") == [commit]


def test_an_answer_about_a_model_has_a_limit(hub, probe, commit):
    hub.commit_header = False
    answer = json.dumps({"sha": commit}).encode()
    hub.inject(file="revision/main", status=200, body=answer.ljust(32 * MIB + 1))
    assert "is over 32.0 MiB" in probe.error(1, MODEL, "revision")
    hub.inject(file="revision/main", status=200, body=answer.ljust(32 * MIB))
    assert probe(MODEL, "revision") == [commit]


@pytest.mark.parametrize("size", [TIB + 1, 1 << 63, (1 << 64) - 1])
def test_an_absurd_size_is_refused_and_not_remembered(hub, probe, cache, size):
    hub.inject(file=WEIGHTS, status=302, headers={"Location": "/", "X-Linked-Size": str(size)})
    message = probe.error(1, MODEL, "tensor=a")
    assert f"{MODEL}/{WEIGHTS} has {size} bytes, and the limit is {TIB}" in message
    assert not (cache / "data" / WEIGHTS).exists()
    assert probe(MODEL, "tensor=a") == [A]


def test_a_false_size_of_a_text_is_not_remembered(hub, probe, folder):
    false_size = {"Location": "/", "X-Linked-Size": str(512 * MIB)}
    hub.inject(file="more.json", status=302, headers=false_size)
    (folder / "more.json").write_text("{}")
    assert "more.json is larger than" in probe.error(2, MODEL, "read=more.json")
    assert probe(MODEL, "read=more.json") == ["{}"]


def test_a_file_may_fill_the_limit_on_its_size(probe, folder):
    header = {"a": {"dtype": "F32", "shape": [MIB // 4], "data_offsets": [0, MIB]}}
    rest = TIB - 2 * MIB
    header["hole"] = {"dtype": "F16", "shape": [rest // 2], "data_offsets": [MIB, MIB + rest]}
    with (folder / WEIGHTS).open("wb") as file:
        file.write((MIB - 8).to_bytes(8, "little") + json.dumps(header).encode().ljust(MIB - 8))
        file.write(ARRAYS["a"].tobytes())
        file.truncate(TIB)
    assert probe(MODEL, "tensor=a") == [A]


def test_a_connection_that_never_comes_about_gets_another_try(probe):
    with socket.create_server(("127.0.0.1", 0)) as silent:  # It never joins in the TLS handshake.
        silent.settimeout(60)
        probe.environment["HF_ENDPOINT"] = f"https://127.0.0.1:{silent.getsockname()[1]}"
        process = probe.start(MODEL, "name")
        try:
            with silent.accept()[0], silent.accept()[0]:
                process.terminate()
                probe.finish(process, 1)
        finally:
            process.kill()
    assert re.search(r"(timeout|timed out).*; trying again", probe.stderr)


@pytest.mark.long
def test_a_transfer_that_stands_still_is_taken_up_where_it_stopped(hub, probe):
    hub.inject(at_least=2 * MIB, cut_after=MIB, hold=True)
    assert probe(MODEL, "tensor=large") == [LARGE]
    assert "the last 30 seconds; trying again" in probe.stderr
    assert hub.bytes_served(WEIGHTS) < 7 * MIB


@pytest.mark.parametrize(("status", "advice"), [(401, "HF_TOKEN"), (404, "check the name")])
def test_a_refusal_in_mid_download_is_named_and_its_page_is_not_kept(hub, probe, status, advice):
    hub.inject(at_least=2 * MIB, cut_after=MIB)
    hub.inject(at_least=2 * MIB, status=status, body=b"<html>No.</html>", times=2)
    message = probe.error(2, MODEL, "tensor=large")
    assert f"HTTP {status}" in message
    assert advice in message
    assert_not_cached(probe, "tensor=large")
    hub.forget_traffic()
    assert probe(MODEL, "tensor=large") == [LARGE]
    assert hub.bytes_served(WEIGHTS) == 5 * MIB


@pytest.mark.parametrize(
    ("headers", "pause"),
    [
        ({"Retry-After": "45"}, "45 s"),
        ({"RateLimit": '"resolvers";r=0;t=55'}, "55 s"),
        ({"Retry-After": "86400"}, "60 s"),
    ],
)
def test_a_429_gets_the_pause_that_it_asks_for_up_to_a_minute(hub, probe, headers, pause):
    hub.inject(status=429, headers=headers)
    process = probe.start(MODEL, "name")
    announced = process.stderr.readline()
    process.terminate()
    probe.finish(process, 1)
    assert f"HTTP 429; trying again in {pause}" in announced
    assert len(hub.requests) == 1


def test_a_small_file_that_is_cut_is_not_taken_as_whole(hub, probe):
    hub.inject(file="notes.txt", at_least=1, cut_after=500)
    hub.inject(file="notes.txt", at_least=1, status=503, headers={"Retry-After": "0"}, times=5)
    assert "HTTP 503" in probe.error(1, MODEL, "read=notes.txt")
    assert_not_cached(probe, "read=notes.txt")
    assert probe(MODEL, "read=notes.txt") == [NOTES]


@pytest.mark.parametrize("chunked", [False, True], ids=["with a length", "without"])
@pytest.mark.parametrize("size", [len(NOTES) // 2, len(NOTES) * 2])
def test_another_page_in_the_place_of_a_file_is_not_kept(hub, probe, size, chunked):
    hub.inject(file="notes.txt", at_least=1, status=200, body=b"x" * size, chunked=chunked)
    assert "other bytes" in probe.error(1, MODEL, "read=notes.txt")
    assert_not_cached(probe, "read=notes.txt")
    assert probe(MODEL, "read=notes.txt") == [NOTES]


def test_a_size_that_was_given_wrongly_does_not_cut_the_file_short(hub, probe, cache):
    hub.inject(file="notes.txt", status=200, body=b"<html>Sign in.</html>")
    for _ in range(2):
        assert f"delete {cache}/data/notes.txt" in probe.error(1, MODEL, "read=notes.txt")
    (cache / "data" / "notes.txt").unlink()
    assert probe(MODEL, "read=notes.txt") == [NOTES]


@pytest.fixture
def disk(probe, tmp_path):
    with small_disk(tmp_path / "disk", 16 * MIB) as path:
        probe.environment["FLORET_HOME"] = str(path)
        yield path


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
def test_a_disk_that_fills_in_mid_download_is_named_and_leaves_no_hole(hub, probe, disk, ranges):
    hub.ranges = ranges
    if not ranges:
        hub.inject(at_least=2 * MIB, cut_after=100)  # The answer that shows this.
    hold = hub.inject(at_least=2 * MIB, cut_after=100_000, hold=True)
    process = probe.start(MODEL, "tensor=large")
    assert hold.reached.wait(60)
    filler = fill_up(disk)
    hold.release.set()
    probe.finish(process, 1)
    assert f"{WEIGHTS}: No space left on device" in probe.stderr
    assert_not_cached(probe, "tensor=large")
    filler.unlink()
    assert probe(MODEL, "tensor=large") == [LARGE]


def test_a_full_disk_is_named_and_still_gives_what_it_holds(probe, disk):
    filler = fill_up(disk)
    assert "No space left on device" in probe.error(1, MODEL, "tensor=a")
    filler.unlink()
    assert probe(MODEL, "tensor=a") == [A]
    fill_up(disk)
    assert "has 0 B free" in probe.error(1, MODEL, "tensor=large")
    assert probe(MODEL, "tensor=a") == [A]
    assert not list(disk.rglob("*.draft-*"))


@pytest.mark.parametrize(
    "name", ["../" * 7 + "victim", "a/../../victim", "{}/victim", "victim\0", "", ".", "a/"]
)
def test_an_index_cannot_name_a_file_outside_the_cache(hub, probe, folder, tmp_path, name):
    shutil.move(folder / WEIGHTS, tmp_path / "victim")
    index = {"weight_map": {"a": name.format(tmp_path)}}
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps(index))
    before = outside_the_cache(tmp_path)
    assert "not a file within the model's folder" in probe.error(2, MODEL, "tensor=a")
    assert outside_the_cache(tmp_path) == before
    assert not any("victim" in request.path for request in hub.requests)


@pytest.mark.parametrize("name", ["in a/földer", "%2e%2e/x", "..\\x", "a?b#c"])
def test_an_odd_name_in_an_index_is_only_a_name(probe, folder, cache, name):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / WEIGHTS).rename(folder / name)
    (folder / f"{WEIGHTS}.index.json").write_text(json.dumps({"weight_map": {"a": name}}))
    assert probe(MODEL, "tensor=a") == [A]
    assert (cache / "data" / name).is_file()


@pytest.mark.parametrize(
    "model",
    ["org/..x/..", "../nowhere", "a/b/c", "a--b", f"{MODEL}@", f"{MODEL}@../x", MODEL + "@{}/x"],
)
def test_a_models_name_and_revision_cannot_lead_out_of_the_cache(hub, probe, tmp_path, model):
    assert "nor is that a Hub id" in probe.error(2, model.format(tmp_path), "name")
    assert not hub.requests
    assert not (tmp_path / "floret").exists()


def test_no_name_from_the_hub_becomes_a_path(hub, probe, folder, commit, tmp_path):
    escape = "../" * 5 + "x" * 25  # As long as a commit.
    before = outside_the_cache(tmp_path)
    headers = {"X-Repo-Commit": escape, "ETag": escape, "X-Linked-ETag": escape}
    headers["Content-Disposition"] = f'attachment; filename="{escape}"'
    hub.headers = headers
    answer = {"sha": escape, "siblings": [{"rfilename": f"{escape}\x1b.gguf"}]}
    hub.inject(file="revision/main", status=200, body=json.dumps(answer).encode())
    assert "does not say which commit" in probe.error(1, MODEL, "name")
    assert probe(MODEL, "revision", "tensor=a") == [commit, A]

    newer = hub.add(MODEL, tmp_path / "floret")  # Any folder without a model.
    hub.inject(file=f"revision/{newer}", status=200, body=json.dumps(answer).encode())
    assert "x?.gguf is a GGUF file" in probe.error(2, MODEL, "config")
    assert outside_the_cache(tmp_path) == before


@pytest.mark.parametrize("kind", ["data", "ranges", "uses"])
def test_nothing_is_written_through_a_link_in_the_cache(probe, cache, tmp_path, kind):
    (tmp_path / "victim").write_text("mine")
    (cache / kind).mkdir(parents=True)
    (cache / kind / WEIGHTS).symlink_to(tmp_path / "victim")
    if kind == "data":
        assert "is a symbolic link" in probe.error(1, MODEL, "tensor=a")
    else:
        assert probe(MODEL, "tensor=a") == [A]
    assert (tmp_path / "victim").read_text() == "mine"
