"""Carries out a scenario's steps on real processes."""

import json
from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any

from arithmetic import same_as
from local_swarm import Generation, Json, LocalSwarm, Node, SwarmError, wait_for
from scenario_file import CLIENT, SWARM, Scenario, Step
from virtual_network import Host


def mismatch(what: str, found: object, wanted: object) -> SwarmError:
    return SwarmError(f"{what} is {json.dumps(found)}, not {json.dumps(wanted)}")


def check_equal(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise mismatch(what, found, wanted)


class Player:
    """Each action is the method of its name."""

    def __init__(self, scenario: Scenario, swarm: LocalSwarm, patience: float) -> None:
        self._model = scenario.model
        self._swarm = swarm
        self._patience = patience
        self._nodes: dict[str, Node] = {}
        self._answers: dict[str, Generation] = {}
        self._hosts: dict[str, Host] = {}
        self._may_fail = {step.subject for step in scenario.steps if "fails_with" in step.details}
        self._stopped: list[Node] = []
        if scenario.needs_hosts:
            names = [CLIENT, *(step.subject for step in scenario.steps if step.action == "start")]
            self._hosts = {name: swarm.network.add_host(name) for name in names}

    def play(self, step: Step) -> None:
        action: Callable[..., None] = getattr(self, step.action)
        action(step.subject, **step.details)

    def conclude(self) -> None:
        """No answer may fail, and no node may end, unless the scenario says so."""
        for name in self._answers:
            self._finished(name)
        for name, node in self._nodes.items():
            if not node.running and node not in self._stopped:
                raise SwarmError(f"node {name} exited with status {node.process.returncode}")

    def start(self, name: str, flags: Json, wait: bool = True) -> None:
        # Others learn an address from the ready line, so they can join only a node that has one.
        wait = wait or not self._nodes
        options = {"state_dir": self._swarm.folder / f"{name}.state", **self._place(name), **flags}
        self._nodes[name] = self._swarm.start(self._model, name=name, **options)
        if wait:
            self._nodes[name].wait_ready(timeout=self._patience)

    def kill(self, name: str) -> None:
        self._stopped.append(self._nodes[name])
        self._nodes[name].kill()

    def terminate(self, name: str) -> None:
        self._stopped.append(self._nodes[name])
        check_equal("its exit status", self._nodes[name].stop(), 0)

    def freeze(self, name: str) -> None:
        self._nodes[name].freeze()

    def thaw(self, name: str) -> None:
        self._nodes[name].thaw()

    def restart(self, name: str) -> None:
        self.kill(name)
        self._nodes[name] = self._swarm.restart(self._nodes[name], **self._place(name))
        self._nodes[name].wait_ready(timeout=self._patience)

    def generate(self, name: str, flags: Json, wait: bool = True, pause_after: int = 0) -> None:
        options = {**self._place(CLIENT), **flags}
        for key in flags.keys() & {"allow", "block"}:
            options[key] = self._nodes[flags[key]].wait_ready().address
        self._answers[name] = self._swarm.stream(self._model, lockstep=True, **options)
        self.resume(name, pause_after)
        if wait and not pause_after:
            self._finished(name)

    def resume(self, name: str, pause_after: int = 0) -> None:
        if pause_after:
            self._answers[name].pause_after(pause_after)
        else:
            self._answers[name].resume()

    def partition(self, sides: Sequence[Sequence[str]]) -> None:
        self._swarm.network.partition(*[[self._hosts[name] for name in side] for side in sides])

    def heal(self, _: bool) -> None:
        self._swarm.network.heal()

    def delay(self, name: str, ms: int) -> None:
        self._swarm.network.delay(self._hosts[name], ms / 1000)

    def expect(self, name: str, **wanted: Any) -> None:
        if name == SWARM:
            self._expect_coverage(wanted["coverage"])
        elif node := self._nodes.get(name):
            text = wanted["log"]
            wait_for(f"'{text}' in {node.log_file}", lambda: text in node.log(), self._patience)
        else:
            self._expect_of_answer(self._finished(name), wanted)

    def _expect_coverage(self, wanted: str | list[int]) -> None:
        found: list[int] = []

        def is_reached() -> bool:
            found[:] = self._swarm.coverage(**self._place(CLIENT))
            return min(found, default=0) > 0 if wanted == "full" else found == wanted

        try:
            wait_for(f"the coverage to be {wanted}", is_reached, self._patience)
        except SwarmError as error:
            raise SwarmError(f"{error}; it is {found}") from error

    def _expect_of_answer(self, answer: Generation, wanted: Json) -> None:
        if "fails_with" not in wanted:
            answer.finish()
        elif answer.wait() == 0:
            raise SwarmError("it did not fail")
        elif wanted["fails_with"] not in answer.errors:
            raise SwarmError(f"it failed with other words:\n{answer.errors}")
        if "same_as" in wanted:
            theirs = self._finished(wanted["same_as"]).tokens
            if "fails_with" in wanted:
                theirs = theirs[: len(answer.tokens)]
            for number, (ours, other) in enumerate(zip_longest(answer.tokens, theirs), 1):
                if ours != same_as(other):
                    raise mismatch(f"token {number}", ours, other)
        for key in wanted.keys() & {"recoveries", "exact"}:
            check_equal(f"'{key}'", answer.summary[key], wanted[key])
        if "route" in wanted:
            names = {node.address: name for name, node in self._nodes.items() if node.ready_lines}
            route = [names.get(leg["address"], leg["address"]) for leg in answer.summary["route"]]
            check_equal("the route", route, wanted["route"])

    def _finished(self, name: str) -> Generation:
        answer = self._answers[name]
        status = answer.wait()
        lines = [json.dumps(event) for event in [*answer.tokens, answer.summary] if event]
        (self._swarm.folder / f"{name}.log").write_text("\n".join([*lines, answer.errors]))
        if status != 0 and name not in self._may_fail:
            raise SwarmError(f"the answer {name} failed:\n{answer.errors}")
        return answer

    def _place(self, name: str) -> Json:
        """Where a process runs, and whom it joins: any of them may be down or cut off."""
        peers = [node.address for node in self._nodes.values() if node.ready_lines]
        return {"host": self._hosts.get(name), "join": peers}
