"""Files written by the safetensors package, from a folder and through the Hub."""

import hashlib
import json

import pytest
import torch
from checkpoint_probe import WEIGHTS, random_arrays, summary, write_model
from safetensors.torch import save_file


@pytest.fixture(params=["folder", "hub"])
def publish(request, hub):
    def as_model(folder):
        hub.add("org/model", folder)
        return folder if request.param == "folder" else "org/model"

    return as_model


def test_reads_each_type_beside_types_that_it_refuses(probe, publish, tmp_path):
    folder = write_model(tmp_path / "model", {})
    values = torch.randn(3, 5, generator=torch.Generator().manual_seed(0))
    tensors = {"f32": values, "f16": values.half(), "bf16": values.bfloat16()}
    others = {"attn.bias": values > 0, "empty": torch.zeros(0, 4), "scalar": torch.tensor(2.0)}
    save_file(tensors | others, folder / WEIGHTS)
    model = publish(folder)

    for name, tensor in tensors.items():
        sha256 = hashlib.sha256(tensor.view(torch.uint8).numpy().tobytes()).hexdigest()
        assert probe(model, f"tensor={name}") == [
            {"dtype": name, "shape": [3, 5], "sha256": sha256}
        ]
    for name in ("empty", "scalar"):
        assert probe(model, f"tensor={name}") == [summary(others[name].numpy())]
    assert "'attn.bias'" in probe.error(2, model, "tensor=attn.bias")
    assert "is BOOL" in probe.stderr


def test_follows_the_index_and_ignores_a_consolidated_copy(probe, publish, tmp_path):
    arrays = random_arrays(dict.fromkeys("abcde", 4000))
    folder = write_model(tmp_path / "model", arrays, shards=3)
    (folder / "consolidated.safetensors").write_text("not to be read")
    results = probe(publish(folder), *(f"tensor={name}" for name in arrays))
    assert results == [summary(array) for array in arrays.values()]


def test_names_a_truncated_shard_on_opening(probe, publish, tmp_path):
    folder = write_model(tmp_path / "model", random_arrays({"a": 400, "b": 400}), shards=2)
    shard = folder / "part-1.safetensors"
    shard.write_bytes(shard.read_bytes()[:-1])
    assert "part-1.safetensors is truncated" in probe.error(2, publish(folder), "config")


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (["config.json", "pytorch_model.bin"], "pytorch_model.bin belongs to a pickle"),
        (["config.json", "pytorch_model-00001-of-00002.bin"], "pickle"),
        (["model-Q4_0.gguf"], "model-Q4_0.gguf is a GGUF file"),
        (["config.json"], "model.safetensors is missing"),
        ([WEIGHTS, "pytorch_model.bin"], "config.json is missing"),
    ],
)
def test_says_why_a_model_cannot_be_read(probe, publish, tmp_path, files, reason):
    folder = tmp_path / "model"
    folder.mkdir()
    for file in files:
        (folder / file).write_text("{}")
    assert reason in probe.error(2, publish(folder), "config")


def test_reads_a_tensor_past_4_gib(probe, publish, tmp_path):
    folder = write_model(tmp_path / "model", {})
    (array,) = random_arrays({"last": 64}).values()
    hole = 5 << 30
    header = {
        "hole": {"dtype": "F16", "shape": [hole // 2], "data_offsets": [0, hole]},
        "last": {"dtype": "F32", "shape": [16], "data_offsets": [hole, hole + 64]},
    }
    text = json.dumps(header).encode()
    with (folder / WEIGHTS).open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.seek(hole, 1)
        file.write(array.tobytes())
    assert probe(publish(folder), "tensor=last") == [summary(array)]
