"""Who may use the server, and how much of it."""

import json

import openai
import pytest
from api_tools import HELLO, error_in, refusal, response_on

CHAT = "/v1/chat/completions"
ASKED = {"messages": HELLO, "max_tokens": 1}
KEY = "sk-first-key"


@pytest.fixture(scope="module")
def keyed(served, babbler):
    keys = served.folder / "keys"
    keys.write_text(f"{KEY}\r\n\r\n# Zoë's:\r\n  sk-second-key  ", encoding="utf-16")
    return served.api({"babbler": babbler}, KEY, api_key_file=keys, name="keyed")


def test_only_a_key_of_the_file_gets_in(keyed):
    for key in (KEY, "sk-second-key"):
        assert keyed.with_key(key).chat(max_tokens=1).usage.completion_tokens == 1
    for key in ("wrong", KEY[:-1], KEY + "x", KEY.upper()):
        stranger = keyed.with_key(key)
        assert refusal(openai.AuthenticationError, stranger.chat).code == "invalid_api_key"
        refusal(openai.AuthenticationError, stranger.complete, "Hi")
        refusal(openai.AuthenticationError, stranger.client.models.list)
    assert KEY not in keyed.process.log()


@pytest.mark.parametrize(
    ("header", "status"), [(None, 401), ("Bearer ", 401), (KEY, 401), (f"bearer  {KEY}", 200)]
)
def test_the_swarms_map_needs_a_key_and_the_page_does_not(keyed, header, status):
    headers = {"Authorization": header} if header else {}
    for path in ("/swarm", "/v1/models", "/v1/models/babbler"):
        assert keyed.fetch(path, headers=headers).status == status
    for path in ("/", "/health"):
        assert keyed.fetch(path, headers=headers).status == 200


def test_a_page_from_another_origin_cannot_drive_it(api, keyed):
    for server in (api, keyed):
        own = f"http://127.0.0.1:{server.port}"
        headers = {"Authorization": f"Bearer {KEY}"}
        assert server.fetch(CHAT, ASKED, headers | {"Origin": own}).status == 200
        for origin in ("http://other.example", "null", "http://127.0.0.1:1", own + ".example"):
            for method in ("POST", "OPTIONS"):
                response = server.fetch(CHAT, ASKED, headers | {"Origin": origin}, method)
                assert response.status == 403
                assert "Access-Control-Allow-Origin" not in response.headers
                error_in(response.body)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:7471", 200),
        ("LOCALHOST", 200),
        ("[::1]:7471", 200),
        ("host.docker.internal:7471", 200),
        ("other.example:7471", 403),
        ("localhost.other.example", 403),
        ("127.0.0.1.other.example", 403),
        ("other.example.", 403),
    ],
)
def test_without_a_key_a_public_name_is_taken_for_rebinding(api, keyed, host, status):
    headers = {"Host": host, "Origin": f"http://{host}", "Authorization": f"Bearer {KEY}"}
    assert api.fetch(CHAT, ASKED, headers).status == status
    assert api.fetch("/swarm", headers={"Host": host}).status == status
    assert keyed.fetch(CHAT, ASKED, headers).status == 200


def test_it_leaves_loopback_only_with_a_key_or_on_request(swarm, babbler, tmp_path):
    host = swarm.network.add_host("alone")  # Nothing else can reach what listens there.
    swarm.serve(babbler, ["0:4"], host=host)
    for listen in (f"{host.ipv4}:0", "0.0.0.0:0", "[::]:0"):
        refused = swarm.run("api", babbler, host=host, listen=listen)
        assert (refused.returncode, refused.stdout) == (2, "")
        assert "--api-key-file" in refused.stderr
        assert "--no-api-key" in refused.stderr

    (tmp_path / "keys").write_text(KEY)
    for flags in ({"no_api_key": True}, {"api_key_file": tmp_path / "keys"}):
        server = swarm.start_api(babbler, host=host, listen=f"{host.ipv4}:0", **flags)
        assert server.wait_ready().address.startswith(f"{host.ipv4}:")
    usual = swarm.start_api(babbler, host=host, listen=None).wait_ready()
    assert usual.ready_lines == ["ready 127.0.0.1:7471"]


def test_a_mistake_in_the_flags_is_named(served, api, babbler, tmp_path):
    (tmp_path / "blank").write_text("\n \n")
    (tmp_path / "keys").write_text(KEY)
    (tmp_path / "spaced").write_text(f"{KEY}\n\nBearer {KEY}\n")
    for flags, cause in [
        ({"api_key_file": tmp_path / "absent"}, "absent"),
        ({"api_key_file": tmp_path / "blank"}, "blank"),
        ({"api_key_file": tmp_path / "spaced"}, "spaced: line 3 must hold one key"),
        ({"api_key_file": tmp_path / "keys", "no_api_key": True}, "--no-api-key"),
        ({"model_name": ["a", "b"]}, "--model-name"),
        ({"max_concurrent": 0}, "--max-concurrent"),
        ({"max_concurrent": 257}, "256"),
        ({"adapter": f"pirate={tmp_path / 'absent'}"}, "absent"),
    ]:
        result = served.run("api", babbler, listen="127.0.0.1:0", patience=20, **flags)
        assert (result.returncode, result.stdout) == (2, ""), flags
        assert cause in result.stderr
    taken = served.run("api", babbler, listen=api.process.address)
    assert taken.returncode == 1
    assert api.process.address in taken.stderr


def test_a_body_has_a_limit(api):
    body = json.dumps({"model": "babbler", **ASKED}).encode()
    assert api.fetch(CHAT, body.ljust(2 << 20)).status == 200
    error = refusal(openai.APIStatusError, api.chat, user="x" * (2 << 20))
    assert error.status_code == 413


def test_a_stranger_is_turned_away_before_sending_a_body(keyed):
    with keyed.connect() as connection:
        head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 1000000\r\n\r\n"
        connection.sendall(head.encode())
        assert response_on(connection)[0] == 401


def test_headers_have_a_limit(api):
    assert api.chat(max_tokens=1, extra_headers={"Cookie": "x" * 8000}).choices
    error = refusal(openai.APIStatusError, api.chat, extra_headers={"Cookie": "x" * 100_000})
    assert error.status_code == 431
