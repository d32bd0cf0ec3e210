"""Many streams through `floret api` against the native client, and far more than it admits."""

import asyncio
import json
import re
import time
from dataclasses import dataclass
from functools import partial
from statistics import median, quantiles

from local_swarm import Json, Node, SwarmError, peak_resident_bytes

from bench.figures import Target, Work, alternate, heading, judge, show
from bench.models import Model, fresh_prompt
from bench.rig import PATIENCE, Floret, Rig

# The server's default limit. Together they fit a node's default cache.
WORK = Work(prompt_tokens=32, new_tokens=64, sessions=64)
# Unchecked, a greedy answer to noise soon loops, and speculation would gain on the native client.
GREEDY = {"temperature": 0, "frequency_penalty": 2}
SAMPLED = {"temperature": 1, "top_p": 0.9}
OVERLOAD = 10
WAVES = 5
MODEL_NAME = "bench"

OF_NATIVE = Target(0.95)
QUICK = Target(250, " ms", is_ceiling=True)
FLAT = Target(1.05, is_ceiling=True)


@dataclass(frozen=True)
class Reply:
    status: int
    started: float
    ended: float
    raw: bytes

    def check_complete(self) -> None:
        counted = re.search(rb'"completion_tokens": ?(\d+)', self.raw)
        if not (counted and int(counted[1]) == WORK.new_tokens and b"data: [DONE]" in self.raw):
            raise SwarmError(
                f"a stream did not complete (status {self.status}): {self.raw[-500:]!r}"
            )


def make_request(server: Node, sampling: Json) -> bytes:
    fields = {
        "model": MODEL_NAME,
        "prompt": fresh_prompt(WORK.prompt_tokens),
        "max_tokens": WORK.new_tokens,
        "ignore_eos": True,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    body = json.dumps(fields | sampling)
    return (
        f"POST /v1/completions HTTP/1.1\r\nHost: {server.address}\r\nConnection: close\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    ).encode()


class Exchange(asyncio.Protocol):
    """Only gathers bytes while the clock runs, since it shares the cores with the server."""

    def __init__(self, request: bytes) -> None:
        self.request = request
        self.received = bytearray()
        self.started = time.perf_counter()
        self.ended: asyncio.Future[float] = asyncio.get_running_loop().create_future()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport)
        transport.write(self.request)

    def data_received(self, data: bytes) -> None:
        self.received += data

    def connection_lost(self, _: Exception | None) -> None:
        self.ended.set_result(time.perf_counter())


async def ask(server: Node, request: bytes) -> Reply:
    host, _, port = server.address.rpartition(":")
    exchange = Exchange(request)
    await asyncio.get_running_loop().create_connection(lambda: exchange, host, int(port))
    ended = await exchange.ended
    status = re.match(rb"HTTP/1\.1 (\d+)", exchange.received)
    return Reply(int(status[1]) if status else 0, exchange.started, ended, bytes(exchange.received))


def ask_at_once(server: Node, count: int, sampling: Json) -> list[Reply]:
    requests = [make_request(server, sampling) for _ in range(count)]

    async def ask_all() -> list[Reply]:
        async with asyncio.timeout(PATIENCE):
            return await asyncio.gather(*(ask(server, request) for request in requests))

    return asyncio.run(ask_all())


def api_rate(server: Node, sampling: Json) -> float:
    """All new tokens, over the time from the first prompt to the last token."""
    replies = ask_at_once(server, WORK.sessions, sampling)
    for reply in replies:
        reply.check_complete()
    taken = max(reply.ended for reply in replies) - min(reply.started for reply in replies)
    return WORK.sessions * WORK.new_tokens / taken


def native_rate(floret: Floret) -> float:
    """The same figure, from the rates of the two phases of `floret bench`."""
    rates = floret.bench(WORK)
    share = WORK.prompt_tokens / rates["prefill"] + (WORK.new_tokens - 1) / rates["decode"]
    return WORK.new_tokens / share


def compare(floret: Floret, server: Node, weights: str, rounds: int) -> None:
    runs = alternate(
        {
            "native": partial(native_rate, floret),
            "greedy": partial(api_rate, server, GREEDY),
            "top_p": partial(api_rate, server, SAMPLED),
        },
        rounds,
    )
    for name, target in (("greedy", OF_NATIVE), ("top_p", None)):
        ratio = median(a / b for a, b in zip(runs[name], runs["native"], strict=True))
        rates = f"{median(runs[name]):.1f} tokens/s against {median(runs['native']):.1f}"
        judge(f"{weights} {name}", ratio, target, f"{rates}; every stream completed")


def overload(server: Node, weights: str) -> None:
    before, after, waits = server.resident_bytes(), [], []
    for _ in range(WAVES):
        for reply in ask_at_once(server, OVERLOAD * WORK.sessions, GREEDY):
            if reply.status == 429:
                waits.append(1000 * (reply.ended - reply.started))
            else:
                reply.check_complete()
        after.append(server.resident_bytes())
    expected = WAVES * (OVERLOAD - 1) * WORK.sessions
    waves = f"in {WAVES} waves of {OVERLOAD * WORK.sessions} requests at once"
    show(f"{weights} 429s", str(len(waits)), waves, f"= {expected}", len(waits) == expected)
    detail = f"from connecting; median {median(waits):.0f} ms, worst {max(waits):.0f}"
    judge(f"{weights} 429, 99th percentile", quantiles(waits, n=100)[-1], QUICK, detail)
    sizes = ", ".join(f"{size / 1e6:.0f}" for size in after)
    peak = peak_resident_bytes(server.process)
    detail = f"{before / 1e6:.0f} MB before; {sizes} after each wave; {peak / 1e6:.0f} at its peak"
    judge(f"{weights} server's memory", max(after) / before, FLAT, detail)


def report(rig: Rig, model: Model, rounds: int) -> None:
    heading(f"{model.name}: the API against the native client, {WORK}, medians of {rounds}")
    for weights in rig.weights:
        with rig.floret(model, weights) as floret:
            server = floret.swarm.start_api(
                model.folder, model_name=MODEL_NAME, threads=rig.threads
            ).wait_ready()
            api_rate(server, GREEDY)  # Unmeasured: it loads the head.
            compare(floret, server, weights, rounds)
            overload(server, weights)
