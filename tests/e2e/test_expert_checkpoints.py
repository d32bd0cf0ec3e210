"""What an expert has learnt outlasts kills, damaged files and a full disk."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from expert_probe import ExpertProbe, ProbeError
from expert_tools import (
    UID,
    WIDTH,
    Ffn,
    Twin,
    assert_near,
    checkpoints_of,
    export,
    read_checkpoint,
    start_expert,
)
from local_swarm import PATIENCE, wait_for
from torch import nn


class Table(nn.Module):
    """Large enough that a save takes a while. Its rows all learn the same, whatever they hold."""

    ROWS = 8192

    def __init__(self):
        super().__init__()
        self.table = nn.Parameter(torch.zeros(self.ROWS, WIDTH))

    def forward(self, x):
        return x + self.table.sum(0)


def gradient_at(step):
    return torch.randn(1, WIDTH, generator=torch.Generator().manual_seed(step))


class History:
    """PyTorch's Adam on one row of the table."""

    def __init__(self):
        self.row = nn.Parameter(torch.zeros(1, WIDTH))
        self.adam = torch.optim.Adam([self.row])
        self.steps = 0

    def check(self, file):
        updates, weights, moments = read_checkpoint(file)
        assert updates >= self.steps
        while self.steps < updates:
            self.row.grad = gradient_at(self.steps)
            self.adam.step()
            self.steps += 1
        assert_near(weights["table"], self.row.expand(Table.ROWS, -1))
        for name, expected in self.adam.state[self.row].items():
            saved = moments[f"optimizer/table/{name}"]
            assert_near(saved, expected.expand_as(saved))


def drafts_in(folder):
    return list(folder.glob(f"{UID}/*.draft-*"))


def kill_after(node, delay, while_saving):
    try:
        time.sleep(delay)
        deadline = time.monotonic() + PATIENCE
        while while_saving and time.monotonic() < deadline:
            if drafts_in(node.arguments["checkpoint_dir"]):
                node.freeze()
                if drafts_in(node.arguments["checkpoint_dir"]):
                    break
                node.thaw()
            time.sleep(0.0005)
    finally:
        node.kill()


def train_until_it_dies(probe, step):
    try:
        while True:
            probe.backward(UID, gradient_at(step))
            step += 1
    except ProbeError as error:
        return error


@pytest.mark.parametrize("kills", [5, pytest.param(50, marks=pytest.mark.long)])
def test_a_killed_node_restarts_from_a_whole_checkpoint(swarm, kills):
    flags = {
        "custom_module_path": export(Table(), swarm.folder / "table.pt"),
        "checkpoint_period": "10ms",
    }
    chance, history, folder = random.Random(kills), History(), swarm.folder / "checkpoints"
    cut_short = 0
    for kill in range(kills + 1):
        node = start_expert(swarm, **flags)
        if kill % 5 == 4:
            kill_after(node, chance.uniform(0, 0.8), while_saving=False)  # As it starts.
            continue
        node.wait_ready()
        assert "damaged" not in node.log()
        assert not drafts_in(folder)
        with ExpertProbe(swarm) as probe, ThreadPoolExecutor(1) as pool:
            (output,) = probe.forward(UID, torch.zeros(1, WIDTH))
            assert_near(output / Table.ROWS, history.row)
            if kill == kills:
                break
            aimed = kill % 5 in (1, 3)
            killing = pool.submit(kill_after, node, chance.uniform(0.05, 0.4), aimed)
            assert train_until_it_dies(probe, history.steps).fault == "gone"
            killing.result()
        assert drafts_in(folder) or not aimed
        cut_short += bool(drafts_in(folder))
        history.check(checkpoints_of(swarm)[-1])
        assert len(checkpoints_of(swarm)) <= 4
    assert history.steps > 0
    print(f"{cut_short} of {kills} kills left a save unfinished; {history.steps} steps were kept")


def test_a_damaged_file_is_named_and_the_last_good_one_used(swarm):
    node = start_expert(swarm).wait_ready()
    first = Twin(Ffn(), swarm)
    with ExpertProbe(swarm) as probe:
        Twin(Ffn(), swarm).train_beside(probe, 2)
    node.stop()
    newest = checkpoints_of(swarm)[-1]
    newest.write_bytes(newest.read_bytes()[:-4] + b"oops")

    node = swarm.restart(node).wait_ready()
    assert f"{newest} is damaged" in node.log()
    with ExpertProbe(swarm) as probe:
        first.train_beside(probe, 2)
    node.stop()
    first.assert_saved(swarm)


def test_a_second_node_and_another_kind_of_expert_are_refused(swarm):
    first = start_expert(swarm).wait_ready()
    second = start_expert(swarm)
    assert second.process.wait(PATIENCE) == 2
    assert "another node is using" in second.log()
    first.stop()

    saved = {file: file.read_bytes() for file in checkpoints_of(swarm)}
    wider = start_expert(swarm, hidden_dim=2 * WIDTH)
    assert wider.process.wait(PATIENCE) == 2
    assert "another kind of expert" in wider.log()
    assert {file: file.read_bytes() for file in checkpoints_of(swarm)} == saved


def test_a_full_disk_is_reported_and_loses_nothing(swarm):
    disk = swarm.folder / "checkpoints"
    disk.mkdir()
    mount = 'mount -t tmpfs -o size=1m disk "$0" && exec "$@"'
    unshared = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(disk)]
    host = SimpleNamespace(ipv4="127.0.0.1", wrap=lambda command: [*unshared, *command])
    node = start_expert(swarm, host=host, checkpoint_period="50ms").wait_ready()
    inside = SimpleNamespace(folder=Path(f"/proc/{node.process.pid}/root{swarm.folder}"))
    twin = Twin(Ffn(), inside)
    saved = {file: file.read_bytes() for file in checkpoints_of(inside)}

    filler = inside.folder / "checkpoints" / "filler"
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(1 << 20))
    with ExpertProbe(swarm) as probe:
        twin.train_beside(probe, 1)
        wait_for("the report", lambda: "No space left on device" in node.log())
        twin.train_beside(probe, 1)
    assert {file: file.read_bytes() for file in checkpoints_of(inside)} == saved

    filler.unlink()
    wait_for("a save", lambda: read_checkpoint(checkpoints_of(inside)[-1])[0] == 2)
    twin.assert_saved(inside)
