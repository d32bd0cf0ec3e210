"""The three models against transformers and peft, through nodes that nothing disturbs."""

import copy
import functools
import json
import shutil

import floret
import pytest
import torch
import transformers
from adapter_references import PROMPT_LENGTH, Adapted, base_model
from floret import AutoDistributedModelForCausalLM
from peft import PeftModel
from torch.testing import assert_close

FAMILIES = ["llama", "bloom", "gpt2"]
IDS = torch.randint(3, 200, (3, 11), generator=torch.Generator().manual_seed(1))
LEFT_PADDED = torch.arange(11) >= torch.tensor([[0], [4], [9]])
RIGHT_PADDED = LEFT_PADDED.flip(1)
NEW = {"max_new_tokens": 12, "min_new_tokens": 12, "pad_token_id": 0}

near = functools.partial(assert_close, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def load(lasting_swarm, checkpoints):
    """Loads one of the small models, and has two nodes serve it."""

    @functools.cache
    def serve(name):
        lasting_swarm.serve(checkpoints / name, ["0:1", "1:4"], threads=1)

    def load(name="llama", kind=AutoDistributedModelForCausalLM, **options):
        serve(name)
        peers = [lasting_swarm.nodes[0].address]
        return kind.from_pretrained(checkpoints / name, initial_peers=peers, **options)

    return load


@pytest.mark.parametrize("name", [*FAMILIES, "llama-bare", "llama-tied-with-head"])
def test_logits_loss_and_hidden_states(load, checkpoints, name):
    ask = {"labels": IDS, "output_hidden_states": True}
    ours, theirs = load(name)(IDS, **ask), base_model(checkpoints / name)(IDS, **ask)
    near(ours.logits, theirs.logits)
    near(ours.loss, theirs.loss)
    near(ours.hidden_states, theirs.hidden_states)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 5, "num_return_sequences": 2},
        {"do_sample": True, "top_p": 0.9},
        {"use_cache": False},
    ],
    ids=str,
)
def test_generate_from_a_padded_batch(load, checkpoints, name, options):
    def generate(model):
        torch.manual_seed(3)
        return model.generate(
            IDS * LEFT_PADDED, attention_mask=LEFT_PADDED.long(), **NEW, **options
        )

    assert generate(load(name)).tolist() == generate(base_model(checkpoints / name)).tolist()


def test_a_streamer_speculation_and_what_generate_returns(load, checkpoints):
    class Listener(transformers.generation.BaseStreamer, list):
        def put(self, value):
            self.extend(value.flatten().tolist())

        def end(self):
            self.append(None)

    model, prompt = load(), IDS[:1].repeat(1, 2)
    ask = NEW | {"return_dict_in_generate": True, "output_hidden_states": True}
    theirs = base_model(checkpoints / "llama").generate(prompt, **ask)
    heard = Listener()
    ours = model.generate(prompt, streamer=heard, **ask)
    assert heard == [*theirs.sequences[0].tolist(), None]
    near(ours.hidden_states, theirs.hidden_states)
    guessed = model.generate(prompt, prompt_lookup_num_tokens=3, **NEW)
    assert guessed.tolist() == theirs.sequences.tolist()


@pytest.mark.parametrize("name", ["llama", "gpt2"])
def test_a_session_goes_on_from_call_to_call(load, checkpoints, name):
    model, local = load(name), base_model(checkpoints / name)
    text, mask = IDS * LEFT_PADDED, LEFT_PADDED.long()
    with model.inference_session(max_length=100) as session:
        parts = [model.generate(text, attention_mask=mask, **NEW)]
        assert session.position == 11 + 12 - 1
        parts += [model.generate(IDS[:, :2], **NEW), model.generate(**NEW, num_beams=3)]
        parts.append(model.generate(**NEW))
    for added, beams in ((0, 1), (2, 1), (0, 3), (0, 1)):
        text = torch.cat([text, IDS[:, :added]], dim=1)
        mask = torch.nn.functional.pad(mask, (0, text.size(1) - mask.size(1)), value=1)
        text = local.generate(text, attention_mask=mask, num_beams=beams, **NEW)
    assert torch.cat(parts, dim=1).tolist() == text.tolist()
    with pytest.raises(floret.MistakeError, match="closed"):
        model.generate(session=session, **NEW)


