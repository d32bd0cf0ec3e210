#include "runtime/adapter/adapter_folder.hpp"

#include <cmath>
#include <fstream>
#include <numeric>

#include <nlohmann/json.hpp>

#include "runtime/base/elements.hpp"
#include "runtime/base/files.hpp"
#include "runtime/checkpoint/safetensors_writer.hpp"
#include "tests/support/checks.hpp"

namespace floret {
namespace {

using Json = nlohmann::ordered_json;
using test::check_fails;

constexpr int hidden = 4;
constexpr int vocabulary = 7;

ModelLayers two_blocks() {
  ModelLayers layers{hidden};
  for (const std::string block : {"model.layers.0.", "model.layers.1."}) {
    layers.blocks.push_back({{block + "attn.q_proj", hidden, 6}, {block + "mlp.up", hidden, 5}});
  }
  layers.ends = {{"model.embed_tokens", vocabulary, hidden, Layer::Kind::table},
                 {"lm_head", hidden, vocabulary}};
  return layers;
}

Tensor counting(Shape shape, float from = 1) {
  Tensor tensor(DType::f32, std::move(shape));
  std::iota(tensor.floats().begin(), tensor.floats().end(), from);
  return tensor;
}

Tensor rounded(const Tensor& tensor, DType dtype) {
  Tensor result(dtype, tensor.shape());
  with_element(dtype, [&]<class Element>(Element) {
    std::ranges::transform(tensor.floats(), reinterpret_cast<Element*>(result.bytes().data()),
                           narrow<Element>);
  });
  return result;
}

bool same(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::ranges::equal(a.bytes(), b.bytes());
}

std::vector<std::string> layers_of(const Adapter& adapter) {
  std::vector<std::string> names;
  for (const LowRank& low : adapter.ends.layout().low_ranks) names.push_back(low.layer);
  for (const AdapterPart& block : adapter.blocks) {
    for (const LowRank& low : block.layout().low_ranks) names.push_back(low.layer);
  }
  return names;
}

/// A model with a tied head, and beside it a LoRA of rank 2 on both q_proj.
struct Folders : test::TemporaryFolder {
  Folders() {
    write_file(path() / "config.json", "{}");
    write_file(path() / "model.safetensors",
               encode_safetensors({{"model.embed_tokens.weight", embedding}}, {}));
    add("model.layers.0.attn.q_proj", 2, hidden, 6);
    add("model.layers.1.attn.q_proj", 2, hidden, 6);
  }

  void add(const std::string& layer, int rank, int inputs, int outputs) {
    const bool table = layer.ends_with("embed_tokens");
    const std::string module = "base_model.model." + layer;
    tensors[module + (table ? ".lora_embedding_A" : ".lora_A.weight")] = counting({rank, inputs});
    tensors[module + (table ? ".lora_embedding_B" : ".lora_B.weight")] =
        counting({outputs, rank}, 100);
  }

  void use_prompt() {
    config = {{"peft_type", "PROMPT_TUNING"}, {"num_virtual_tokens", 3}};
    tensors = {{"prompt_embeddings", counting({3, hidden})}};
  }

  AdapterFolder open_as_it_is(const std::string& source) const {
    return {source, layers, Checkpoint(Repository::open(path()))};
  }

  AdapterFolder open() const {
    write_file(folder / "adapter_config.json", config.dump());
    write_file(weights, encode_safetensors(tensors, {}));
    return open_as_it_is(folder);
  }

  void check_refused(std::string_view naming) const {
    check_fails(Fault::mistake, naming, [&] { open(); });
  }

  /// Returns the config that was written.
  Json check_round_trip() const {
    const AdapterFolder before = open();
    save_adapter(path() / "saved", before.read(), layers, "org/model");
    const AdapterFolder after = open_as_it_is(path() / "saved");
    CHECK(after.digest() == before.digest());
    CHECK(after.ends().layout() == before.ends().layout());
    CHECK(after.block(1).layout() == before.block(1).layout());
    CHECK(std::ranges::equal(after.read().values(), before.read().values(), same));
    return Json::parse(read_file(path() / "saved" / "adapter_config.json"));
  }

