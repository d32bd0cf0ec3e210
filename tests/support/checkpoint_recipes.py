"""The small checkpoints that make_checkpoints.py writes: each family, and each of its options."""

from dataclasses import dataclass, field
from typing import Any

# No width is a multiple of a vector, and the head counts are not powers of two.
COMMON = {"vocab_size": 211, "bos_token_id": 1, "eos_token_id": 2}
DECODER = {
    "hidden_size": 84,
    "intermediate_size": 139,
    "num_hidden_layers": 4,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 1024,
}
FAMILIES = {
    "llama": DECODER | {"max_position_embeddings": 512},
    "bloom": {"hidden_size": 78, "n_layer": 4, "n_head": 6},
    "gpt2": {"n_embd": 57, "n_layer": 4, "n_head": 3, "n_positions": 256},
    "qwen2": DECODER,
    "qwen3": DECODER,
    "mistral": DECODER,
    "mixtral": DECODER | {"intermediate_size": 51, "num_local_experts": 5},
    "qwen3_moe": DECODER | {"moe_intermediate_size": 37, "num_experts_per_tok": 3},
    "falcon": {"hidden_size": 84, "num_hidden_layers": 4, "num_attention_heads": 6},
}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}
WINDOWED, FULL = "sliding_attention", "full_attention"
EIGHT_KV_HEADS = {"hidden_size": 96, "num_attention_heads": 16, "num_key_value_heads": 8}
# Attention goes in spans of 256 tokens, and bfloat16 holds whole numbers up to 256.
LONG = 650


@dataclass
class Recipe:
    options: dict[str, Any] = field(default_factory=dict)
    dtype: str = "float32"
    shard_size: str = "1GB"
    tokens: int = 70
    fused_experts: bool = False
    # Edits to the saved files, which make them look like those of older releases.
    drop_keys: tuple[str, ...] = ()
    add_keys: dict[str, Any] = field(default_factory=dict)
    strip_prefix: str = ""
    # transformers cannot read the edited files, so it computes from them as they were saved.
    obsolete: bool = False


def refined_web(model_type: str, options: dict[str, Any], **old_keys: Any) -> Recipe:
    """A Falcon as it was published before transformers had the family."""
    new_keys = ("num_attention_heads", "num_hidden_layers", "num_kv_heads", "multi_query")
    new_keys += ("new_decoder_architecture", "num_ln_in_parallel_attn", "ffn_hidden_size")
    new_keys += ("activation", "rope_parameters", "max_position_embeddings", "tie_word_embeddings")
    old_keys |= {"model_type": model_type, "n_head": 6, "n_layer": 4}
    old_keys |= {"apply_residual_connection_post_layernorm": False}
    return Recipe(options, drop_keys=new_keys, add_keys=old_keys, obsolete=True)


