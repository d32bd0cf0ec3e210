"""docs/install.md as typed, in bare roots. Each artefact must give transformers' own answer."""

import json
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
import transformers
from debian_root import HOME, DebianRoot, as_root, bootstrap
from local_swarm import BUILD, ROOT, wait_for

MODEL = "/srv/model"
PROMPT = "The capital of France is"
GENERATE = f'floret generate {MODEL} --prompt "{PROMPT}" --max-new-tokens 20'
FROM_PYTHON = f"""~/venv/bin/python - <<'END'
import floret, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained("{MODEL}")
ids = tokenizer("{PROMPT}", return_tensors="pt").input_ids
model = floret.AutoDistributedModelForCausalLM.from_pretrained("{MODEL}")
new = model.generate(ids, max_new_tokens=20, do_sample=False)[0, ids.shape[1] :]
print(tokenizer.decode(new, skip_special_tokens=True))
END"""


def examples_by_heading():
    sections = re.split(r"^#+ (.*)\n\n", (ROOT / "docs/install.md").read_text(), flags=re.M)
    return {
        heading: re.findall(r"^```sh\n(.*?)^```", text, re.M | re.S)
        for heading, text in zip(sections[1::2], sections[2::2], strict=True)
    }


# Unpacking fails once the page has an example that is not run below.
(
    [MAKE],
    [LIBRARIES],
    [ARCHIVE],
    [DEB],
    [NODE_AND_API],
    [AGENT],
    [WHEEL, GIT_URL],
    [CMAKE_PROJECT, CMAKE_PROGRAM],
) = examples_by_heading().values()


@pytest.fixture(scope="module")
def folder():
    folder = Path(tempfile.mkdtemp(prefix="floret-packages-"))
    yield folder
    as_root("rm", "--recursive", "--force", "--one-file-system", folder)


@pytest.fixture(scope="module")
def answer(folder):
    """Also saves the model, in float32 so that no rounding can turn a token."""
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model.save_pretrained(folder / "model")
    tokenizer.save_pretrained(folder / "model")
    subprocess.run(["chmod", "-R", "a+rX", folder / "model"], check=True)
    ids = tokenizer(PROMPT, return_tensors="pt").input_ids
    new = model.generate(ids, max_new_tokens=20, do_sample=False)[0, ids.shape[1] :]
    return tokenizer.decode(new, skip_special_tokens=True) + "\n"


@pytest.fixture(scope="module")
def new_root(folder, answer):
    assert MAKE == "scripts/package\n"  # scripts/check-packages has run that.
    bootstrap(folder / "bare")
    subprocess.run(["git", "clone", "--quiet", "--bare", ROOT, folder / "floret.git"], check=True)
    shown = {MODEL: folder / "model", "/srv/floret.git": folder / "floret.git"}
    shown |= {f"{HOME}/{package.name}": package for package in (BUILD / "packages").iterdir()}

    def new_root(name):
        root = DebianRoot(folder / "bare", folder / name, shown)
        root.install('! command -v cc && [ ! -e "$CHECKOUT" ]', CHECKOUT=ROOT)
        return root

    return new_root


class TestWithoutThePackageManager:
    """One root, which gets its first compiler after the archive and the wheel have worked."""

    @pytest.fixture(scope="class")
    @classmethod
    def root(cls, new_root):
        root = new_root("archive")
        root.install(LIBRARIES)
        return root

    @pytest.fixture(scope="class")
    @classmethod
    def first_output(cls, root):
        with root.booted() as run:
            output = run(ARCHIVE, MODEL=MODEL)
        root.install("mv floret 'moved é'")
        return output

    @pytest.fixture
    def through_a_swarm(self, root, first_output):
        def through_a_swarm(script):
            serve = f"'moved é/bin/floret' serve {MODEL} >/dev/null --blocks"
            with root.booted() as run:
                run(f"{serve} 0:15 & {serve} 15:30 &")
                return run(script, MODEL=MODEL)

        return through_a_swarm

    def test_the_archive(self, first_output, through_a_swarm, answer):
        assert re.sub(r"ready .*\n", "", first_output) == answer
        assert through_a_swarm(f"'moved é'/bin/{GENERATE}") == answer

    def test_the_wheel(self, root, through_a_swarm, answer):
        root.install(f"{WHEEL}! command -v cc")
        assert through_a_swarm(FROM_PYTHON) == answer

    def test_a_cmake_project(self, root, through_a_swarm, answer):
        root.install(CMAKE_PROJECT, PREFIX=f"{HOME}/moved é")
        assert through_a_swarm(CMAKE_PROGRAM) == answer

    def test_pip_from_a_git_url(self, root, through_a_swarm, answer):
        root.install(f"{WHEEL}~/venv/bin/pip uninstall --yes floret\ncp -r /srv/floret.git .")
        root.install(GIT_URL, URL=f"file://{HOME}/floret.git")
        assert through_a_swarm(FROM_PYTHON) == answer


