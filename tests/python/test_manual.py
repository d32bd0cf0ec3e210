import torch
from manual import example


def test_the_examples_run(swarm, checkpoints, tmp_path, monkeypatch):
    model = checkpoints / "llama"
    swarm.serve(model, ["0:4"], threads=1)
    swarm.start(expert_pattern="ffn.[0:2].[0:2]", num_experts=4, hidden_dim=32).wait_ready()
    names = {"MODEL": model, "PEERS": swarm.peers(), "ids": torch.tensor([[5, 80, 31]])}
    monkeypatch.chdir(tmp_path)
    exec(example("docs/python.md", "num_beams"), names)
    exec(example("docs/python.md", "save_adapter"), names)
    exec(example("docs/python.md", "get_remote_module"), names)
    exec(example("docs/python.md", "get_experts"), names)

    assert (names["first"].shape, names["more"].shape) == ((1, 8), (1, 5))
    assert names["mixture"].proj.weight.grad.any()
    tuned = names["model"].generate(names["ids"], max_new_tokens=6)[0, 3:].tolist()
    flags = {"prompt_ids": "5,80,31", "max_new_tokens": 6, "temperature": 0}
    assert swarm.generate(model, adapter=tmp_path / "tuned", **flags).summary["ids"] == tuned
