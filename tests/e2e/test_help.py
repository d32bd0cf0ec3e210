"""Every command's help ends with examples, and each of them gets past the checks of its flags."""

import os
import re
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from help_pages import help_pages
from local_swarm import FLORET, PATIENCE, ROOT

# A command checks its flags before it looks for any of these, which the sandbox lacks.
LACKING = (
    "cannot join the swarm",
    "HF_HUB_OFFLINE is set",
    "cannot read cluster.json",
    "cannot read the credentials in",
    "ca.key is missing",
)


def hurried(line):
    """The same, but on no default port, and without the wait for a swarm."""
    command = re.search(r"floret \w+", line)[0]
    flags = help_pages()[command].flags
    added = {"--timeout": "1ms", "--listen": "127.0.0.1:0"}
    words = [f"{flag} {value}" for flag, value in added.items() if flag in flags]
    return re.sub(r"(--listen \S+):\d+", r"\1:0", line).replace(
        command, " ".join([command, *words])
    )


def objection_to(line, folder):
    """Runs it with no network, not even loopback, and no model. None, if only that stopped it."""
    folder.mkdir(exist_ok=True)
    shutil.copy(ROOT / "config.json", folder)
    shutil.copy(ROOT / "examples/finetune/train.json", folder)
    (folder / "examples.jsonl").write_text('{"text": "One."}\n{"text": "Two."}\n')
    (folder / "article.txt").write_text("Some words.")
    (folder / "api.key").write_text("a" * 48)
    (folder / "swarm.key").write_text("b" * 64)
    (folder / "invitation.txt").write_text(f"floret1://127.0.0.1:1/{'c' * 64}\n")
    environment = os.environ | {
        "PATH": f"{FLORET.parent}:{os.environ['PATH']}",
        "HF_HUB_OFFLINE": "1",
        "FLORET_JOIN": "127.0.0.1:1",
        **dict.fromkeys(("HOME", "FLORET_HOME", "HF_HOME", "XDG_CACHE_HOME"), str(folder)),
    }
    shell = re.search(r"completion (\w+)|$", line)[1] or "bash"
    # zsh looks itself up in /proc, to know whose functions it may trust.
    sandbox = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    with (folder / "invitation.txt").open() as pasted:
        result = subprocess.run(
            [*sandbox, shell, "-c", hurried(line)],
            stdin=pasted,
            capture_output=True,
            text=True,
            cwd=folder,
            env=environment,
            timeout=PATIENCE,
        )
    # `source` hides the status of what it reads.
    succeeded = result.returncode == 0 and "floret: " not in result.stderr
    return None if succeeded or any(words in result.stderr for words in LACKING) else result.stderr


def test_every_command_ends_its_help_with_examples_of_itself():
    assert {"floret", "floret serve", "floret cluster up"} < set(help_pages())
    for command, page in help_pages().items():
        assert 1 <= len(page.examples) <= 3, command
        assert page.text.endswith(page.examples[-1] + "\n")
        assert all(command in example for example in page.examples), command


def test_every_example_is_accepted(tmp_path):
    lines = list({line for page in help_pages().values() for line in page.examples})
    folders = [tmp_path / str(number) for number in range(len(lines))]
    with ThreadPoolExecutor(2) as pool:
        objections = dict(zip(lines, pool.map(objection_to, lines, folders), strict=True))
    assert objections == dict.fromkeys(lines)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("floret cluster up cluster.json --json", "--dry-run"),
        ("floret serve gpt2 --blocks 0:4 --num-blocks 2", "not both"),
        ("floret generate gpt2 --prompt Hi --top-p 2", "top-p"),
        ("floret train gpt2 --data examples.jsonl --out tuned", "--method"),
        ("floret api gpt2 --listen 0.0.0.0:7471", "--api-key-file"),
        ("source <(floret completion bash --all)", "--all"),
    ],
)
def test_a_wrong_example_would_be_caught(line, cause, tmp_path):
    assert cause in objection_to(line, tmp_path)
