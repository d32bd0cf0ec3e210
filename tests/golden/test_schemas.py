"""The golden messages as flatc and libsodium read them, and the schemas against each release's."""

import ctypes
import ctypes.util
import hashlib
import json
import shutil
import subprocess

import pytest
from golden_files import GOLDEN, RELEASES, THIS_RELEASE, golden
from local_swarm import ROOT

SCHEMAS = ROOT / "schemas"
SODIUM = ctypes.CDLL(ctypes.util.find_library("sodium"))


def key(first):
    return list(range(first, first + 32))


def blocks(begin, end):
    return {"begin": begin, "end": end}


def message(kind, tensors=(), **body):
    return {"version": 1, "id": 7, "body_type": kind, "body": body, "tensors": list(tensors)}


# As flatc prints them: without the fields that have their defaults.
ID = list(bytes.fromhex("29acbae141bccaf0b22e1a94d34d0bc7361e526d0bfe12c89794bc9322966dd7"))
RECORD = {
    "id": ID,
    "sequence": 2**32 + 2,
    "address": "node.test:7470",
    "state": "online",
    "version": "0.1.0",
    "model": {"digest": "digest", "name": "org/model", "revision": "commit"}
    | {"num_blocks": 30, "hidden_size": 576, "context_length": 8192},
    "blocks": blocks(3, 9),
    "arithmetic": {"weights": "int8", "cache": "f16", "device": "cpu"}
    | {"kernels": "tuned-avx2", "wire": "none"},
    "blocks_per_second": 12.5,
    "capacity": 6,
    "pinned": True,
    "target": blocks(10, 16),
    "experts": 2,
    "experts_edition": 99,
}
PRELOADED = {"preloaded": "ab12", "keys": []}
OWN = {"preloaded": "", "keys": key(64)}
STEP = {"session": 11, "epoch": 12, "sequence": 13}
ENCODINGS = ["float16", "bfloat16", "meanstd16", "uniform8", "quantile8", "blockwise8"]
MESSAGES_OF_FIRST_RELEASE = {
    "failure": message("Failure", fault="internal", message="it broke"),
    "failure-mistake": message("Failure", message="it is wrong"),
    "failure-busy": message("Failure", fault="busy", message="it is full"),
    "result": message("Result"),
    "info-request": message("InfoRequest"),
    "node-info": message(
        "NodeInfo",
        record=RECORD | {"state": "leaving"},
        record_lasts_ms=12000,
        hidden={"shape": [-1, 576]},
        max_batch_size=2048,
        cache_size=1001,
        cache_free=1002,
        page_bytes=1003,
        sessions=4,
        cache_used=1005,
        reused_tokens=1006,
        adapters=[{"name": "tuned", "digest": "ab12"}],
        expert_schema={
            "type": "ffn",
            "inputs": [{"shape": [-1, 4]}],
            "outputs": [{"shape": [-1, 5]}],
        },
        queued=7,
        last_error="a move failed",
        name="ws1",
        progress=0.75,
    ),
    "forward": message(
        "Forward", model="digest", blocks=blocks(3, 9), lengths=[2, 5], adapter=PRELOADED, keep=True
    ),
    "backward": message(
        "Backward", model="digest", blocks=blocks(3, 4), lengths=[2, 5], adapter=OWN
    ),
    "cancel": message("Cancel", request=6),
    "open": message(
        "Open",
        session=11,
        model="digest",
        blocks=blocks(3, 9),
        rows=2,
        reserve=128,
        wait_ms=1500,
        salt=key(96),
        adapter=PRELOADED,
    ),
    "step": message(
        "Step",
        **STEP,
        owner=key(128),
        rows=[{"row": 1, "position": 20, "count": 3}],
        reorder=[1, 0],
        reorder_number=14,
        onward=[{"address": "[::1]:7473", "node": key(160), "session": 15}],
    ),
    "step-done": message("StepDone", **STEP, handed_on=True, took_us=1400, reused=32),
    "step-done-leaving": message("StepDone", **STEP, leaving=True),
    "keep-alive": message("KeepAlive", sessions=[11, 2**64 - 1]),
    "close": message("Close", session=11),
    "session-ended": message(
        "SessionEnded", session=11, cause={"fault": "gone", "message": "it timed out"}
    ),
    "chunk": message("Chunk"),
    "ping": message("Ping"),
    "pong": message("Pong"),
    "dial-back": message("DialBack", address="node.test:7470"),
    "put-adapter": message(
        "PutAdapter",
        model="digest",
        block=3,
        prompt_length=1,
        hidden_size=2,
        low_ranks=[{"layer": "q_proj", "inputs": 4, "outputs": 5, "rank": 6, "scale": 0.5}],
        lineage=21,
    ),
    "find-adapter": message("FindAdapter", blocks=blocks(3, 4), adapter=OWN),
    "adapter-gaps": message("AdapterGaps", blocks=[3, 8]),
    "list-experts": message("ListExperts"),
    "expert-list": message("ExpertList", uids=["ffn.3.17", "ffn.4.0"], updates=[40, 41]),
    "expert-forward": message("ExpertForward", uid="ffn.3.17"),
    "expert-backward": message("ExpertBackward", uid="ffn.4.0"),
    "chunked": message("Result", [{"shape": [2]}]) | {"chunked": True},
    "types": message(
        "Result", [{"dtype": name, "shape": [1]} for name in ["f16", "bf16", "i64", "boolean"]]
    ),
    "encoding-none": message("Result", [{"shape": [1, 8]}]),
    **{
        f"encoding-{name}": message("Result", [{"shape": [1, 8], "encoding": name}])
        for name in ENCODINGS
    },
}
MESSAGES = {f"0.1.0/wire/{name}.bin": each for name, each in MESSAGES_OF_FIRST_RELEASE.items()}


