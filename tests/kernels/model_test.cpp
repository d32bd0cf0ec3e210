#include <nlohmann/json.hpp>

#include "kernels/families/family.hpp"
#include "kernels/families/registry.hpp"
#include "runtime/base/files.hpp"
#include "runtime/model/model_card.hpp"
#include "tests/kernels/harness.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/fixtures.hpp"

namespace floret::test {
namespace {

using nlohmann::json;

/// A copy of a fixture, with a JSON merge patch applied to its config.
class Edited {
public:
  explicit Edited(const std::string& name, const std::string& patch = "{}") {
    std::filesystem::copy(fixture(name), path());
    json config = json::parse(read_file(path() / "config.json"));
    config.merge_patch(json::parse(patch));
    write_file(path() / "config.json", config.dump());
  }

  const std::filesystem::path& path() const { return folder_.path(); }

  /// Writes over the start of a tensor.
  void overwrite(const std::string& tensor, std::span<const std::byte> bytes) const {
    const Tensor old = open_checkpoint(path())->map(tensor).clone();
    std::string file = read_file(path() / "model.safetensors");
    const std::size_t at = file.find(reinterpret_cast<const char*>(old.bytes().data()), 0, 64);
    file.replace(at, bytes.size(), reinterpret_cast<const char*>(bytes.data()), bytes.size());
    write_file(path() / "model.safetensors", file);
  }

private:
  TemporaryFolder folder_;
};

void check_refused(const std::string& name, const std::string& patch, const std::string& naming) {
  CAPTURE(patch);
  const Edited edited(name, patch);
  const auto load = [&] { Loaded{edited.path()}; };
  check_fails(Fault::mistake, naming, load);
  check_fails(Fault::mistake, "config.json", load);
}

bool head_is_shared(const std::filesystem::path& folder) {
  const auto ends = Model(open_checkpoint(folder), {}).load_ends();
  return ends->head.common.weight.panel(0) == ends->tokens.common.weight.panel(0);
}

TEST_CASE("a model reports its sizes and types") {
  const Model model(open_checkpoint(fixture("llama-bf16")), {});
  const auto [blocks, hidden, vocabulary, context, kv_heads, head_size] = model.shape();
  CHECK(std::vector{blocks, hidden, vocabulary, context, kv_heads, head_size} ==
        std::vector{4, 84, 211, 512, 2, 14});
  CHECK(model.weight_type() == WeightType::bf16);
  CHECK(model.cache_type() == DType::f16);
  CHECK(model.page_bytes() >= 2 * page_tokens * 2 * 14 * 2);
  const std::size_t stored = 2UL * 84 * (84 + 28 + 28 + 84 + 3 * 139);
  CHECK(model.block_bytes() >= stored);
  CHECK(model.block_bytes() < stored * 11 / 10);

  const Model wide(open_checkpoint(fixture("llama-bf16")), {WeightType::f32});
  CHECK(wide.weight_type() == WeightType::f32);
  CHECK(wide.cache_type() == DType::f32);
  CHECK(wide.block_bytes() >= 2 * stored);
}

TEST_CASE("YaRN raises the context by its factor, and never lowers it") {
  const auto context_with = [](const std::string& name, const std::string& scaling) {
    const Edited edited(name, R"({"rope_scaling": {"type": "yarn", )" + scaling + "}}");
    return Model(open_checkpoint(edited.path()), {}).shape().context_length;
  };
  CHECK(context_with("qwen3", R"("factor": 4, "original_max_position_embeddings": 800)") == 3200);
  CHECK(context_with("qwen3", R"("factor": 4, "original_max_position_embeddings": 100)") == 1024);
  CHECK(context_with("qwen3", R"("original_max_position_embeddings": 300)") == 1024);
  CHECK(context_with("qwen3", R"("factor": 1e30)") == Config::size_limit);
  CHECK(context_with("falcon", R"("factor": 2)") == 4096);
}

TEST_CASE("what Floret does not implement is refused by name") {
  check_refused("llama", R"({"model_type": "mamba"})", R"("model_type" is "mamba")");
  check_refused("llama", R"({"quantization_config": {"bits": 4}})", "quantization_config");
  check_refused("llama", R"({"hidden_act": "mish"})", R"("hidden_act" is "mish")");
  check_refused("llama", R"({"rope_parameters": {"rope_type": "dynamic"}})",
                R"("rope_parameters.rope_type" is "dynamic")");
  check_refused("llama-old", R"({"rope_scaling": {"type": "longrope"}})", "rope_scaling.type");
  check_refused("llama", R"({"rope_parameters": {"full_attention": {"rope_type": "dynamic"}}})",
                "rope_parameters.full_attention.rope_type");
  check_refused("llama", R"({"partial_rotary_factor": 0.5})", "partial_rotary_factor");
  check_refused("llama", R"({"rope_interleaved": true})", "rope_interleaved");
  check_refused("gpt2", R"({"add_cross_attention": true})", "add_cross_attention");
  check_refused("qwen2", R"({"model_type": "qwen2_moe"})", R"("model_type" is "qwen2_moe")");
  check_refused("qwen3", R"({"is_causal": false})", "is_causal");
  check_refused("mixtral", R"({"hidden_act": "mish"})", "hidden_act");
  check_refused("falcon", R"({"activation": "mish"})", "activation");
  check_refused("falcon", R"({"rope_scaling": {"type": "dynamic"}})", "rope_scaling.type");
  check_refused("qwen3", R"({"layer_types": ["full_attention", "linear_attention",
                                             "full_attention", "full_attention"]})",
                "layer_types");
  check_refused("qwen2-window", R"({"rope_parameters": {"full_attention": {"rope_theta": 1e6},
                                                        "sliding_attention": {"rope_theta": 1e4}}})",
                "rope_parameters.sliding_attention");
}

