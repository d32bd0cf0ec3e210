"""The plan's memory, against what the kernel says of the agent's process."""

import random

import pytest
from local_swarm import peak_resident_bytes

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.real_model
@pytest.mark.parametrize("weights", ["native", "int8"])
def test_the_plan_predicts_memory_within_15_percent(cluster, weights):
    (agent,) = cluster.start_agents(1)
    # 23 KB a token, so two of these prompts fill it.
    settings = {"kv_cache_size": "48MiB", "max_batch_size": 2048, "weights": weights, "threads": 2}
    cluster.describe(models=[{"model": MODEL, **settings}])
    (predicted,) = cluster.plan()["agents"]
    cluster.run("up")
    at_rest = agent.resident_bytes()

    for seed in range(2):
        ids = ",".join(map(str, random.Random(seed).choices(range(1000), k=1100)))
        cluster.swarm.generate(MODEL, prompt_ids=ids, max_new_tokens=2)
    (node,) = cluster.swarm.status()["models"][0]["nodes"]
    assert node["cache_used"] > 0.9 * node["cache_size"]
    full = peak_resident_bytes(agent.process)

    print(f"predicted {predicted}; measured {at_rest} at rest and {full} at the peak")
    assert predicted["memory_at_rest"] == pytest.approx(at_rest, rel=0.15)
    assert predicted["memory_full"] == pytest.approx(full, rel=0.15)