@pytest.fixture
def read(tmp_path):
    def read(table, content):
        (tmp_path / "read.bin").write_bytes(bytes(content))
        flags = ["--json", "--strict-json", "--raw-binary", "--root-type", f"floret.fb.{table}"]
        command = ["flatc", *flags, "-o", tmp_path, SCHEMAS / "wire.fbs", "--"]
        subprocess.run([*command, tmp_path / "read.bin"], check=True)
        return json.loads((tmp_path / "read.json").read_text())

    return read


def is_signed(signature, text):
    size = ctypes.c_ulonglong(len(text))
    return SODIUM.crypto_sign_verify_detached(bytes(signature), text, size, bytes(ID)) == 0


def test_flatc_reads_every_message(read):
    assert {name: read("Envelope", golden(name).read_bytes()) for name in MESSAGES} == MESSAGES
    files = {file for file in GOLDEN.glob("*/wire/*.bin") if file.stem != "credential"}
    assert files == {golden(name) for name in MESSAGES}


def test_flatc_reads_a_record_and_a_listing(read):
    signed = read("SignedRecord", golden("0.1.0/dht/record.bin").read_bytes())
    assert signed["version"] == 1
    assert is_signed(signed["signature"], b"floret record\n" + bytes(signed["record"]))
    assert read("NodeRecord", signed["record"]) == RECORD
    listing = {"version": 1, "node": key(160), "edition": 99}
    listing |= {"names": ["ffn"], "branches": [3], "experts": [17, 18]}
    assert read("ExpertListing", golden("0.1.0/dht/listing.bin").read_bytes()) == listing


def test_flatc_reads_a_credential(read):
    credential = read("Credential", golden("0.1.0/wire/credential.bin").read_bytes())
    assert credential["peer"] == ID
    claim = f"floret connection\n{bytes(key(160)).hex()} {credential['nonce']}"
    assert is_signed(credential["signature"], claim.encode())


def test_libsodium_opens_a_datagram(read):
    sealed = golden("0.1.0/dht/greeting.sealed").read_bytes()
    secret = hashlib.blake2b(b"floret datagrams", key=bytes(key(0)), digest_size=32).digest()
    nonce, box = sealed[:24], sealed[24:]
    plain = ctypes.create_string_buffer(len(box) - 16)
    size = ctypes.c_ulonglong(len(box))
    assert SODIUM.crypto_secretbox_open_easy(plain, box, size, nonce, secret) == 0
    datagram = read("Datagram", plain.raw)
    assert datagram["sender"] != 0
    assert datagram["from_client"]
    assert b"\xa1q\xa4ping" in bytes(datagram["payload"])  # MessagePack's "q": "ping".


