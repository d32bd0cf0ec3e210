"""Only the cluster's own operator commands an agent, and only its own agents are used."""

import contextlib
import ssl

from cluster_tools import Recorder, connect, expire, listeners_of, tls


def test_the_words_that_spawn_a_node_do_nothing_without_the_operators_certificate(cluster):
    (agent,) = cluster.start_agents(1)
    with Recorder(agent, cluster.credentials) as recorder:
        cluster.describe([recorder.address])
        cluster.run("up")
    cluster.describe()
    cluster.run("down")
    own_port = listeners_of(agent)
    other = cluster.init("other") / "operator"
    strangers = {
        "plain TCP": None,
        "no certificate": tls(ssl.PROTOCOL_TLS_CLIENT),
        "another CA's": tls(ssl.PROTOCOL_TLS_CLIENT, other),
        "an agent's": tls(ssl.PROTOCOL_TLS_CLIENT, cluster.credentials / "agent"),
    }
    expire(other, cluster.credentials)
    strangers["an expired one"] = tls(ssl.PROTOCOL_TLS_CLIENT, other)
    for name, context in strangers.items():
        heard = b""
        with contextlib.suppress(ssl.SSLError, ConnectionError), connect(agent, context) as line:
            line.sendall(recorder.said)
            while data := line.recv(4096):
                heard += data
        assert len(heard) <= (0 if context else 7), name  # A TLS alert has seven bytes.
        assert cluster.nodes() == [], name
    assert listeners_of(agent) == own_port

    with connect(agent, tls(ssl.PROTOCOL_TLS_CLIENT, cluster.credentials / "operator")) as line:
        line.sendall(recorder.said)
        cluster.await_node("the operator's node", lambda node: node["state"] == "ready")
    assert agent.running


def test_agents_that_cannot_be_used_are_named_and_the_rest_proceed(cluster, tiny):
    good, stopped, expired = cluster.start_agents(3)
    (foreign,) = cluster.start_agents(1, cluster.init("other"))
    stopped.stop()
    expired.stop()
    expire(expired.arguments["credentials"], cluster.credentials)
    expired = cluster.restart(expired)
    assert "expired on" in expired.log()
    node = cluster.swarm.start()
    causes = {
        stopped.address: "nothing listens there",
        expired.address: "its certificate has expired",
        foreign.address: "its certificate is from another CA",
        node.wait_ready().address: "does not speak an agent's TLS",
    }
    cluster.describe([*causes, good.address], models=[tiny])
    errors = cluster.run("up", expect=1).stderr.splitlines()
    status = cluster.status()
    for address, cause in causes.items():
        assert any(address in line and cause in line for line in errors)
        assert cause in status[address]["error"]
    assert status[good.address]["error"] is None
    assert cluster.swarm.coverage(**cluster.desk) == [1] * 4


def test_a_renewal_keeps_old_agents_and_the_swarm(cluster, tiny):
    cluster.start_agents(1)
    cluster.describe(models=[tiny])
    cluster.run("up")
    init = ["cluster", "init", cluster.credentials]
    assert cluster.swarm.run(*init).returncode == 2
    expire(cluster.credentials / "operator", cluster.credentials)
    assert "--renew" in cluster.run("up", expect=2).stderr
    assert cluster.swarm.run(*init, renew=True).returncode == 0
    cluster.start_agents(1)
    cluster.describe(models=[{"model": tiny, "replicas": 2}])
    cluster.run("up")
    assert cluster.swarm.coverage() == [2] * 4


def test_clients_that_are_refused_or_hang_up_end_no_other_connection(cluster):
    first, second = cluster.start_agents(2)
    cluster.describe()
    watcher = cluster.watch()
    cluster.status()
    with connect(first) as line, contextlib.suppress(ConnectionError):
        line.sendall(b"GET / HTTP/1.0\r\n\r\n")
        line.recv(4096)
    second.kill()
    watcher.wait_ready(2)  # By then it has asked the first one again.
    assert f"lost the agent at {second.address}" in watcher.log()
    assert f"lost the agent at {first.address}" not in watcher.log()
