"""Remote experts and mixtures as LibTorch modules, against the same mathematics in PyTorch."""

import copy
import itertools

import numpy as np
import pytest
import torch
from expert_probe import ExpertProbe, ProbeError
from expert_tools import export
from local_swarm import LocalSwarm

WIDTH, LR, GRID = 6, 0.1, [3, 2]
PLACES = list(itertools.product(*map(range, GRID)))
# Experts learn, so each test has a grid of its own.
NAMES = ["lone", "mix", "switch", "noisy", "dead", "nan", "slow", "sparse"]


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, WIDTH)
        self.table = torch.nn.Embedding(5, WIDTH)
        self.example_inputs = tuple(batch(3))

    def forward(self, x: torch.Tensor, ids: torch.Tensor, scale: torch.Tensor):
        y = torch.tanh(self.linear(x) + self.table(ids).unsqueeze(1))
        return y * scale.unsqueeze(1), y.sum(1)[:, :2]


def batch(rows):
    return [torch.randn(rows, 2, WIDTH), torch.randint(5, [rows]), torch.randn(rows, 1)]


def start(swarm, module, uids, **options):
    file = export(module, swarm.folder / f"module-{len(swarm.nodes)}.pt")
    return swarm.start(
        custom_module_path=file, expert_uids=uids, optimizer="sgd", lr=LR, threads=1, **options
    )


def uid(name, place):
    return ".".join(map(str, [name, *place]))


@pytest.fixture(scope="module")
def modules():
    torch.manual_seed(0)
    return [Module(), Module()]


@pytest.fixture(scope="module")
def swarm(tmp_path_factory, modules):
    """Two nodes share each grid like a chessboard. The "sparse" one has a single expert."""
    with LocalSwarm(tmp_path_factory.mktemp("mixture")) as swarm:
        for colour, module in enumerate(modules):
            uids = [uid(n, p) for n in NAMES[:-1] for p in PLACES if sum(p) % 2 == colour]
            start(swarm, module, uids + ["sparse.0.0"] * (1 - colour)).wait_ready()
        yield swarm


class Twin:
    """A mixture on the swarm, and one here that learns in step with it."""

    def __init__(self, probe, modules, name, grid=GRID, **options):
        torch.manual_seed(1)
        self.probe, self.name, self.grid = probe, name, grid
        self.experts = {place: copy.deepcopy(modules[sum(place) % 2]) for place in PLACES}
        self.gate = torch.nn.Linear(WIDTH, sum(grid))
        self.utilization = [torch.full([size], 1 / size) for size in grid]
        self.remake(**options)

    def remake(self, **options):
        self.options = options
        gate = [each.detach() for each in self.gate.parameters()]
        self.probe.ask("make", name=self.name, grid=self.grid, gate=gate, **options)

    def compute(self, inputs, silent, lost, training):
        """Returns the outputs, the experts that answered for each sample, and a balancing loss."""
        scores = self.gate(inputs[0].mean(1)).split(self.grid, 1)
        chances = [each.softmax(1) for each in scores]
        rows, chosen = [], []
        for row in range(len(inputs[0])):
            logits = {p: scores[0][row, p[0]] + scores[1][row, p[1]] for p in self.experts}
            best = sorted(logits, key=lambda p: -logits[p].item())[: self.options["k_best"]]
            chosen.append([p for p in best if p not in silent])
            total = [torch.zeros(2, WIDTH), torch.zeros(2)]
            for place in chosen[-1]:
                if self.options.get("switch"):
                    weight = chances[0][row, place[0]] * chances[1][row, place[1]]
                else:
                    weight = logits[place].exp() / sum(logits[p].exp() for p in chosen[-1])
                with torch.set_grad_enabled(place not in lost):
                    outputs = self.experts[place](*(each[row : row + 1] for each in inputs))
                total = [so_far + weight * y[0] for so_far, y in zip(total, outputs, strict=True)]
            rows.append(total)
        outputs = [torch.stack(each) for each in zip(*rows, strict=True)]
        if not self.options.get("switch"):
            return outputs, chosen, None
        answers = torch.tensor([place for places in chosen for place in places])
        for d, size in enumerate(self.grid if training else []):
            share = answers[:, d].bincount(minlength=size) / len(answers)
            self.utilization[d] = 0.9 * self.utilization[d] + 0.1 * share
        pairs = zip(chances, self.utilization, strict=True)
        balance = sum(len(u) * (p.mean(0) * u).sum() for p, u in pairs)
        return [outputs[0] + inputs[0], outputs[1]], chosen, balance

    def step(self, silent=(), lost=(), training=True, between=lambda: None):
        """Compares a forward pass that the `silent` miss, and a backward one that the `lost` do."""
        inputs = batch(16)
        forward = self.probe.ask("forward", inputs=inputs, training=training)
        floats = [inputs[0].requires_grad_(), inputs[2].requires_grad_()]
        outputs, chosen, balance = self.compute(inputs, silent, lost, training)
        assert answered(forward) == chosen
        assert_close(forward["outputs"], outputs)

        gradients = [torch.randn_like(each) for each in outputs]
        loss = sum((y * gradient).sum() for y, gradient in zip(outputs, gradients, strict=True))
        extra = {}
        if balance is not None:
            assert_close(forward["balancing_loss"], [balance])
            loss, extra = loss + 3 * balance, {"balance": 3}
        self.gate.zero_grad()
        loss.backward()
        between()
        backward = self.probe.ask("backward", gradients=gradients, **extra)
        assert_close(backward["inputs"], [each.grad for each in floats])
        assert_close(backward["gate"], [each.grad for each in self.gate.parameters()])
        for expert in self.experts.values():
            learn(expert)
        return chosen


