"""scripts/swarm, run as its users run it."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest
from arithmetic import IS_EXACT
from local_swarm import ROOT, wait_for
from scenario_file import ScenarioError, load_scenario

EXAMPLES = sorted((ROOT / "examples").glob("*.json"))
# The system's Python, which has none of the tests' packages.
SWARM = ["/usr/bin/python3", ROOT / "scripts/swarm"]
START = {"start": "a", "flags": {"blocks": "0:4"}}
ASK = {"generate": "first", "flags": {"prompt_ids": [5, 6], "max_new_tokens": 4}}


def play(*arguments, wrapper=()):
    command = [*wrapper, *SWARM, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=600, check=False)


@pytest.fixture
def write(tmp_path, tiny):
    """Writes a scenario whose model is a folder beside it."""
    (tmp_path / "model").symlink_to(tiny)

    def write(*steps, encoding="utf-8", **top):
        text = json.dumps({"version": 1, "model": "model", "steps": steps} | top, indent=1)
        (tmp_path / "scenario.json").write_text(text, encoding=encoding, newline="\r\n")
        return tmp_path / "scenario.json"

    return write


def as_promised(example, folder):
    """A recovery is exact only if the nodes are."""
    copy = folder / example.name
    copy.write_text(
        example.read_text().replace('"exact": true', f'"exact": {json.dumps(IS_EXACT)}')
    )
    return copy


def descendants(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [each for child in children for each in [child, *descendants(child)]]


def is_alive(pid):
    try:
        return "zombie" not in Path(f"/proc/{pid}/status").read_text()
    except OSError:
        return False


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda file: file.stem)
def test_the_examples_pass(example, deep, tmp_path):
    result = play(as_promised(example, tmp_path), "--model", deep, "--logs", tmp_path / "logs")
    assert result.returncode == 0, result.stdout + result.stderr
    assert "loading blocks" in (tmp_path / "logs" / "front.log").read_text()


@pytest.mark.long
@pytest.mark.real_model
def test_the_examples_pass_on_their_own_model(tmp_path):
    # The first downloads the blocks that the hosts of a later one, which are offline, will need.
    for example in EXAMPLES:
        result = play(as_promised(example, tmp_path), "--logs", tmp_path / example.stem)
        assert result.returncode == 0, result.stdout + result.stderr


def test_an_ordinary_user_gets_partitions_and_delay(write, tmp_path):
    ordinary = ["unshare", "--map-user=1000", "--map-group=1000"]
    cut = {"partition": [["a"], ["client"]]}
    file = write(START, {"delay": "a", "ms": 5}, cut, {"heal": True}, ASK)
    result = play(file, "--logs", tmp_path / "logs", wrapper=ordinary)
    assert result.returncode == 0, result.stderr


def test_without_namespaces_it_says_what_it_needs(write, tmp_path):
    # A user with no mapping may make no namespace.
    result = play(
        write(START, {"heal": True}), "--logs", tmp_path / "logs", wrapper=["unshare", "-U"]
    )
    assert result.returncode == 1
    assert "run as root, or allow user namespaces" in result.stderr


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ([{"expect": "first", "recoveries": 1}], "step 3 (expect first): 'recoveries' is 0, not 1"),
        ([{"expect": "first", "fails_with": "no"}], "step 3 (expect first): it did not fail"),
        (
            [
                {"generate": "second", "flags": {"prompt_ids": [5, 7]}, "wait": False},
                {"expect": "second", "same_as": "first"},
            ],
            "step 4 (expect second): token 1 is",
        ),
    ],
)
def test_an_unmet_expectation_fails_the_run(write, tmp_path, steps, cause):
    result = play(write(START, ASK, *steps), "--logs", tmp_path / "logs")
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_the_rig(write, tmp_path, ending):
    file = write(START, {"delay": "a", "ms": 1}, {"freeze": "a"}, {"expect": "a", "log": "never"})
    command = [*SWARM, file, "--logs", tmp_path / "logs"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as rig:
        assert "ok 3 freeze a\n" in rig.stdout
        started = descendants(rig.pid)
        rig.send_signal(ending)
    assert rig.returncode == (-ending if ending == signal.SIGKILL else 128 + ending)
    assert len(started) >= 5
    wait_for("its processes to end", lambda: not any(map(is_alive, started)), 20)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_is_read(write, encoding):
    result = play(write(START, ASK, encoding=encoding), "--check")
    assert result.returncode == 0, result.stderr
    assert "2 generate first" in result.stdout


TYPED = """// Two nodes, "à deux".
{"version": 1, "model": "org/name", /* any,
  ] */ "about": "# No comment, // nor this,]",
 "steps": [
   {"start": "a", "flags": {"name": "é // ,}",
                            "threads": "2",},},  # The first.
   {"delay": "a",
    "ms": 5},
 ],
}
"""


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (('"ms": 5', '"ms": "5"'), "line 8: step 2: 'ms' must be a whole number"),
        (('"threads"', '"treads"'), "line 6: step 1: unknown serve flag 'treads'"),
        (('"delay": "a"', '"delay": "b"'), "line 7: step 2: unknown host 'b'"),
        (('"ms": 5', '"delay": "a"'), "line 8: the key 'delay' stands twice"),
        (('"ms": 5', "'ms': 5"), "line 8 column 5"),
    ],
)
def test_a_typed_file_is_read_and_its_mistakes_have_their_lines(tmp_path, mistake, cause):
    file = tmp_path / "mon scénario.json"
    file.write_text(TYPED, encoding="utf-16", newline="\r\n")
    known_flags = {"serve": ["name", "threads"]}
    start, delay = load_scenario(file, known_flags).steps
    assert start.details == {"flags": {"name": "é // ,}", "threads": "2"}}
    assert delay.details == {"ms": 5}

    file.write_text(TYPED.replace(*mistake), encoding="utf-16", newline="\r\n")
    with pytest.raises(ScenarioError, match=cause):
        load_scenario(file, known_flags)


@pytest.mark.parametrize(
    ("steps", "top", "cause"),
    [
        ([START], {"version": 2}, "'version' is 2, and this release reads 1"),
        ([START], {"modle": "x"}, "unknown key 'modle'; did you mean 'model'?"),
        ([START], {"model": "./absent"}, "the model is neither a Hugging Face id nor a folder"),
        ([START], {"serve": {"thread": 1}}, "unknown serve flag 'thread'; did you mean 'threads'?"),
        ([START, {"kil": "a"}], {}, "step 2: unknown action 'kil'; did you mean 'kill'?"),
        ([START, {"kill": "b"}], {}, "step 2: unknown node 'b'; known here: a"),
        ([START, {"thaw": "a"}], {}, "step 2: cannot thaw 'a', which is running"),
        ([START, START], {}, "step 2: the name 'a' is taken"),
        ([START, ASK, {"resume": "first"}], {}, "step 3: the answer 'first' is not paused"),
        (
            [START, ASK, {"expect": "first", "exact": 1}],
            {},
            "step 3: 'exact' must be true or false",
        ),
        ([START, {"partition": [["a"], ["a"]]}], {}, "step 2: 'a' is named twice"),
    ],
)
def test_a_faulty_file_is_refused_before_anything_starts(write, tmp_path, steps, top, cause):
    file = write(*steps, **top)
    result = play(file, "--logs", tmp_path / "logs")
    assert result.returncode == 2
    assert re.match(rf"error: {re.escape(str(file))}: line \d+: {re.escape(cause)}", result.stderr)
    assert not (tmp_path / "logs").exists()
