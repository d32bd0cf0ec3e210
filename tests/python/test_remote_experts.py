"""Experts and mixtures against the same mathematics in PyTorch."""

import copy
import itertools

import floret
import pytest
import torch
from expert_tools import assert_near, export

WIDTH, LR, GRID = 6, 0.1, (3, 2)
PLACES = list(itertools.product(*map(range, GRID)))


class Module(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, WIDTH)
        self.table = torch.nn.Embedding(5, WIDTH)
        self.example_inputs = batch(3)

    def forward(self, x: torch.Tensor, ids: torch.Tensor):
        return torch.tanh(self.linear(x) + self.table(ids))


def batch(rows):
    return torch.randn(rows, WIDTH), torch.randint(5, [rows])


@pytest.fixture(scope="module")
def first():
    """What every expert starts as."""
    torch.manual_seed(0)
    return Module()


@pytest.fixture(scope="module")
def dht(lasting_swarm, first):
    """Experts learn, so each test has a grid of its own."""
    uids = [f"{name}.{i}.{j}" for name in ("lone", "mix", "switch", "noisy") for i, j in PLACES]
    file = export(first, lasting_swarm.folder / "module.pt")
    options = {"custom_module_path": file, "optimizer": "sgd", "lr": LR, "threads": 1}
    node = lasting_swarm.start(expert_uids=uids, **options).wait_ready()
    return floret.DHT(initial_peers=[node.address], client_mode=True, start=True)


def learn_together(remote, local, parameters, steps=4):
    """`parameters` are those of both that are trained here."""
    optimizer = torch.optim.SGD(parameters, lr=LR)
    for _ in range(steps):
        x, ids = batch(16)
        inputs = x.clone().requires_grad_(), x.clone().requires_grad_()
        ours, theirs = remote(inputs[0], ids), local(inputs[1], ids)
        assert_near(ours, theirs)
        weights = torch.randn_like(ours)
        ((ours + theirs) * weights).sum().backward()
        assert_near(inputs[0].grad, inputs[1].grad)
        optimizer.step()
        optimizer.zero_grad()


def test_an_expert_learns(dht, first):
    remote, absent = floret.get_experts(dht, ["lone.0.0", "lone.9.9"], return_future=True).result()
    assert absent is None
    local = copy.deepcopy(first)
    learn_together(remote, local, local.parameters())
    with pytest.raises(floret.MistakeError, match="6"):
        remote(torch.zeros(2, 7), torch.zeros(2, dtype=torch.long))


@pytest.mark.parametrize("name", ["mix", "switch"])
def test_a_mixture_learns_as_a_local_one(dht, first, name):
    kind = floret.RemoteMixtureOfExperts if name == "mix" else floret.RemoteSwitchMixtureOfExperts
    remote = kind(
        in_features=WIDTH, grid_size=GRID, dht=dht, uid_prefix=f"{name}.", k_best=2
    ).eval()
    gate = copy.deepcopy(remote.proj)
    experts = torch.nn.ModuleList(copy.deepcopy(first) for _ in PLACES)

    def local(x, ids):
        rows, columns = gate(x).split(GRID, dim=1)
        scores = (rows[:, :, None] + columns[:, None]).flatten(1)
        is_chosen = scores >= scores.topk(2).values[:, 1:]
        outputs = torch.stack([expert(x, ids) for expert in experts], dim=2)
        if name == "mix":
            return (outputs * scores.masked_fill(~is_chosen, -torch.inf).softmax(1)[:, None]).sum(2)
        return x + (outputs * (scores.softmax(1) * is_chosen)[:, None]).sum(2)

    call = remote if name == "mix" else lambda *inputs: remote(*inputs)[0]
    learn_together(call, local, [*remote.parameters(), *gate.parameters(), *experts.parameters()])
    assert_near(remote.proj.weight, gate.weight)


def test_the_balancing_loss_evens_out_a_switch(dht):
    torch.manual_seed(0)
    switch = floret.RemoteSwitchMixtureOfExperts(
        in_features=WIDTH, grid_size=GRID, dht=dht, uid_prefix="noisy.", utilization_alpha=0.5
    )
    switch.proj.bias.data[0] = 3
    optimizer = torch.optim.SGD(switch.parameters(), lr=1)
    shares = []
    for _ in range(30):
        _, loss = switch(*batch(64))
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        shares.append(switch.grid_utilization[0].item())
    assert max(shares) > 0.8
    assert abs(sum(shares[-10:]) / 10 - 1 / 3) < 0.15
