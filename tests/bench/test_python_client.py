"""The `python` part's plain logic: its clock, its check of answers, and Petals' isolation."""

import json
import subprocess
from types import SimpleNamespace

import pytest
from bench.petals_swarm import isolation
from bench.python_client import compare_with_petals
from bench.token_clock import Clock, Timing
from local_swarm import SwarmError
from virtual_network import tool


def test_the_clock_leaves_out_a_module_and_the_prompt():
    spent = []
    clock, head = Clock(now=lambda: sum(spent)), SimpleNamespace(forward=spent.append)
    with clock.leaving_out(head):
        for elsewhere, in_head in (500, 90), (2, 10), (3, 30), (7, 20):
            spent.append(elsewhere)
            head.forward(in_head)
            assert clock(None, "scores") == "scores"
    assert clock.medians() == (27, 3)
    assert head.forward == spent.append


def test_other_tokens_than_petals_fail_only_in_float32(capsys):
    ours = [Timing(1, 1, [5, 6, 7]), Timing(1, 1, [5, 6, 7])]
    theirs = [Timing(3, 3, [5, 6, 7]), Timing(3, 3, [5, 9, 7])]
    compare_with_petals(ours, theirs, "bf16")
    printed = capsys.readouterr().out
    assert all(words in printed for words in ("3.00x", "1 of 2", "[3, 1]"))
    with pytest.raises(SwarmError, match="same tokens"):
        compare_with_petals(ours, theirs, "f32")


def test_petals_gets_loopback_and_no_other_link():
    links = subprocess.check_output([*isolation(), tool("ip"), "-json", "link", "show", "up"])
    assert [link["ifname"] for link in json.loads(links) if link] == ["lo"]
