"""Every name that a release offered to programs is still there."""

import inspect
import json
import os
import re
import shutil
import sys
import urllib.error
import urllib.request
from pathlib import Path

from cluster_tools import Cluster
from golden_files import RELEASES, THIS_RELEASE, golden
from help_pages import help_pages
from local_swarm import PATIENCE, ROOT, wait_for

sys.path.insert(0, str(Path(os.environ["FLORET_BUILD"], "python")))
import floret

MODEL = golden("0.1.0/model")
ROUTES = [
    "GET /",
    "GET /health",
    "GET /v1/models",
    "GET /v1/models/model",
    "POST /v1/chat/completions",
    "POST /v1/completions",
]


def assert_kept(kind, today):
    lines = "".join(f"{name}\n" for name in sorted(set(today)))
    golden(f"{THIS_RELEASE}/names/{kind}.txt", lambda file: file.write_text(lines))
    for release in RELEASES:
        recorded = set(golden(f"{release}/names/{kind}.txt").read_text().splitlines())
        assert recorded
        assert recorded - set(lines.splitlines()) == set(), f"{release} had them"


def test_commands_and_flags():
    pages = help_pages()
    flags = [
        f"{command} {flag}{' VALUE' if value else ''}"
        for command, page in pages.items()
        for flag, value in page.flags.items()
    ]
    assert_kept("commands", [*pages, *flags])


def test_environment_variables():
    files = (
        file for part in ("runtime", "kernels", "apps") for file in (ROOT / part).rglob("*.cpp")
    )
    readers = [text for file in files if "base/environment.hpp" in (text := file.read_text())]
    assert_kept("environment", re.findall(r'"((?!LC_)[A-Z]+_[A-Z_]+)"', "".join(readers)))


def test_the_public_cpp_names_are_in_this_releases_program():
    """Building the tests compiles each release's."""
    program = golden(f"{THIS_RELEASE}/names/library.cpp").read_text()
    listed = (ROOT / "docs/library.md").read_text().partition("## What is public")[2]
    names = re.findall(r"`(\w+)`", listed)
    assert names
    assert set(names) - set(re.findall(r"\w+", program)) == set()


