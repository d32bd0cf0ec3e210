"""Every name that a release offered to programs is still there."""

import inspect
import os
import re
import sys
import urllib.error
import urllib.request
from pathlib import Path

from golden_files import RELEASES, THIS_RELEASE, golden
from help_pages import help_pages
from local_swarm import PATIENCE, ROOT, wait_for

sys.path.insert(0, str(Path(os.environ["FLORET_BUILD"], "python")))
import floret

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


def fetch(address, route):
    method, path = route.split()
    body = b"{}" if method == "POST" else None
    request = urllib.request.Request(
        f"http://{address}{path}", body, {"Content-Type": "application/json"}
    )
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(request, timeout=PATIENCE) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, ""


def test_routes_and_metrics(swarm):
    model = golden("0.1.0/model")
    (node,) = swarm.serve(model, ["0:1"], threads=1, metrics="127.0.0.1:0")
    api = swarm.start_api(model, model_name="model", threads=1).wait_ready().address
    assert fetch(api, "POST /v1/nothing")[0] == fetch(api, "GET /v1/nothing")[0] == 404
    # An empty request is a bad one, where there is a route.
    assert [route for route in ROUTES if fetch(api, route)[0] not in (200, 400)] == []
    assert_kept("routes", ROUTES)

    address = wait_for("the address", lambda: re.search(r"http://(\S+)/metrics", node.log()))[1]
    assert fetch(address, "GET /health")[0] == 200
    assert_kept(
        "metrics", re.findall(r"^# TYPE (floret_.+)", fetch(address, "GET /metrics")[1], re.M)
    )
