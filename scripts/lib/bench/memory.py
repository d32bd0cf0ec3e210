"""What a node and a client hold, beside what they must."""

from local_swarm import peak_resident_bytes

from bench.figures import Target, heading, judge
from bench.models import fresh_prompt
from bench.rig import Rig, Subject

ALLOWANCE = 300e6
NEW_TOKENS = 8


def judge_bytes(work: str, held: float, needed: float, what: str) -> None:
    ceiling = Target((needed + ALLOWANCE) / 1e6, " MB", is_ceiling=True)
    judge(work, held / 1e6, ceiling, f"{(held - needed) / 1e6:.0f} MB above {what}")


def memory(rig: Rig, subject: Subject) -> None:
    model, prompt_tokens = subject.model, subject.short.prompt_tokens
    heading(f"{model.name}: resident memory on a first start, and after {prompt_tokens} tokens")
    for weights in rig.weights:
        with rig.floret(model, weights, cold=True) as floret:
            (node,) = floret.swarm.nodes
            loading = peak_resident_bytes(node.process)
            answer = floret.stream(fresh_prompt(prompt_tokens), NEW_TOKENS, lockstep=True)
            answer.pause_after(NEW_TOKENS // 2)
            serving, client = node.resident_bytes(), peak_resident_bytes(answer.process)
            answer.finish()

        block = model.block_bytes(weights)
        blocks, cache = model.blocks * block, model.cache_bytes(prompt_tokens + NEW_TOKENS)
        ends = model.head_bytes(weights) * (1 if model.config["tie_word_embeddings"] else 2)
        judge_bytes(f"{weights} node", serving, blocks + cache, "its weights and cache")
        judge_bytes(
            f"{weights} node, loading peak", loading, blocks + block, "its weights and a block"
        )
        judge_bytes(f"{weights} client, peak", client, ends, "its embeddings and head")
