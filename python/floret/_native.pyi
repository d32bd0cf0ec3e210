from collections.abc import Sequence
from os import PathLike
from typing import Any, TypeAlias, overload

from numpy.typing import NDArray

_Array: TypeAlias = NDArray[Any]
_Path: TypeAlias = str | PathLike[str]
_Layers: TypeAlias = Sequence[Sequence[Layer]]

version: str

class Swarm:
    def with_served_revision(self, model: str, /) -> str: ...

def connect(
    peers: Sequence[str],
    key: _Path | None,
    timeout: float,
    request_timeout: float,
    allowed: Sequence[str],
    blocked: Sequence[str],
    allow_mixed: bool,
    compression: str,
    /,
) -> Swarm: ...

class Layer:
    name: str
    inputs: int
    outputs: int
    def __init__(self, name: str, inputs: int, outputs: int, is_conv1d: bool, /) -> None: ...

class LowRank:
    layer: str
    scale: float
    def __init__(
        self, layer: str, inputs: int, outputs: int, rank: int, scale: float, /
    ) -> None: ...

class Part:
    low_ranks: list[LowRank]
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(
        self, prompt_length: int, hidden_size: int, low_ranks: Sequence[LowRank], values: _Array, /
    ) -> None: ...
    def prompt(self) -> _Array | None: ...
    def down(self, low_rank: int, /) -> _Array: ...
    def up(self, low_rank: int, /) -> _Array: ...

def save_adapter(
    folder: _Path, ends: Part, blocks: Sequence[Part], layers: _Layers, model: str, /
) -> None: ...

class Card:
    digest: str
    num_blocks: int
    hidden_size: int
    context_length: int

class Files:
    def __init__(self, model: str, /) -> None: ...
    def read(self, name: str, /) -> str | None: ...
    def tensor(self, name: str, /) -> _Array | None: ...
    def card(self, blocks: int, hidden_size: int, own_context: int, /) -> Card: ...
    def read_adapter(
        self, source: str, hidden_size: int, layers: _Layers, /
    ) -> tuple[Part, list[Part]]: ...

class Adapter:
    @overload
    def __init__(self) -> None: ...
    @overload
    def __init__(self, blocks: Sequence[Part], lineage: int, /) -> None: ...
    @staticmethod
    def preloaded(swarm: Swarm, model: Card, name: str, /) -> Adapter: ...

class Pass:
    def output(self) -> _Array: ...
    def backward(self, output_gradient: _Array, /) -> tuple[_Array, list[tuple[int, _Array]]]: ...

class Session:
    def step(
        self,
        sources: Sequence[int],
        positions: Sequence[int],
        counts: Sequence[int],
        hidden: _Array,
        /,
    ) -> _Array: ...
    def recoveries(self) -> int: ...
    def route(self) -> list[tuple[str, tuple[int, int]]]: ...

class Blocks:
    def __init__(
        self, swarm: Swarm, model: Card, begin: int, end: int, adapter: Adapter, /
    ) -> None: ...
    def forward(self, lengths: Sequence[int], hidden: _Array, keep: bool, /) -> Pass: ...
    def open_session(self, rows: int, reserve: int, /) -> Session: ...

def find_blocks(swarm: Swarm, uids: Sequence[str], /) -> list[tuple[Card, int] | None]: ...

class ExpertPass:
    def outputs(self) -> list[_Array]: ...

class Expert:
    def forward(self, inputs: Sequence[_Array], /) -> ExpertPass: ...
    def backward(self, done: ExpertPass, gradients: Sequence[_Array], /) -> list[_Array]: ...

class Directory:
    @staticmethod
    def open(swarm: Swarm, /) -> Directory: ...
    def serves(self, uids: Sequence[str], /) -> list[bool]: ...
    def expert(self, uid: str, /) -> Expert: ...

class MixturePass:
    def experts(self) -> _Array: ...
    def outputs(self) -> list[_Array]: ...

class Mixture:
    def __init__(
        self,
        directory: Directory,
        name: str,
        grid: Sequence[int],
        k_best: int,
        k_min: int,
        backward_k_min: int,
        forward_timeout: float | None,
        backward_timeout: float | None,
        timeout_after_k_min: float | None,
        /,
    ) -> None: ...
    def forward(self, scores: Sequence[_Array], inputs: Sequence[_Array], /) -> MixturePass: ...
    def backward(self, done: MixturePass, gradients: Sequence[_Array], /) -> list[_Array]: ...
