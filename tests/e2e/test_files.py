"""Files as people save and name them, and their limits, through the real commands."""

import json
import os
import subprocess

import pytest
from arithmetic import same_as
from fake_hub import FakeHub
from local_swarm import FLORET, PATIENCE
from swarm_tools import BRISK, ColdSwarm, question
from tokenizers import Tokenizer
from training_tools import with_tokenizer

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
TEXT = "the first line\n\nand another, here\n"
ROWS = "".join(json.dumps({"text": f"there are {i} of them"}) + "\n" for i in range(4))
TRAINING = {"method": "lora", "steps": 2, "lr": 0.05, "threads": 1}


def save_on_windows(file, text):
    file.write_text(text, encoding="utf-16", newline="\r\n")
    return file


def output_of(swarm, *words, **options):
    result = swarm.run(*words, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def use(swarm, model, text, adapter, *words, **training):
    """What the commands that read a user's files make of them."""
    output_of(swarm, "train", *words, **training)
    answer = swarm.generate(model, adapter=adapter, **question(new_tokens=4))
    score = json.loads(output_of(swarm, "perplexity", model, text=text, json=True, threads=1))
    return answer.tokens, score


def test_files_from_windows_in_odd_folders_give_what_plain_ones_do(swarm, tiny, tmp_path):
    model = with_tokenizer(tiny, tmp_path / "model")
    text, data, out = tmp_path / "text", tmp_path / "data", tmp_path / "out"
    text.write_text(TEXT)
    data.write_text(ROWS)
    swarm.serve(model, ["0:4"], **BRISK)
    tokens, score = use(swarm, model, text, out, model, data=data, out=out, **TRAINING)
    assert tokens != swarm.generate(model, **question(new_tokens=4)).tokens
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    assert score["tokens"] == len(tokenizer.encode(TEXT).ids) - 1

    odd = tmp_path / "Zoë's files, 100% [privés]"
    model = with_tokenizer(tiny, odd / "mon modèle")
    for file in (model / "config.json", model / "tokenizer.json"):
        save_on_windows(file, file.read_text())
    save_on_windows(odd / "les données.jsonl", "# Exemples.\n" + ROWS.replace("}", ",},"))
    training = """{"model": "mon modèle", "data": "les données.jsonl", "out": "réglé à fond",
        "method": "lora", "steps": "2", "lr": "0.05", "threads": 1,  // Assez.
    }"""
    node = """{"model": "mon modèle", "state_dir": "état du nœud", /* Tous. */ "blocks": "0:4",}"""
    with ColdSwarm(odd) as there:
        there.start(config=save_on_windows(odd / "nœud 1.json", node), **BRISK).wait_ready()
        text, config = save_on_windows(odd / "à lire", TEXT), save_on_windows(odd / "é", training)
        results = use(there, model, text, odd / "réglé à fond", config=config)
    assert results == ([same_as(token) for token in tokens], same_as(score))
    assert (odd / "état du nœud" / "identity.key").exists()


def test_the_cache_may_be_in_an_odd_folder(swarm, tiny, tmp_path):
    with FakeHub() as hub:
        hub.add("org/model", tiny)
        swarm.environment |= hub.environment(tmp_path / "mémoire cache")
        output_of(swarm, "fetch", "org/model", weights="int8", max_disk="1GiB")
    swarm.environment["HF_HUB_OFFLINE"] = "1"
    swarm.serve("org/model", ["0:4"], weights="int8", **BRISK)
    answers = [swarm.generate(model, **question(new_tokens=4)) for model in ("org/model", tiny)]
    assert answers[0].tokens == answers[1].tokens
    assert list(tmp_path.glob("mémoire cache/floret/cache/packed-*/*"))


NO_SWARM = "--join 127.0.0.1:1 --timeout 100ms"


@pytest.mark.parametrize(
    ("file", "limit", "command"),
    [
        ("model/tokenizer.json", 256 * MIB, "tokenize model"),
        ("input", 256 * MIB, "tokenize model"),
        ("text", 256 * MIB, f"perplexity model --text text {NO_SWARM}"),
        ("data", GIB, f"train model --data data --method lora --out out {NO_SWARM}"),
        ("node.json", MIB, "serve --config node.json"),
        ("train.json", MIB, "train --config train.json"),
        ("cluster.json", MIB, "cluster up cluster.json --dry-run"),
        ("agent/cert.pem", MIB, "agent --credentials agent --listen 127.0.0.1:0"),
        ("keys", MIB, f"api model --api-key-file keys --listen 127.0.0.1:0 {NO_SWARM}"),
        ("swarm.key", 64 * KIB, f"status --swarm-key swarm.key {NO_SWARM}"),
        ("state/identity.key", 64 * KIB, "serve --state-dir state --listen 127.0.0.1:0"),
        ("huggingface/token", 4 * KIB, "fetch org/model"),
    ],
)
def test_a_file_beyond_its_limit_is_refused_by_name(tiny, tmp_path, file, limit, command):
    with_tokenizer(tiny, tmp_path / "model")
    (tmp_path / file).parent.mkdir(exist_ok=True)
    for name in (file, "input"):
        (tmp_path / name).touch()
    os.truncate(tmp_path / file, limit + 1)
    with FakeHub() as hub, (tmp_path / "input").open() as stdin:
        result = subprocess.run(
            [FLORET, *command.split()],
            cwd=tmp_path,
            env=os.environ | hub.environment(tmp_path),
            stdin=stdin,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
    assert result.returncode == 2, result.stderr
    assert f"{file} is larger than {limit} bytes" in result.stderr
