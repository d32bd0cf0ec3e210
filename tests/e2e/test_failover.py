"""An answer survives the loss of a node, and every token and log-probability stays the same."""

import random
import signal

import pytest
from arithmetic import IS_EXACT, same_as
from local_swarm import wait_for
from swarm_tools import BYTES_PER_TOKEN, WiredNode, assert_recovered, question, route_of

OTHER_KERNELS = "libtorch" if IS_EXACT else "tuned"


def interrupted(swarm, model, ranges, asked=None, **flags):
    """Nodes, their undisturbed answer, and the same answer paused after ten tokens."""
    asked = asked or question()
    nodes = swarm.serve(model, ranges, threads=1)
    reference = swarm.generate(model, **asked)
    return nodes, reference, swarm.stream(model, lockstep=True, **asked, **flags).pause_after(10)


@pytest.mark.parametrize(
    "tenth", [0, *(pytest.param(n, marks=pytest.mark.long) for n in range(1, 10))]
)
def test_a_kill_at_any_of_100_positions_changes_nothing(swarm, tiny, tenth):
    prompt_tokens, new_tokens, chunk = 120, 160, 16
    asked = question(prompt_tokens, new_tokens)
    swarm.start().wait_ready()

    def start(blocks):
        return WiredNode(swarm, tiny, blocks=blocks, threads=1, max_batch_size=chunk)

    chain = {blocks: start(blocks) for blocks in ("0:1", "1:3", "3:4")}
    reference = swarm.generate(tiny, **asked)
    assert len({token["id"] for token in reference.tokens}) > 50

    seeded = random.Random(1)
    # Below the first chunk, greetings alone might burn the fuse. The last two tokens need no node.
    positions = seeded.sample(range(chunk, prompt_tokens + new_tokens - 2), 100)[tenth::10]
    assert min(positions) < prompt_tokens < max(positions)
    for position in positions:
        blocks = seeded.choice(list(chain))
        victim = chain[blocks]
        print(f"killing blocks {blocks} at position {position}")
        if position < prompt_tokens:
            victim.fuse = position * BYTES_PER_TOKEN
            answer = swarm.stream(tiny, **asked)
            victim.node.process.wait(60)
            chain[blocks] = start(blocks)
        else:
            answer = swarm.stream(tiny, lockstep=True, **asked)
            answer.pause_after(position - prompt_tokens + 1)
            victim.node.kill()
            chain[blocks] = start(blocks)
        assert_recovered(answer, reference)
        assert chain[blocks].node.address in route_of(answer)


def test_several_nodes_replace_one_and_the_rest_keep_their_place(swarm, tiny):
    (first, victim), reference, answer = interrupted(swarm, tiny, ["0:1", "1:4"])
    spares = swarm.serve(tiny, ["0:2", "2:3", "3:4"], threads=1)
    victim.kill()
    assert_recovered(answer, reference)
    assert route_of(answer) == [node.address for node in [first, *spares]]
    assert [leg["blocks"] for leg in answer.summary["route"]] == [[0, 1], [1, 2], [2, 3], [3, 4]]


def test_a_second_kill_during_the_replay(swarm, tiny):
    (_, victim), reference, answer = interrupted(swarm, tiny, ["0:2", "2:4"], question(200))
    doomed = WiredNode(swarm, tiny, 100 * BYTES_PER_TOKEN, blocks="2:4", max_batch_size=16)
    victim.kill()
    answer.resume()
    assert doomed.node.process.wait(60) == -signal.SIGKILL
    (last,) = swarm.serve(tiny, ["2:4"])
    assert_recovered(answer, reference)
    assert route_of(answer)[-1] == last.address


