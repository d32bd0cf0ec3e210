"""Reads a scenario, and refuses a faulty one before anything has started. See docs/scenarios.md."""

import difflib
import json
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from local_swarm import Json
from typed_json import Place, TypedJsonError, read_typed_json

VERSION = 1
CLIENT = "client"  # The host that asks.
SWARM = "swarm"  # What `expect` calls the whole.
PATH_FLAGS = ("config", "state_dir")
SET_BY_THE_RIG = ("help", "json", "join", "listen", "swarm_key")


class ScenarioError(Exception):
    """A mistake in the file."""

    place: Place = ()


@contextmanager
def within(*place: str | int) -> Iterator[None]:
    """Adds to the place of a mistake that is found meanwhile."""
    try:
        yield
    except ScenarioError as error:
        error.place = (*place, *error.place)
        raise


@dataclass(frozen=True)
class Kind:
    description: str
    accepts: Callable[[Any], object]


def is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def is_list_of(accepts: Callable[[Any], object], value: object) -> bool:
    return isinstance(value, list) and len(value) > 0 and all(map(accepts, value))


NAME = Kind(
    "a name of letters, digits and hyphens",
    lambda v: isinstance(v, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9-]{0,62}", v),
)
TEXT = Kind("some text", lambda v: isinstance(v, str) and v and "\0" not in v)
BOOLEAN = Kind("true or false", lambda v: isinstance(v, bool))
TRUE = Kind("true", lambda v: v is True)
COUNT = Kind("a whole number, 0 or more", is_count)
POSITION = Kind("a whole number, 1 or more", lambda v: is_count(v) and v > 0)
OBJECT = Kind("an object", lambda v: isinstance(v, dict))
LIST = Kind("a list that is not empty", lambda v: is_list_of(lambda _: True, v))
NAMES = Kind("a list of names", lambda v: is_list_of(NAME.accepts, v))
SIDES = Kind("two or more lists of names", lambda v: is_list_of(NAMES.accepts, v) and len(v) > 1)
COVERAGE = Kind(
    '"full", or a count for each block', lambda v: v == "full" or is_list_of(is_count, v)
)
FLAG_VALUE = Kind(
    "text, a number, true or false",
    lambda v: isinstance(v, int | float) or TEXT.accepts(v) or is_list_of(is_count, v),
)

TOP = {
    "version": COUNT,
    "about": TEXT,
    "model": TEXT,
    "serve": OBJECT,
    "generate": OBJECT,
    "steps": LIST,
}
# For each action: the kind of its own value, and then the keys that may go with it.
ACTIONS: dict[str, dict[str, Kind]] = {
    "start": {"start": NAME, "flags": OBJECT, "wait": BOOLEAN},
    "kill": {"kill": NAME},
    "terminate": {"terminate": NAME},
    "freeze": {"freeze": NAME},
    "thaw": {"thaw": NAME},
    "restart": {"restart": NAME},
    "generate": {"generate": NAME, "flags": OBJECT, "wait": BOOLEAN, "pause_after": POSITION},
    "resume": {"resume": NAME, "pause_after": POSITION},
    "partition": {"partition": SIDES},
    "heal": {"heal": TRUE},
    "delay": {"delay": NAME, "ms": COUNT},
    "expect": {"expect": NAME},
}
EXPECTATIONS: dict[str, dict[str, Kind]] = {
    "answer": {
        "same_as": NAME,
        "recoveries": COUNT,
        "exact": BOOLEAN,
        "route": NAMES,
        "fails_with": TEXT,
    },
    "node": {"log": TEXT},
    SWARM: {"coverage": COVERAGE},
}
# The states of a node that an action accepts, and the one that it leaves.
TRANSITIONS = {
    "kill": (("running", "frozen"), "stopped"),
    "terminate": (("running",), "stopped"),
    "freeze": (("running",), "frozen"),
    "thaw": (("frozen",), "running"),
    "restart": (("running", "frozen", "stopped"), "running"),
}


