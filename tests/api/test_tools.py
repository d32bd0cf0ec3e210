"""Tool calls in the formats of Qwen and Llama 3, under those models' published templates."""

import json
import re

import openai
import pytest
from api_tools import HELLO, ApiSwarm, Reference, assert_greedy, calls_of, refusal, text_of
from chat_models import Reciter, with_template
from real_templates import template

TEMPLATES = {"qwen": "qwen2.5", "llama": "llama3.1"}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "In °C", "parameters": CITY},
    },
    {"type": "function", "function": {"name": "clock"}},
]
WEATHER = ("weather", {"city": "Zürich", "days": [1, 2.5, None]})
CLOCK = ("clock", {})
AWKWARD = ("weather", {"city": '}</tool_call> "; \\'})


def qwen(name, arguments):
    call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{call}\n</tool_call>"


def llama(name, arguments):
    return json.dumps({"name": name, "parameters": arguments}, ensure_ascii=False)


# What the model says, and the text and the calls that the client must get.
CALLS = {
    "qwen-one": (qwen(*WEATHER), None, [WEATHER]),
    "qwen-two": (qwen(*WEATHER) + "\n" + qwen(*CLOCK), None, [WEATHER, CLOCK]),
    "qwen-after-text": ("I will look.\n" + qwen(*CLOCK), "I will look.", [CLOCK]),
    "qwen-awkward": (qwen(*AWKWARD), None, [AWKWARD]),
    "qwen-reordered": ('<tool_call>{"arguments":{},"name":"clock"}</tool_call>', None, [CLOCK]),
    "llama-one": (llama(*WEATHER), None, [WEATHER]),
    "llama-two": (llama(*WEATHER) + "; " + llama(*CLOCK), None, [WEATHER, CLOCK]),
    "llama-awkward": (llama(*AWKWARD), None, [AWKWARD]),
}
NO_CALLS = {
    "qwen-prose": "If a <tool is b, then <tool_c",
    "qwen-broken": '<tool_call>\n{"name": "clock", "arguments": {oops}}\n</tool_call> Sorry.',
    "qwen-nameless": '<tool_call>\n{"arguments": {}}\n</tool_call>',
    "qwen-unfinished": '<tool_call>\n{"name": "weather", "arguments": {"ci',
    "llama-prose": "It is {sunny} today.",
    "llama-broken": '{"name": "clock", "parameters": {oops}}',
    "llama-other-json": '{"name": "Ann", "age": 7}',
    "llama-flat": '{"name": "weather", "city": "Bern"}',
    "llama-unfinished": '{"name": "weather", "parameters": {"ci',
}
SAID = {name: said for name, (said, _, _) in CALLS.items()} | NO_CALLS
# The markers as tokens of their own, which is how the real models say them.
WITH_MARKERS = {
    "qwen": ["<tool_call>", qwen(*WEATHER)[11:-12], "</tool_call>"],
    "llama": ["<|python_tag|>", llama(*WEATHER)],
}
# One token ends the arguments and the call, as in the real vocabularies.
WITH_JOINT_ENDS = {
    "qwen-joint": ['<tool_call>\n{"name": "weather", "arguments": {"city": "Bern', b'"}}\n'],
    "llama-joint": ['{"name": "weather", "parameters": {"city": "Bern', b'"}}'],
}


def under_each_template(model, folder):
    return {
        name: with_template(model, folder / name, template(published))
        for name, published in TEMPLATES.items()
    }


@pytest.fixture(scope="module")
def recite(tmp_path_factory):
    """Has the model say a script, plain and streamed. A script's name begins with its format."""
    folder = tmp_path_factory.mktemp("reciter")
    reciter = Reciter(
        folder / "model",
        {name: [said] for name, said in SAID.items()} | WITH_MARKERS | WITH_JOINT_ENDS,
    )
    with ApiSwarm(folder) as swarm:
        swarm.serve(reciter.folder, ["0:2"])
        api = swarm.api(under_each_template(reciter.folder, folder))

        def recite(script, **options):
            asked = {"model": script.split("-")[0], "tools": TOOLS, "max_tokens": 200}
            return api.chat_both_ways(**asked | reciter.cue(script) | options)

        yield recite


@pytest.fixture(scope="module")
def folders(served, babbler):
    return under_each_template(babbler, served.folder)


@pytest.fixture(scope="module")
def api(served, folders):
    return served.api(folders)


@pytest.mark.parametrize("script", CALLS)
def test_calls_come_as_structures(recite, script):
    _, text, calls = CALLS[script]
    (choice,) = recite(script).choices
    assert (choice.message.content, calls_of(choice)) == (text, calls)
    assert choice.finish_reason == "tool_calls"
    ids = {call.id for call in choice.message.tool_calls}
    assert len(ids) == len(calls)
    assert all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids)


@pytest.mark.parametrize("script", WITH_MARKERS)
def test_a_marker_may_be_a_token(recite, script):
    (choice,) = recite(script).choices
    assert (choice.message.content, calls_of(choice)) == (None, [WEATHER])


