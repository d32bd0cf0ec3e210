import json
import re

from manual import example, json_values, shape
from typed_shell import DEPS

PROMTOOL = DEPS / "promtool/promtool"


def samples_of(metrics):
    return dict(re.findall(r"^(floret_.*) (\S+)$", metrics, re.M))


def test_prometheus_answers_the_queries_from_a_nodes_metrics(shell):
    _, metrics, health = shell.run(example("docs/monitoring.md", "--metrics"))
    assert json.loads(health) == {"state": "online"}

    shell.type("floret generate MODEL --prompt Hello")
    before, after = samples_of(metrics), samples_of(shell.type("curl 127.0.0.1:9470/metrics"))
    series = [{"series": name, "values": f"{before[name]} {after[name]}"} for name in before]
    one_result = {"eval_time": "15s", "exp_samples": [{"labels": "{}", "value": 1}]}
    queries = example("docs/monitoring.md", "histogram_quantile").splitlines()
    checks = [{"expr": f"count({query} > 0)", **one_result} for query in queries]
    test = {"interval": "15s", "input_series": series, "promql_expr_test": checks}
    (shell.folder / "queries.json").write_text(
        json.dumps({"evaluation_interval": "15s", "tests": [test]})
    )
    assert "SUCCESS" in shell.type(f"'{PROMTOOL}' test rules queries.json")


def test_a_line_of_the_json_log(shell):
    sample = json.loads(example("docs/monitoring.md", '"level"'))
    shell.type("FLORET_LOG_FORMAT=json floret serve MODEL 2>node.log &")
    shell.kill_jobs("TERM")
    log = json_values((shell.folder / "node.log").read_text())
    (line,) = (line for line in log if line["message"] == sample["message"])
    assert shape(line) == shape(sample)
    assert line["level"] == sample["level"]
    assert re.sub(r"\d", "0", line["time"]) == re.sub(r"\d", "0", sample["time"])
