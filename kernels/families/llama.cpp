#include "kernels/families/llama.hpp"

#include <fmt/core.h>

#include "kernels/families/registry.hpp"

namespace floret {
namespace {

struct LlamaBlock final : Block {
  Value run(Ops& ops, Value x) const override {
    const int queries = attention.heads * attention.head_size;
    const int keys = attention.kv_heads * attention.head_size;
    auto [q, k, v] = ops.linear(ops.norm(x, attention_norm), qkv).split(queries, keys, keys);
    q = ops.rotary(query_norm ? ops.norm(q, *query_norm) : q, rotary);
    k = ops.rotary(key_norm ? ops.norm(k, *key_norm) : k, rotary);
    x = ops.add(x, ops.linear(ops.attention(q, k, v, attention), out));
    return ops.add(x, feed_forward(ops, ops.norm(x, mlp_norm)));
  }

  Attention attention;
  Rotary rotary;
  Norm attention_norm, mlp_norm;
  std::optional<Norm> query_norm, key_norm;
  Linear qkv, out;
  Program feed_forward;
};

}  // namespace

Llama::Llama(const Config& config, const LlamaDefaults& defaults)
    : inner(config.size("intermediate_size")),
      activation(read_activation(config, "hidden_act", "silu")) {
  prefix = "model.";
  shape.num_blocks = config.size("num_hidden_layers");
  shape.hidden_size = config.size("hidden_size");
  shape.vocab_size = config.size("vocab_size");
  shape.context_length = config.size("max_position_embeddings", defaults.context_length);
  heads_ = config.has("head_dim") || defaults.head_size
               ? config.size("num_attention_heads", {}, Config::head_limit)
               : config.divisor("num_attention_heads", shape.hidden_size);
  shape.kv_heads = config.divisor(
      "num_key_value_heads", heads_,
      config.is_null("num_key_value_heads") ? heads_ : defaults.kv_heads.value_or(heads_));
  shape.head_size = config.size("head_dim", defaults.head_size.value_or(shape.hidden_size / heads_),
                                Config::head_limit);
  norm_kind = Norm::Kind::rms;
  norm_epsilon = config.number("rms_norm_eps", defaults.norm_epsilon);
  tied = config.flag("tie_word_embeddings", false);
  rotary_ = read_rotary(config, shape.head_size, shape.context_length, defaults.rope_theta);
  shape.context_length = stretched_context(config, shape.context_length);
}

void Llama::use_window(int window, int first) {
  window_ = window;
  has_window_.assign(std::min(first, shape.num_blocks), false);
  has_window_.resize(shape.num_blocks, true);
}

void Llama::read_layer_types(const Config& config) {
  const std::string key = "layer_types";
  if (!config.has(key)) return;
  has_window_.clear();
  for (const std::string& type : config.texts(key)) {
    has_window_.push_back(type == "sliding_attention" && window_ > 0);
    if (!has_window_.back() && type != "full_attention") {
      config.reject(key, "Floret has only full_attention, and sliding_attention with a window");
    }
  }
  if (std::ssize(has_window_) != shape.num_blocks) {
    config.reject(key, fmt::format("must name {} layers", shape.num_blocks));
  }
}

std::unique_ptr<Block> Llama::block(Loader& loader, int index) const {
  const int hidden = shape.hidden_size;
  const int queries = heads_ * shape.head_size;
  const int keys = shape.kv_heads * shape.head_size;
  loader.enter("layers." + std::to_string(index) + ".");
  auto block = std::make_unique<LlamaBlock>();
  block->attention = {heads_, shape.kv_heads, shape.head_size, usual_scale(shape.head_size)};
  if (window_ > 0 && has_window_[index]) block->attention.window = window_;
  block->rotary = rotary_;
  block->attention_norm = load_norm(loader, "input_layernorm");
  block->qkv = loader.fused(
      {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}},
      hidden, qkv_stored);
  if (norms_heads) {
    const auto epsilon = static_cast<float>(norm_epsilon);
    block->query_norm = loader.norm("self_attn.q_norm", norm_kind, shape.head_size, epsilon);
    block->key_norm = loader.norm("self_attn.k_norm", norm_kind, shape.head_size, epsilon);
  }
  block->out = loader.linear("self_attn.o_proj", queries, hidden, out_stored);
  block->mlp_norm = load_norm(loader, "post_attention_layernorm");
  block->feed_forward = load_feed_forward(loader, index);
  return block;
}

Program Llama::load_feed_forward(Loader& loader, int /*index*/) const {
  const int hidden = shape.hidden_size;
  GatedMlp mlp{.activation = activation};
  mlp.gate_up =
      loader.fused({{"mlp.gate_proj", inner}, {"mlp.up_proj", inner}}, hidden, mlp_stored);
  mlp.down = loader.linear("mlp.down_proj", inner, hidden, mlp_stored);
  return mlp;
}

Ends Llama::ends(Loader& loader) const {
  Ends ends = load_vocabulary(loader, "embed_tokens");
  ends.final_norm = load_norm(loader, "norm");
  return ends;
}

Llama::ExpertCounts::ExpertCounts(const Config& config, int usual_all, int usual_chosen)
    : all(config.size(config.spelling({"num_experts", "num_local_experts"}), usual_all,
                      Config::head_limit)),
      chosen(config.size("num_experts_per_tok", usual_chosen)) {
  if (chosen > all) config.reject("num_experts_per_tok", fmt::format("there are {} experts", all));
}

int read_window(const Config& config, int fallback) {
  return config.is_null("sliding_window") ? 0 : config.size("sliding_window", fallback);
}

int read_qwen_window(const Config& config) {
  return config.flag("use_sliding_window", false) ? read_window(config, 4096) : 0;
}

std::unique_ptr<Family> read_llama(const Config& config) {
  auto llama = std::make_unique<Llama>(config);
  llama->qkv_stored.bias = llama->out_stored.bias = config.flag("attention_bias", false);
  llama->mlp_stored.bias = config.flag("mlp_bias", false);
  return llama;
}

}  // namespace floret
