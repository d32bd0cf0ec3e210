"""`floret completion` in real shells, against what --help and the parsers say."""

import functools
import os
import re
import subprocess

import pytest
from help_pages import help_pages
from local_swarm import FLORET
from shells import Shell, script_for

SHELLS = ["bash", "zsh", "fish"]
PATHS = {"FILE", "DIR", "MODEL", "NAME=DIR", "[NAME=]DIR"}
# Any other placeholder must stand for fixed values.
FREE = {
    *("N", "K", "P", "R", "S", "T", "X", "SHARE", "SIZE", "STEPS", "TIME", "TOKENS", "A:B"),
    *("1,2,3", "A,B", "UID,UID", "HOST:PORT", "PEER", "PATTERN", "TEXT", ""),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("completion")
    for name in ("my model", "tuned", "it's $(here)"):
        (folder / name).mkdir()
    for name in ("my model/train data.jsonl", "cluster.json", "tuning.txt"):
        (folder / name).touch()
    return folder


@pytest.fixture(scope="module", params=SHELLS)
def shell(request, folder, tmp_path_factory):
    shell = Shell(request.param, folder, tmp_path_factory.mktemp("shell"), installed=False)
    yield shell
    shell.close()


def completed(shell, keys):
    """Some shells keep a folder's slash."""
    return [word.rstrip("/") for word in shell.run(f"floret {keys}")]


@functools.cache
def accepted_values(command, flag):
    """Those that the parser names when it refuses another."""
    words = [FLORET, *command.split()[1:], flag, "?"]
    if command == "floret serve":
        words += ["--listen", "127.0.0.1:0", "--expert-uids", "a.0"]
    result = subprocess.run(["unshare", "--map-root-user", "--net", *words], capture_output=True)
    assert result.returncode == 2, result.stderr
    pattern = r"'\?' is (?:not one of|neither|no device; write|not an expert_type; use) (.*)"
    listed = re.search(pattern, result.stderr.decode())
    assert listed, f"{flag} has no fixed values, so add its placeholder to FREE: {result.stderr}"
    return set(re.split(r", | and | n?or ", listed[1].partition(", or give")[0])) - {"cuda:N"}


def test_every_command_and_flag_is_offered_in_its_place(shell):
    for command, page in help_pages().items():
        assert {word.rstrip("=") for word in shell.offers(f"{command} --")} == set(page.flags)
        if page.subcommands:
            assert shell.offers(f"{command} ") == set(page.subcommands)


def test_fixed_values_are_those_that_the_parser_accepts(shell):
    first_with = {}
    for command, page in help_pages().items():
        for flag, placeholder in page.flags.items():
            if placeholder not in FREE | PATHS and flag != "--model-name":
                expected = accepted_values(first_with.setdefault(flag, command), flag)
                assert shell.offers(f"{command} {flag} ") == expected, f"{command} {flag}"
    assert {"--weights", "--method", "--device", "--shuffle"} < set(first_with)
    assert shell.offers("floret completion ") == set(SHELLS)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("gen\t", ["generate"]),
        ("clu\tsta\tclu\t", ["cluster", "status", "cluster.json"]),
        ("cluster up --dry-run clu\t", ["cluster", "up", "--dry-run", "cluster.json"]),
        ("cluster up cluster.json --wa\t", ["cluster", "up", "cluster.json", "--watch"]),
        ("train --method de\t", ["train", "--method", "deep-prompt"]),
        ("train --method=de\t", ["train", "--method=deep-prompt"]),
        ("train --method 'de\t", ["train", "--method", "deep-prompt"]),
        ("serve --blocks 0:15 tun\t", ["serve", "--blocks", "0:15", "tuned"]),
        ("serve --blocks=0:15 tun\t", ["serve", "--blocks=0:15", "tuned"]),
        ("serve --name cluster --weights b\t", ["serve", "--name", "cluster", "--weights", "bf16"]),
        ("serve --join a:1 --join b:2 tun\t", ["serve", "--join", "a:1", "--join", "b:2", "tuned"]),
        ("chat --system 'a b' tun\t", ["chat", "--system", "a b", "tuned"]),
        ("api gpt2 tun\t", ["api", "gpt2", "tuned"]),
        ("train --out tun\t", ["train", "--out", "tuned"]),
        ("train --out=tun\t", ["train", "--out=tuned"]),
        ("train --data tuni\t", ["train", "--data", "tuning.txt"]),
        ("train --data=tuni\t", ["train", "--data=tuning.txt"]),
        ("serve --adapters todo=tun\t", ["serve", "--adapters", "todo=tuned"]),
        ("serve --adapters=todo=my\t", ["serve", "--adapters=todo=my model"]),
        ("api --adapter todo=tun\t", ["api", "--adapter", "todo=tuned"]),
        ("api --adapter tun\t", ["api", "--adapter", "tuned"]),
        ("serve my\t", ["serve", "my model"]),
        ("serve my\\ m\t", ["serve", "my model"]),
        ("serve it\t", ["serve", "it's $(here)"]),
        ("train --data my\t\t", ["train", "--data", "my model/train data.jsonl"]),
        ("train --data 'my model/tr\t", ["train", "--data", "my model/train data.jsonl"]),
        ("tokenize gpt2 < tuni\t", ["tokenize", "gpt2"]),
    ],
)
def test_tab_completes(shell, keys, expected):
    assert completed(shell, keys) == expected


@pytest.mark.parametrize(
    "line",
    [
        "generate --prompt tun",
        "generate gpt2 tun",
        "serve --adapters tun",
        "serve tuni",
        "train --out tuni",
        "cluster down cluster.json tuni",
        "cluster status --swarm",
        "nonsense --he",
    ],
)
def test_tab_offers_nothing_that_does_not_belong(shell, line):
    assert completed(shell, f"{line}\t") == line.split()


def test_a_path_may_start_at_home(shell, folder):
    assert completed(shell, "agent --credentials ~/my\t")[-1] == str(folder / "my model")


@pytest.mark.parametrize("name", SHELLS)
def test_an_installed_script_works_from_the_first_tab(name, folder, tmp_path):
    shell = Shell(name, folder, tmp_path, installed=True)
    try:
        assert completed(shell, "gen\t") == ["generate"]
        assert completed(shell, "clu\tin\tmy\t") == ["cluster", "init", "my model"]
    finally:
        shell.close()


def test_the_bash_script_reads_no_unset_variable_and_leaves_none():
    script = script_for("bash")
    check = f"""set -eu; before=$(compgen -v); {script}
        COMP_LINE='floret serve --weights=i' COMP_POINT=24 COMP_CWORD=4
        COMP_WORDS=(floret serve --weights = i); _floret; echo "${{COMPREPLY[*]}}"
        compgen -v | grep -vxF "$before" | grep '^[a-z]'"""
    printed = subprocess.check_output(["bash", "-c", check], text=True)
    assert printed.splitlines() == ["int8 int4", "before"]


def test_printing_a_script_needs_no_network_and_leaves_no_file(tmp_path):
    command = ["unshare", "--map-root-user", "--net", FLORET, "completion", "zsh"]
    homes = dict.fromkeys(("HOME", "FLORET_HOME", "TMPDIR"), str(tmp_path))
    printed = subprocess.check_output(command, cwd=tmp_path, env=os.environ | homes, text=True)
    assert printed == script_for("zsh")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("words", "cause"), [([], "SHELL is required"), (["tcsh"], "not one of bash, zsh and fish")]
)
def test_a_shell_that_is_missing_or_unknown(words, cause):
    result = subprocess.run([FLORET, "completion", *words], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
