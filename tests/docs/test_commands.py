"""The pages on commands, nodes, adapters and the protocol."""

import json
import math
import re
from pathlib import Path

import pytest
import torch
from adapter_references import Adapted, loaded_by_peft
from manual import example, json_values, shape, swap
from stand_in_model import SMOLLM, assert_greedy


def without_options(synopsis):
    return re.sub(r" \[.*?]", "", synopsis)


def with_options(synopsis):
    return re.sub(r"\[(.*?)]", r"\1", synopsis)


def test_generate(served):
    command = example("docs/commands.md", "Once upon a time").strip()
    text = served.type(command)
    first, *_, closing = json_values(served.type(command + " --json"))
    assert closing["text"].strip() == text.strip() != ""
    assert [shape(first), shape(closing)] == [
        shape(line) for line in json_values(example("docs/commands.md", '"logprob"'))
    ]


def test_chat(served):
    synopsis, piped = example("docs/commands.md", "floret chat").splitlines()
    plain = served.type(without_options(synopsis), stdin="Name a colour.\n")
    assert served.type(with_options(synopsis), stdin="Name a colour.\n") != plain
    answers = served.type(piped).splitlines(keepends=True)
    assert len(answers) == 2
    assert answers[0] == plain


def test_train(served):
    synopsis = example("docs/commands.md", "floret train")
    (served.folder / "FILE.jsonl").write_text(example("docs/training.md", '"completion"'))
    choice = re.search(r"\S+\|\S+", synopsis)[0]
    kinds = []
    for method in choice.split("|"):
        served.type(without_options(swap(synopsis, choice, method)))
        served.type(with_options(swap(synopsis, choice, method)))
        out = (served.folder / "DIR").rename(served.folder / method)
        kinds.append(json.loads((out / "adapter_config.json").read_text())["peft_type"])
    assert kinds == ["LORA", "PROMPT_TUNING", "FLORET_DEEP_PROMPT"]


def test_bench_shows_its_defaults(served):
    synopsis = example("docs/commands.md", "floret bench").strip()
    told = json.loads(served.type(with_options(synopsis)))
    untold = json.loads(served.type(without_options(synopsis) + " --json"))
    assert told["tokens_per_s"] > 0
    for key in ("prompt_tokens", "new_tokens", "concurrency"):
        assert told[key] == untold[key]


def test_fetch(machines, model):
    machines.hub["org/model"] = model
    fetched, ready = machines.add("desk").run(
        example("docs/commands.md", "floret fetch"), stays=True
    )
    assert re.fullmatch(r"org/model@[0-9a-f]{40}\n", fetched)
    assert ready == "ready 127.0.0.1:7470 blocks 0:16\n"


def test_the_map_of_status(machines, ten_blocks):
    machines.hub["org/model"] = ten_blocks
    shell = machines.add("desk")
    shell.type("floret serve org/model --name attic --blocks 0:5 &")
    shell.type("floret serve org/model --name kitchen --blocks 3:7 &")
    # No node here stays at 42%, and the digest is another.
    sample = re.sub(r".*joining.*\n", "", example("docs/commands.md", "MISSING"))
    digest = shell.status()["models"][0]["digest"]
    assert shell.type("floret status").startswith(swap(sample, "3fa9c0d1e2b4", digest[:12]))


def test_the_ready_line_and_the_json_of_status(shell):
    ready = shell.type("floret serve $MODEL --blocks 0:10 --expert-uids ffn.3.17 --hidden-dim 8 &")
    assert ready == example("docs/nodes.md", "ready ")
    assert shape(shell.status()) == shape(json.loads(example("docs/commands.md", '"coverage"')))


def test_an_adapter_by_folder_and_by_name(shell, model):
    Adapted(model, "lora").save(shell.folder / "my-lora")
    _, by_folder, by_name = shell.run(example("docs/adapters.md", "--adapters"))
    assert by_name == by_folder
    assert_greedy(loaded_by_peft(model, shell.folder / "my-lora"), "Hello", by_name)


def test_perplexity(shell, reference):
    command = example("docs/performance.md", "floret perplexity")
    shell.type(f"floret serve {SMOLLM} &")
    (printed,) = shell.run(command)

    windows = torch.tensor(list(Path(command.split()[-1]).read_bytes())).split(512)
    with torch.no_grad():
        total = sum(reference(ids[None], labels=ids[None]).loss * (len(ids) - 1) for ids in windows)
    expected = math.exp(total / sum(len(ids) - 1 for ids in windows))
    assert float(re.search(r"\d+\.\d+", printed)[0]) == pytest.approx(expected, rel=1e-3)
