#include "kernels/families/registry.hpp"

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
  explicit Llama(const Config& config) {
    prefix = "model.";
    shape.num_blocks = config.size("num_hidden_layers");
    shape.hidden_size = config.size("hidden_size");
    shape.vocab_size = config.size("vocab_size");
    shape.context_length = config.size("max_position_embeddings", 2048);
    heads_ = config.has("head_dim") ? config.size("num_attention_heads", {}, Config::head_limit)
                                    : config.divisor("num_attention_heads", shape.hidden_size);
    shape.kv_heads = config.divisor("num_key_value_heads", heads_, heads_);
    shape.head_size = config.size("head_dim", shape.hidden_size / heads_, Config::head_limit);
    norm_kind = Norm::Kind::rms;
    norm_epsilon = config.number("rms_norm_eps", 1e-6);
    tied = config.flag("tie_word_embeddings", false);
    inner_ = config.size("intermediate_size");
    activation_ = read_activation(config, "hidden_act", "silu");
    rotary_ = read_rotary(config, shape.head_size, shape.context_length);
    attention_stored_.bias = config.flag("attention_bias", false);
    mlp_stored_.bias = config.flag("mlp_bias", false);
  }

  std::unique_ptr<Block> block(Loader& loader, int index) const override {
    const int hidden = shape.hidden_size;
    const int queries = heads_ * shape.head_size;
    const int keys = shape.kv_heads * shape.head_size;
    loader.enter("layers." + std::to_string(index) + ".");
    auto block = std::make_unique<LlamaBlock>();
    block->attention = {heads_, shape.kv_heads, shape.head_size, usual_scale(shape.head_size)};
    block->rotary = rotary_;
    block->activation = activation_;
    block->attention_norm = load_norm(loader, "input_layernorm");
    block->qkv = loader.fused(
        {{"self_attn.q_proj", queries}, {"self_attn.k_proj", keys}, {"self_attn.v_proj", keys}},
        hidden, attention_stored_);
    block->out = loader.linear("self_attn.o_proj", queries, hidden, attention_stored_);
    block->mlp_norm = load_norm(loader, "post_attention_layernorm");
    block->gate_up =
        loader.fused({{"mlp.gate_proj", inner_}, {"mlp.up_proj", inner_}}, hidden, mlp_stored_);
    block->down = loader.linear("mlp.down_proj", inner_, hidden, mlp_stored_);
    return block;
  }

  Ends ends(Loader& loader) const override {
    Ends ends = load_vocabulary(loader, "embed_tokens");
    ends.final_norm = load_norm(loader, "norm");
    return ends;
  }

private:
  int heads_;
  int inner_;
  Activation activation_;
  Rotary rotary_;
  Stored attention_stored_;
  Stored mlp_stored_;
};

}  // namespace

std::unique_ptr<Family> read_llama(const Config& config) { return std::make_unique<Llama>(config); }

}  // namespace floret
