"""The benchmark's plain logic: reading peers, choosing their settings, and judging."""

import itertools
import math
from pathlib import Path

import pytest
import torch
from bench.against_peers import Standing
from bench.figures import Target, Work, alternate, judge
from bench.models import Model
from bench.peer import Peer, PeerError, first_known, parse_batched_bench, time_batches
from bench.trials import Entry, climb
from transformers import LlamaConfig, LlamaForCausalLM

PEER = Peer("peer", Path("llama-bench"))
TABLE = """
main: n_kv_max = 512, n_batch = 2048
|    PP |     TG |    B |   N_KV |   T_PP s | S_PP t/s |   T_TG s | S_TG t/s |      T s |    S t/s |
|-------|--------|------|--------|----------|----------|----------|----------|----------|----------|
|    32 |     32 |    1 |     64 |    0.500 |    64.00 |    1.600 |    20.00 |    2.100 |    30.48 |
|    32 |     32 |    8 |    512 |    2.560 |   100.00 |    3.200 |    80.00 |    5.760 |    88.89 |
"""


def test_a_peers_rates_come_from_the_line_of_the_work():
    assert parse_batched_bench(TABLE, Work(32, 32)) == [{"prefill": 64, "decode": 20}]
    assert parse_batched_bench(TABLE, Work(32, 32, 8)) == [{"prefill": 100, "decode": 80}]


def test_a_peer_that_loses_its_result_is_run_again_a_few_times():
    outputs = iter([("", ""), ("", TABLE)])
    assert time_batches(lambda _: next(outputs), Work(32, 32), 1) == [{"prefill": 64, "decode": 20}]
    with pytest.raises(PeerError, match="no result for 256 tokens"):
        time_batches(lambda _: (TABLE, ""), Work(256, 32), 1)


def test_a_flag_is_known_only_as_a_whole_word():
    usage = "  -lmx N\n  -mmp, --mmap <0|1>\n"
    assert first_known(["-lm none", "-mmp 0"], usage) == ["-mmp", "0"]
    assert first_known(["-rtr"], usage) == []


def test_trials_keep_the_settings_that_gain():
    gains = {"repack": 1.3, "worse": 0.8, "noise": 1.01, "good": 1.1, "better": 1.2}

    def rate(entry):
        return math.prod(gains[name] for name in entry.settings)

    choices = [["repack"], ["worse"], [], ["noise"], ["good", "better"]]
    assert climb(Entry(PEER, "F16", ("worse",)), choices, rate).settings == ("better", "repack")


def test_the_ratio_is_against_the_fastest_peer():
    fork = Peer("fork", Path("fork/llama-bench"))
    standing = Standing(30, {Entry(PEER, "Q8_0"): 20, Entry(fork, "Q8_0", ("repack",)): 24})
    assert standing.ratio == 1.25
    assert "against 24.0 fork (Q8_0, repack); 20.0 peer (Q8_0)" in str(standing)


def test_rounds_alternate_and_turn_round():
    clock = itertools.count()
    runs = alternate({"a": lambda: next(clock), "b": lambda: next(clock)}, rounds=3)
    assert runs == {"a": [0, 3, 4], "b": [1, 2, 5]}


@pytest.mark.parametrize(
    ("figure", "target", "verdict"),
    [
        (1.1, Target(1.1), "met"),
        (1.099, Target(1.1), "MISSED"),
        (0.2, Target(0.25, " ms", is_ceiling=True), "met"),
        (0.3, Target(0.25, " ms", is_ceiling=True), "MISSED"),
    ],
)
def test_a_figure_is_judged_before_it_is_rounded(figure, target, verdict, capsys):
    judge("work", figure, target, "")
    assert capsys.readouterr().out.split()[-1] == verdict


def test_the_bytes_of_a_model_are_those_of_its_matrices(tmp_path):
    config = LlamaConfig(
        hidden_size=64,
        intermediate_size=160,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        vocab_size=100,
    )
    config.save_pretrained(tmp_path)
    layers = LlamaForCausalLM(config).modules()
    weights = sum(layer.weight.numel() for layer in layers if isinstance(layer, torch.nn.Linear))
    assert Model("tiny", tmp_path).bytes_per_token("bf16", context=0) == 2 * weights
