"""The C++ blocks, which the build compiles into two probes."""

import json

import numpy as np
import pytest
import torch
from adapter_references import Adapted, base_model, loaded_by_peft
from expert_tools import Ffn, assert_near, read_checkpoint
from local_swarm import BUILD
from stand_in_model import WIDTH, assert_greedy

PROMPT = "Hello"


def probe(shell, *words, **inputs):
    """Tensors go in files of raw float32. Returns what it printed."""
    for name, tensor in inputs.items():
        tensor.detach().numpy().tofile(shell.folder / name)
    return shell.type(" ".join([f"'{BUILD}/tests/{words[0]}'", *words[1:]]))


def result(shell, name):
    return torch.from_numpy(np.fromfile(shell.folder / name, np.float32))


def through_the_blocks(reference, hidden, output_gradient):
    """Their output, and their input's gradient."""
    hidden = hidden.clone().requires_grad_()
    reference.model.norm = torch.nn.Identity()
    output = reference.model(inputs_embeds=hidden).last_hidden_state
    return output.detach(), torch.autograd.grad(output, hidden, output_gradient)[0]


@pytest.fixture
def library(machines, ten_blocks):
    machines.hub["org/name"] = ten_blocks
    shell = machines.add("desk")
    shell.type("floret serve org/name --blocks 0:4 &")
    shell.type("floret serve org/name --blocks 4:10 &")
    torch.manual_seed(0)
    return shell


def test_blocks_sessions_and_steps_in_flight(library, ten_blocks):
    hidden, slope = torch.randn(2, 2, 5, WIDTH)
    digest = library.status()["models"][0]["digest"]
    position = probe(library, "probe_manual", "blocks", digest, input=hidden, output_gradient=slope)

    output, gradient = through_the_blocks(base_model(ten_blocks), hidden, slope)
    assert_near(result(library, "output"), output.flatten(), 1e-4)
    assert_near(result(library, "gradient"), gradient.flatten(), 1e-4)
    # Both rows went on from the second one's first three tokens, with its fourth.
    assert_near(result(library, "received"), output[1, 3].repeat(2), 1e-4)
    assert position == "4\n"


def test_a_whole_model(library, ten_blocks):
    answer = probe(library, "probe_manual", "generate", PROMPT)
    assert len(answer) == 64
    assert_greedy(base_model(ten_blocks), PROMPT, answer)


def test_adapters_and_gradients(library, ten_blocks):
    Adapted(ten_blocks, "lora").save(library.folder / "out")
    hidden, slope = torch.randn(2, 2, 5, WIDTH)
    printed = probe(library, "probe_manual", "adapt", PROMPT, input=hidden, output_gradient=slope)
    loss, answer = printed.split()

    reference = loaded_by_peft(ten_blocks, library.folder / "out")
    assert_greedy(reference, PROMPT, answer)
    ids = torch.tensor([list(PROMPT.encode())])
    assert float(loss) == pytest.approx(reference(ids, labels=ids).loss.item(), abs=1e-4)
    output, gradient = through_the_blocks(reference.get_base_model(), hidden, slope)
    assert_near(result(library, "output"), output.flatten(), 1e-4)
    assert_near(result(library, "gradient"), gradient.flatten(), 1e-4)


def test_calling_an_expert(shell):
    shell.type(f"floret serve --expert-uids ffn.3.17 --hidden-dim {WIDTH} --checkpoint-dir saved &")
    twin = Ffn()
    twin.load_state_dict(read_checkpoint(next(shell.folder.glob("saved/ffn.3.17/*")))[1])
    torch.manual_seed(0)
    rows, slope = torch.randn(10, WIDTH, requires_grad=True), torch.randn(10, WIDTH)
    probe(shell, "probe_manual", "expert", input=rows, output_gradient=slope)

    output = twin(rows)
    assert_near(result(shell, "output"), output.detach().flatten())
    assert_near(result(shell, "gradient"), torch.autograd.grad(output, rows, slope)[0].flatten())


def test_a_mixture_trains_its_gate_and_its_experts(shell):
    shell.type("floret serve --expert-pattern 'ffn.[0:2].[0:2]' --optimizer sgd &")
    seen = json.loads(probe(shell, "probe_manual_mixture"))
    assert seen["gate_learnt"]
    assert seen["output"] == [1, 1024]
    assert sorted(seen["experts"]) == [[0, 0], [0, 1], [1, 0], [1, 1]]
    assert [expert["updates"] for expert in shell.status()["experts"]] == [1] * 4
