"""One client cannot keep the server from another. Each has a key or a loopback address."""

import contextlib
import json
import resource
import selectors

import pytest
from api_tools import HELLO, ApiSwarm, error_in, paced, response_on
from local_swarm import PATIENCE, wait_for

CHAT = "/v1/chat/completions"
CONNECTIONS, BODY, ALL_BODIES = 1024, 2 << 20, 128 << 20
BRIEF = json.dumps({"model": "m", "messages": HELLO, "max_tokens": 1}).encode()


class Caller:
    """It keeps every connection open until the test ends."""

    def __init__(self, api, held, source, key):
        self.api, self.held, self.source, self.key = api, held, source, key

    def connect(self):
        return self.held.enter_context(self.api.connect(self.source))

    def announce(self, length):
        """A connection that has sent a header, and the status with which the server met that."""
        connection = self.connect()
        head = f"POST {CHAT} HTTP/1.1\r\nAuthorization: Bearer {self.key}\r\n"
        head += f"Content-Length: {length}\r\nExpect: 100-continue\r\n\r\n"
        connection.sendall(head.encode())
        with connection.makefile("rb", buffering=0) as lines:
            status = int(lines.readline().split()[1])
            while lines.readline().strip():
                pass
        return connection, status

    def ask(self):
        response = self.api.fetch(
            CHAT, BRIEF, {"Authorization": f"Bearer {self.key}"}, source=self.source
        )
        return response.status, response.body

    def start_endless_answer(self):
        body = json.dumps({"model": "m", "messages": HELLO, "stream": True, "ignore_eos": True})
        connection, _ = self.announce(len(body))
        connection.sendall(body.encode())
        assert connection.recv(12) == b"HTTP/1.1 200"
        return connection


def allow_many_connections():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))


@pytest.fixture(scope="module")
def slow_swarm(babbler, tmp_path_factory):
    with ApiSwarm(tmp_path_factory.mktemp("slow")) as swarm:
        swarm.serve(babbler, ["0:4"], **paced("50ms"))  # Minutes for a whole answer.
        yield swarm


@pytest.fixture(params=["by address", "by key"])
def callers(request, slow_swarm, babbler, tmp_path):
    """A greedy one, a modest one, and one without a key. Keys share an address, as by a proxy."""
    allow_many_connections()
    (tmp_path / "keys").write_text("greedy\nmodest\n")
    keys = tmp_path / "keys" if request.param == "by key" else None
    api = slow_swarm.api({"m": babbler}, max_concurrent=2, api_key_file=keys)
    with contextlib.ExitStack() as held:
        held.callback(api.process.stop)
        yield [
            Caller(api, held, "127.0.0.2" if keys else f"127.0.0.{2 + index}", key)
            for index, key in enumerate(["greedy", "modest", "none"])
        ]


def is_still_streaming(connection):
    connection.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while connection.recv(1 << 16):
            pass
    connection.settimeout(PATIENCE)
    return connection.recv(1) != b""


def test_a_freed_answer_goes_to_the_client_that_was_kept_out(callers):
    greedy, modest, _ = callers
    first, second = greedy.start_endless_answer(), greedy.start_endless_answer()
    assert modest.ask()[0] == 429
    first.close()
    wait_for("the place to be kept", lambda: b"another client's turn" in greedy.ask()[1])
    assert modest.ask()[0] == 200
    assert greedy.ask()[0] == 200
    assert is_still_streaming(second)


def test_a_stalled_body_gives_way_to_another_clients(callers):
    greedy, modest, _ = callers
    stalled = [greedy.announce(BODY) for _ in range(ALL_BODIES // BODY)]
    assert {status for _, status in stalled} == {100}
    assert greedy.announce(BODY)[1] == 429
    assert modest.ask()[0] == 200
    status, body = response_on(stalled[-1][0])
    assert (status, error_in(body)["type"]) == (429, "rate_limit_error")
    stalled[0][0].sendall(BRIEF.ljust(BODY))
    assert response_on(stalled[0][0])[0] == 200


def test_a_crowd_of_connections_displaces_only_its_own(callers):
    greedy, modest, stranger = callers
    answer = greedy.start_endless_answer()
    half_sent, _ = modest.announce(len(BRIEF))
    crowd = []
    for _ in range(CONNECTIONS - 1):
        crowd.append(stranger.connect())
        crowd[-1].sendall(b"GET /health HTTP/1.1\r\n")
    (displaced,) = wait_for("a refusal", lambda: readable(crowd))
    status, body = response_on(displaced)
    assert status == 503
    assert str(CONNECTIONS) in error_in(body)["message"]

    assert modest.ask()[0] == 200
    half_sent.sendall(BRIEF)
    assert response_on(half_sent)[0] == 200
    assert is_still_streaming(answer)


def test_a_server_of_many_answers_takes_16_connections_for_each(slow_swarm, babbler):
    allow_many_connections()
    api = slow_swarm.api({"m": babbler}, max_concurrent=70)
    with contextlib.ExitStack() as held:
        held.callback(api.process.stop)
        crowd = [held.enter_context(api.connect()) for _ in range(16 * 70 + 1)]
        crowd[-1].sendall(b"GET /health HTTP/1.1\r\n\r\n")
        assert response_on(crowd[-1])[0] == 200  # So all before it have been let in.
        status, body = response_on(crowd[0])
        assert status == 503
        assert "1120 connections" in error_in(body)["message"]
        assert not readable(crowd[1:-1])


def readable(connections):
    with selectors.DefaultSelector() as selector:
        for connection in connections:
            selector.register(connection, selectors.EVENT_READ)
        return [key.fileobj for key, _ in selector.select(0)]
