"""Through three nodes, `floret train` finds the loss, gradients and steps that PyTorch does."""

import json
import re

import pytest
import torch
import transformers
from adapter_references import FAMILIES, METHODS, Adapted, loaded_by_peft
from conversations import AGAIN, ANSWER, CALLED, QUESTION, SYSTEM, THOUGHT, TOOLS
from local_swarm import split_evenly
from real_templates import template
from safetensors.torch import load_file
from swarm_tools import BYTES_PER_TOKEN, ColdSwarm, WiredNode
from tokenizers import Tokenizer
from training_references import (
    IGNORED,
    PLAINLY,
    TOLERANCE,
    as_batch,
    assert_close,
    first_gradients,
    loss_of,
    one_step,
    train,
    write_examples,
)
from training_tools import with_tokenizer


@pytest.fixture(scope="module", params=FAMILIES)
def served(request, checkpoints, tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    model = with_tokenizer(checkpoints / request.param, folder / request.param)
    with ColdSwarm(folder) as swarm:
        swarm.serve(model, split_evenly(4, 3), weights="f32", threads=1)
        yield swarm, model


@pytest.fixture
def model(tiny, tmp_path):
    return with_tokenizer(tiny, tmp_path / "llama")


@pytest.mark.parametrize("method", METHODS)
def test_the_loss_and_every_gradient_match(served, method, tmp_path):
    (loss, gradients), (expected_loss, expected) = one_step(*served, method, tmp_path)
    assert loss == pytest.approx(expected_loss, rel=TOLERANCE)
    assert_close(gradients, expected, TOLERANCE)


@pytest.mark.parametrize("method", METHODS)
def test_twenty_steps_track_pytorch(served, method, tmp_path):
    swarm, model = served
    # Every method meets every schedule, in one family or another.
    schedules = ["linear", "cosine", "constant"]
    schedule = schedules[(METHODS.index(method) + FAMILIES.index(model.name)) % 3]
    steps, warmup, rows, rate, decay = 20, 3, 4, 0.003, 0.1
    adapted, lines = Adapted(model, method), write_examples(tmp_path / "data.jsonl", 3 * rows)
    batches = [as_batch(model, lines[first : first + rows]) for first in range(0, len(lines), rows)]
    parameters = list(adapted.parameters.values())
    # Just under the first gradient's norm, so that clipping has something to do.
    first = torch.autograd.grad(loss_of(adapted, *batches[0]), parameters)
    limit = 0.9 * torch.nn.utils.get_total_norm(first).item()
    settings = {"steps": steps, "warmup_steps": warmup, "schedule": schedule, "lr": rate}
    settings |= {"batch_size": rows // 2, "accumulate": 2, "weight_decay": decay}
    metrics = train(swarm, model, method, adapted, tmp_path, max_grad_norm=limit, **settings)

    optimizer = torch.optim.AdamW(parameters, lr=rate, weight_decay=decay)
    name = "constant_with_warmup" if schedule == "constant" else schedule
    scheduler = transformers.get_scheduler(name, optimizer, warmup, steps)
    expected = []
    for step in range(steps):
        optimizer.zero_grad()
        loss = loss_of(adapted, *batches[step % len(batches)])
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, limit).item()
        expected.append({"loss": loss.item(), "grad_norm": norm, "lr": scheduler.get_last_lr()[0]})
        optimizer.step()
        scheduler.step()

    for key in expected[0]:
        wanted = pytest.approx([step[key] for step in expected], rel=TOLERANCE)
        assert [step[key] for step in metrics] == wanted, key
    trained = load_file(tmp_path / "out" / "adapter_model.safetensors")
    assert_close(trained, adapted.parameters, TOLERANCE)

    if method != "deep-prompt":
        loaded, ids = loaded_by_peft(model, tmp_path / "out"), batches[0][0]
        logits = loaded(input_ids=ids).logits[:, -ids.shape[1] :]
        torch.testing.assert_close(logits, adapted.logits(ids), rtol=0, atol=1e-3)


def test_replicas_share_a_step(swarm, model, tmp_path):
    swarm.start().wait_ready()
    plenty = 1 << 40  # A fuse that never burns down counts the bytes that its node is sent.
    replicas = [WiredNode(swarm, model, plenty, blocks="0:4", threads=1) for _ in range(2)]
    (_, gradients), (_, expected) = one_step(swarm, model, "prompt", tmp_path, rows=48)
    assert_close(gradients, expected, TOLERANCE)
    micro_batch = PLAINLY["micro_batch_tokens"] * BYTES_PER_TOKEN
    assert min(plenty - replica.fuse for replica in replicas) > 4 * micro_batch


@pytest.mark.parametrize(("weights", "least_cosine"), [("int8", 0.999), ("int4", 0.95)])
def test_lora_trains_over_quantized_weights(swarm, model, tmp_path, weights, least_cosine):
    swarm.serve(model, ["0:2", "2:4"], weights=weights, threads=1)
    (_, gradients), (_, expected) = one_step(swarm, model, "lora", tmp_path)
    ours, theirs = (
        torch.cat([each[name].flatten() for name in expected]) for each in (gradients, expected)
    )
    assert torch.cosine_similarity(ours, theirs, dim=0) > least_cosine
    assert ours.norm() / theirs.norm() == pytest.approx(1, abs=0.1)

    longer = tmp_path / "longer"
    longer.mkdir()
    write_examples(longer / "data.jsonl", 4)
    start = Adapted(model, "lora")
    metrics = train(swarm, model, "lora", start, longer, steps=12, batch_size=4, lr=0.01)
    assert metrics[-1]["loss"] < 0.8 * metrics[0]["loss"]


@pytest.mark.parametrize(("name", "method"), [("qwen3", "lora"), ("llama3.1", "prompt")])
def test_a_conversation_is_trained_on_the_assistants_turns(swarm, model, tmp_path, name, method):
    words = Tokenizer.from_file(str(model / "tokenizer.json"))
    words.add_special_tokens(re.findall(r"<\|\w+\|>", template(name)))
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=words, chat_template=template(name), bos_token="<s>"
    )
    tokenizer.save_pretrained(model)
    config = json.loads((model / "config.json").read_text()) | {"max_position_embeddings": 2048}
    (model / "config.json").write_text(json.dumps(config))
    chats = [{"messages": [SYSTEM, QUESTION, ANSWER]}, {"messages": [QUESTION, THOUGHT, *AGAIN]}]
    chats += [{"messages": [*CALLED, ANSWER], "tools": TOOLS[1:]}]
    lines = json.loads(json.dumps(chats))
    # As OpenAI's format has a call.
    calling = lines[2]["messages"][1]
    function = calling["tool_calls"][0]["function"]
    calling["content"], function["arguments"] = None, json.dumps(function["arguments"])
    lines[0]["messages"][2]["tool_calls"] = None
    (tmp_path / "data.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))

    swarm.serve(model, ["0:2", "2:4"], weights="f32", threads=1)
    adapted = Adapted(model, method)
    settings = {"steps": 1, "max_grad_norm": 0, "max_length": 2000, "micro_batch_tokens": 2000}
    (step,) = train(swarm, model, method, adapted, tmp_path, **settings)

    answer = r"(?:<\|im_start\|>assistant\n|assistant<\|end_header_id\|>\n\n)(.*?<\|\w+\|>)"
    rows, labels = [], []
    for chat in chats:
        text = tokenizer.apply_chat_template(chat["messages"], chat.get("tools"), tokenize=False)
        turns = [range(*match.span(1)) for match in re.finditer(answer, text, re.DOTALL)]
        encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
        kept = [any(end - 1 in turn for turn in turns) for _, end in encoded["offset_mapping"]]
        rows.append(torch.tensor(encoded["input_ids"]))
        labels.append(rows[-1].where(torch.tensor(kept), IGNORED))
    pad = torch.nn.utils.rnn.pad_sequence
    labels = pad(labels, batch_first=True, padding_value=IGNORED)
    loss = loss_of(adapted, pad(rows, batch_first=True), labels)
    loss.backward()
    assert step["targets"] == (labels != IGNORED).sum()
    assert step["loss"] == pytest.approx(loss.item(), rel=TOLERANCE)
    expected = {name: parameter.grad for name, parameter in adapted.parameters.items()}
    assert_close(first_gradients(tmp_path / "out"), expected, TOLERANCE)
