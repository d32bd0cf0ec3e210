#include "kernels/families/registry.hpp"

namespace floret {
namespace {

struct FalconBlock final : Block {
  Value run(Ops& ops, Value x) const override {
    const int keys = attention.kv_heads * attention.head_size;
    Value normed = ops.norm(x, attention_norm);
    auto [q, k, v] = ops.linear(normed, qkv).split(x.width, keys, keys);
    if (rotary) {
      q = ops.rotary(q, *rotary);
      k = ops.rotary(k, *rotary);
    }
    const Value attended = ops.add(x, ops.linear(ops.attention(q, k, v, attention), out));

    if (mlp_norm) normed = ops.norm(is_parallel ? x : attended, *mlp_norm);
    return ops.add(attended, ops.linear(ops.activate(ops.linear(normed, up), activation), down));
  }

  Attention attention;
  std::optional<Rotary> rotary;
  Activation activation{};
  bool is_parallel = false;  // The MLP reads the block's input, and not attention's result.
  Norm attention_norm;
  std::optional<Norm> mlp_norm;
  Linear qkv, out, up, down;
};

class Falcon final : public Family {
public:
  explicit Falcon(const Config& config) {
    prefix = "transformer.";
    shape.num_blocks = config.size(config.spelling({"n_layer", "num_hidden_layers"}));
    shape.hidden_size = config.size(config.spelling({"n_embed", "hidden_size"}));
    shape.vocab_size = config.size("vocab_size");
    shape.context_length = config.size("max_position_embeddings", 2048);
    norm_epsilon = config.number("layer_norm_epsilon", 1e-5);
    tied = config.flag("tie_word_embeddings", true);
    inner_ = config.size("ffn_hidden_size", 4 * shape.hidden_size);
    activation_ = read_activation(config, "activation", "gelu");
    has_bias_ = config.flag("bias", false);
    // Early checkpoints call the grouped layout "RefinedWeb", and the others "RefinedWebModel".
    const std::string name = config.text("model_type");
    const bool is_grouped = config.flag("new_decoder_architecture", name == "RefinedWeb");
    const auto is_on = [&](const std::string& key, bool if_absent) {
      return !config.is_null(key) && config.flag(key, if_absent);
    };
    read_attention(config, is_grouped, is_on("multi_query", name == "falcon"));
    read_norms(config, is_grouped, is_on("parallel_attn", name != "RefinedWebModel"));
  }

  std::unique_ptr<Block> block(Loader& loader, int index) const override {
    const int hidden = shape.hidden_size;
    const Stored plain{.bias = has_bias_};
    loader.enter("h." + std::to_string(index) + ".");
    auto block = std::make_unique<FalconBlock>();
    block->attention = attention_;
    block->rotary = rotary_;
    block->activation = activation_;
    block->is_parallel = is_parallel_;
    block->attention_norm = load_norm(loader, has_twin_norms_ ? "ln_attn" : "input_layernorm");
    if (has_twin_norms_) block->mlp_norm = load_norm(loader, "ln_mlp");
    if (!is_parallel_) block->mlp_norm = load_norm(loader, "post_attention_layernorm");
    // All three layouts are this one, with one KV head, several, or one for each query head.
    block->qkv = loader.linear(
        "self_attention.query_key_value", hidden, hidden + 2 * shape.kv_heads * shape.head_size,
        {.bias = has_bias_, .interleaving = {shape.kv_heads, attention_.heads / shape.kv_heads}});
    block->out = loader.linear("self_attention.dense", hidden, hidden, plain);
    block->up = loader.linear("mlp.dense_h_to_4h", hidden, inner_, plain);
    block->down = loader.linear("mlp.dense_4h_to_h", inner_, hidden, plain);
    return block;
  }

  Ends ends(Loader& loader) const override {
    Ends ends = load_vocabulary(loader, "word_embeddings");
    ends.final_norm = load_norm(loader, "ln_f");
    return ends;
  }

private:
  void read_attention(const Config& config, bool is_grouped, bool is_multi_query) {
    const int heads =
        config.divisor(config.spelling({"n_head", "num_attention_heads"}), shape.hidden_size);
    shape.head_size = shape.hidden_size / heads;
    shape.kv_heads = is_multi_query ? 1 : heads;
    if (is_grouped) {
      shape.kv_heads = config.divisor(config.spelling({"n_head_kv", "num_kv_heads"}), heads, heads);
    }
    attention_ = {heads, shape.kv_heads, shape.head_size, usual_scale(shape.head_size)};
    if (config.flag("alibi", false)) {
      attention_.slopes = alibi_slopes(heads);
      attention_.has_coarse_slopes = true;
    } else {
      rotary_ = read_rotary(config, shape.head_size, shape.context_length);
      shape.context_length = stretched_context(config, shape.context_length);
    }
  }

  void read_norms(const Config& config, bool is_grouped, bool is_parallel) {
    const std::string key = "num_ln_in_parallel_attn";
    is_parallel_ = is_parallel;
    has_twin_norms_ = is_parallel && config.size(key, is_grouped ? 2 : 1, 2) == 2;
    if (is_grouped && !is_parallel) config.reject("parallel_attn", "the grouped layout needs it");
    if (has_twin_norms_ && !is_grouped) config.reject(key, "only the grouped layout has two");
  }

  Attention attention_;
  std::optional<Rotary> rotary_;
  int inner_;
  Activation activation_;
  bool has_bias_;
  bool is_parallel_ = false;
  bool has_twin_norms_ = false;
};

}  // namespace

std::unique_ptr<Family> read_falcon(const Config& config) {
  return std::make_unique<Falcon>(config);
}

}  // namespace floret
