"""The parameters that choose the tokens."""

import json
from collections import Counter

import pytest
import torch
from api_tools import ENDLESS, assert_greedy, gist, text_of
from scipy.stats import chisquare
from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

GREEDY = {"temperature": 0, "logprobs": True}
JSON_OBJECT = {"type": "json_object"}


@pytest.mark.parametrize(("presence", "frequency"), [(2, 0), (0, 0.7), (-1.5, 0.4), (0.5, -2)])
def test_penalties_follow_openais_formula(api, reference, presence, frequency):
    # Three favoured tokens, so that the answer repeats itself and the counts matter.
    bias = dict.fromkeys(b"abc", 6)

    def adjust(scores, said, weight=1):
        counts = torch.bincount(torch.tensor(said, dtype=torch.long), minlength=len(scores))
        scores[list(bias)] += 6
        return scores - weight * (frequency * counts + presence * (counts > 0))

    penalties = {"presence_penalty": presence, "frequency_penalty": frequency}
    answer = api.chat(max_tokens=20, logit_bias=bias, **penalties, **GREEDY)
    said = assert_greedy(answer, reference, reference.prompt(), 20, adjust=adjust)
    assert said != reference.greedy(reference.prompt(), 20, lambda *at: adjust(*at, weight=0))[0]


def test_a_bias_bans_or_forces_a_token_and_leaves_its_logprob(api, reference):
    (favourite,), _ = reference.greedy(reference.prompt(), 1)
    for token, bias in [(favourite, -100), (ord("x"), 100)]:
        offsets = torch.zeros(len(reference.tokenizer))
        offsets[token] = bias
        answer = api.chat(max_tokens=6, logit_bias={token: bias}, **GREEDY)
        said = assert_greedy(
            answer, reference, reference.prompt(), 6, adjust=lambda s, _, o=offsets: s + o
        )
        assert said.count(token) == (6 if bias > 0 else 0)


def test_an_end_token_stops_the_answer_unless_it_is_ignored(api, reference):
    asked = {"max_tokens": 5, "logit_bias": {reference.tokenizer.eos_token_id: 100}}
    ended, endless = api.chat_both_ways(**asked), api.chat(**asked, **ENDLESS)
    assert (text_of(ended), ended.choices[0].finish_reason) == ("", "stop")
    assert (endless.usage.completion_tokens, endless.choices[0].finish_reason) == (5, "length")


@pytest.mark.parametrize(
    ("options", "warpers"),
    [
        ({}, []),
        ({"temperature": 0.4}, [TemperatureLogitsWarper(0.4)]),
        ({"temperature": 0.6, "top_p": 0.4}, [TemperatureLogitsWarper(0.6), TopPLogitsWarper(0.4)]),
        ({"extra_body": {"top_k": 4}}, [TopKLogitsWarper(4)]),
    ],
)
def test_tokens_are_drawn_as_transformers_would(api, reference, options, warpers):
    own = reference.logprobs([ord("A")])
    scores = own[None]
    for warper in warpers:
        scores = warper(None, scores)
    chances = scores[0].double().softmax(-1)

    drawn = Counter()
    for seed in range(0, 320, 16):
        for choice in api.complete(
            "A", max_tokens=1, n=16, seed=seed, logprobs=0, **options
        ).choices:
            # A token is known by its logprob, since many have no text of their own.
            values = choice.logprobs.token_logprobs or [own[reference.tokenizer.eos_token_id]]
            drawn[int((own - values[0]).abs().argmin())] += 1
    assert all(chances[token] > 0 for token in drawn)

    # Tokens in order of chance, in four groups of about the same weight.
    order = chances.argsort(descending=True)[: int((chances > 0).sum())]
    groups = ((chances[order].cumsum(0) - chances[order]) * 4).long()
    seen = groups.bincount(torch.tensor([float(drawn[int(token)]) for token in order]))
    expected = groups.bincount(chances[order]) * 320
    assert chisquare(seen[expected > 0], expected[expected > 0]).pvalue > 1e-3


def test_a_seed_repeats_an_answer_and_each_choice_has_the_next_one(api):
    asked = {"max_tokens": 20, "logprobs": True, **ENDLESS}
    alone = [text_of(api.chat(seed=seed, **asked)) for seed in (7, 8, 9)]
    together = api.chat_both_ways(seed=7, n=3, **asked)
    assert [choice.message.content for choice in together.choices] == alone
    assert together.usage.completion_tokens == 60
    assert together.usage.prompt_tokens == api.chat(**asked).usage.prompt_tokens
    unseeded = [text_of(api.chat(**asked)) for _ in range(2)]
    assert len({*alone, *unseeded}) == 5


@pytest.mark.parametrize("seed", [0, -5, 2**63 - 1])
def test_any_seed_of_64_bits_will_do(api, seed):
    api.chat_both_ways(seed=seed, n=2, max_tokens=8)


def test_nothing_but_the_likeliest_is_left_at_the_limits(api):
    greedy = gist(api.chat(max_tokens=8, temperature=0))
    for options in [{"top_p": 0}, {"top_p": 1e-9}, {"temperature": 1e-30}]:
        assert gist(api.chat(max_tokens=8, **options)) == greedy


def strict_json(text):
    def refuse(constant):
        raise ValueError(constant)

    return json.loads(text, parse_constant=refuse)


def test_json_is_enforced_on_a_model_that_knows_none(api, reference):
    # The bias makes an answer end before long, and vary in structure until then.
    bias = dict.fromkeys(b"{[,:", 3) | {ord('"'): 4, ord("]"): 3, ord("}"): 2}
    asked = {"max_tokens": 300, "n": 16, "logit_bias": bias}
    for choice in api.chat(seed=0, **asked | {"max_tokens": 30}).choices:
        with pytest.raises(json.JSONDecodeError):
            strict_json(choice.message.content)

    answers = [api.chat(seed=seed, response_format=JSON_OBJECT, **asked) for seed in (0, 16, 32)]
    answers.append(api.chat_both_ways(seed=48, response_format=JSON_OBJECT, **asked))
    choices = [choice for answer in answers for choice in answer.choices]
    whole = [strict_json(c.message.content) for c in choices if c.finish_reason == "stop"]
    assert len(whole) >= 48
    assert {type(value) for value in whole} == {dict}
    assert {type(value) for each in whole for value in each.values()} >= {str, list, dict, int}


def test_json_outweighs_a_bias_for_the_end_or_for_blanks(api, reference):
    for token in (reference.tokenizer.eos_token_id, ord(" "), ord("\n")):
        bias = {token: 100, ord("}"): 50}
        answer = api.chat(response_format=JSON_OBJECT, logit_bias=bias, max_tokens=200, seed=1)
        assert (strict_json(text_of(answer)), answer.choices[0].finish_reason) == ({}, "stop")


def test_json_that_is_cut_short_says_so(api):
    answer = api.chat(response_format=JSON_OBJECT, max_tokens=1, logit_bias={ord("{"): 100})
    assert (text_of(answer), answer.choices[0].finish_reason) == ("{", "length")