@torch.no_grad()
def learn(module):
    for weight in module.parameters():
        if weight.grad is not None:
            weight -= LR * weight.grad
    module.zero_grad()


def answered(forward):
    return [[tuple(p) for p in places if p[0] >= 0] for places in forward["experts"][0].tolist()]


def assert_close(actual, expected):
    for ours, theirs in zip(actual, expected, strict=True):
        torch.testing.assert_close(torch.from_numpy(ours), theirs.detach(), atol=1e-5, rtol=1e-5)


@pytest.fixture
def probe(swarm):
    with ExpertProbe(swarm, "mixture", timeout="1s") as probe:
        yield probe


def test_a_lone_expert_is_differentiable_and_learns_even_if_its_inputs_do_not(probe, modules):
    local = copy.deepcopy(modules[0])
    for requires_grad in [False, True]:
        inputs = batch(5)
        forward = probe.ask("forward", uid="lone.0.0", inputs=inputs, requires_grad=requires_grad)
        floats = [inputs[0].requires_grad_(), inputs[2].requires_grad_()]
        outputs = local(*inputs)
        assert_close(forward["outputs"], outputs)
        gradient = torch.randn_like(outputs[0])  # The second output goes unused.
        outputs[0].backward(gradient)
        backward = probe.ask("backward", gradients=[gradient])
        assert_close(backward["inputs"], [each.grad for each in floats if requires_grad])
        learn(local)
    with pytest.raises(ProbeError, match="a second time"):
        probe.ask("backward", gradients=[gradient])
    inputs = batch(5)
    assert_close(probe.ask("forward", uid="lone.0.0", inputs=inputs)["outputs"], local(*inputs))


def test_a_mixture_matches_pytorch_while_its_experts_learn(probe, modules):
    twin = Twin(probe, modules, "mix", k_best=3)
    for _ in range(3):
        twin.step()


def test_a_switch_matches_pytorch_and_its_balancing_loss_moves_the_gate(probe, modules):
    twin = Twin(probe, modules, "switch", k_best=2, switch=True)
    for training in [True, True, False, True]:
        twin.step(training=training)
    probe.ask("forward", inputs=batch(16))
    assert np.abs(probe.ask("backward", gradients=[], balance=1)["gate"][0]).max() > 1e-3


def test_a_switch_is_noisy_only_in_training_and_leaves_its_input_alone(probe, modules):
    twin = Twin(probe, modules, "noisy", k_best=1, switch=True, jitter_eps=0.5, grid_dropout=0.9)
    twin.step(training=False)
    inputs = batch(16)
    for noise, changing in [("jitter_eps", "outputs"), ("grid_dropout", "experts")]:
        twin.remake(k_best=1, switch=True, **{noise: 0.5})
        passes = [probe.ask("forward", inputs=inputs) for _ in range(6)]
        assert len({each[changing][0].tobytes() for each in passes}) > 2
        assert all(np.array_equal(each["inputs"][0], inputs[0]) for each in passes)