def without_golden(schemas, folder):
    """The kinds, fields and named values that an envelope may hold, and that no golden one does."""
    subprocess.run(["flatc", "--jsonschema", "-o", folder, schemas / "wire.fbs"], check=True)
    types = json.loads((folder / "wire.schema.json").read_text())["definitions"]
    types = {name.removeprefix("floret_fb_"): each for name, each in types.items()}
    possible, seen = set(), set()

    def type_of(field):
        return field.get("items", field).get("$ref", "").partition("floret_fb_")[2]

    def visit(name, values):
        fields = types[name].get("properties", {})
        # The first of an enumeration's values is the default, which is never written.
        possible.update(f"{name}.{part}" for part in fields or types[name].get("enum", [])[1:])
        for value in values:
            seen.update(f"{name}.{part}" for part in ([value] if isinstance(value, str) else value))
        for part, field in fields.items():
            inner = [value[part] for value in values if part in value]
            if type_of(field):
                visit(
                    type_of(field),
                    [x for each in inner for x in each] if "items" in field else inner,
                )

    visit("NodeRecord", [RECORD])
    visit("Envelope", MESSAGES.values())
    for kind in types["Body"]["enum"][1:]:
        visit(kind, [each["body"] for each in MESSAGES.values() if each["body_type"] == kind])
    return possible - seen


def objection(schemas, release, folder):
    """What `flatc --conform` has against them."""
    frozen = golden(f"{release}/schemas")
    conform = ["--conform", frozen / "wire.fbs", "--conform-includes", frozen]
    command = ["flatc", *conform, "--cpp", "-o", folder, schemas / "wire.fbs"]
    result = subprocess.run(command, capture_output=True, text=True)
    return result.stdout + result.stderr if result.returncode else None


def edited(folder, file, old, new):
    schemas = shutil.copytree(SCHEMAS, folder / "schemas")
    text = (schemas / file).read_text()
    assert old in text
    (schemas / file).write_text(text.replace(old, new, 1))
    return schemas


def test_every_kind_field_and_value_has_a_golden_message(tmp_path):
    assert without_golden(SCHEMAS, tmp_path) == set()


@pytest.mark.parametrize("release", RELEASES)
def test_the_schemas_conform_to_those_of_a_release(release, tmp_path):
    only_schemas = shutil.ignore_patterns("CMakeLists.txt")
    golden(f"{THIS_RELEASE}/schemas", lambda to: shutil.copytree(SCHEMAS, to, ignore=only_schemas))
    assert objection(SCHEMAS, release, tmp_path) is None


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("wire.fbs", "table Close {", "table Close { reason: string;"),
        ("wire.fbs", "  reserve: int;", ""),
        ("wire.fbs", "wait_ms: uint", "wait_ms: ulong"),
        ("wire.fbs", "keep: bool", "keep: bool = true"),
        ("wire.fbs", "mistake, busy", "busy, mistake"),
        ("wire.fbs", "Chunk, Ping, Pong", "Chunk, Pong, Ping"),
        ("record.fbs", "capacity: int", "capacity: float"),
        ("record.fbs", "table Datagram {", "table Datagram { hops: int;"),
    ],
)
def test_a_breaking_edit_is_caught(file, old, new, tmp_path):
    assert "don't conform" in objection(edited(tmp_path, file, old, new), "0.1.0", tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "lacking"),
    [
        ("\n}\n\ntable Envelope {", ", Novel\n}\ntable Novel {}\ntable Envelope {", "Body.Novel"),
        ("table Ping {}", "table Ping { novel: int; }", "Ping.novel"),
        (" }\n\ntable Failure {", ", novel }\ntable Failure {", "Fault.novel"),
    ],
)
def test_an_addition_conforms_but_needs_a_golden_message(old, new, lacking, tmp_path):
    schemas = edited(tmp_path, "wire.fbs", old, new)
    assert objection(schemas, "0.1.0", tmp_path) is None
    assert without_golden(schemas, tmp_path) == {lacking}
