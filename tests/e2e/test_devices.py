"""A node with several devices answers as one with a single device does, bit for bit.

The CPU, named more than once, stands in for GPUs.
"""

from arithmetic import FLAGS, IS_EXACT, NODES, same_as
from local_swarm import wait_for
from swarm_tools import BRISK, assert_recovered, question, route_of


def devices(count):
    return {"device": ",".join([FLAGS[NODES]["device"]] * count)}


def reference_for(swarm, model, blocks, *questions):
    """The answers of a node with one device, which then stops."""
    (node,) = swarm.serve(model, [blocks], threads=1)
    answers = [swarm.generate(model, no_speculation=True, **asked) for asked in questions]
    node.stop()
    return answers


def test_clients_that_overlap_on_the_devices_get_what_each_gets_alone(swarm, deep):
    questions = [question(length, 20) for length in (1, 9, 40, 300)]
    alone = reference_for(swarm, deep, "0:30", *questions)
    (node,) = swarm.serve(deep, ["0:30"], max_batch_size=64, **devices(3))
    for blocks in ("0:10", "10:20", "20:30"):
        assert f"blocks {blocks} go on " in node.log()
    together = [swarm.stream(deep, **asked) for asked in questions]
    assert [each.finish().tokens for each in together] == [same_as(a.tokens) for a in alone]


def test_one_device_and_several_take_over_from_each_other(swarm, tiny):
    asked = question(prompt_tokens=100)
    swarm.start().wait_ready()
    (first,) = swarm.serve(tiny, ["0:4"])
    reference = swarm.generate(tiny, **asked)
    answer = swarm.stream(tiny, lockstep=True, **asked).pause_after(10)
    (second,) = swarm.serve(tiny, ["0:4"], **devices(2))
    first.kill()
    answer.pause_after(20)
    spares = [*swarm.serve(tiny, ["0:1"]), *swarm.serve(tiny, ["1:4"], **devices(2))]
    second.kill()
    assert_recovered(answer, reference, recoveries=2)
    assert route_of(answer) == [node.address for node in spares]


def test_drafts_and_a_kill_under_them_change_nothing(swarm, tiny):
    asked = question(new_tokens=200) | {"temperature": 0}
    near, far = (swarm.network.add_host(name) for name in ("near", "far"))
    swarm.network.delay(far, 0.005)
    swarm.start(host=near).wait_ready()
    (single,) = swarm.serve(tiny, ["0:4"], host=near, threads=1)
    reference = swarm.generate(tiny, host=near, no_speculation=True, **asked)
    (victim,) = swarm.serve(tiny, ["0:4"], host=near, **devices(2))
    single.stop()
    answer = swarm.stream(tiny, lockstep=True, no_speculation=False, host=far, **asked)
    answer.pause_after(60)
    swarm.serve(tiny, ["0:4"], host=near, **devices(2))
    victim.kill()
    assert_recovered(answer, reference)
    counts = answer.summary["speculation"]
    assert (counts["accepted"] > 10 and counts["rejected"] > 0) == IS_EXACT, counts


def test_a_prefix_is_reused_on_every_device_and_counted_once(swarm, tiny):
    asked = question(prompt_tokens=300, new_tokens=5)
    (reference,) = reference_for(swarm, tiny, "0:4", asked)
    swarm.serve(tiny, ["0:4"], prefix_cache="on", **devices(2))
    for reused in (0, 288):
        assert swarm.generate(tiny, **asked).tokens == same_as(reference.tokens)
        (node,) = swarm.status()["models"][0]["nodes"]
        assert node["reused_tokens"] == reused
    wait_for("every device's cache to be free", lambda: not swarm.busy_nodes())


def test_blocks_that_stay_in_a_move_keep_their_device(swarm, deep):
    _, doomed = swarm.serve(deep, ["0:12", "24:30"], **BRISK)
    mover = swarm.start(deep, num_blocks=18, **devices(2), **BRISK).wait_ready()
    assert mover.blocks == "6:24"
    reference = swarm.generate(deep, **question())
    answer = swarm.stream(deep, lockstep=True, **question()).pause_after(10)
    doomed.kill()
    assert mover.wait_ready(2).blocks == "12:30"
    for blocks in ("12:15", "15:24", "24:30"):
        assert f"blocks {blocks} go on " in mover.log().partition("moving from")[2]
    assert answer.finish().tokens == same_as(reference.tokens)
    assert answer.summary["exact"] == IS_EXACT
    # This one passes through the first device twice.
    assert swarm.generate(deep, **question()).tokens == same_as(reference.tokens)