def test_a_row_that_ended_early_goes_on_without_its_padding(load, checkpoints):
    model, local = load(), base_model(checkpoints / "llama")
    end = local.generate(IDS[:1], max_new_tokens=2)[0, -1].item()
    ask = {"max_new_tokens": 8, "eos_token_id": end, "pad_token_id": 0}
    with model.inference_session():
        first = model.generate(IDS * LEFT_PADDED, **ask)
        second = model.generate(IDS[:, :2], **NEW)
    assert first[0, -1] == 0
    assert first[:, -1].any()
    for before, after in zip(first, second, strict=True):
        text = torch.cat([before[before != 0], after[:2]])[None]
        assert after[2:].tolist() == local.generate(text, **NEW)[0, -12:].tolist()


def test_generate_follows_rewinds_failures_and_guidance(load, checkpoints):
    model, local = load(), base_model(checkpoints / "llama")

    def interrupt(ids, scores):
        raise KeyboardInterrupt

    with model.inference_session() as session:
        with pytest.raises(KeyboardInterrupt):
            model.generate(IDS, logits_processor=[interrupt], **NEW)
        model.generate(IDS, **NEW)
        session.position = 6
        assert model.generate(**NEW).tolist() == local.generate(IDS[:, :6], **NEW)[:, 6:].tolist()
        model(IDS[:, :1])
        with pytest.raises(floret.MistakeError, match="not seen"):
            model.generate(**NEW)
        session.position = 0
        guided = NEW | {"guidance_scale": 2.0}
        assert (
            model.generate(IDS[1:2], **guided).tolist()
            == local.generate(IDS[1:2], **guided).tolist()
        )


def test_it_drafts_for_a_local_model_and_is_saved_with_a_tied_head(load, checkpoints, tmp_path):
    model, local = load("gpt2"), base_model(checkpoints / "gpt2")
    ask = {"max_new_tokens": 12, "pad_token_id": 0}
    drafted = local.generate(IDS[:1], assistant_model=model, **ask)
    assert drafted.tolist() == local.generate(IDS[:1], **ask).tolist()
    model.save_pretrained(tmp_path)
    assert (tmp_path / "model.safetensors").exists()


def test_past_key_values_and_a_rewind(load, checkpoints):
    model, wanted = load(), base_model(checkpoints / "llama")(IDS).logits
    past = model(IDS[:, :6], use_cache=True).past_key_values
    model(IDS[:, :3], past_key_values=past)
    past.crop(-2)
    past.crop(5)
    near(model(IDS[:, 5:], past_key_values=past).logits, wanted[:, 5:])


def test_slices_compose_and_blocks_are_found_by_uid(load, checkpoints, lasting_swarm):
    blocks = load().model.layers
    states = base_model(checkpoints / "llama")(IDS, output_hidden_states=True).hidden_states
    assert (len(blocks), len(blocks[1:]), len(blocks[-1])) == (4, 3, 1)
    near(blocks[1:][:2](states[1]), states[3])

    uids = [blocks.block_uids[2], blocks.block_uids[0].replace(".0", ".9")]
    peers = [lasting_swarm.nodes[0].address]
    found, absent = floret.get_remote_module(uids, return_future=True, initial_peers=peers).result()
    assert absent is None
    with found.inference_session(max_length=11) as session:
        session.step(states[2][:, :7])
        order = torch.tensor([2, 2, 0])
        near(session.step(states[2][order, 7:], hypo_ids=order), states[3][order, 7:])