TEST_CASE("a config value that makes no sense is refused by name") {
  check_refused("llama", R"({"model_type": null})", R"("model_type" is missing)");
  check_refused("llama", R"({"hidden_size": "84"})", "hidden_size");
  check_refused("llama", R"({"hidden_size": 18446744073709551615})", "hidden_size");
  check_refused("llama", R"({"num_attention_heads": 0})", "num_attention_heads");
  check_refused("llama", R"({"num_key_value_heads": 4})", "num_key_value_heads");
  check_refused("llama", R"({"head_dim": 13})", "head_dim");
  check_refused("llama", R"({"rms_norm_eps": -1})", "rms_norm_eps");
  check_refused("llama", R"({"mlp_bias": "no"})", "mlp_bias");
  check_refused("llama", R"({"rope_parameters": 3})", "rope_parameters");
  check_refused("llama", R"({"rope_parameters": {"rope_theta": 1}})", "rope_theta");
  check_refused("llama-linear", R"({"rope_parameters": {"factor": null}})", "factor");
  check_refused("llama-llama3", R"({"rope_parameters": {"low_freq_factor": 9}})",
                "low_freq_factor");
  check_refused("bloom", R"({"n_head": 5})", "n_head");
  check_refused("gpt2", R"({"n_layer": 2.5})", "n_layer");
  check_refused("mistral", R"({"sliding_window": 0})", "sliding_window");
  check_refused("qwen2-window", R"({"max_window_layers": -1})", "max_window_layers");
  check_refused("qwen2-layer-types", R"({"layer_types": ["full_attention"]})", "layer_types");
  check_refused("qwen2-layer-types", R"({"use_sliding_window": false})", "layer_types");
  check_refused("mixtral", R"({"num_experts_per_tok": 6})", "num_experts_per_tok");
  check_refused("qwen3_moe", R"({"decoder_sparse_step": 0})", "decoder_sparse_step");
  check_refused("qwen3_moe", R"({"mlp_only_layers": 1})", "mlp_only_layers");
  check_refused("falcon", R"({"num_ln_in_parallel_attn": 2})", "num_ln_in_parallel_attn");
  check_refused("falcon-grouped", R"({"parallel_attn": false})", "parallel_attn");
  check_refused("falcon-old-grouped", R"({"n_head_kv": 4})", "n_head_kv");
}

