#include "kernels/families/family.hpp"

namespace floret {
namespace {

struct LlamaBlock final : Block {
  Value run(Ops& ops, Value x) const override {
    const int queries = attention.heads * attention.head_size;
    const int keys = attention.kv_heads * attention.head_size;
    const auto [q, k, v] = ops.linear(ops.norm(x, attention_norm), qkv).split(queries, keys, keys);
    const Value heads = ops.attention(ops.rotary(q, rotary), ops.rotary(k, rotary), v, attention);
    x = ops.add(x, ops.linear(heads, out));

    const int inner = down.weight.inputs();
    const auto [gate, up] = ops.linear(ops.norm(x, mlp_norm), gate_up).split(inner, inner);
    return ops.add(x, ops.linear(ops.gated(gate, up, activation), down));
  }

  Attention attention;
  Rotary rotary;
  Activation activation{};
  Norm attention_norm, mlp_norm;
  Linear qkv, out, gate_up, down;
};

class Llama final : public Family {
public:
  explicit Llama(const Config& config)
      : shape_{.num_blocks = config.size("num_hidden_layers"),
               .hidden_size = config.size("hidden_size"),
               .vocab_size = config.size("vocab_size"),
               .context_length = config.size("max_position_embeddings", 2048)},
        heads_(config.has("head_dim") ? config.size("num_attention_heads", {}, Config::head_limit)
                                      : config.divisor("num_attention_heads", shape_.hidden_size)),
        inner_(config.size("intermediate_size")),
        epsilon_(static_cast<float>(config.number("rms_norm_eps", 1e-6))),
        activation_(read_activation(config, "hidden_act", "silu")),
        attention_stored_{.bias = config.flag("attention_bias", false)},
        mlp_stored_{.bias = config.flag("mlp_bias", false)},
        tied_(config.flag("tie_word_embeddings", false)) {
    shape_.kv_heads = config.divisor("num_key_value_heads", heads_, heads_);
    shape_.head_size = config.size("head_dim", shape_.hidden_size / heads_, Config::head_limit);
    rotary_ = read_rotary(config, shape_.head_size, shape_.context_length);
  }

  ModelShape shape() const override { return shape_; }
  std::string prefix() const override { return "model."; }

  std::unique_ptr<Block> block(Loader& loader, int index) const override {
    const int hidden = shape_.hidden_size;
    const int queries = heads_ * shape_.head_size;
    const int keys = shape_.kv_heads * shape_.head_size;
    loader.enter("layers." + std::to_string(index) + ".");
    auto block = std::make_unique<LlamaBlock>();
    block->attention = {heads_, shape_.kv_heads, shape_.head_size, usual_scale(shape_.head_size)};
    block->rotary = rotary_;
    block->activation = activation_;
    block->attention_norm = norm(loader, "input_layernorm");
    block->qkv = loader.fused(
        {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}},
        hidden, attention_stored_);
    block->out = loader.linear("self_attn.o_proj", queries, hidden, attention_stored_);
    block->mlp_norm = norm(loader, "post_attention_layernorm");
    block->gate_up =
        loader.fused({{"mlp.gate_proj", inner_}, {"mlp.up_proj", inner_}}, hidden, mlp_stored_);
    block->down = loader.linear("mlp.down_proj", inner_, hidden, mlp_stored_);
    return block;
  }

  Ends ends(Loader& loader) const override {
    Ends ends = load_vocabulary(loader, "embed_tokens", shape_, tied_);
    ends.final_norm = norm(loader, "norm");
    return ends;
  }

private:
  Norm norm(Loader& loader, const std::string& module) const {
    return loader.norm(module, Norm::Kind::rms, shape_.hidden_size, epsilon_);
  }

  ModelShape shape_;
  int heads_;
  int inner_;
  float epsilon_;
  Activation activation_;
  Stored attention_stored_;
  Stored mlp_stored_;
  bool tied_;
  Rotary rotary_;
};

}  // namespace

std::unique_ptr<Family> read_llama(const Config& config) { return std::make_unique<Llama>(config); }

}  // namespace floret
