import contextlib

import pytest
from adapter_references import base_model
from huggingface_hub import snapshot_download
from process_group import ProcessGroup
from stand_in_model import SMOLLM, save_stand_in
from typed_shell import Machines


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    """As deep as SmolLM2-135M, under whose id the machines' Hub serves it."""
    return save_stand_in(tmp_path_factory.mktemp("model"), 30)


@pytest.fixture(scope="session")
def ten_blocks(tmp_path_factory):
    return save_stand_in(tmp_path_factory.mktemp("ten-blocks"), 10)


@pytest.fixture(scope="session")
def reference(model):
    return base_model(model)


@pytest.fixture
def processes():
    with contextlib.closing(ProcessGroup()) as processes:
        yield processes


@pytest.fixture
def machines(processes, tmp_path, model):
    return Machines(processes, tmp_path, {SMOLLM: model})


@pytest.fixture
def shell(machines, model):
    """`MODEL` is a folder there, so that it can be typed as it stands."""
    shell = machines.add("desk", MODEL=SMOLLM)
    (shell.folder / "MODEL").symlink_to(model)
    return shell


@pytest.fixture
def served(shell):
    shell.type("floret serve MODEL &")
    return shell


@pytest.fixture
def shell_with_smollm(machines):
    """Its Hub has the published model itself."""
    machines.hub[SMOLLM] = snapshot_download(SMOLLM, allow_patterns=["*.json", "*.safetensors"])
    shell = machines.add("desk")
    shell.patience = 900
    return shell