TEST_CASE("a size in a config may reach its limit, which is named to one more") {
  const auto check = [](const std::string& name, const std::string& key, int limit,
                        const char* patch = "{}") {
    CAPTURE(name);
    json config = json::parse(read_file(fixture(name) / "config.json"));
    config.merge_patch(json::parse(patch));
    config[key] = limit;
    CHECK_NOTHROW(read_family({config, "config.json"}));
    config[key] = limit + 1;
    check_fails(Fault::mistake,
                fmt::format(R"("{}" is {}, but must be a whole number from 1 to {})", key,
                            limit + 1, limit),
                [&] { read_family({config, "config.json"}); });
  };
  check("llama", "num_attention_heads", 4096);
  check("gpt2", "n_head", 4096, R"({"n_embd": 8192})");
  check("llama", "head_dim", 4096);
  check("mixtral", "num_local_experts", 4096);
  for (const char* key :
       {"hidden_size", "intermediate_size", "vocab_size", "max_position_embeddings"}) {
    check("llama", key, 16'777'216);
  }
}

TEST_CASE("a model may have 4,096 blocks") {
  const auto blocks_of = [](int blocks) {
    return describe_model(*open_checkpoint(fixture("llama")), {.num_blocks = blocks}).num_blocks;
  };
  CHECK(blocks_of(4096) == 4096);
  check_fails(Fault::mistake, "has 4097 blocks; the limit is 4096", [&] { blocks_of(4097); });
}

TEST_CASE("a missing or wrongly shaped tensor is refused by name") {
  check_refused("llama", R"({"num_hidden_layers": 5})", "layers.4.input_layernorm.weight");
  check_refused("llama", R"({"attention_bias": true})", "q_proj.bias");
  check_refused("llama", R"({"intermediate_size": 140})", "gate_proj.weight to be [140, 84]");
  check_refused("llama-bare", R"({"tie_word_embeddings": false})", "lm_head.weight");
  check_refused("gpt2", R"({"n_positions": 1024})", "wpe.weight");
  check_refused("bloom", R"({"vocab_size": 16777216})", "word_embeddings.weight");
  check_refused("mixtral", R"({"num_local_experts": 4})", "gate.weight to be [4, 84]");
  check_refused("qwen3_moe-options", R"({"moe_intermediate_size": 36})", "experts.gate_up_proj");
  check_refused("qwen3_moe", R"({"mlp_only_layers": [2]})", "layers.2.mlp.gate_proj.weight");
  check_refused("falcon", R"({"multi_query": false})", "query_key_value.weight");
}

TEST_CASE("a weight that overflows float16 is refused") {
  const Edited edited("llama");
  edited.overwrite("model.layers.2.mlp.up_proj.weight",
                   std::as_bytes(std::span<const float>({7e4F})));
  const Model model(open_checkpoint(edited.path()), {WeightType::f16});
  CHECK(model.load_block(1) != nullptr);
  check_fails(Fault::mistake, "layers.2.mlp.up_proj.weight", [&] { model.load_block(2); });
}

TEST_CASE("a tied head is held once, unless the checkpoint has a different one") {
  CHECK(head_is_shared(fixture("gpt2")));
  CHECK_FALSE(head_is_shared(fixture("llama-tied-with-head")));

  const Edited twice("llama-tied-with-head");
  twice.overwrite("lm_head.weight",
                  open_checkpoint(twice.path())->map("model.embed_tokens.weight").bytes());
  CHECK(head_is_shared(twice.path()));
}

TEST_CASE("a block, thread count or instruction set out of range is refused") {
  const auto checkpoint = open_checkpoint(fixture("gpt2"));
  check_fails(Fault::mistake, "block 4", [&] { Model(checkpoint, {}).load_block(4); });
  check_fails(Fault::mistake, "block -1", [&] { Model(checkpoint, {}).load_block(-1); });
  check_fails(Fault::mistake, "threads is 0", [&] { Model(checkpoint, {.threads = 0}); });
  const ForcedInstructionSet forced("mmx");
  check_fails(Fault::mistake, "FLORET_INSTRUCTION_SET is 'mmx'", instruction_set);
}

}  // namespace
}  // namespace floret::test