  ModelLayers layers = two_blocks();
  Tensor embedding = counting({vocabulary, hidden}, 0.001F);
  std::filesystem::path folder = path() / "adapter";
  std::filesystem::path weights = folder / "adapter_model.safetensors";
  Json config{{"peft_type", "LORA"}, {"r", 2}, {"lora_alpha", 6}, {"target_modules", {"q_proj"}}};
  std::map<std::string, Tensor> tensors;
  std::string first_down = "base_model.model.model.layers.0.attn.q_proj.lora_A.weight";
};

TEST_CASE_FIXTURE(Folders, "a LoRA's factors are read from any floating-point type") {
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16}) {
    tensors[first_down] = rounded(counting({2, hidden}), dtype);
    const Adapter adapter = open().read();
    CHECK(adapter.ends.layout() == AdapterLayout{0, hidden, {}});
    const AdapterPart& block = adapter.blocks.at(0);
    CHECK(block.layout() ==
          AdapterLayout{0, hidden, {{"model.layers.0.attn.q_proj", hidden, 6, 2, 3}}});
    CHECK(same(block.down(0), counting({2, hidden})));
    CHECK(same(block.up(0), counting({6, 2}, 100)));
  }
}

TEST_CASE_FIXTURE(Folders, "layers are picked in each of PEFT's ways") {
  const std::vector<std::string> expected{"model.layers.1.attn.q_proj", "model.layers.1.mlp.up"};
  tensors.clear();
  add(expected[0], 2, hidden, 6);
  add(expected[1], 2, hidden, 5);
  const Json plain = config;
  for (
      const char* choice : {
          R"({"target_modules": ["1.attn.q_proj", "layers.1.mlp.up", "proj", "absent"]})",
          R"({"target_modules": ".*\\.1\\..*|q_proj"})",
          R"({"target_modules": "all-linear", "exclude_modules": ".*0.*"})",
          R"({"target_modules": ["q_proj", "up"], "exclude_modules": ["0.mlp.up", "0.attn.q_proj"]})",
          R"({"target_modules": ["q_proj", "up", "embed_tokens"], "layers_to_transform": 1})",
          R"({"target_modules": ["q_proj", "up"], "layers_to_transform": [1], "layers_pattern": "layers"})",
          R"({"target_modules": ["model.layers.1.attn.q_proj", "model.layers.1.mlp.up"], "layers_to_transform": 0})",
          R"({"target_modules": null})",
      }) {
    CAPTURE(std::string(choice));
    config = plain;
    config.update(Json::parse(choice));
    CHECK(layers_of(open().read()) == expected);
  }
}

TEST_CASE_FIXTURE(Folders, "the first pattern that matches gives a layer its rank or alpha") {
  config["use_rslora"] = true;
  config["rank_pattern"] = {{"layers.1.attn.q_proj", 3}, {"attn.q_proj", 2}};
  config["alpha_pattern"] = {{"proj", 1}, {"^model.layers.0.*", 0.7}};
  add("model.layers.1.attn.q_proj", 3, hidden, 6);
  const Adapter adapter = open().read();
  CHECK(adapter.blocks[0].layout().low_ranks[0].scale == doctest::Approx(0.7 / std::sqrt(2)));
  CHECK(adapter.blocks[1].layout().low_ranks[0].scale == doctest::Approx(6 / std::sqrt(3)));
  check_round_trip();
}

TEST_CASE_FIXTURE(Folders, "an adapter of the model without its head is the same adapter") {
  const std::string digest = open().digest();
  tensors.clear();
  add("layers.0.attn.q_proj", 2, hidden, 6);
  add("layers.1.attn.q_proj", 2, hidden, 6);
  config["target_modules"] = "layers.*q_proj|lm_head";
  CHECK(open().digest() == digest);
}

TEST_CASE_FIXTURE(Folders, "copies of the embedding and the head must be the model's own") {
  config["target_modules"] = {"lm_head", "q_proj", "embed_tokens"};
  add("model.embed_tokens", 2, vocabulary, hidden);
  add("lm_head", 2, hidden, vocabulary);
  tensors["base_model.model.model.embed_tokens.base_layer.weight"] = embedding;
  const std::string head = "base_model.model.lm_head.base_layer.weight";
  tensors[head] = rounded(embedding, DType::bf16);
  CHECK(open().ends().layout().low_ranks ==
        std::vector<LowRank>{{"model.embed_tokens", vocabulary, hidden, 2, 3},
                             {"lm_head", hidden, vocabulary, 2, 3}});
  check_round_trip();
  tensors[head] = embedding.clone();
  tensors[head].floats().back() += 0.001F;
  check_refused(head);
  tensors[head] = counting({vocabulary + 1, hidden});
  check_refused(head);
}

