"""Load, clients that leave and nodes that die."""

import contextlib
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import openai
import pytest
from api_tools import ENDLESS, gist, metrics, paced, refusal, saying, text_of, wait_until_idle
from arithmetic import IS_EXACT, same_as
from chat_models import CONTEXT
from local_swarm import wait_for
from openai.lib.streaming.chat import ChatCompletionStreamState


def wait_for_sessions(nodes, count):
    wait_for(f"{count} sessions", lambda: all(metrics(n)["sessions"] == count for n in nodes))


def test_concurrent_requests_share_batches_and_say_what_they_would_alone(swarm, babbler):
    (node,) = swarm.serve(babbler, ["0:4"])
    api = swarm.api({"m": babbler})

    def ask(seed):
        return gist(
            api.chat(saying("?" * seed), seed=seed, max_tokens=200, logprobs=True, **ENDLESS)
        )

    alone = [ask(seed) for seed in range(8)]
    batches_alone = metrics(node)["batch_tokens_count"]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(ask, range(8))) == same_as(alone)
    assert metrics(node)["batch_tokens_count"] - batches_alone < 0.75 * batches_alone


@pytest.mark.parametrize("stream", [True, False])
def test_a_disconnect_frees_every_node(swarm, babbler, stream):
    nodes = swarm.serve(babbler, ["0:2", "2:4"], **paced("50ms"))  # Minutes for a whole answer.
    api = swarm.api({"m": babbler}, max_concurrent=2)
    with api.connect() as connection:
        api.send(connection, stream=stream, n=2)
        wait_for_sessions(nodes, 2)
        wait_for("some tokens", lambda: metrics(nodes[1])["batch_tokens_count"] > 3)
    wait_until_idle(nodes)
    assert len(api.chat(n=2, max_tokens=1).choices) == 2  # Its places are free too.


def test_a_disconnect_during_a_long_prompt_frees_every_node(swarm, babbler):
    nodes = swarm.serve(babbler, ["0:2"]) + swarm.serve(babbler, ["2:4"], **paced("1h"))
    api = swarm.api({"m": babbler})
    for stream, letter in [(True, "x"), (False, "y")]:
        before = metrics(nodes[0])["tokens_total"]
        with api.connect() as connection:
            api.send(connection, messages=saying(letter * 2000), stream=stream)
            wait_for_sessions(nodes, 1)
            wait_for("the prompt", lambda b=before: metrics(nodes[0])["tokens_total"] > b)
        wait_until_idle(nodes)
        assert metrics(nodes[0])["tokens_total"] - before < 2000
    assert metrics(nodes[1])["tokens_total"] == 0


def test_a_silent_stream_is_kept_alive_by_comments(swarm, babbler):
    swarm.serve(babbler, ["0:4"], **paced("1h"))
    api = swarm.api({"m": babbler})
    with api.connect() as connection, connection.makefile("rb") as lines:
        api.send(connection, stream=True)
        assert b": working\n" in lines


def test_a_full_server_says_when_to_come_back(swarm, babbler):
    nodes = swarm.serve(babbler, ["0:4"], **paced("50ms"))
    api = swarm.api({"m": babbler}, max_concurrent=3)
    with api.chat(stream=True, n=2, **ENDLESS):
        refusal(openai.RateLimitError, api.chat, n=2, max_tokens=1)
        with api.chat(stream=True, **ENDLESS):
            for stream in (False, True):
                full = refusal(openai.RateLimitError, api.chat, stream=stream)
                assert 0 < int(full.response.headers["Retry-After"]) <= 60
            assert api.fetch("/health").status == 200
            assert len(api.client.models.list().data) == 1
    wait_until_idle(nodes)
    # A place is free as soon as its answer has been read.
    for _ in range(3):
        assert len(api.chat(n=3, max_tokens=1).choices) == 3
    # No wait would help this one.
    assert refusal(openai.BadRequestError, api.chat, n=4).param == "n"


def test_missing_blocks_are_named_until_a_node_brings_them(swarm, babbler):
    swarm.serve(babbler, ["0:1", "3:4"])
    api = swarm.api({"m": babbler}, timeout="500ms")
    assert [model.id for model in api.client.models.list()] == ["m"]
    for stream in (False, True):
        error = refusal(openai.InternalServerError, api.chat, stream=stream)
        assert error.status_code == 503
        assert "1:3" in error.message

    def answer():
        with contextlib.suppress(openai.InternalServerError):
            return api.chat(max_tokens=3, **ENDLESS)

    swarm.serve(babbler, ["1:3"])
    assert wait_for("an answer", answer).usage.completion_tokens == 3


def test_a_node_killed_in_mid_stream_changes_nothing(swarm, babbler, reference):
    swarm.serve(babbler, ["0:1"])
    (victim,) = swarm.serve(babbler, ["1:4"], **paced("300ms"))
    api = swarm.api({"m": babbler})
    asked = {"max_tokens": 200, "n": 2, "seed": 3, "logprobs": True, **ENDLESS}
    stream = api.chat(stream=True, stream_options={"include_usage": True}, **asked)
    chunks = list(islice(stream, 8))
    spares = swarm.serve(babbler, ["1:2", "2:4"])
    victim.kill()
    chunks += stream

    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(chunk)
    assert gist(state.current_completion_snapshot) == same_as(gist(api.chat(**asked)))
    endings = [chunk.floret for chunk in chunks[:-1] if chunk.choices[0].finish_reason]
    assert [(told["recoveries"], told["exact"]) for told in endings] == [(1, IS_EXACT)] * 2
    assert [leg["address"] for leg in endings[0]["route"][1:]] == [node.address for node in spares]

    said, _ = reference.greedy(reference.prompt(), 8)
    assert text_of(api.chat(temperature=0, max_tokens=8)) == reference.text(said)


def test_a_stream_that_cannot_recover_ends_with_an_error(swarm, babbler):
    first, victim = swarm.serve(babbler, ["0:1", "1:4"], **paced("50ms"))
    stream = swarm.api({"m": babbler}, timeout="1s").chat(stream=True, **ENDLESS)
    assert len(list(islice(stream, 3))) == 3
    victim.kill()
    with pytest.raises(openai.APIError, match="1:4"):
        list(stream)
    wait_until_idle([first])


def test_a_reader_that_falls_far_behind_is_dropped(swarm, babbler):
    nodes = swarm.serve(babbler, ["0:4"])
    api = swarm.api({"m": babbler})
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.connect(("127.0.0.1", api.port))
        api.send(connection, stream=True, n=8, logprobs=True, top_logprobs=20)
        wait_for("some tokens", lambda: metrics(nodes[0])["tokens_total"] > 500)
        assert api.chat(max_tokens=2, **ENDLESS).usage.completion_tokens == 2
        wait_until_idle(nodes)
        assert metrics(nodes[0])["tokens_total"] < 8 * CONTEXT / 2


def test_a_signal_ends_the_server_and_its_sessions(swarm, babbler):
    nodes = swarm.serve(babbler, ["0:4"], client_timeout="1h", **paced("50ms"))
    api = swarm.api({"m": babbler})
    stream = api.chat(stream=True, **ENDLESS)
    next(stream)
    assert api.process.stop() == 0
    with pytest.raises(openai.APIError):  # It must not look like a whole answer.
        list(stream)
    wait_until_idle(nodes)
