import json
import re
import sys
from itertools import pairwise

from manual import example
from stand_in_model import SMOLLM


def test_the_openai_package_gets_an_answer(served):
    command = example("docs/api.md", "--model-name")
    assert served.run(command, stays=True) == [command.partition("# prints: ")[2]]
    # With no seed an answer may be empty, so the chunks are what is checked.
    program = example("docs/api.md", "import OpenAI") + "print('\\n' + chunk.model_dump_json())"
    last = json.loads(served.type(f"'{sys.executable}' -", stdin=program).split("\n")[-2])
    assert last["model"] == "smol"
    assert last["choices"][0]["finish_reason"] in ("stop", "length")


def test_a_container_reaches_the_api_with_what_it_is_given(machines):
    host, container = machines.add("host.docker.internal", MODEL=SMOLLM), machines.add("container")
    host.type("floret serve $MODEL &")
    # Neither Docker nor Open WebUI runs: another machine asks as Open WebUI would.
    host.type("docker() { printf '%s\\n' \"$@\"; }")
    words = host.run(example("docs/api.md", "docker run"))[-1].splitlines()
    for flag, variable in pairwise(words):
        if flag == "-e":
            container.type(f"export {variable}")

    ask = "curl --silent $OPENAI_API_BASE_URL/models"
    models = json.loads(container.type(ask + ' --header "Authorization: Bearer $OPENAI_API_KEY"'))
    assert [model["id"] for model in models["data"]] == [SMOLLM]
    assert re.match(r"HTTP/1.1 401 ", container.type(ask + " --include"))
    assert (host.folder / "api.key").stat().st_mode & 0o777 == 0o600