def test_prompts_of_their_own_for_each_row(load, checkpoints):
    blocks, local = load(kind=floret.RemoteSequential), base_model(checkpoints / "llama")
    prompts = torch.randn(4, 3, 2, 84, requires_grad=True)
    for prompt, block in zip(prompts, local.model.layers, strict=True):
        padded = torch.nn.functional.pad(prompt, (0, 0, 0, 9))
        block.register_forward_pre_hook(lambda _, args, p=padded: (args[0] + p, *args[1:]))
    theirs = local.model(IDS).last_hidden_state
    ours = local.model.norm(blocks(local.model.embed_tokens(IDS), prompts))
    near(ours, theirs)
    weights = torch.randn_like(ours) / 10
    near(*(torch.autograd.grad(each, prompts, weights) for each in (ours, theirs)))


def trainable(model):
    """By the names that peft saves them under."""
    body = model.transformer
    named = {
        f"base_model.model.{low.layer}.{matrix}.weight": getattr(low, matrix)
        for tuning in body.h.tuning
        for low in tuning.lora
        for matrix in ("lora_A", "lora_B")
    }
    if body.prompt_embeddings is not None:
        named["prompt_embeddings"] = body.prompt_embeddings.weight
    return named


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("method", ["prompt", "deep-prompt", "lora"])
def test_training_follows_the_local_gradients(load, checkpoints, tmp_path, name, method):
    local = Adapted(checkpoints / name, method)
    mode = {"prompt": "ptune", "deep-prompt": "deep_ptune", "lora": "lora"}[method]
    sizes = {"lora_rank": 3, "lora_alpha": 5} if mode == "lora" else {"pre_seq_len": PROMPT_LENGTH}
    model = load(name, tuning_mode=mode, **sizes).train()
    pairs = [(ours, local.parameters[key]) for key, ours in trainable(model).items()]
    deep = [tuning.prompt for tuning in model.transformer.h.tuning if tuning.prompt is not None]
    assert len(pairs) + len(deep) == sum(each.requires_grad for each in model.parameters())
    assert len(pairs) + bool(deep) == len(local.parameters)
    with torch.no_grad():
        for ours, theirs in [
            *pairs,
            *zip(deep, local.parameters.get("block_prompts", []), strict=True),
        ]:
            ours.copy_(theirs)

    # So many tokens travel in several shares.
    ids, mask = IDS.repeat(30, 1), RIGHT_PADDED.repeat(30, 1)
    labels = ids.masked_fill(~mask, -100)
    optimizers = [
        torch.optim.SGD(p, lr=0.5) for p in (model.parameters(), local.parameters.values())
    ]
    for _ in range(2):
        our_loss = model(ids, attention_mask=mask, labels=labels).loss
        their_loss = torch.nn.functional.cross_entropy(local.logits(ids)[:, :-1].mT, labels[:, 1:])
        near(our_loss, their_loss)
        (our_loss + their_loss).backward()
        for ours, theirs in pairs:
            assert_close(ours.grad, theirs.grad, atol=1e-5, rtol=0)
        if deep:
            stacked = torch.stack([prompt.grad for prompt in deep])
            assert_close(stacked, local.parameters["block_prompts"].grad, atol=1e-5, rtol=0)
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()

    model.save_adapter(tmp_path / "saved")
    again = load(name, active_adapter=tmp_path / "saved")
    near(again(IDS).logits, local.logits(IDS))
    text = again.generate(
        IDS, attention_mask=torch.ones_like(IDS), max_new_tokens=4, eos_token_id=None
    )
    assert text[:, 11:].tolist() == local.logits(text).argmax(2)[:, 10:-1].tolist()
    if not deep:
        by_peft = PeftModel.from_pretrained(base_model(checkpoints / name), tmp_path / "saved")
        near(by_peft(input_ids=IDS).logits[:, -11:], local.logits(IDS))