@pytest.mark.parametrize("script", WITH_JOINT_ENDS)
def test_a_required_call_may_end_as_the_model_would_end_it(recite, script):
    (choice,) = recite(script, tool_choice="required").choices
    assert (choice.message.content, calls_of(choice)) == (None, [("weather", {"city": "Bern"})])
    assert choice.finish_reason == "tool_calls"


@pytest.mark.parametrize("script", NO_CALLS)
def test_what_is_no_call_stays_text(recite, script):
    (choice,) = recite(script).choices
    assert (choice.message.content, choice.message.tool_calls) == (SAID[script], None)
    assert choice.finish_reason == "stop"


@pytest.mark.parametrize("script", ["qwen-one", "llama-one"])
def test_a_call_that_is_cut_short_stays_text(recite, script):
    answer = recite(script, max_tokens=5)
    assert (calls_of(answer.choices[0]), answer.choices[0].finish_reason) == ([], "length")
    assert text_of(answer)
    assert SAID[script].startswith(text_of(answer))


@pytest.mark.parametrize("script", ["qwen-one", "llama-one"])
@pytest.mark.parametrize("options", [{"tool_choice": "none"}, {"tools": openai.omit}])
def test_no_call_is_made_unless_one_may_be(recite, script, options):
    (choice,) = recite(script, **options).choices
    assert (choice.message.tool_calls, choice.finish_reason) == (None, "stop")


@pytest.mark.parametrize("script", ["qwen-two", "llama-two"])
def test_without_parallel_calls_the_first_ends_the_answer(recite, script):
    (choice,) = recite(script, parallel_tool_calls=False).choices
    assert (choice.message.content, calls_of(choice)) == (None, [WEATHER])
    assert choice.finish_reason == "tool_calls"


@pytest.mark.parametrize("model", TEMPLATES)
@pytest.mark.parametrize(
    ("tool_choice", "names"),
    [
        ("required", {"weather", "clock"}),
        ({"type": "function", "function": {"name": "clock"}}, {"clock"}),
    ],
)
def test_a_call_is_enforced_on_a_model_that_knows_none(api, model, tool_choice, names):
    bias = {ord('"'): 5, ord("}"): 5}  # So that it ends before long.
    asked = {"model": model, "n": 16, "seed": 0, "max_tokens": 400, "logit_bias": bias}
    answer = api.chat(tools=TOOLS, tool_choice=tool_choice, **asked)
    assert {(c.message.content, c.finish_reason) for c in answer.choices} == {(None, "tool_calls")}
    calls = [call for choice in answer.choices for call in calls_of(choice)]
    assert {name for name, _ in calls} == names
    assert {type(arguments) for _, arguments in calls} == {dict}


@pytest.mark.parametrize("model", TEMPLATES)
def test_a_call_and_its_result_go_back_as_transformers_renders_them(api, recite, folders, model):
    message = recite(f"{model}-one").choices[0].message
    (call,) = message.tool_calls
    result = {"role": "tool", "tool_call_id": call.id, "content": '{"sky": "<clear> & 21°"}'}
    function = dict(zip(["name", "arguments"], WEATHER, strict=True))
    turn = {"role": "assistant", "tool_calls": [{"type": "function", "function": function}]}
    reference = Reference(folders[model])
    prompt = reference.prompt([*HELLO, turn, result], tools=TOOLS)

    asked = {"model": model, "tools": TOOLS, "temperature": 0, "logprobs": True, "max_tokens": 2}
    for sent in (message, message.model_dump()):  # The second has every field, if only as null.
        assert_greedy(api.chat([*HELLO, sent, result], **asked), reference, prompt, 2)


@pytest.mark.parametrize("model", TEMPLATES)
def test_a_past_call_may_have_empty_arguments(api, model):
    def prompt_tokens(arguments):
        call = {
            "id": "1",
            "type": "function",
            "function": {"name": "clock", "arguments": arguments},
        }
        turns = [{"role": "assistant", "tool_calls": [call]}]
        turns.append({"role": "tool", "tool_call_id": "1", "content": "Noon"})
        return api.chat(HELLO + turns, model=model, tools=TOOLS, max_tokens=1).usage.prompt_tokens

    assert prompt_tokens("") == prompt_tokens("{}")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("tools", [{"type": "function", "function": {"name": "clock", "strict": True}}]),
        ("tools", [{"type": "custom", "custom": {"name": "shell"}}]),
        ("tools", [{"type": "function", "function": {}}]),
        ("tools", ["clock"]),
        ("tool_choice", {"type": "function", "function": {"name": "absent"}}),
        ("tool_choice", {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": []}}),
        ("tool_choice", "always"),
        ("response_format", {"type": "json_object"}),
    ],
)
def test_what_tools_do_not_support_is_named(api, name, value):
    asked = {"tools": TOOLS, "max_tokens": 1, name: value}
    assert refusal(openai.BadRequestError, api.chat, **asked).param.startswith(name)
