"""Stop strings and parts of characters, from a model that says what it is told to."""

import pytest
from api_tools import ApiSwarm, text_of
from chat_models import Reciter

SCRIPTS = {
    "count": [b"One", b", tw", b"o, t", b"hre", b"e. ", b"The e", b"nd"],
    "flower": [b"Gr\xc3", b"\xbc\xc3", b"\x9f \xf0", b"\x9f\x8c", b"\xbc!", b" \xe8\x8a\xb1"],
    "sweet": ["Süß".encode(), b" wie", " 🍯".encode()],
    "stutter": [b"aa", b"aaa", b"ab", b"cc"],
}
COUNT = "One, two, three. The end"


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    return Reciter(tmp_path_factory.mktemp("reciter"), SCRIPTS)


@pytest.fixture(scope="module")
def api(reciter, tmp_path_factory):
    with ApiSwarm(tmp_path_factory.mktemp("swarm")) as swarm:
        swarm.serve(reciter.folder, ["0:2"])
        yield swarm.api({"reciter": reciter.folder})


@pytest.mark.parametrize(
    ("script", "stop", "text", "tokens"),
    [
        ("count", None, COUNT, 8),
        ("count", "three", "One, two, ", 5),  # It spans three tokens.
        ("count", ["end", "w"], "One, t", 2),
        ("count", ["tw", ", tw"], "One", 2),  # Of two that end together, the one that began first.
        ("count", "One", "", 1),
        ("count", ["two, four", "endless"], COUNT, 8),  # What was held back is given after all.
        ("flower", "🌼", "Grüß ", 5),
        ("stutter", "aab", "aaaa", 3),
    ],
)
def test_a_stop_string_ends_the_answer_and_is_left_out(api, reciter, script, stop, text, tokens):
    answer = api.chat_both_ways(stop=stop, **reciter.cue(script))
    assert (text_of(answer), answer.choices[0].finish_reason) == (text, "stop")
    assert answer.usage.completion_tokens == tokens
    chunks = api.complete_streamed("Go", stop=stop, **reciter.cue(script))
    assert "".join(chunk.choices[0].text for chunk in chunks) == text


def test_the_start_of_a_stop_string_is_given_when_the_tokens_run_out(api, reciter):
    answer = api.chat_both_ways(stop="three", max_tokens=4, **reciter.cue("count"))
    assert (text_of(answer), answer.choices[0].finish_reason) == ("One, two, thre", "length")


def test_a_stop_string_in_the_prompt_does_not_count(api, reciter):
    assert api.complete("Go", stop=["Go", "oOne"], **reciter.cue("count")).choices[0].text == COUNT


def test_each_character_is_streamed_as_soon_as_it_is_whole(api, reciter):
    chunks = api.chat(stream=True, **reciter.cue("flower"))
    pieces = [text for chunk in chunks if (text := chunk.choices[0].delta.content)]
    assert pieces == ["Gr", "ü", "ß ", "🌼!", " 花"]


def test_logprobs_carry_the_bytes_of_parts_of_characters(api, reciter):
    (choice,) = api.chat_both_ways(logprobs=True, **reciter.cue("flower")).choices
    assert [bytes(entry.bytes) for entry in choice.logprobs.content] == SCRIPTS["flower"]


def test_an_answer_may_end_inside_a_character(api, reciter):
    answer = api.chat_both_ways(max_tokens=4, **reciter.cue("flower"))
    assert text_of(answer) == b"".join(SCRIPTS["flower"][:4]).decode(errors="replace")


def test_a_completions_offsets_count_characters_from_the_answers_start(api, reciter):
    logprobs = api.complete("Go", logprobs=0, **reciter.cue("sweet")).choices[0].logprobs
    assert logprobs.tokens == ["Süß", " wie", " 🍯"]
    assert logprobs.text_offset == [0, 3, 7]