@dataclass(frozen=True)
class Step:
    action: str
    subject: Any
    details: Json

    def __str__(self) -> str:
        if self.action == "partition":
            return "partition " + " | ".join(" ".join(side) for side in self.subject)
        return self.action if self.subject is True else f"{self.action} {self.subject}"


@dataclass(frozen=True)
class Scenario:
    model: str
    steps: list[Step]

    @property
    def needs_hosts(self) -> bool:
        return any(step.action in ("partition", "heal", "delay") for step in self.steps)


def check_known(word: str, known: Collection[str], what: str) -> None:
    if word in known:
        return
    if nearest := difflib.get_close_matches(word, known, n=1):
        raise ScenarioError(f"unknown {what} '{word}'; did you mean '{nearest[0]}'?")
    raise ScenarioError(f"unknown {what} '{word}'; known here: {', '.join(known) or 'none'}")


def check_keys(given: Json, kinds: Mapping[str, Kind], what: str = "key") -> None:
    for key, value in given.items():
        with within(key):
            check_known(key, kinds, what)
            if not kinds[key].accepts(value):
                shown = json.dumps(value, ensure_ascii=False)[:60]
                raise ScenarioError(f"'{key}' must be {kinds[key].description}, not {shown}")


@dataclass
class Reader:
    """Follows the steps, to know which nodes and answers exist at each, and in what state."""

    folder: Path
    known_flags: Mapping[str, Collection[str]]
    defaults: dict[str, Json] = field(default_factory=dict)
    nodes: dict[str, str] = field(default_factory=dict)
    paused_at: dict[str, int | None] = field(default_factory=dict)

    def flags(self, command: str, given: Json) -> Json:
        for key in given:
            if key in SET_BY_THE_RIG:
                with within(key):
                    raise ScenarioError(f"the flag '{key}' is not for a scenario to set")
        check_keys(given, dict.fromkeys(self.known_flags[command], FLAG_VALUE), f"{command} flag")
        flags = dict(self.defaults.get(command, {}))
        for key, value in given.items():
            text = ",".join(map(str, value)) if isinstance(value, list) else value
            flags[key] = str(self.folder / str(text)) if key in PATH_FLAGS else text
        return flags

    def step(self, given: object) -> Step:
        if not isinstance(given, dict) or not given:
            raise ScenarioError('a step is an object such as {"kill": "a"}')
        actions = [key for key in given if key in ACTIONS]
        if len(actions) > 1:
            raise ScenarioError(f"it has the actions {' and '.join(actions)}; give each a step")
        action = actions[0] if actions else next(iter(given))
        check_known(action, ACTIONS, "action")
        check_keys({action: given[action]}, ACTIONS[action])
        step = Step(action, given[action], {k: v for k, v in given.items() if k != action})
        if action == "expect":
            self._follow_expectation(step)
        else:
            check_keys(step.details, ACTIONS[action])
            self._follow_action(step)
        return step

    def _follow_action(self, step: Step) -> None:
        name, details = step.subject, step.details
        if step.action in ("start", "generate"):
            self._check_unused(name)
            command = "serve" if step.action == "start" else "generate"
            with within("flags"):
                details["flags"] = self.flags(command, details.get("flags", {}))
        if step.action == "start":
            self.nodes[name] = "running"
        elif step.action == "generate":
            if ("prompt" in details["flags"]) == ("prompt_ids" in details["flags"]):
                raise ScenarioError("give it one of the flags 'prompt' and 'prompt_ids'")
            if not self.nodes:
                raise ScenarioError("no node has been started")
            for key in details["flags"].keys() & {"allow", "block"}:
                check_known(str(details["flags"][key]), self.nodes, "node")
            self.paused_at[name] = details.get("pause_after")
        elif step.action == "resume":
            check_known(name, self.paused_at, "answer")
            position = self.paused_at[name]
            if position is None:
                raise ScenarioError(f"the answer '{name}' is not paused")
            if details.get("pause_after", position + 1) <= position:
                raise ScenarioError(f"'pause_after' must be past {position}, where it is now")
            self.paused_at[name] = details.get("pause_after")
        elif step.action in TRANSITIONS:
            check_known(name, self.nodes, "node")
            accepted, after = TRANSITIONS[step.action]
            if self.nodes[name] not in accepted:
                raise ScenarioError(f"cannot {step.action} '{name}', which is {self.nodes[name]}")
            self.nodes[name] = after
        elif step.action == "delay":
            check_known(name, [*self.nodes, CLIENT], "host")
            if "ms" not in details:
                raise ScenarioError("'ms' is missing")
        elif step.action == "partition":
            hosts = [host for side in name for host in side]
            for host in hosts:
                check_known(host, [*self.nodes, CLIENT], "host")
                if hosts.count(host) > 1:
                    raise ScenarioError(f"'{host}' is named twice")

    def _follow_expectation(self, step: Step) -> None:
        name, details = step.subject, step.details
        check_known(name, [*self.paused_at, *self.nodes, SWARM], "name")
        if not self.nodes:
            raise ScenarioError("no node has been started")
        kind = "answer" if name in self.paused_at else "node" if name in self.nodes else SWARM
        check_keys(details, EXPECTATIONS[kind])
        if not details:
            raise ScenarioError(f"say what to expect: {', '.join(EXPECTATIONS[kind])}")
        if "fails_with" in details and details.keys() - {"fails_with", "same_as"}:
            raise ScenarioError("only 'same_as' can go with 'fails_with'")
        for node in details.get("route", []):
            check_known(node, self.nodes, "node")
        if other := details.get("same_as"):
            check_known(other, self.paused_at.keys() - {name}, "answer")
            self.paused_at[other] = None
        if kind == "answer":
            self.paused_at[name] = None

    def _check_unused(self, name: str) -> None:
        if name in (CLIENT, SWARM, "localhost", *self.nodes, *self.paused_at):
            remedy = "'restart' starts a node again" if name in self.nodes else "choose another"
            raise ScenarioError(f"the name '{name}' is taken; {remedy}")


