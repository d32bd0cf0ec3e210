import re
import runpy

import pytest
import torch
from manual import example, swap


def uids(shell):
    return sorted(expert["uid"] for expert in shell.status()["experts"])


def assert_sixteen_of_the_grid(found):
    assert len(set(found)) == 16
    assert set(found) <= {f"ffn.{row}.{column}" for row in range(32) for column in range(32)}


def test_hosting_by_flags(shell):
    shell.run(example("docs/experts.md", "--num-experts"), stays=True)
    assert_sixteen_of_the_grid(uids(shell))
    saved = shell.folder / "experts"
    assert sorted(file.parent.name for file in saved.glob("*/*.safetensors")) == uids(shell)
    shell.kill_jobs()
    shell.type("rm -r experts")  # Half a gigabyte, which pytest would keep.


def test_hosting_by_a_config_file(shell):
    (shell.folder / "node.json").write_text(example("docs/experts.md", '"num_experts"'))
    shell.type("floret serve --config node.json &")
    assert_sixteen_of_the_grid(uids(shell))


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_custom_module_is_served_and_read_back(shell, monkeypatch):
    monkeypatch.chdir(shell.folder)
    # TorchScript reads a module's source from its file.
    (shell.folder / "tagger.py").write_text(example("docs/experts.md", "class Tagger"))
    names = runpy.run_path("tagger.py", run_name="__main__")
    shell.run(example("docs/experts.md", "--custom-module-path"), stays=True)
    assert uids(shell) == ["tagger.0", "tagger.1"]

    (saved,) = shell.folder.glob("checkpoints/tagger.0/*")
    assert re.fullmatch(r"\d{8}\.safetensors", saved.name)
    exec(swap(example("docs/experts.md", "load_state_dict"), "00000043", saved.stem), names)
    exported = torch.jit.load("tagger.pt").state_dict()
    torch.testing.assert_close(dict(names["module"].state_dict()), dict(exported), atol=0, rtol=0)
