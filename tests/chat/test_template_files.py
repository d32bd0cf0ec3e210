"""Which template and special tokens a folder gives, against transformers."""

import json

import pytest
from chat_probe import BARE, Refused, ask
from conversations import QUESTION, TOOLS
from transformers import PreTrainedTokenizerFast

CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"
FILE, TOOL_FILE = "chat_template.jinja", "additional_chat_templates/tool_use.jinja"
SHOW = "{{ bos_token }},{{ eos_token }},{{ pad_token is defined }},{{ image_token }}"
NAMED = [{"name": name, "template": name} for name in ("rag", "tool_use", "default")]
OLD_MAP = {"eos_token": {"content": "</m>"}, "pad_token": "<p>"}
TOKENS = {"bos_token": {"__type": "AddedToken", "content": "<b>"}, "eos_token": "</c>"}

FOLDERS = {
    "in the config": {CONFIG: {"chat_template": "config"}},
    "named": {CONFIG: {"chat_template": NAMED}},
    "a file wins": {CONFIG: {"chat_template": NAMED}, FILE: "file\r\n\r\n"},
    "a file for tools": {CONFIG: {}, FILE: "file", TOOL_FILE: "tools"},
    "tokens": {CONFIG: TOKENS | {"pad_token": None, "image_token": "<i>"}, FILE: SHOW},
    "an old map": {CONFIG: TOKENS, MAP: OLD_MAP, FILE: SHOW},
    "a stale map": {CONFIG: TOKENS | {"added_tokens_decoder": {}}, MAP: OLD_MAP, FILE: SHOW},
}


def fill(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return folder


@pytest.mark.parametrize("files", FOLDERS.values(), ids=FOLDERS.keys())
def test_a_folder_is_read_as_transformers_does(files, tmp_path):
    BARE.backend_tokenizer.save(str(fill(tmp_path, files) / "tokenizer.json"))
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path)
    for tools in (None, TOOLS):
        expected = tokenizer.apply_chat_template([QUESTION], tools=tools, tokenize=False)
        assert ask(tmp_path, [QUESTION], tools=tools) == expected


def test_a_model_may_have_none(tmp_path):
    assert ask(tmp_path) is None
    assert ask(fill(tmp_path, {CONFIG: {"chat_template": None}})) is None


@pytest.mark.parametrize("config", ["{", [], {"chat_template": 3}, {"chat_template": [{}]}])
def test_a_bad_config_is_named(config, tmp_path):
    with pytest.raises(Refused, match=CONFIG):
        ask(fill(tmp_path, {CONFIG: config}))


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({FILE: ""}, FILE),
        ({FILE: "file", TOOL_FILE: " \r\n"}, TOOL_FILE),
        ({CONFIG: {"chat_template": ""}}, CONFIG),
    ],
)
def test_an_empty_template_is_named(files, named, tmp_path):
    with pytest.raises(Refused, match=f"{named} is empty"):
        ask(fill(tmp_path, files), [QUESTION])
