import json

import pytest
from local_swarm import wait_for
from manual import example, swap
from stand_in_model import assert_greedy, save_stand_in

# The machines have no sshd, but their homes lie side by side.
SCP = 'scp() { cp "$1" "$2" "$HOME/../${3%:}"; }'


@pytest.fixture
def gpt2(machines, ten_blocks):
    machines.hub["gpt2"] = ten_blocks


def add_machines(machines):
    desk = machines.add("desk")
    desk.type(SCP)
    return desk, [machines.add(name) for name in ("ws1", "ws2", "ws3")]


def test_from_bare_machines_to_a_first_answer(machines, reference):
    desk, workers = add_machines(machines)
    desk.run(example("docs/cluster.md", "cluster init"))
    for worker in workers:
        worker.run(example("docs/cluster.md", "floret agent"), stays=True)
    (desk.folder / "cluster.json").write_text(example("docs/cluster.md", '["ws1", "ws2", "ws3"]'))
    plan, up, answer = desk.run(example("docs/cluster.md", "--dry-run"))

    assert "ready " not in plan
    assert up.splitlines()[-1].startswith("ready ")
    assert_greedy(reference, "The capital of France is", answer)
    assert desk.status()["models"][0]["coverage"] == [2] * 30

    def hosts_in_use():
        return {node["address"].split(":")[0] for node in desk.status()["models"][0]["nodes"]}

    desk.run(example("README.md", "--watch"), stays=True)
    lost = next(worker for worker in workers if worker.host.name in hosts_in_use())
    lost.kill_jobs()
    others = {worker.host.name for worker in workers if worker is not lost}
    wait_for("a replacement", lambda: hosts_in_use() == others)


@pytest.mark.usefixtures("gpt2")
def test_the_file_with_every_section(machines, tmp_path):
    desk, workers = add_machines(machines)
    desk.run(example("docs/cluster.md", "cluster init"))
    for worker, port in zip(workers, (7472, 7500, 7472), strict=True):
        worker.run(swap(example("docs/cluster.md", "floret agent"), "7472", port), stays=True)
    file = example("docs/cluster.md", '"credentials"')
    file = swap(file, "/srv/models/large", save_stand_in(tmp_path / "large", 4))
    # The machines share a disk, where one folder could not serve two nodes.
    file = swap(file, "/var/lib/floret/experts", "/proc/self/cwd/experts")
    file = swap(file, '"num_experts"', '"hidden_dim": 16, "num_experts"')
    (desk.folder / "cluster.json").write_text(file)
    desk.type("floret cluster up cluster.json")

    status = desk.status()
    large, small = sorted(status["models"], key=lambda model: model["num_blocks"])
    assert large["coverage"] == [2] * 4
    assert {node["weights"] for node in large["nodes"]} == {"int8"}
    assert min(small["coverage"]) == 1
    assert ("ws1", [0, 6]) in [(node["address"][:3], node["blocks"]) for node in small["nodes"]]
    assert len({expert["uid"] for expert in status["experts"]}) == 32
    assert json.loads(workers[0].type("curl --fail 127.0.0.1:9470/health")) == {"state": "online"}
