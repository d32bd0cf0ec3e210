"""PyTorch's own versions of the experts, and the files that a node saves."""

import warnings

import torch
from safetensors import safe_open
from torch import nn
from torch.nn import functional

UID = "e.0"
WIDTH = 32
LENGTH = 5


def gelu(x):
    return functional.gelu(x, approximate="tanh")


class Ffn(nn.Module):
    def __init__(self):
        super().__init__()
        self.ffn = nn.Linear(WIDTH, 4 * WIDTH)
        self.ffn_output = nn.Linear(4 * WIDTH, WIDTH)
        self.layer_norm = nn.LayerNorm(WIDTH, eps=1e-12)

    def forward(self, x):
        return self.layer_norm(x + self.ffn_output(gelu(self.ffn(x))))

    @staticmethod
    def draw(rows):
        return [torch.randn(rows, WIDTH)]


class Transformer(nn.TransformerEncoderLayer):
    def __init__(self):
        super().__init__(WIDTH, 16, 4 * WIDTH, dropout=0, activation=gelu, batch_first=True)

    def forward(self, x, padding):
        return super().forward(x, src_key_padding_mask=padding)

    @staticmethod
    def draw(rows):
        """The first row is all padding."""
        lengths = torch.randint(1, LENGTH + 1, [rows, 1])
        lengths[0] = 0
        return [torch.randn(rows, LENGTH, WIDTH), torch.arange(LENGTH) >= lengths]


class Custom(nn.Module):
    """Inputs of every type, buffers, and weights that are tied, frozen and seldom used."""

    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(10, 6)
        self.head = nn.Linear(6, 10, bias=False)
        self.head.weight = self.table.weight
        self.mix = nn.Linear(4, 6)
        self.mix.bias.requires_grad_(False)
        self.seldom = nn.Parameter(torch.randn(6, 6).t() / 3)
        self.norm = nn.BatchNorm1d(6)
        self.norm.running_mean.normal_()
        self.dropout = nn.Dropout()
        self.register_buffer("kept", torch.tensor([True, False, True]))
        self.example_inputs = tuple(self.draw(2))

    def forward(self, x, ids, flags, scales):
        hidden = self.dropout(self.norm(self.mix(x) + self.table(ids).mean(1)))
        if bool(flags.any()):
            hidden = torch.where(flags[:, None], hidden @ self.seldom, hidden)
        return self.head(hidden.tanh()), hidden[:, None] * (scales * self.kept)[:, :, None]

    @staticmethod
    def draw(rows):
        ids, flags = torch.randint(10, [rows, 2]), torch.rand(rows) < 0.2
        return [torch.randn(rows, 4), ids, flags, torch.randn(rows, 3)]


def export(module, file, trace_with=None):
    with warnings.catch_warnings(action="ignore"):  # PyTorch has deprecated TorchScript.
        if trace_with is None:
            torch.jit.script(module).save(file)
        else:
            torch.jit.trace(module, trace_with, check_trace=False).save(file)
    return file


def start_expert(swarm, **options):
    """One expert, which saves to `checkpoints` in the swarm's folder. Does not wait for it."""
    defaults = {
        "expert_uids": UID,
        "hidden_dim": WIDTH,
        "checkpoint_dir": swarm.folder / "checkpoints",
        "threads": 1,
    }
    return swarm.start(**defaults | options)


def checkpoints_of(swarm):
    """The oldest first."""
    return sorted((swarm.folder / "checkpoints" / UID).glob("*.safetensors"))


def read_checkpoint(file):
    """The updates, the weights, and the optimizer's tensors."""
    with safe_open(file, "pt") as saved:
        tensors = {name: saved.get_tensor(name) for name in saved.keys()}  # noqa: SIM118
        updates = int(saved.metadata()["updates"])
    moments = {name: tensors.pop(name) for name in list(tensors) if name.startswith("optimizer/")}
    return updates, tensors, moments


def assert_near(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(torch.as_tensor(actual), expected, atol=tolerance, rtol=0)


class Twin:
    """Learns in PyTorch what the node's expert should, from the same flags and first weights."""

    def __init__(self, module, swarm, **flags):
        self.module = module
        module.load_state_dict(read_checkpoint(checkpoints_of(swarm)[-1])[1])
        self.flags = flags
        self.steps = 0
        kind = flags.get("optimizer", "adam")
        rate = flags.get("lr", {"adam": 1e-3, "sgd": 0.01, "none": 0}[kind])
        make = torch.optim.Adam if kind == "adam" else torch.optim.SGD
        self.optimizer = make(module.parameters(), lr=rate)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self._share_of_rate)

    def _share_of_rate(self, step):
        warmup, total = self.flags.get("num_warmup_steps", 0), self.flags.get("num_total_steps")
        if step < warmup:
            return step / warmup
        return 1 if total is None else max(0, (total - step) / max(1, total - warmup))

    def step(self, inputs, scale):
        """Returns the outputs, the gradients drawn for them, and those of the float inputs."""
        inputs = [each.clone().requires_grad_(each.is_floating_point()) for each in inputs]
        outputs = self.module(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        gradients = [scale * torch.randn(output.shape) for output in outputs]
        self.optimizer.zero_grad()
        torch.autograd.backward(outputs, gradients)
        if "clip_grad_norm" in self.flags:
            nn.utils.clip_grad_norm_(self.module.parameters(), self.flags["clip_grad_norm"])
        self.optimizer.step()
        self.schedule.step()
        self.steps += self.flags.get("optimizer") != "none"
        floats = [each.grad for each in inputs if each.is_floating_point()]
        return [output.detach() for output in outputs], gradients, floats

    def train_beside(self, probe, steps):
        # Adam divides a gradient by its size plus 1e-8, and so makes a whole step of the rounding
        # error in one that should be zero. With a mean loss's gradients that error is below 1e-8.
        scale = 1e-4 if isinstance(self.optimizer, torch.optim.Adam) else 0.3
        for _ in range(steps):
            inputs = self.module.draw(int(torch.randint(2, 7, [])))
            outputs, gradients, input_gradients = self.step(inputs, scale)
            for ours, theirs in zip(probe.forward(UID, *inputs), outputs, strict=True):
                assert_near(ours, theirs)
            for ours, theirs in zip(probe.backward(UID, *gradients), input_gradients, strict=True):
                assert_near(ours, theirs, 1e-5 * scale)

    def assert_saved(self, swarm):
        updates, weights, _ = read_checkpoint(checkpoints_of(swarm)[-1])
        assert updates == self.steps
        torch.testing.assert_close(weights, dict(self.module.state_dict()), atol=1e-5, rtol=0)
