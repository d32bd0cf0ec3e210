#include "kernels/families/registry.hpp"

namespace floret {
namespace {

struct BloomBlock final : Block {
  Value run(Ops& ops, Value x) const override {
    Value normed = ops.norm(x, attention_norm);
    const auto [q, k, v] = ops.linear(normed, qkv).split(x.width, x.width, x.width);
    x = ops.add(normed_residual ? normed : x, ops.linear(ops.attention(q, k, v, attention), out));

    normed = ops.norm(x, mlp_norm);
    const Value inner = ops.activate(ops.linear(normed, up), Activation::gelu_tanh);
    return ops.add(normed_residual ? normed : x, ops.linear(inner, down));
  }

  Attention attention;
  bool normed_residual = false;
  Norm attention_norm, mlp_norm;
  Linear qkv, out, up, down;
};

class Bloom final : public Family {
public:
  explicit Bloom(const Config& config) {
    prefix = "transformer.";
    shape.num_blocks = config.size(config.spelling({"num_hidden_layers", "n_layer"}));
    shape.hidden_size = config.size(config.spelling({"n_embed", "hidden_size"}));
    shape.vocab_size = config.size("vocab_size");
    // ALiBi sets no limit of its own; this is the length that BLOOM was trained on.
    shape.context_length = config.size("seq_length", 2048);
    shape.kv_heads =
        config.divisor(config.spelling({"num_attention_heads", "n_head"}), shape.hidden_size);
    shape.head_size = shape.hidden_size / shape.kv_heads;
    norm_epsilon = config.number("layer_norm_epsilon", 1e-5);
    tied = config.flag("tie_word_embeddings", true);
    normed_residual_ = config.flag("apply_residual_connection_post_layernorm", false);
  }

  std::unique_ptr<Block> block(Loader& loader, int index) const override {
    const int hidden = shape.hidden_size;
    const int heads = shape.kv_heads;
    loader.enter("h." + std::to_string(index) + ".");
    auto block = std::make_unique<BloomBlock>();
    block->attention = {heads, heads, shape.head_size, usual_scale(shape.head_size),
                        alibi_slopes(heads)};
    block->normed_residual = normed_residual_;
    block->attention_norm = load_norm(loader, "input_layernorm");
    block->qkv = loader.linear("self_attention.query_key_value", hidden, 3 * hidden,
                               {.bias = true, .interleaving = {heads}});
    block->out = loader.linear("self_attention.dense", hidden, hidden, {.bias = true});
    block->mlp_norm = load_norm(loader, "post_attention_layernorm");
    block->up = loader.linear("mlp.dense_h_to_4h", hidden, 4 * hidden, {.bias = true});
    block->down = loader.linear("mlp.dense_4h_to_h", 4 * hidden, hidden, {.bias = true});
    return block;
  }

  Ends ends(Loader& loader) const override {
    Ends ends = load_vocabulary(loader, "word_embeddings");
    ends.embedding_norm = load_norm(loader, "word_embeddings_layernorm");
    ends.final_norm = load_norm(loader, "ln_f");
    return ends;
  }

private:
  bool normed_residual_;
};

}  // namespace

std::unique_ptr<Family> read_bloom(const Config& config) { return std::make_unique<Bloom>(config); }

}  // namespace floret