class TestTheDeb:
    @pytest.fixture(scope="class")
    @classmethod
    def root(cls, new_root):
        root = new_root("deb")
        root.install("sudo apt-get install ./floret_*.deb\nfloret --version\n! command -v cc")
        root.install(DEB)
        return root

    def test_a_node_and_the_api_start_when_asked_and_then_at_boot(self, root, answer):
        with root.booted() as run:
            assert run("systemctl list-units --all --no-legend --state=active 'floret*'") == ""
            reply = json.loads(run(NODE_AND_API, MODEL=MODEL).splitlines()[-1])
            assert reply["choices"][0]["text"] + "\n" == answer
        with root.booted() as run:
            assert run(f"sudo -u floret {GENERATE}") == answer

    def test_a_cmake_project(self, root, answer):
        root.install(CMAKE_PROJECT, PREFIX="/usr")
        with root.booted() as run:
            run("sudo systemctl disable --now floret-serve floret-api")
            run(f"floret serve {MODEL} &")
            assert run(CMAKE_PROGRAM, MODEL=MODEL) == answer

    def test_an_agent(self, root, answer):
        cluster = json.dumps({"agents": ["127.0.0.1"], "models": [{"model": MODEL}]})
        with root.booted() as run:
            run("sudo systemctl disable --now floret-serve floret-api")
            run(f"floret cluster init credentials\ncp -rp credentials/agent .\n{AGENT}")
            wait_for("the agent", lambda: "ready " in run("sudo journalctl -u floret-agent"))
            run('echo "$CLUSTER" >cluster.json\nfloret cluster up cluster.json', CLUSTER=cluster)
            assert run(GENERATE) == answer
            assert (
                run(f"sudo -u floret {GENERATE} --swarm-key /etc/floret/agent/swarm.key") == answer
            )
            run("floret cluster down cluster.json\nsudo systemctl disable --now floret-agent")

    def test_wrong_settings_are_named_and_tried_again(self, root):
        def journal_has(text):
            return text in run("sudo journalctl --boot -u floret-serve")

        with root.booted() as run:
            run("""echo '{"modle": "x"}' | sudo tee /etc/floret/serve.json""")
            run("sudo systemctl restart floret-serve")
            wait_for("the complaint", lambda: journal_has("modle"))
            run("sudo cp /usr/share/floret/settings/serve.json /etc/floret")
            wait_for("the node", lambda: journal_has("ready 127.0.0.1:7470"))

    def test_an_upgrade_keeps_settings_and_a_purge_keeps_keys(self, root):
        process = "systemctl show --property=MainPID --value floret-serve"
        key = "sudo cat /var/lib/floret/.local/state/floret/swarm.key"
        with root.booted() as run:
            run("""echo '{"name": "kept"}' | sudo tee /etc/floret/serve.json""")
            run("sudo systemctl enable floret-serve\nsudo systemctl restart floret-serve")
            run("sudo -u floret floret status")
            old_process, old_key = run(process), run(key)

            run("sudo systemctl mask floret-agent\nsudo dpkg --install floret_*.deb")
            assert run(process) not in (old_process, "0\n")
            assert "kept" in run("sudo cat /etc/floret/serve.json")

            run("sudo dpkg --purge floret")
            assert run(process) == "0\n"
            assert run("sudo find /etc /usr -name 'floret?*' -type f -o -name serve.json") == ""
            assert run("ls /etc/systemd/system/multi-user.target.wants").count("floret") == 0
            assert run(key) == old_key
