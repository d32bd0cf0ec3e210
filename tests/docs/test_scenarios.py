from manual import example


def test_the_command(shell):
    (printed,) = shell.run(example("docs/scenarios.md", "scripts/swarm"))
    assert printed.splitlines()[-1].startswith("passed ")


def test_the_file(shell):
    (shell.folder / "scenario.json").write_text(example("docs/scenarios.md", '"steps"'))
    assert shell.type("scripts/swarm scenario.json").splitlines()[-1].startswith("passed ")


def test_the_same_parts_from_python(tmp_path, model, capsys):
    exec(example("docs/scenarios.md", "LocalSwarm"), {"folder": tmp_path, "model": model})
    assert capsys.readouterr().out == "1\n"
