"""Experts on a real node, against the same modules in PyTorch."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from arithmetic import same_as
from expert_probe import ExpertProbe, ProbeError
from expert_tools import (
    LENGTH,
    UID,
    WIDTH,
    Custom,
    Ffn,
    Transformer,
    Twin,
    assert_near,
    checkpoints_of,
    export,
    read_checkpoint,
    start_expert,
)
from swarm_tools import question
from torch import nn

SCHEDULE = {"num_warmup_steps": 3, "num_total_steps": 8}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def serve_twin(swarm, kind, **flags):
    if kind == "custom":
        module = Custom()
        flags["custom_module_path"] = export(module, swarm.folder / "custom.pt")
        module.eval()
    else:
        module = {"ffn": Ffn, "transformer": Transformer}[kind]()
        flags |= {"expert_type": kind, "sequence_length": LENGTH}
    node = start_expert(swarm, **flags).wait_ready()
    return node, Twin(module, swarm, **flags)


def at_once(swarm, action, arguments):
    """Runs `action(probe, argument)` in a client for each. Returns what they return or raise."""
    with ExitStack() as stack, ThreadPoolExecutor(len(arguments)) as pool:
        probes = [stack.enter_context(ExpertProbe(swarm)) for _ in arguments]
        calls = [pool.submit(action, *pair) for pair in zip(probes, arguments, strict=True)]
        return [call.exception() or call.result() for call in calls]


@pytest.mark.parametrize(
    ("kind", "flags"),
    [
        ("ffn", {}),
        ("ffn", {"optimizer": "none"}),
        ("ffn", {"optimizer": "sgd", "num_warmup_steps": 4, "threads": 2}),
        ("ffn", {"lr": 0.002, "clip_grad_norm": 0.002, **SCHEDULE}),
        ("transformer", {}),
        ("transformer", {"optimizer": "sgd", "lr": 0.05, "clip_grad_norm": 2, **SCHEDULE}),
        ("custom", {}),
        ("custom", {"optimizer": "sgd", "clip_grad_norm": 5, "num_total_steps": 12}),
    ],
    ids=str,
)
def test_ten_steps_match_pytorch(swarm, kind, flags):
    node, twin = serve_twin(swarm, kind, **flags)
    with ExpertProbe(swarm) as probe:
        twin.train_beside(probe, 10)
    assert node.stop() == 0
    twin.assert_saved(swarm)


def test_a_restarted_expert_learns_as_if_it_had_not_stopped(swarm):
    node, twin = serve_twin(swarm, "custom", **SCHEDULE)
    for steps in [2, 3, 5]:
        with ExpertProbe(swarm) as probe:
            twin.train_beside(probe, steps)
        assert node.stop() == 0
        twin.assert_saved(swarm)
        if twin.steps < 10:
            node = swarm.restart(node).wait_ready()


def test_clients_rows_are_joined_into_one_step(swarm):
    node, twin = serve_twin(swarm, "ffn", optimizer="sgd", min_batch_size=9, max_batch_wait="60s")
    rows = [2, 3, 4]
    (x,) = Ffn.draw(9)
    (y,), (dy,), (dx,) = twin.step([x], scale=0.3)

    def there_and_back(probe, part):
        return probe.forward(UID, part[0]) + probe.backward(UID, part[1])

    results = at_once(swarm, there_and_back, list(zip(x.split(rows), dy.split(rows), strict=True)))
    for result, *expected in zip(results, y.split(rows), dx.split(rows), strict=True):
        assert_near(result[0], expected[0])
        assert_near(result[1], expected[1])
    node.stop()
    twin.assert_saved(swarm)


def test_an_input_that_the_module_cannot_take_fails_alone(swarm):
    _, twin = serve_twin(swarm, "custom", min_batch_size=6, max_batch_wait="60s")
    requests = [Custom.draw(2) for _ in range(3)]
    requests[1][1][0, 0] = 10  # One past the end of its table.
    first, bad, last = at_once(swarm, lambda probe, inputs: probe.forward(UID, *inputs), requests)
    assert bad.fault == "mistake"
    assert "index out of range" in str(bad)
    for outputs, inputs in [(first, requests[0]), (last, requests[2])]:
        for ours, theirs in zip(outputs, twin.module(*inputs), strict=True):
            assert_near(ours, theirs)


def test_a_gradient_that_overflows_in_a_batch_fails_alone(swarm):
    node, twin = serve_twin(swarm, "ffn", optimizer="sgd", min_batch_size=4, max_batch_wait="60s")
    (x,) = Ffn.draw(2)
    _, (dy,), (dx,) = twin.step([x], scale=0.3)

    def there_and_back(probe, gradient):
        probe.forward(UID, x)
        return probe.backward(UID, gradient)

    bad, good = at_once(swarm, there_and_back, [dy.sign() * 3e38, dy])
    assert bad.fault == "mistake"
    assert_near(good[0], dx)
    node.stop()
    twin.assert_saved(swarm)


def test_refused_gradients_leave_weights_moments_and_schedule_alone(swarm):
    node, twin = serve_twin(swarm, "ffn", **SCHEDULE)
    with ExpertProbe(swarm) as probe:
        twin.train_beside(probe, 2)
        # The last two are finite, but overflow on the way.
        for value in [torch.nan, torch.inf, 3e38, 1e18]:
            probe.forward(UID, *Ffn.draw(3))
            with pytest.raises(ProbeError, match="not finite") as refusal:
                probe.backward(UID, torch.randn(3, WIDTH).sign() * value)
            assert refusal.value.fault == "mistake"
        twin.train_beside(probe, 3)
    node.stop()
    twin.assert_saved(swarm)


def test_replies_are_compressed_as_the_schema_says(swarm):
    start_expert(swarm, expert_type="nop", compression="bfloat16").wait_ready()
    x, dy = torch.randn(2, 3, WIDTH)
    with ExpertProbe(swarm) as probe:
        output = {"dtype": "f32", "shape": [-1, WIDTH], "encoding": "bfloat16"}
        assert probe.schema(UID)["outputs"] == [output]
        assert_near(probe.forward(UID, x)[0], x.bfloat16().float(), 0)
        assert_near(probe.backward(UID, dy)[0], dy.bfloat16().float(), 0)


def test_a_node_hosts_blocks_and_experts_at_once(swarm, tiny):
    (alone,) = swarm.serve(tiny, ["0:4"], threads=1)
    reference = swarm.generate(tiny, **question())
    alone.stop()

    _, twin = serve_twin(swarm, "ffn", model=tiny, blocks="0:4")
    answer = swarm.stream(tiny, lockstep=True, **question()).pause_after(5)
    with ExpertProbe(swarm) as probe:
        twin.train_beside(probe, 2)
        answer.resume()
        twin.train_beside(probe, 8)
    assert answer.finish().tokens == same_as(reference.tokens)


def test_each_expert_has_its_own_copy_of_a_traced_module(swarm):
    module, x = nn.Linear(WIDTH, 3), torch.randn(2, WIDTH)
    file = export(module, swarm.folder / "traced.pt", trace_with=x)
    node = start_expert(swarm, custom_module_path=file, expert_uids=f"{UID},e.1").wait_ready()
    with ExpertProbe(swarm) as probe:
        probe.forward("e.1", x)
        probe.backward("e.1", torch.ones(2, 3))
        assert not torch.allclose(torch.tensor(probe.forward("e.1", x)[0]), module(x))
        assert_near(probe.forward(UID, x)[0], module(x))
    node.stop()
    assert read_checkpoint(checkpoints_of(swarm)[-1])[0] == 0


class Counts(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x):
        self.calls.add_(1)
        return x


class Accumulates(nn.Module):
    def forward(self, x):
        return x.cumsum(0)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (None, "not a TorchScript file"),
        (nn.Linear(WIDTH + 1, 2), f"no example_inputs, so it was given [rows, {WIDTH}]"),
        (nn.Linear(WIDTH, 2).double(), "must be float32"),
        (nn.Flatten(0), "rows must come first"),
        (nn.Softmax(0), "other rows"),
        (Accumulates(), "other rows"),
        (Counts(), "changes 'calls'"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_module_that_cannot_be_an_expert_is_refused(swarm, module, cause):
    file = swarm.folder / "module.pt"
    if module is None:
        torch.save(nn.Linear(2, 2).state_dict(), file)
    else:
        export(module, file)
    node = start_expert(swarm, custom_module_path=file)
    assert node.process.wait(120) == 2
    assert str(file) in node.log()
    assert cause in node.log()