def test_a_frozen_node_that_wakes_changes_nothing(swarm, tiny):
    (sleeper, _), reference, answer = interrupted(swarm, tiny, ["0:2", "2:4"])
    (spare,) = swarm.serve(tiny, ["0:2"])
    sleeper.freeze()
    answer.pause_after(20)
    sleeper.thaw()  # It now hands its stale step to the next node.
    assert swarm.coverage() == [2, 2, 1, 1]
    assert_recovered(answer, reference)
    assert route_of(answer)[0] == spare.address
    again = swarm.generate(tiny, block=spare.address, **question())
    assert again.tokens == same_as(reference.tokens)


def test_the_only_node_is_restarted_in_mid_answer(swarm, tiny):
    (only,), reference, answer = interrupted(swarm, tiny, ["0:4"])
    only.kill()
    answer.resume()
    swarm.restart(only)
    assert_recovered(answer, reference)


def test_with_no_spare_it_names_the_blocks_and_the_tokens_stand(swarm, tiny):
    (_, victim), reference, answer = interrupted(swarm, tiny, ["0:1", "1:4"], timeout="3s")
    victim.kill()
    assert answer.wait() == 1
    assert "no node serves blocks 1:4" in answer.errors
    assert len(answer.tokens) in (10, 11)
    assert answer.tokens == same_as(reference.tokens[: len(answer.tokens)])


def test_recovery_prefers_the_same_arithmetic_to_a_shorter_route(swarm, tiny):
    (_, victim), reference, answer = interrupted(swarm, tiny, ["0:1", "1:4"])
    swarm.serve(tiny, ["1:4"], kernels=OTHER_KERNELS)
    matching = swarm.serve(tiny, ["1:2", "2:3", "3:4"], threads=1)
    victim.kill()
    assert_recovered(answer, reference)
    assert route_of(answer)[1:] == [node.address for node in matching]


def test_recovery_through_other_arithmetic_says_so(swarm, tiny):
    (_, victim), reference, answer = interrupted(swarm, tiny, ["0:2", "2:4"])
    swarm.serve(tiny, ["2:4"], kernels=OTHER_KERNELS)
    victim.kill()
    assert answer.finish().summary["exact"] is False
    assert answer.summary["ids"] == reference.summary["ids"]


def test_another_weight_type_takes_over_only_if_allowed(swarm, tiny):
    (_, victim), _, strict = interrupted(swarm, tiny, ["0:2", "2:4"], timeout="3s")
    lenient = swarm.stream(tiny, lockstep=True, allow_mixed=True, **question()).pause_after(10)
    swarm.serve(tiny, ["2:4"], weights="bf16")
    victim.kill()
    assert lenient.finish().summary["exact"] is False
    assert strict.wait() == 1
    assert "--allow-mixed" in strict.errors


def test_allow_and_block_lists_hold_in_recovery_too(swarm, tiny):
    first, second, third = swarm.serve(tiny, ["0:4"] * 3, threads=1)
    reference = swarm.generate(tiny, block=[first.address, third.address], **question())
    assert route_of(reference) == [second.address]
    answer = swarm.stream(tiny, lockstep=True, allow=third.address, timeout="3s", **question())
    answer.pause_after(10)
    third.kill()
    assert answer.wait() == 1
    assert "no node serves blocks 0:4" in answer.errors


def test_sigterm_moves_the_client_before_the_node_exits(swarm, tiny):
    asked = question(new_tokens=400)
    (leaver,) = swarm.serve(tiny, ["0:2"], drain_timeout="10m", threads=1)
    _, reference, answer = interrupted(swarm, tiny, ["2:4"], asked)
    (spare,) = swarm.serve(tiny, ["0:2"])
    leaver.process.terminate()
    wait_for("the node to start leaving", lambda: "leaving the swarm" in leaver.log())
    # The answer creeps on, so the node cannot take the session for an idle one.
    wait_for("the node to exit", lambda: next(iter(answer)) and not leaver.running)
    assert leaver.process.returncode == 0
    assert_recovered(answer, reference)
    assert route_of(answer)[0] == spare.address
    assert "routing around" not in answer.errors