TEST_CASE_FIXTURE(Folders, "options that change nothing are accepted, from any release") {
  const std::string digest = open().digest();
  config.update(Json::parse(R"({
    "enable_lora": null, "merge_weights": true, "fan_in_fan_out": false, "lora_dropout": 0.05,
    "bias": "none", "task_type": null, "init_lora_weights": "gaussian", "modules_to_save": [],
    "megatron_core": "megatron.core", "qalora_group_size": 16, "loftq_config": {}, "r": 2.0,
    "rank_pattern": null, "layers_to_transform": [], "use_dora": false, "not_invented_yet": null})"));
  CHECK(open().digest() == digest);
}

TEST_CASE_FIXTURE(Folders, "a mixture's layers are stacked on saving, and come apart again") {
  const std::string mixture = "model.layers.1.block_sparse_moe.";
  layers.blocks[1].push_back({mixture + "gate", hidden, 2});
  for (const std::string expert : {"experts.0.", "experts.1."}) {
    layers.blocks[1].push_back({mixture + expert + "w1", hidden, 3});
    layers.blocks[1].push_back({mixture + expert + "w3", hidden, 3});
    layers.blocks[1].push_back({mixture + expert + "w2", 3, hidden});
    add(mixture + expert + "w1", 2, hidden, 3);
    add(mixture + expert + "w3", 2, hidden, 3);
  }
  config["target_modules"] = {"q_proj", "w1", "w3"};
  const Json saved = check_round_trip();
  const std::string stack = "model.layers.1.mlp.experts.gate_up_proj";
  CHECK(saved["target_modules"] == Json::array({"q_proj"}));
  CHECK(saved["target_parameters"] == Json::array({stack}));
  CHECK(saved["rank_pattern"] == Json::object({{stack, 4}}));
}

TEST_CASE_FIXTURE(Folders, "a stacked layer's sibling gains no LoRA by being saved") {
  layers.blocks[1].push_back({"model.layers.1.block_sparse_moe.gate", hidden, 2});
  for (const std::string expert : {"0.", "1."}) {
    const std::string prefix = "model.layers.1.block_sparse_moe.experts." + expert;
    layers.blocks[1].push_back({prefix + "w1", hidden, 3});
    layers.blocks[1].push_back({prefix + "w3", hidden, 3});
    layers.blocks[1].push_back({prefix + "w2", 3, hidden});
    add(prefix + "w3", 2, hidden, 3);
  }
  config["target_modules"] = {"q_proj", "w3"};
  CHECK(check_round_trip()["target_parameters"].size() == 1);
}

TEST_CASE_FIXTURE(Folders, "an option that is not implemented, or is malformed, is named") {
  const Json options = Json::parse(R"([
    ["use_dora", true], ["bias", "all"], ["lora_bias", true], ["modules_to_save", ["lm_head"]],
    ["init_lora_weights", "pissa_niter_4"], ["init_lora_weights", "olora"],
    ["init_lora_weights", "corda"], ["init_lora_weights", "loftq"], ["use_qalora", true],
    ["alora_invocation_tokens", [3]], ["layer_replication", [[0, 1]]], ["ensure_weight_tying", true],
    ["trainable_token_indices", [0]], ["target_parameters", ["up.weight"]], ["not_invented_yet", 0],
    ["enable_lora", [true, false, true]], ["peft_type", "IA3"], ["peft_type", null],
    ["task_type", "SEQ_CLS"], ["r", 0], ["r", 2.5], ["r", 1e30], ["r", "2"], ["lora_alpha", "6"],
    ["lora_alpha", 1e300], ["use_rslora", "yes"], ["target_modules", "("], ["target_modules", [1]],
    ["rank_pattern", {"up": -1}], ["alpha_pattern", [2]], ["layers_to_transform", "1"]])");
  const Json plain = config;
  for (const Json& option : options) {
    const auto key = option[0].get<std::string>();
    config = plain;
    config[key] = option[1];
    check_refused(key + ' ');
  }
}

TEST_CASE_FIXTURE(Folders, "a tensor that does not fit is named") {
  std::string naming = first_down;
  SUBCASE("missing") { tensors.erase(first_down); }
  SUBCASE("transposed") { tensors[first_down] = counting({hidden, 2}); }
  SUBCASE("not a number") { tensors[first_down].floats()[3] = NAN; }
  SUBCASE("infinite") { tensors[first_down] = rounded(counting({2, hidden}, 1e6), DType::f16); }
  SUBCASE("of no target") { config["layers_to_transform"] = 1; }
  SUBCASE("of a deeper model") {
    naming = "model.layers.2.attn.q_proj";
    add(naming, 2, hidden, 6);
  }
  SUBCASE("none at all") {
    naming = "adapts none";
    tensors.clear();
    config["target_modules"] = {"absent"};
  }
  check_refused(naming);
}

