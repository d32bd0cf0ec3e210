"""examples/digits, run as its README says."""

import re
import subprocess
import sys

import pytest
from local_swarm import BUILD, ROOT


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    subprocess.run([sys.executable, ROOT / "examples/digits/export.py", folder], check=True)
    lines = {
        name: (folder / f"{name}.txt").read_text().splitlines() for name in ["train", "held-out"]
    }
    assert len({line[0] for line in lines["held-out"]}) == 10
    assert not set(lines["train"]) & set(lines["held-out"])
    return folder


def train(swarm, data, after_epoch=lambda *_: None, **options):
    """Returns the last accuracy in percent, and each node's share of the last answers."""
    for row in range(4):
        pattern = f"digits.{row}.[0:4]"
        swarm.start(num_experts=4, expert_pattern=pattern, hidden_dim=64, threads=1, **options)
        swarm.nodes[0].wait_ready()
    peers = [node.wait_ready().address for node in swarm.nodes]
    command = ["timeout", "300", BUILD / "digits", data, *peers]
    with subprocess.Popen(command, env=swarm.environment, stdout=subprocess.PIPE, text=True) as run:
        for line in run.stdout:
            print(line, end="")
            epoch, epochs, accuracy, *shares = map(float, re.findall(r"[\d.]+", line))
            after_epoch(epoch / epochs, shares)
    assert run.returncode == 0
    assert epoch == epochs
    return accuracy, shares


@pytest.mark.long
def test_a_mixture_learns_the_digits_over_four_nodes(swarm, data):
    accuracy, shares = train(swarm, data)
    assert accuracy >= 95
    assert min(shares) > 0


def test_a_mixture_learns_the_digits_though_its_busiest_node_is_killed_halfway(swarm, data):
    def kill_the_busiest(progress, shares):
        if progress == 0.5:
            swarm.nodes[shares.index(max(shares))].kill()

    accuracy, shares = train(swarm, data, kill_the_busiest)
    assert accuracy >= 95
    assert [share for share, node in zip(shares, swarm.nodes, strict=True) if not node.running] == [
        0
    ]


@pytest.mark.long
def test_it_is_the_experts_that_learn(swarm, data):
    accuracy, _ = train(swarm, data, optimizer="none")
    assert accuracy < 50