def locate_model(model: str, folder: Path) -> str:
    if (folder / model).is_dir():
        return str((folder / model).resolve())
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@\S+)?", model):
        raise ScenarioError(
            f"the model is neither a Hugging Face id nor a folder: {folder / model}"
        )
    return model


def check_top(top: object) -> None:
    if not isinstance(top, dict):
        raise ScenarioError("it must hold one JSON object")
    if is_count(version := top.get("version")) and version != VERSION:
        with within("version"):
            raise ScenarioError(f"'version' is {version}, and this release reads {VERSION}")
    check_keys(top, TOP)
    for key in ("version", "model", "steps"):
        if key not in top:
            raise ScenarioError(f"'{key}' is missing")


def read_steps(top: Json, reader: Reader) -> list[Step]:
    for command in reader.known_flags:
        with within(command):
            reader.defaults[command] = reader.flags(command, top.get(command, {}))
    steps = []
    for index, given in enumerate(top["steps"]):
        with within("steps", index):
            steps.append(reader.step(given))
    return steps


def load_scenario(
    file: Path, known_flags: Mapping[str, Collection[str]], model: str | None = None
) -> Scenario:
    """`known_flags` are those of `serve` and `generate`. `model` overrules the file's."""
    try:
        typed = read_typed_json(file)
        check_top(typed.value)
        if model:
            model = locate_model(model, Path())
        else:
            with within("model"):
                model = locate_model(typed.value["model"], file.parent)
        return Scenario(model, read_steps(typed.value, Reader(file.parent.resolve(), known_flags)))
    except TypedJsonError as error:
        raise ScenarioError(f"{file}: {error}") from error
    except ScenarioError as error:
        where = f"line {typed.line_of(error.place)}: " if error.place else ""
        match error.place:
            case ("steps", int(index), *_):
                where += f"step {index + 1}: "
        raise ScenarioError(f"{file}: {where}{error}") from error
