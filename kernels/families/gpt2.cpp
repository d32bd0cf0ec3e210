#include "kernels/families/registry.hpp"

namespace floret {
namespace {

struct Gpt2Block final : Block {
  Value run(Ops& ops, Value x) const override {
    const int hidden = x.width;
    const auto [q, k, v] =
        ops.linear(ops.norm(x, attention_norm), qkv).split(hidden, hidden, hidden);
    x = ops.add(x, ops.linear(ops.attention(q, k, v, attention), out));

    const Value inner = ops.activate(ops.linear(ops.norm(x, mlp_norm), up), activation);
    return ops.add(x, ops.linear(inner, down));
  }

  Attention attention;
  Activation activation{};
  Norm attention_norm, mlp_norm;
  Linear qkv, out, up, down;
};

class Gpt2 final : public Family {
public:
  explicit Gpt2(const Config& config) {
    prefix = "transformer.";
    shape.num_blocks = config.size(config.spelling({"num_hidden_layers", "n_layer"}));
    shape.hidden_size = config.size(config.spelling({"hidden_size", "n_embd"}));
    shape.vocab_size = config.size("vocab_size");
    shape.context_length =
        config.size(config.spelling({"max_position_embeddings", "n_positions"}), 1024);
    shape.kv_heads =
        config.divisor(config.spelling({"num_attention_heads", "n_head"}), shape.hidden_size);
    shape.head_size = shape.hidden_size / shape.kv_heads;
    norm_epsilon = config.number("layer_norm_epsilon", 1e-5);
    tied = config.flag("tie_word_embeddings", true);
    inner_ = config.size("n_inner", 4 * shape.hidden_size);
    activation_ = read_activation(config, "activation_function", "gelu_new");
    scale_by_size_ = config.flag("scale_attn_weights", true);
    scale_by_depth_ = config.flag("scale_attn_by_inverse_layer_idx", false);
    if (config.flag("add_cross_attention", false)) {
      config.reject("add_cross_attention", "Floret runs only decoders that stand alone");
    }
  }

  std::unique_ptr<Block> block(Loader& loader, int index) const override {
    constexpr Stored conv1d{.bias = true, .inputs_first = true};
    const int hidden = shape.hidden_size;
    loader.enter("h." + std::to_string(index) + ".");
    auto block = std::make_unique<Gpt2Block>();
    block->attention = {shape.kv_heads, shape.kv_heads, shape.head_size};
    if (scale_by_size_) block->attention.scale = usual_scale(shape.head_size);
    if (scale_by_depth_) block->attention.scale /= static_cast<float>(index + 1);
    block->activation = activation_;
    block->attention_norm = load_norm(loader, "ln_1");
    block->qkv = loader.linear("attn.c_attn", hidden, 3 * hidden, conv1d);
    block->out = loader.linear("attn.c_proj", hidden, hidden, conv1d);
    block->mlp_norm = load_norm(loader, "ln_2");
    block->up = loader.linear("mlp.c_fc", hidden, inner_, conv1d);
    block->down = loader.linear("mlp.c_proj", inner_, hidden, conv1d);
    return block;
  }

  Ends ends(Loader& loader) const override {
    Ends ends = load_vocabulary(loader, "wte");
    ends.positions = loader.table("wpe", shape.hidden_size, shape.context_length);
    ends.position_layer = {prefix + "wpe", shape.context_length, shape.hidden_size,
                           Layer::Kind::table};
    ends.final_norm = load_norm(loader, "ln_f");
    return ends;
  }

private:
  int inner_;
  Activation activation_;
  bool scale_by_size_;
  bool scale_by_depth_;
};

}  // namespace

std::unique_ptr<Family> read_gpt2(const Config& config) { return std::make_unique<Gpt2>(config); }

}  // namespace floret
