"""A step of `floret train`, and the same step in PyTorch."""

import json
import random

import torch
from adapter_references import Adapted
from safetensors.torch import load_file
from tokenizers import Tokenizer

END_TOKEN, IGNORED = 2, -100
WORDS = ["the", "tide", "in", "a", "river", "sings", "other", "there", "is", "thin"]
# A few rows fill a micro-batch, so a step has several.
PLAINLY = {"shuffle": "off", "held_out": 0, "micro_batch_tokens": 96, "threads": 1}
TOLERANCE = 1e-4


def write_examples(file, count, words=(2, 16)):
    """Texts of many lengths. Every other one is cut, at any letter, into prompt and completion."""
    seeded, lines = random.Random(3), []
    for index in range(count):
        text = " ".join(seeded.choices(WORDS, k=seeded.randint(*words)))
        cut = seeded.randrange(1, len(text))
        lines.append(
            {"prompt": text[:cut], "completion": text[cut:]} if index % 2 else {"text": text}
        )
    file.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return lines


def as_batch(model, lines):
    """Padded ids, and labels for the targets among them."""
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    rows, labels = [], []
    for line in lines:
        ids = [*tokenizer.encode("".join(line.values())).ids, END_TOKEN]
        prompt = tokenizer.encode(line.get("prompt", "")).ids
        shared = max(n for n in range(len(ids)) if ids[:n] == prompt[:n])
        rows.append(torch.tensor(ids))
        labels.append(torch.tensor([IGNORED] * shared + ids[shared:]))
    pad = torch.nn.utils.rnn.pad_sequence
    return pad(rows, batch_first=True), pad(labels, batch_first=True, padding_value=IGNORED)


def loss_of(adapted, ids, labels):
    logits = adapted.logits(ids)[:, :-1]
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels[:, 1:].flatten())


def train(swarm, model, method, adapted, folder, **options):
    """Starts from `adapted`, on folder/data.jsonl and into folder/out. Returns each step's line."""
    files = {"data": folder / "data.jsonl", "out": folder / "out"}
    start = adapted.save(folder / "start")
    result = swarm.run("train", model, method=method, adapter=start, **files, **PLAINLY | options)
    assert result.returncode == 0, result.stderr
    lines = map(json.loads, (folder / "out" / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if "loss" in line]


def first_gradients(out, adapter=None):
    """By their names in `adapter`, a folder with the checkpoint's values that defaults to `out`.

    After one step, AdamW's first moment is a tenth of them.
    """
    state = load_file(out / "checkpoint.safetensors")
    parts = range(sum(name.startswith("values.") for name in state))
    values, moments = (
        torch.cat([state[f"{kind}.{part}"] for part in parts])
        for kind in ("values", "first_moment")
    )
    gradients = {}
    for name, tensor in load_file((adapter or out) / "adapter_model.safetensors").items():
        # Random values occur once, which shows where the checkpoint has each tensor.
        first = values.numpy().tobytes().index(tensor.numpy().tobytes()) // tensor.itemsize
        gradients[name] = 10 * moments[first : first + tensor.numel()].view_as(tensor)
    assert sum(map(torch.numel, gradients.values())) == len(moments)
    return gradients


def one_step(swarm, model, method, folder, rows=7, words=(2, 16), **lora):
    """Floret's loss and gradients, and then PyTorch's."""
    adapted = Adapted(model, method, **lora)
    lines = write_examples(folder / "data.jsonl", rows, words)
    settings = {"steps": 1, "batch_size": rows, "max_grad_norm": 0, "max_length": 1000}
    (step,) = train(swarm, model, method, adapted, folder, **settings)
    loss = loss_of(adapted, *as_batch(model, lines))
    loss.backward()
    expected = {name: parameter.grad for name, parameter in adapted.parameters.items()}
    return (step["loss"], first_gradients(folder / "out")), (loss.item(), expected)


def assert_close(actual, expected, tolerance):
    """Each matrix, relative to its own largest value."""
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        errors = (actual[name] - wanted).abs().amax((-2, -1)) / wanted.abs().amax((-2, -1))
        assert errors.max() < tolerance, name
