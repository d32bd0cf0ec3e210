"""What `cmake --install` lays out, once it has been moved. scripts/check-packages goes further."""

import re
import shutil
import subprocess
from pathlib import Path

import local_swarm
import pytest
import transformers
from local_swarm import BUILD
from swarm_tools import assert_greedy_as_transformers


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    subprocess.run(["cmake", "--install", BUILD, "--prefix", folder / "first"], check=True)
    yield (folder / "first").rename(folder / "moved é")
    shutil.rmtree(folder)  # It is large, and pytest would keep it.


def test_it_loads_only_its_own_libraries_and_the_systems(prefix):
    listing = subprocess.check_output(["ldd", prefix / "bin/floret"], text=True)
    assert "not found" not in listing
    folders = {Path(path).resolve().parent for path in re.findall(r"=> (.*) \(", listing)}
    assert {each for each in folders if not each.is_relative_to("/usr/lib")} == {
        prefix / "lib/floret"
    }


def test_no_library_is_taken_from_the_current_folder(prefix, tmp_path):
    (tmp_path / "libsodium.so.23").write_text("a downloaded model's folder may hold anything")
    for file in [BUILD / "floret", BUILD / "client/libfloret.so", prefix / "bin/floret"]:
        listing = subprocess.check_output(["ldd", file], cwd=tmp_path, text=True)
        assert re.search(r"libsodium\.so\.23 => /", listing), file


def test_its_run_paths_name_no_folder_of_the_build(prefix):
    (library,) = prefix.glob("lib/floret/libfloret.so.*")
    for file, path in {prefix / "bin/floret": "$ORIGIN/../lib/floret", library: "$ORIGIN"}.items():
        assert f"runpath: [{path}]" in subprocess.check_output(["readelf", "-d", file], text=True)


@pytest.mark.parametrize("kernels", ["tuned", "libtorch"])
def test_it_generates(prefix, swarm, tiny, monkeypatch, kernels):
    monkeypatch.setattr(local_swarm, "FLORET", prefix / "bin/floret")
    swarm.serve(tiny, ["0:2", "2:4"], kernels=kernels, device="cpu")
    assert_greedy_as_transformers(swarm, tiny)


def test_it_has_completions_and_licences(prefix):
    scripts = {
        "bash": "bash-completion/completions/floret",
        "fish": "fish/vendor_completions.d/floret.fish",
        "zsh": "zsh/site-functions/_floret",
    }
    for shell, script in scripts.items():
        printed = subprocess.check_output([prefix / "bin/floret", "completion", shell])
        assert (prefix / "share" / script).read_bytes() == printed
    assert list(prefix.glob("share/doc/floret/licences/*torch*/LICENSE"))


@pytest.mark.real_model
def test_another_project_finds_the_client(prefix, swarm, tmp_path):
    project, model, text = tmp_path / "project", "openai-community/gpt2", "The capital of France is"
    source = prefix / "share/doc/floret/examples/client"
    # Without CMake's run path, the program is as its project would install it.
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", "-DCMAKE_SKIP_RPATH=ON"]
    subprocess.run(["cmake", "-S", source, "-B", project, *settings], check=True)
    subprocess.run(["cmake", "--build", project], check=True)

    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    ids = tokenizer(text, return_tensors="pt").input_ids
    reference = transformers.AutoModelForCausalLM.from_pretrained(model)
    expected = reference.generate(ids, max_new_tokens=20, do_sample=False)[0, ids.shape[1] :]

    (node,) = swarm.serve(model, ["0:12"], weights="f32")
    environment = swarm.environment | {"FLORET_JOIN": node.address}
    answer = subprocess.check_output([project / "complete", model, text], env=environment)
    assert answer.decode() == tokenizer.decode(expected) + "\n"
