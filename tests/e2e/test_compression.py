"""Wire encodings through real nodes."""

import pytest
from arithmetic import IS_EXACT, same_as
from local_swarm import LocalSwarm
from swarm_tools import assert_recovered, question

LOSSY = ["float16", "bfloat16", "meanstd16", "uniform8", "quantile8", "blockwise8"]
REQUEST = question()


@pytest.fixture(scope="module")
def lossless(checkpoints, tmp_path_factory):
    with LocalSwarm(tmp_path_factory.mktemp("lossless")) as swarm:
        swarm.serve(checkpoints / "llama", ["0:4"], threads=1)
        return swarm.generate(checkpoints / "llama", **REQUEST).tokens


@pytest.mark.parametrize("encoding", ["none", *LOSSY])
def test_an_answer_is_the_same_after_losing_nodes(swarm, tiny, lossless, encoding):
    settings = {"compression": encoding, "threads": 1}
    # The client's differs from the nodes', so that rounding a boundary twice would show.
    client = {"none": "none", "uniform8": "blockwise8"}.get(encoding, "uniform8")
    first, middle, _ = swarm.serve(tiny, ["0:1", "1:3", "3:4"], **settings)
    # The nodes are not connected yet, so the client relays this one's first steps.
    undisturbed = swarm.generate(tiny, **REQUEST, compression=client)
    if encoding == "none":
        assert undisturbed.tokens == same_as(lossless)
    else:
        assert undisturbed.tokens != lossless

    answer = swarm.stream(tiny, lockstep=True, **REQUEST, compression=client).pause_after(10)
    swarm.serve(tiny, ["0:1", "1:3"], **settings)
    middle.kill()
    answer.pause_after(25)
    first.kill()
    assert_recovered(answer, undisturbed, recoveries=2)


@pytest.mark.parametrize("sender", ["node", "client"])
def test_either_side_may_compress_alone(swarm, tiny, lossless, sender):
    swarm.serve(tiny, ["0:4"], threads=1, compression="float16" if sender == "node" else None)
    answer = swarm.generate(tiny, **REQUEST, compression="float16" if sender == "client" else None)
    assert answer.tokens != lossless
    assert answer.tokens[0]["id"] == lossless[0]["id"]
    assert answer.tokens[0]["logprob"] == pytest.approx(lossless[0]["logprob"], abs=0.01)


@pytest.mark.parametrize(
    ("spares", "exact"),
    [
        pytest.param({"0:4": "none"}, False, id="another encoding"),
        pytest.param({"0:2": "uniform8", "2:4": "uniform8"}, False, id="one more rounding"),
        pytest.param({"0:2": "none", "2:4": "uniform8"}, True, id="a lossless split"),
        pytest.param(
            {"0:4": "none", "0:2": "uniform8", "2:4": "uniform8"},
            True,
            id="a match is preferred to shorter routes",
        ),
    ],
)
def test_exact_says_whether_the_answer_changed(swarm, tiny, spares, exact):
    swarm.start().wait_ready()
    [only] = swarm.serve(tiny, ["0:4"], compression="uniform8", threads=1)
    undisturbed = swarm.generate(tiny, **REQUEST).tokens
    answer = swarm.stream(tiny, lockstep=True, **REQUEST).pause_after(10)
    for node in [swarm.start(tiny, blocks=b, compression=c, threads=1) for b, c in spares.items()]:
        node.wait_ready()
    only.kill()
    answer.finish()
    assert answer.summary["exact"] == (exact and IS_EXACT)
    assert (answer.tokens == same_as(undisturbed)) == exact


@pytest.mark.parametrize("command", ["serve", "generate"])
def test_an_unknown_encoding_is_refused_with_the_choices(swarm, tiny, command):
    result = swarm.run(command, tiny, compression="gzip")
    assert result.returncode == 2
    for word in ["--compression", "gzip", *LOSSY]:
        assert word in result.stderr
