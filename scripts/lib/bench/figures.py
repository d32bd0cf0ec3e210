"""What is measured, how rounds alternate, and how a result is judged and printed."""

from collections.abc import Callable, Mapping
from statistics import median
from typing import Literal, NamedTuple, TypeVar

Key = TypeVar("Key")
Result = TypeVar("Result")
Phase = Literal["prefill", "decode"]
PHASES: list[Phase] = ["prefill", "decode"]
# Tokens a second, over all sessions.
Rates = Mapping[Phase, float]

SHORT_PROMPT = 256
LONG_PROMPT = 2048


class Work(NamedTuple):
    """Each session reads a prompt of its own, and then decodes."""

    prompt_tokens: int
    new_tokens: int
    sessions: int = 1

    def __str__(self) -> str:
        each = f"{self.prompt_tokens} tokens of prompt and {self.new_tokens} new"
        return each if self.sessions == 1 else f"{self.sessions} sessions, each {each}"


def alternate(
    contenders: Mapping[Key, Callable[[], Result]], rounds: int
) -> dict[Key, list[Result]]:
    """Runs each once a round. The order turns round, so that a drift favours nobody."""
    results: dict[Key, list[Result]] = {key: [] for key in contenders}
    order = list(contenders)
    for _ in range(rounds):
        for key in order:
            results[key].append(contenders[key]())
        order.reverse()
    return results


def median_rate(runs: list[Rates], phase: Phase) -> float:
    return median(run[phase] for run in runs)


class Target(NamedTuple):
    bound: float
    unit: str = "x"
    is_ceiling: bool = False

    def is_met_by(self, figure: float) -> bool:
        return figure <= self.bound if self.is_ceiling else figure >= self.bound

    def __str__(self) -> str:
        return f"{'<=' if self.is_ceiling else '>='} {self.bound:.4g}{self.unit}"


def heading(text: str) -> None:
    print(f"\n{text}", flush=True)


def show(work: str, figure: str, detail: str, target: object = "", met: bool | None = None) -> None:
    verdict = {None: "", True: "met", False: "MISSED"}[met]
    print(f"  {work:<32}{figure:>9}  {target!s:<12}{verdict:<8}{detail}", flush=True)


def judge(work: str, figure: float, target: Target | None, detail: str) -> None:
    number = f"{figure:.0f}" if figure >= 100 else f"{figure:.2f}"
    if target:
        show(work, number + target.unit, detail, target, target.is_met_by(figure))
    else:
        show(work, number + "x", detail)