# A name starts with its family.
RECIPES = {
    "llama": Recipe(),
    "llama-bf16": Recipe({"tie_word_embeddings": True}, dtype="bfloat16", shard_size="150KB"),
    "llama-f16": Recipe(dtype="float16"),
    "llama-biased": Recipe(
        {"attention_bias": True, "mlp_bias": True, "head_dim": 38, "num_key_value_heads": 1}
    ),
    "llama-bare": Recipe({"tie_word_embeddings": True}, strip_prefix="model."),
    "llama-tied-with-head": Recipe(add_keys={"tie_word_embeddings": True}),
    "llama-linear": Recipe({"rope_parameters": {"rope_type": "linear", "factor": 2.5}}),
    "llama-llama3": Recipe(
        {"rope_parameters": {"rope_type": "llama3", "rope_theta": 500.0, **LLAMA3}}
    ),
    "llama-yarn": Recipe({"rope_parameters": YARN}),
    "llama-yarn-options": Recipe(
        {
            "rope_parameters": YARN
            | {"beta_fast": 8.0, "beta_slow": 2.0, "truncate": False}
            | {"mscale": 1.5, "mscale_all_dim": 0.5}
        }
    ),
    "llama-old": Recipe(
        {"num_key_value_heads": 6},
        drop_keys=("rope_parameters", "num_key_value_heads", "head_dim", "mlp_bias", "dtype"),
        add_keys={"rope_theta": 300.0, "rope_scaling": {"type": "linear", "factor": 2.0}},
    ),
    "llama-old-llama3": Recipe(
        drop_keys=("rope_parameters",),
        add_keys={"rope_theta": 500.0, "rope_scaling": {"rope_type": "llama3", **LLAMA3}},
    ),
    "bloom": Recipe(),
    "bloom-old": Recipe(
        drop_keys=("hidden_size", "n_head", "tie_word_embeddings"),
        add_keys={"n_embed": 78, "num_attention_heads": 6},
        strip_prefix="transformer.",
    ),
    "bloom-options": Recipe(
        {
            "apply_residual_connection_post_layernorm": True,
            "tie_word_embeddings": False,
            "hidden_size": 68,
            "n_head": 4,
        }
    ),
    "gpt2": Recipe(),
    "gpt2-old": Recipe(
        drop_keys=("tie_word_embeddings", "n_inner", "scale_attn_weights"),
        strip_prefix="transformer.",
    ),
    "gpt2-options": Recipe(
        {
            "scale_attn_by_inverse_layer_idx": True,
            "activation_function": "gelu",
            "n_inner": 101,
            "tie_word_embeddings": False,
        }
    ),
    "gpt2-unscaled": Recipe({"scale_attn_weights": False, "activation_function": "relu"}),
    # As published: it names a window, and does not use it.
    "qwen2": Recipe(
        {"tie_word_embeddings": True, "max_window_layers": 1},
        drop_keys=("layer_types",),
        add_keys={"sliding_window": 20},
    ),
    "qwen2-window": Recipe(
        {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 2},
        tokens=LONG,
        drop_keys=("layer_types",),
    ),
    "qwen2-layer-types": Recipe(
        {"use_sliding_window": True, "sliding_window": 32, "max_window_layers": 2}
        | {"layer_types": [WINDOWED, FULL, WINDOWED, FULL]},
        tokens=150,
        drop_keys=("rope_parameters",),
        add_keys={
            "rope_theta": 1e6,
            "rope_scaling": {"type": "yarn", "factor": 8, "original_max_position_embeddings": 128},
        },
    ),
    "qwen3": Recipe({"head_dim": 22, "tie_word_embeddings": True}),
    "qwen3-options": Recipe(
        {"num_attention_heads": 2, "num_key_value_heads": 1, "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 9, "max_window_layers": 3},
        drop_keys=("head_dim", "layer_types"),
    ),
    "mistral": Recipe({"sliding_window": 23, "head_dim": 18}),
    # A GPU's fused attention takes only such round head sizes.
    "mistral-long": Recipe({"sliding_window": 300, "head_dim": 16}, tokens=LONG),
    "mistral-null-window": Recipe({"sliding_window": None}, add_keys={"head_dim": None}),
    "mistral-defaults": Recipe(
        EIGHT_KV_HEADS,
        drop_keys=("sliding_window", "head_dim", "num_key_value_heads", "rope_parameters"),
    ),
    # transformers takes this for a Ministral.
    "mistral-layer-types": Recipe(
        {"sliding_window": 23}, add_keys={"layer_types": [FULL, WINDOWED, WINDOWED, FULL]}
    ),
    "mixtral": Recipe({"sliding_window": 40}),
    "mixtral-fused": Recipe(
        {"num_experts_per_tok": 3, "head_dim": 18},
        dtype="bfloat16",
        shard_size="300KB",
        fused_experts=True,
    ),
    "mixtral-defaults": Recipe(
        EIGHT_KV_HEADS | {"num_local_experts": 8, "intermediate_size": 19},
        drop_keys=(
            *("rope_parameters", "rms_norm_eps", "sliding_window", "head_dim"),
            *("num_key_value_heads", "num_local_experts", "num_experts_per_tok"),
        ),
    ),
    "qwen3_moe": Recipe(
        {"num_experts": 7, "norm_topk_prob": True, "head_dim": 22},
        drop_keys=("num_local_experts",),
        add_keys={"num_experts": 7, "sliding_window": 20},
    ),
    # Only block 3 is a mixture. Unlike Qwen3, it has one window for all blocks and no head of 128.
    "qwen3_moe-options": Recipe(
        {"num_experts": 7, "decoder_sparse_step": 2, "mlp_only_layers": [1], "attention_bias": True}
        | {"use_sliding_window": True, "sliding_window": 27},
        fused_experts=True,
        drop_keys=("num_experts", "norm_topk_prob"),
        add_keys={"num_local_experts": 7, "max_window_layers": 2},
    ),
    "falcon": Recipe(),
    "falcon-grouped": Recipe({"new_decoder_architecture": True, "num_kv_heads": 2}),
    "falcon-one-norm": Recipe(
        {"new_decoder_architecture": True, "num_kv_heads": 3, "num_ln_in_parallel_attn": 1}
        | {"ffn_hidden_size": 101, "bias": True, "tie_word_embeddings": False}
        | {"activation": "relu", "rope_parameters": {"rope_theta": 500042.0}}
    ),
    "falcon-alibi": Recipe(
        {"alibi": True, "multi_query": False, "parallel_attn": False, "bias": True}, tokens=LONG
    ),
    "falcon-null-flags": Recipe({"multi_query": None, "parallel_attn": None}),
    "falcon-old-shared": refined_web("RefinedWebModel", {}, multi_query=True),
    "falcon-old-per-head": refined_web(
        "RefinedWebModel", {"multi_query": False, "parallel_attn": False}, multi_query=False
    ),
    "falcon-old-grouped": refined_web(
        "RefinedWeb", {"new_decoder_architecture": True, "num_kv_heads": 2}, n_head_kv=2
    ),
}
