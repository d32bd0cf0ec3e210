"""What the tests of `floret api` share: a strict client, and what transformers would answer."""

import contextlib
import http.client
import json
import re
import socket
import warnings
from typing import Literal

import openai
import pytest
import torch
from adapter_references import base_model
from arithmetic import same_as
from local_swarm import PATIENCE, LocalSwarm, wait_for
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types import Completion, CompletionChoice
from transformers import AutoTokenizer

LOOPBACK = "127.0.0.1"
HELLO = [{"role": "user", "content": "Hello there"}]
ENDLESS = {"extra_body": {"ignore_eos": True}}


class PieceOfChoice(CompletionChoice):
    finish_reason: Literal["stop", "length"] | None


class CompletionChunk(Completion):
    """The package has no type for this, and `Completion` forbids a choice that is not finished."""

    choices: list[PieceOfChoice]


def saying(text):
    return [{"role": "user", "content": text}]


def paced(wait):
    """Flags for a node that holds each small batch this long."""
    return {"min_batch_size": 2048, "max_batch_wait": wait}


class ApiSwarm(LocalSwarm):
    def __exit__(self, *_):
        super().__exit__()
        for log in sorted(self.folder.glob("*.log")):  # pytest shows this only after a failure.
            print(f"--- {log.name}\n{log.read_text(errors='replace')}")

    def start(self, model=None, **options):
        usual = {"weights": "f32", "threads": 1, "metrics": 0, "kv_cache_size": "128MiB"}
        return super().start(model, **usual | options)

    def api(self, models, key="unused", **options):
        """`models` are folders, by name."""
        process = self.start_api(*models.values(), model_name=list(models), threads=1, **options)
        return Api(process.wait_ready(), next(iter(models)), key)


class Api:
    """Requests go to `model` unless they name another."""

    def __init__(self, process, model=None, key="unused"):
        self.process, self.model = process, model
        self.port = int(process.address.rpartition(":")[2])
        self.client = openai.OpenAI(
            base_url=f"http://127.0.0.1:{self.port}/v1",
            api_key=key,
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),  # So, through no proxy.
            _strict_response_validation=True,
        )

    def with_key(self, key):
        return Api(self.process, self.model, key)

    def chat(self, messages=HELLO, **options):
        options = {"model": self.model, **options}
        return self.client.chat.completions.create(messages=messages, **options)

    def chat_streamed(self, messages=HELLO, **options):
        """What the package's accumulator makes of the stream."""
        state = ChatCompletionStreamState()
        usage = {"include_usage": True}
        for chunk in self.chat(messages, stream=True, stream_options=usage, **options):
            state.handle_chunk(chunk)
        return state.current_completion_snapshot

    def chat_both_ways(self, messages=HELLO, **options):
        """The plain answer, which the streamed one must equal."""
        plain = self.chat(messages, **options)
        assert gist(self.chat_streamed(messages, **options)) == same_as(gist(plain))
        return plain

    def complete(self, prompt, **options):
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            return self.client.completions.create(prompt=prompt, **{"model": self.model, **options})

    def complete_streamed(self, prompt, **options):
        body = {"model": self.model, "prompt": prompt, "stream": True, **options}
        stream = openai.Stream[CompletionChunk]
        return self.client.post(
            "/completions", body=body, cast_to=CompletionChunk, stream=True, stream_cls=stream
        )

    def fetch(self, path, body=None, headers=None, method=None, source=LOOPBACK):
        """Without the package, for what it would never send. The response has its `body`."""
        if isinstance(body, dict):
            body = json.dumps({"model": self.model, **body}).encode()
        headers = {"Content-Type": "application/json", **(headers or {})}
        method = method or ("GET" if body is None else "POST")
        return fetch(self.port, method, path, body, headers, source)

    def connect(self, source=LOOPBACK):
        return socket.create_connection((LOOPBACK, self.port), PATIENCE, (source, 0))

    def send(self, connection, **fields):
        """Asks for a chat completion, and reads nothing."""
        body = json.dumps({"model": self.model, "messages": HELLO, "ignore_eos": True, **fields})
        head = "POST /v1/chat/completions HTTP/1.1\r\nHost: 127.0.0.1\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall((head + body).encode())


def fetch(port, method, path, body=None, headers=None, source=LOOPBACK):
    connection = http.client.HTTPConnection(LOOPBACK, port, PATIENCE, (source, 0))
    with contextlib.closing(connection):
        connection.request(method, path, body, headers or {})
        response = connection.getresponse()
        response.body = response.read()
        return response


def response_on(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, response.read()


def gist(answer):
    """A chat completion without what differs from one request to the next."""
    choices = [
        (
            choice.index,
            choice.message.role,
            choice.message.content or "",
            calls_of(choice),
            choice.finish_reason,
            [entry.model_dump() for entry in choice.logprobs.content] if choice.logprobs else None,
        )
        for choice in answer.choices
    ]
    return choices, answer.usage.prompt_tokens, answer.usage.completion_tokens


def calls_of(choice):
    calls = choice.message.tool_calls or []
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def text_of(answer):
    (choice,) = answer.choices
    return choice.message.content


def error_in(body):
    error = json.loads(body)["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["message"]
    assert error["type"]
    return error


def refusal(kind, request, *arguments, **options):
    """The package's exception, whose body must have OpenAI's shape."""
    with pytest.raises(kind) as caught:
        request(*arguments, **options)
    error_in(caught.value.response.content)
    return caught.value


def metrics(node):
    """Those of the inference pool, and those of no pool."""
    port = wait_for("the address", lambda: re.search(r":(\d+)/metrics", node.log()))[1]
    text = fetch(int(port), "GET", "/metrics").body.decode()
    samples = re.findall(r'^floret_(\w+)(?:{pool="inference"})? (\S+)$', text, re.MULTILINE)
    return {name: float(value) for name, value in samples}


def wait_until_idle(nodes):
    def idle(node):
        now = metrics(node)
        return now["sessions"] == 0 and now["cache_free_bytes"] == now["cache_size_bytes"]

    wait_for("every node to be idle", lambda: all(map(idle, nodes)), timeout=30)


class Reference:
    """A checkpoint in transformers."""

    def __init__(self, folder, logits=None):
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        model = base_model(folder)
        self._logits = logits or (lambda ids: model(ids).logits)

    def prompt(self, messages=HELLO, **options):
        return self.tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_dict=False, **options
        )

    @torch.no_grad()
    def logprobs(self, ids):
        """Of the token that follows."""
        return self._logits(torch.tensor([ids]))[0, -1].log_softmax(-1)

    def greedy(self, prompt, count, adjust=lambda scores, said: scores):
        """The new ids, and the model's own log-probabilities at each step."""
        said, rows = [], []
        while len(said) < count and self.tokenizer.eos_token_id not in said:
            rows.append(self.logprobs(prompt + said))
            said.append(int(adjust(rows[-1].clone(), said).argmax()))
        return said, rows

    def text(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=True)


def assert_greedy(answer, reference, prompt, count, **options):
    """`answer` was asked for with logprobs."""
    said, rows = reference.greedy(prompt, count, **options)
    (choice,) = answer.choices
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(prompt), len(said))
    assert choice.message.content == reference.text(said)
    expected = [float(row[token]) for row, token in zip(rows, said, strict=True)]
    if said[-1] == reference.tokenizer.eos_token_id:
        expected.pop()
    assert [entry.logprob for entry in choice.logprobs.content] == pytest.approx(expected, abs=1e-4)
    return said