def fields_of(path, value):
    """Each path with its type. A list's items share one path."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from fields_of(f"{path}.{key}", item)
    elif isinstance(value, list):
        yield f"{path} list"
        for item in value:
            yield from fields_of(f"{path}[]", item)
    else:
        kinds = {str: "string", int: "integer", float: "number", bool: "boolean"}
        yield f"{path} {kinds.get(type(value), 'null')}"


def test_the_fields_of_json_output(swarm):
    cluster = Cluster(swarm)
    (agent,) = cluster.start_agents(1)
    cluster.describe(
        node={"metrics": "127.0.0.1:0"},
        models=[{"model": MODEL}],
        experts=[{"expert_pattern": "ffn.[0:1]", "hidden_dim": 4}],
    )
    results = {"cluster up": cluster.run("up", dry_run=True, json=True)}
    entrance = re.search(r"^ready (\S+)", cluster.run("up").stdout, re.M)[1]
    results["cluster status"] = cluster.run("status", json=True)

    member = {"join": entrance, "swarm_key": cluster.credentials / "operator/swarm.key"}
    wait_for("a model, an expert and its node", lambda: all(swarm.status(**member).values()))
    results["status"] = swarm.run("status", json=True, **member)
    (swarm.folder / "text").write_text("abc def")
    for command, flags in {
        "generate": {"prompt": "abc", "max_new_tokens": 2, "ignore_eos": True},
        "perplexity": {"text": swarm.folder / "text"},
        "bench": {"prompt_tokens": 2, "new_tokens": 2, "rounds": 1},
        "verify": {},
    }.items():
        results[command] = swarm.run(command, MODEL, json=True, threads=1, **member, **flags)
    assert {f"floret {command}" for command in results} == {
        command for command, page in help_pages().items() if "--json" in page.flags
    }
    results["tokenize"] = swarm.run("tokenize", MODEL, stdin="abc", join=None)
    agent.kill()
    results["cluster status, away"] = cluster.run("status", json=True)

    fields = []
    for command, result in results.items():
        assert result.returncode == 0, result.stderr
        for line in result.stdout.splitlines():
            fields += fields_of(f"{command}: ", json.loads(line))
    assert_kept("json", fields)


def test_exit_statuses(swarm):
    peer = swarm.start().wait_ready()
    (swarm.folder / "bad.json").write_text("{")
    (swarm.folder / "other.key").write_text("the words of another swarm's key\n")
    results = {
        "success": swarm.run("status"),
        "help": swarm.run("--help", join=None),
        "an unknown flag": swarm.run("status", nothing=True),
        "a wrong value": swarm.run("generate", MODEL, prompt="a", top_p=2),
        "a wrong config": swarm.run("serve", config=swarm.folder / "bad.json"),
        "a missing file": swarm.run("perplexity", MODEL, text=swarm.folder / "nothing"),
        "a wrong swarm key": swarm.run("status", swarm_key=swarm.folder / "other.key", timeout=0.2),
        "blocks that nobody serves": swarm.run("generate", MODEL, prompt="a", timeout=0.2),
    }
    statuses = {case: result.returncode for case, result in results.items()}
    statuses["a node after SIGTERM"] = peer.stop()
    assert_kept("exit-statuses", [f"{status} {case}" for case, status in statuses.items()])


def arguments_of(name, function):
    """A call may name an argument, give it by its place, or leave it out."""
    yield name
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if each.name in ("self", "cls"):
            continue
        yield f"{name} {each.replace(annotation=each.empty, default=each.empty)}"
        if each.kind == each.POSITIONAL_OR_KEYWORD:
            yield f"{name} {each.name} at {place}"
        if each.default is not each.empty:
            yield f"{name} {each.name} is optional"


def members_of(name, thing):
    if not inspect.isclass(thing):
        yield from arguments_of(name, thing)
        return
    yield name
    for base in thing.__mro__:
        if not base.__module__.startswith("floret"):
            continue
        for member in vars(base):
            if member.startswith("_") and member not in ("__init__", "__getitem__", "__enter__"):
                continue
            value = getattr(thing, member)
            if inspect.isfunction(value) or inspect.ismethod(value):
                yield from arguments_of(f"{name}.{member}", value)
            else:
                yield f"{name}.{member}"


def test_python_names_and_arguments():
    assert floret.__version__ == THIS_RELEASE
    assert_kept(
        "python",
        [line for name in floret.__all__ for line in members_of(name, getattr(floret, name))],
    )


def test_what_an_operator_asks_of_an_agent():
    source = {
        name: (ROOT / "actors" / name).read_text()
        for name in ["catalogue.hpp", "remote_agent.cpp", "tls_config.hpp"]
    }
    atoms = dict(
        re.findall(r'CAF_ADD_ATOM\(floret, floret::msg, (\w+), "(\w+)"', source["catalogue.hpp"])
    )
    calls = [atoms[name] for name in re.findall(r"msg::(\w+)_v", source["remote_agent.cpp"])]
    assert_kept("agent", calls + re.findall(r'node_actor_type = "(.+)"', source["tls_config.hpp"]))


def fetch(address, route, **parameters):
    method, path = route.split()
    body = json.dumps(parameters).encode() if method == "POST" else None
    request = urllib.request.Request(
        f"http://{address}{path}", body, {"Content-Type": "application/json"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def fields_of_the_api(api):
    """The requests have the documented parameters too, since an unknown one is refused."""
    sampling = {
        "temperature": 1,
        "top_p": 1,
        "top_k": 5,
        "seed": 1,
        "n": 1,
        "logit_bias": {"3": 50},
    }
    penalties = {"presence_penalty": 0.1, "frequency_penalty": 0.1}
    shared = {"model": "model", "stop": ["h"], "ignore_eos": True, **sampling, **penalties}
    stream = {"stream": True, "stream_options": {"include_usage": True}}
    text = {**shared, "prompt": "abc", "max_tokens": 2, "logprobs": 0}
    chat = {
        **shared,
        "messages": [{"role": "user", "content": "abc"}],
        "max_completion_tokens": 2,
        "logprobs": True,
        "top_logprobs": 1,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    for name, route, parameters in [
        ("health", "GET /health", {}),
        ("models", "GET /v1/models", {}),
        ("completion", "POST /v1/completions", text),
        ("completion stream", "POST /v1/completions", text | stream),
        ("chat", "POST /v1/chat/completions", chat),
        ("chat stream", "POST /v1/chat/completions", chat | stream),
        ("error", "POST /v1/completions", text | {"top_p": 2}),
    ]:
        status, body = fetch(api, route, **parameters)
        assert status == (400 if name == "error" else 200), body
        for event in re.findall(r"^(?:data: )?({.*)", body, re.M):
            yield from fields_of(f"{name}: ", json.loads(event))


def test_routes_and_metrics(swarm):
    model = shutil.copytree(MODEL, swarm.folder / "model")
    (model / "chat_template.jinja").write_text("{{ messages[0].content }}")
    (node,) = swarm.serve(model, ["0:1"], threads=1, metrics="127.0.0.1:0")
    api = swarm.start_api(model, model_name="model", threads=1).wait_ready().address
    assert fetch(api, "POST /v1/nothing")[0] == fetch(api, "GET /v1/nothing")[0] == 404
    # An empty request is a bad one, where there is a route.
    assert [route for route in ROUTES if fetch(api, route)[0] not in (200, 400)] == []
    assert_kept("routes", ROUTES)
    assert_kept("api", fields_of_the_api(api))

    address = wait_for("the address", lambda: re.search(r"http://(\S+)/metrics", node.log()))[1]
    assert fetch(address, "GET /health")[0] == 200
    metrics = fetch(address, "GET /metrics")[1]
    assert_kept("metrics", re.findall(r"^# TYPE (floret_.+)", metrics, re.M))
    assert_kept(
        "metric-labels",
        [
            f"{name} {label}={value}" if label in ("pool", "fault") else f"{name} {label}"
            for name, labels in re.findall(r"^(floret_\w+){(.+)}", metrics, re.M)
            for label, value in re.findall(r'(\w+)="(.*?)"', labels)
        ],
    )
