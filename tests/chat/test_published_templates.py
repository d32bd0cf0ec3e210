"""Text and labels from published chat templates, against transformers."""

import re

import jinja2
import pytest
from chat_probe import IGNORED, Refused, ask, reference, with_chat_tokenizer, with_template
from conversations import AGAIN, ANSWER, BOTH, CALLED, CONVERSATIONS, QUESTION, SYSTEM, TOOLS
from real_templates import names, template

MAIN = ["smollm2", "llama3", "llama3.1", "llama3.2", "qwen2.5", "qwen3"]
MAIN += ["mistral", "mistral_v2", "mistral_medium_3.5"]
OTHERS = sorted(set(names()) - {name.replace(".", "_") for name in MAIN})


def check(name, folder):
    """Returns how many conversations the template accepts."""
    model, accepted = with_template(folder, template(name)), 0
    for title, conversation in CONVERSATIONS.items():
        try:
            expected = reference(template(name), **conversation)
        except (jinja2.TemplateError, TypeError) as error:
            own_words = str(error)[:40] if type(error) is jinja2.TemplateError else "line"
            with pytest.raises(Refused, match=re.escape(own_words)):
                ask(model, **conversation)
        else:
            assert ask(model, **conversation) == expected, title
            accepted += 1
    return accepted


@pytest.mark.parametrize("name", MAIN)
def test_the_text_is_that_of_transformers(name, tmp_path):
    assert check(name, tmp_path) >= 7


@pytest.mark.long
@pytest.mark.parametrize("name", OTHERS)
def test_so_is_that_of_every_other_template(name, tmp_path):
    assert check(name, tmp_path) > 0


def predicted(model, messages, tools=None):
    """The text of each run of labels."""
    labels = ask(model.name_or_path, messages, "labels", tools)
    runs = [[]]
    for label in labels:
        if label == IGNORED:
            runs.append([])
        else:
            runs[-1].append(label)
    return [model.decode(run) for run in runs if run]


@pytest.mark.parametrize("name", ["smollm2", "llama3", "llama3.1", "qwen2.5", "mistral"])
def test_labels_are_those_that_generation_blocks_mark(name, tmp_path):
    """trl has a twin of each template with such blocks, from which transformers makes a mask."""
    tools = TOOLS if name in ("llama3.1", "qwen2.5") else None
    messages = [SYSTEM, *(CALLED if tools else [QUESTION]), ANSWER, *AGAIN]
    twin = with_chat_tokenizer(tmp_path / "twin", template(f"{name}_training"))
    marked = twin.apply_chat_template(messages, tools=tools, return_assistant_tokens_mask=True)
    pairs = zip(marked["input_ids"], marked["assistant_masks"], strict=True)
    expected = [token if mask else IGNORED for token, mask in pairs]
    assert ask(twin.name_or_path, messages, "labels", tools) == expected

    # A block may take in the line break after the end of a turn, which a model never writes.
    turns = [turn.removesuffix("\n") for turn in predicted(twin, messages, tools)]
    assert len(turns) == (3 if tools else 2)
    plain = with_chat_tokenizer(tmp_path / "plain", template(name))
    assert predicted(plain, messages, tools) == turns


def test_turns_are_found_where_a_template_rewrites_earlier_ones(tmp_path):
    model = with_chat_tokenizer(tmp_path, template("qwen3"))
    assert predicted(model, CONVERSATIONS["thoughts"]["messages"]) == [
        "Yes.<|im_end|>",
        "<think>\nSun.\n</think>\n\nNo.<|im_end|>",
    ]
    calls, _ = predicted(model, [QUESTION, BOTH, *AGAIN], TOOLS)
    assert calls.startswith("Looking.\n<tool_call>")
    assert calls.endswith('"北京"}}\n</tool_call><|im_end|>')


@pytest.mark.parametrize(("name", "end"), [("llama3.1_v2", "<|eot_id|>"), ("phi3", "<|end|>")])
def test_a_header_is_known_when_the_prompt_is_always_added_or_replaces_an_end(name, end, tmp_path):
    model = with_chat_tokenizer(tmp_path, template(name))
    assert predicted(model, [QUESTION, ANSWER]) == [f"Yes, a little.{end}"]


def test_the_next_turns_token_ends_one_that_has_none(tmp_path):
    source = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}{% endfor %}"
    model = with_chat_tokenizer(tmp_path, source + "{{ '<|assistant|>' if add_generation_prompt }}")
    assert predicted(model, [QUESTION, ANSWER, QUESTION]) == ["Yes, a little.<|user|>"]


def test_a_conversation_to_train_on_is_the_same_on_any_day(tmp_path):
    turn = "{% generation %}{{ strftime_now('%d %b %Y, %H:%M') }}{% endgeneration %}"
    model = with_chat_tokenizer(tmp_path, "<|user|>" + turn)
    assert predicted(model, [QUESTION, ANSWER]) == ["01 Jan 2025, 12:00"]


def test_turns_that_cannot_be_found_are_refused(tmp_path):
    model = with_chat_tokenizer(tmp_path, "{{ messages | map(attribute='content') | join }}")
    with pytest.raises(Refused, match=r"message 2.*generation"):
        predicted(model, [QUESTION, ANSWER])