def test_classification(load, checkpoints):
    settings = {"num_labels": 3, "pad_token_id": 0}
    model = load(kind=floret.AutoDistributedModelForSequenceClassification, **settings)
    local = transformers.AutoModelForSequenceClassification.from_pretrained(
        checkpoints / "llama", **settings
    )
    model.score.load_state_dict(local.score.state_dict())
    for mask in (LEFT_PADDED, RIGHT_PADDED):
        batch = {"input_ids": IDS * mask, "attention_mask": mask, "labels": torch.tensor([2, 0, 1])}
        ours, theirs = model(**batch), local(**batch)
        near(ours.logits, theirs.logits)
        (ours.loss + theirs.loss).backward()
        near(model.score.weight.grad, local.score.weight.grad)


def test_only_the_ends_are_loaded_and_a_copy_works(load, checkpoints):
    body = load(kind=floret.AutoDistributedModel, dtype=torch.bfloat16)
    assert set(body.state_dict()) == {"word_embeddings.weight", "ln_f.weight"}
    wanted = base_model(checkpoints / "llama").model(IDS).last_hidden_state
    # These reach 4, where bfloat16 has steps of 1/32.
    assert_close(copy.deepcopy(body)(IDS).last_hidden_state.float(), wanted, atol=0.1, rtol=0)


@pytest.mark.parametrize(
    ("mistake", "naming"),
    [
        (lambda load: load()(torch.tensor([[211]])), "vocabulary of 211"),
        (lambda load: load("gpt2")(torch.ones(1, 257, dtype=torch.long)), "256"),
        (lambda load: load()(IDS, attention_mask=LEFT_PADDED[:2]), "attention_mask"),
        (lambda load: load().model.layers(torch.zeros(1, 2, 83)), "rows, tokens, 84"),
        (lambda load: load().model.layers(torch.full((1, 2, 84), torch.nan)), "not finite"),
        (lambda load: load().model.layers[::2], "consecutive"),
        (lambda load: load(tuning_mode="ptune"), "pre_seq_len"),
        (lambda load: load(tuning_mode="lora", lora_targets=["q"]), "q_proj"),
        (lambda load: load(active_adapter="absent"), "no adapter of that name"),
        (lambda load: load()(IDS, position_ids=2 * torch.arange(11)[None]), "position_ids"),
        (lambda load: load(timeout=-1), "timeout"),
    ],
)
def test_mistakes_are_named(load, mistake, naming):
    with pytest.raises(floret.MistakeError, match=naming):
        mistake(load)


@pytest.mark.parametrize("name", ["past_key_values", "cache"])
def test_a_cache_goes_by_either_of_transformers_names(load, checkpoints, name):
    model, reference = load(), base_model(checkpoints / "llama")
    with torch.no_grad():
        cache = model(IDS[:, :4], use_cache=True).past_key_values
        near(model(IDS[:, 4:8], **{name: cache}).logits, reference(IDS).logits[:, 4:8])
    text = model.generate(IDS, **{name: cache}, **NEW)
    assert text.tolist() == reference.generate(IDS, **NEW).tolist()


def test_yarn_stretches_the_context(lasting_swarm, checkpoints, tmp_path):
    folder = shutil.copytree(checkpoints / "qwen2", tmp_path / "qwen2")
    config = json.loads((folder / "config.json").read_text())
    config["max_position_embeddings"] = 64
    config["rope_scaling"] = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
    config["rope_theta"] = config.pop("rope_parameters")["rope_theta"]
    (folder / "config.json").write_text(json.dumps(config))
    (node,) = lasting_swarm.serve(folder, ["0:4"], threads=1)
    model = AutoDistributedModelForCausalLM.from_pretrained(folder, initial_peers=[node.address])
    ids = IDS.flatten().repeat(8)[None, :256]
    with model.inference_session(max_length=256), torch.no_grad():
        assert_close(model(ids).logits, base_model(folder)(ids).logits, atol=1e-3, rtol=0)
    with pytest.raises(floret.MistakeError, match="context of 256"):
        model.inference_session(max_length=257)
