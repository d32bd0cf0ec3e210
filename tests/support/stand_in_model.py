"""The tiny Llama that takes a published model's place in the docs' examples."""

import torch
from chat_models import new_llama, save_tokenizer

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT = 512
WIDTH = 32


def save_stand_in(folder, depth):
    """A token is a byte. Its greedy answers are visible ASCII, and last until the context ends."""
    tokenizer = save_tokenizer(folder, [])
    torch.manual_seed(depth)
    sizes = {"hidden_size": WIDTH, "intermediate_size": 64, "num_attention_heads": 2}
    model = new_llama(tokenizer, vocab_size=len(tokenizer), num_hidden_layers=depth, **sizes)
    model.config.max_position_embeddings = CONTEXT
    for parameter in model.parameters():
        if parameter.dim() > 1:
            parameter.normal_(std=0.15)
    model.lm_head.weight[: ord("!")] = model.lm_head.weight[ord("~") + 1 :] = 0
    model.save_pretrained(folder)
    return folder


def assert_greedy(reference, prompt, answer):
    """Each letter of the answer is the one that transformers' or peft's model likes best."""
    answer = answer.removesuffix("\n")
    assert answer
    ids = torch.tensor(list((prompt + answer).encode()))
    with torch.no_grad():
        logits = reference(input_ids=ids[None, :-1]).logits[0, -len(answer) :]
    chosen = logits[range(len(answer)), ids[-len(answer) :]]
    torch.testing.assert_close(chosen, logits.max(-1).values, atol=1e-3, rtol=0)