TEST_CASE_FIXTURE(Folders, "a folder that lacks a file, or has only a pickle, is refused") {
  const auto check = [&](std::string_view naming, const std::string& source) {
    check_fails(Fault::mistake, naming, [&] { open_as_it_is(source); });
  };
  open();
  check("name the folder", weights);
  std::filesystem::rename(weights, folder / "adapter_model.bin");
  check("is a pickle", folder);
  std::filesystem::remove(folder / "adapter_model.bin");
  check("adapter_model.safetensors is missing", folder);
  check("adapter_config.json is missing", path());
}

TEST_CASE_FIXTURE(Folders, "the digest follows every value and the scale") {
  const std::string digest = open().digest();
  SUBCASE("a value") { tensors.rbegin()->second.floats().back() += 1; }
  SUBCASE("the scale") { config["use_rslora"] = true; }
  CHECK(open().digest() != digest);
}

TEST_CASE_FIXTURE(Folders, "an open adapter never gives other values than its digest covers") {
  const AdapterFolder first = open();
  tensors[first_down] = counting({2, hidden}, 50);
  const AdapterFolder second = open();
  CHECK(same(first.block(0).down(0), counting({2, hidden})));
  tensors[first_down] = counting({2, hidden}, 60);
  std::ofstream(weights) << encode_safetensors(tensors, {});
  check_fails(Fault::mistake, "has changed", [&] { second.block(0); });
  std::filesystem::resize_file(weights, 0);
  check_fails(Fault::mistake, "has changed", [&] { second.block(1); });
}

TEST_CASE_FIXTURE(Folders, "a saved LoRA names its layers briefly where that is exact") {
  config["lora_alpha"] = 7;
  const Json saved = check_round_trip();
  CHECK(saved["target_modules"] == Json{"q_proj"});
  CHECK(saved["lora_alpha"].dump() == "7");
  CHECK(saved["base_model_name_or_path"] == "org/model");
  add("model.layers.1.mlp.up", 2, hidden, 5);
  config["target_modules"].push_back("1.mlp.up");
  CHECK(check_round_trip()["target_modules"].size() == 3);
}

TEST_CASE_FIXTURE(Folders, "a prompt belongs to the ends") {
  use_prompt();
  CHECK(same(open().ends().prompt(), counting({3, hidden})));
  CHECK(open().block(0).empty());
  CHECK(check_round_trip()["peft_type"] == "PROMPT_TUNING");
  config["num_virtual_tokens"] = 2;
  check_refused("prompt_embeddings");
  config["num_transformer_submodules"] = 2;
  check_refused("num_transformer_submodules");
}

TEST_CASE_FIXTURE(Folders, "deep prompts add one for each block, in a format with a version") {
  use_prompt();
  config["peft_type"] = "FLORET_DEEP_PROMPT";
  config["format_version"] = 1;
  tensors["block_prompts"] = counting({2, 3, hidden}, 100);
  CHECK(same(open().block(1).prompt(), counting({3, hidden}, 100 + 3 * hidden)));
  CHECK(check_round_trip()["format_version"] == 1);
  config["format_version"] = 2;
  check_refused("format version 2");
}

TEST_CASE_FIXTURE(Folders, "an adapter that has diverged does not replace a good one") {
  const Adapter adapter = open().read();
  save_adapter(path() / "saved", adapter, layers, "m");
  const std::string good = read_file(path() / "saved/adapter_model.safetensors");
  adapter.blocks.back().values().floats().back() = std::nanf("");
  check_fails(Fault::mistake, "not finite",
              [&] { save_adapter(path() / "saved", adapter, layers, "m"); });
  CHECK(read_file(path() / "saved/adapter_model.safetensors") == good);
}

TEST_CASE_FIXTURE(Folders, "what no format holds is not saved") {
  Adapter mixed = open().read();
  mixed.ends = AdapterPart({3, hidden, {}});
  check_fails(Fault::mistake, "LoRA", [&] { save_adapter(path() / "saved", mixed, layers, "m"); });
  CHECK_FALSE(std::filesystem::exists(path() / "saved"));
}

}  // namespace
}  // namespace floret
