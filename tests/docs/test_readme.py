import re

import pytest
from adapter_references import loaded_by_peft
from manual import example
from stand_in_model import SMOLLM, assert_greedy

PROMPT = "The capital of France is"


def take_the_tour(shell, tour):
    (shell.folder / "examples.jsonl").write_text(example("docs/training.md", '"completion"'))
    return shell.run(tour, stdin="Name a colour.\n")


def test_the_tour(shell, model, reference):
    tour = example("README.md", "build/floret status")
    _, front, back, plain, status, chat, api, _, tuned = take_the_tour(shell, tour)

    assert front == "ready 127.0.0.1:7470 blocks 0:15\n"
    assert back.endswith(" blocks 15:30\n")
    assert_greedy(reference, PROMPT, plain)
    assert "30 blocks" in status
    assert "MISSING" not in status
    assert len(chat.splitlines()) == 1
    assert api == "ready 127.0.0.1:7471\n"
    assert "<html" in shell.type("curl --fail " + re.search(r"http://\S+", tour)[0])
    assert tuned != plain
    assert_greedy(loaded_by_peft(model, shell.folder / "tuned"), PROMPT, tuned)


@pytest.mark.long
@pytest.mark.real_model
def test_the_tour_on_its_own_model(shell_with_smollm):
    printed = take_the_tour(shell_with_smollm, example("README.md", "build/floret status"))
    assert printed[3].startswith(" Paris")


def test_the_config_file_that_the_tour_offers_instead(shell):
    instead = re.search(r"# or: (.*)", example("README.md", "build/floret status"))[1]
    assert shell.run(instead, stays=True) == ["ready 127.0.0.1:7470 blocks 0:30\n"]


def test_a_second_machine_joins(machines):
    shells = {name: machines.add(name, MODEL=SMOLLM) for name in ("first", "second")}
    lines = example("README.md", "floret invite").splitlines()
    printed = ""
    for line in lines:
        name, command = line.split("$ ", 1)
        # What one command prints is pasted into the next.
        (printed,) = shells[name].run(command, stays=line == lines[-1], stdin=printed)

    addresses = {f"{shell.host.ipv4}:7470" for shell in shells.values()}
    for shell in shells.values():
        (model,) = shell.status()["models"]
        assert {node["address"] for node in model["nodes"]} == addresses
