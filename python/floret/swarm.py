"""A connection to a swarm."""

import inspect
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from os import PathLike
from typing import Any, Self, TypeVar

from floret import _native
from floret.errors import MistakeError

T = TypeVar("T")
_YEAR = 365 * 24 * 3600


def seconds(name: str, value: float) -> float:
    if not 0 <= value <= _YEAR:
        raise MistakeError(f"{name} must be from 0 seconds to a year, not {value}")
    return float(value)


def check_not_forked(process: int) -> None:
    """A child has none of the connection's threads, and would wait for ever."""
    if os.getpid() != process:
        raise MistakeError("a connection does not survive a fork; start processes with 'spawn'")


def _listed(texts: str | Sequence[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) else list(texts or [])


class DHT:
    """A client's connection to a swarm, which any number of modules and threads may share.

    `initial_peers` are HOST:PORT of any members, or invitations. Without them, and without
    `swarm_key`, it joins the swarm that the command line would. `timeout` is the wait for a usable
    route. `client_mode` and `start` are there for hivemind's callers, and change nothing.
    """

    def __init__(
        self,
        initial_peers: str | Sequence[str] | None = None,
        *,
        swarm_key: str | PathLike[str] | None = None,
        timeout: float = 30,
        request_timeout: float = 600,
        allowed_servers: Sequence[str] | None = None,
        blocked_servers: Sequence[str] | None = None,
        allow_mixed: bool = False,
        compression: str = "none",
        client_mode: bool = True,
        start: bool = True,
    ) -> None:
        self._process = os.getpid()
        self._experts: _native.Directory | None = None
        self._swarm: _native.Swarm | None = _native.connect(
            _listed(initial_peers),
            swarm_key,
            seconds("timeout", timeout),
            seconds("request_timeout", request_timeout),
            _listed(allowed_servers),
            _listed(blocked_servers),
            bool(allow_mixed),
            compression,
        )

    def shutdown(self) -> None:
        """Refuses new calls. The connection ends with the last session or expert that uses it."""
        self._swarm = self._experts = None

    def __deepcopy__(self, _: object) -> Self:
        return self


def swarm_of(dht: DHT) -> _native.Swarm:
    check_not_forked(dht._process)
    if dht._swarm is None:
        raise MistakeError("this DHT has been shut down")
    return dht._swarm


def experts_of(dht: DHT) -> _native.Directory:
    if dht._experts is None:
        dht._experts = _native.Directory.open(swarm_of(dht))
    return dht._experts


def connect(dht: DHT | None, options: dict[str, Any]) -> DHT:
    """`dht`, or else a new one. Its options are taken out of `options`."""
    own = {name: options.pop(name) for name in inspect.signature(DHT).parameters if name in options}
    if dht is not None and own:
        raise MistakeError(f"give {', '.join(own)} to the DHT, since dht= is given")
    return dht or DHT(**own)


def now_or_later(work: Callable[[], T], return_future: bool) -> T | Future[T]:
    if not return_future:
        return work()
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=run).start()
    return future