def test_bad_input_is_refused_and_trains_nothing(probe, modules):
    twin = Twin(probe, modules, "sparse", k_best=2)
    twin.experts = {(0, 0): twin.experts[0, 0]}
    x, ids, scale = batch(4)
    for inputs, cause in [
        ([x[:, :, :5], ids, scale], r"must be float32 \[samples, ..., 6\], not \[4, 2, 5\]"),
        ([x, ids], "do not fit the expert sparse.0.0: expected 3 tensors"),
        ([x, ids[:3], scale], "expected tensor 1 to be i64"),
        ([x * np.nan, ids, scale], "is its input finite"),
    ]:
        with pytest.raises(ProbeError, match=cause) as refusal:
            probe.ask("forward", inputs=inputs)
        assert refusal.value.fault == "mistake"
    output = probe.ask("forward", inputs=[x, ids, scale])["outputs"][0]
    with pytest.raises(ProbeError, match="finite gradient"):
        probe.ask("backward", gradients=[output * np.float32("inf")])
    twin.step()
    with pytest.raises(ProbeError, match="from 0 to k_best"):
        twin.remake(k_best=2, k_min=3)
    twin.remake(k_best=2, k_min=2)
    with pytest.raises(ProbeError, match="4 samples have fewer experts than k_min: too few"):
        probe.ask("forward", inputs=[x, ids, scale])


def test_k_min_holds_for_each_sample_when_an_expert_is_not_finite(swarm, modules):
    broken = copy.deepcopy(modules[0])
    broken.linear.bias.data[0] = np.nan
    start(swarm, broken, ["nan.3.0"]).wait_ready()
    with ExpertProbe(swarm, "mixture") as probe:
        twin = Twin(probe, modules, "nan", [4, 2], k_best=3)
        twin.experts[3, 0] = broken
        assert {len(places) for places in twin.step(silent=[(3, 0)])} == {2, 3}
        twin.gate.bias.data[3:] = torch.tensor([0.5, 9, 0])  # Some samples now like it best.
        twin.remake(k_best=1, k_min=0)
        assert {len(places) for places in twin.step(silent=[(3, 0)])} == {0, 1}
        twin.remake(k_best=1)
        detoured = answered(probe.ask("forward", inputs=batch(64)))
        assert all(len(places) == 1 and places != [(3, 0)] for places in detoured)
        twin.remake(k_best=len(twin.experts), k_min=len(twin.experts))
        with pytest.raises(ProbeError, match=r"fewer experts than k_min: .*nan\.3\.0.*finite"):
            probe.ask("forward", inputs=batch(64))


def test_stragglers_are_left_out_and_cancelled(swarm, modules):
    # It answers only once 20 rows wait: two batches of 16 would do, were the first not cancelled.
    start(swarm, modules[0], ["slow.3.0"], min_batch_size=20, max_batch_wait="10m").wait_ready()
    minimums = {"k_min": 6, "backward_k_min": 6}
    with ExpertProbe(swarm, "mixture") as probe:
        twin = Twin(
            probe, modules, "slow", [4, 2], k_best=7, **minimums, timeout_after_k_min="200ms"
        )
        twin.experts[3, 0] = modules[0]
        for _ in range(2):
            twin.step(silent=[(3, 0)])
        twin.remake(k_best=7, k_min=7, forward_timeout="200ms")
        with pytest.raises(ProbeError, match=r"fewer experts than k_min: .* in time"):
            probe.ask("forward", inputs=batch(16))


def test_a_node_may_be_lost_in_either_pass(swarm, modules):
    node = start(swarm, modules[0], ["dead.3.0"]).wait_ready()
    with ExpertProbe(swarm, "mixture") as strict, ExpertProbe(swarm, "mixture") as lenient:
        options = {"grid": [4, 2], "k_best": 7, "k_min": 7}
        Twin(strict, modules, "dead", backward_k_min=7, backward_timeout="200ms", **options)
        output = strict.ask("forward", inputs=batch(16))["outputs"][0]
        twin = Twin(lenient, modules, "dead", backward_k_min=6, timeout_after_k_min="0", **options)
        twin.experts[3, 0] = copy.deepcopy(modules[0])
        twin.step(lost=[(3, 0)], between=node.freeze)
        # The client has yet to notice, so the samples start with no live expert.
        twin.gate.bias.data[3:5] = 9
        twin.remake(k_best=1)
        del twin.experts[3, 0]
        twin.step()
        with pytest.raises(ProbeError, match="16 samples have fewer experts than backward_k_min"):
            strict.ask("backward", gradients=[output])
    node.kill()
