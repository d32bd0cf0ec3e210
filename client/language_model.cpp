#include "client/language_model.hpp"

#include <algorithm>
#include <filesystem>

#include <nlohmann/json.hpp>

#include "runtime/base/json.hpp"
#include "runtime/config/node_config.hpp"
#include "runtime/discovery/revision.hpp"
#include "runtime/serving/checks.hpp"

namespace floret {
namespace {

constexpr const char* tokenizer_file = "tokenizer.json";

/// Written as the token, or as an object that holds it.
std::optional<std::string> named_end_token(Repository& repository) {
  constexpr const char* file = "tokenizer_config.json";
  const auto text = repository.read(file);
  if (!text) return std::nullopt;
  nlohmann::json config = parse_json(*text, repository.describe(file));
  if (!config.is_object()) return std::nullopt;
  nlohmann::json& token = config["eos_token"];
  const nlohmann::json& content = token.is_object() ? token["content"] : token;
  return content.is_string() ? std::optional(content.get<std::string>()) : std::nullopt;
}

}  // namespace

std::optional<Tokenizer> find_tokenizer(Repository& repository) {
  const auto text = repository.read(tokenizer_file);
  if (!text) return std::nullopt;
  return Tokenizer(*text, repository.describe(tokenizer_file));
}

Tokenizer load_tokenizer(Repository& repository) {
  if (auto tokenizer = find_tokenizer(repository)) return *tokenizer;
  refuse("text needs a tokenizer, and there is no {}", repository.describe(tokenizer_file));
}

LanguageModel::LanguageModel(const std::string& name, Connect connect, ModelOptions options)
    : connect_(std::move(connect)),
      options_(options),
      checkpoint_(std::make_shared<const Checkpoint>(Repository::open(resolve(name)))),
      shape_(Model(checkpoint_, options.compute).shape()),
      card_(describe_model(*checkpoint_, shape_)) {}

const std::shared_ptr<Swarm>& LanguageModel::swarm() {
  const std::lock_guard lock(connecting_);
  if (!swarm_) swarm_ = connect_();
  return swarm_;
}

std::string LanguageModel::resolve(const std::string& name) {
  if (!lacks_revision(name)) return name;
  const auto adopted = [&](std::span<const Peer> peers) {
    std::vector<NodeRecord> records;
    for (const Peer& peer : peers) records.push_back(peer.info.record);
    return adopt_revision(name, records);
  };
  return adopted(swarm()->survey([&](auto peers) { return adopted(peers) != name; }));
}

std::vector<TokenId> LanguageModel::end_tokens(const std::optional<Tokenizer>& tokenizer) const {
  std::vector<TokenId> ids = checkpoint_->end_tokens();
  if (!tokenizer) return ids;
  const auto token = named_end_token(repository());
  if (const auto id = token ? tokenizer->find(*token) : std::nullopt) ids.push_back(*id);
  return ids;
}

void LanguageModel::check_prompt(std::span<const TokenId> ids) const {
  if (ids.empty()) refuse("the prompt has no tokens");
  check_context(std::ssize(ids), card_);
  for (const TokenId id : ids) {
    if (id < 0 || id >= shape_.vocab_size) {
      refuse("token id {} is outside the vocabulary of {} tokens", id, shape_.vocab_size);
    }
  }
}

RemoteBlocks LanguageModel::blocks() { return {swarm(), card_, {0, card_.num_blocks}}; }

InferenceSession LanguageModel::open_session(SessionOptions options) {
  // First, since a session would hold its nodes' cache throughout the download.
  if (const std::lock_guard lock(loading_); !ends_) {
    const std::string weights = blocks().fastest_legs().back().node.record.arithmetic.weights;
    if (options_.weights_follow_route) options_.compute.weights = parse_weights(weights);
    const Model model(checkpoint_, options_.compute);
    ends_ = std::make_unique<SharedEnds>(model);
  }
  return blocks().open_session(std::move(options));
}

Tensor LanguageModel::feed(InferenceSession& session, std::span<const TokenId> ids) {
  const int count = static_cast<int>(ids.size());
  return session.step({&count, 1}, ends_->embed(ids, session.position()));
}

Tensor LanguageModel::logits(const Tensor& hidden) {
  // Here, so that a mistake does not fail those who would have shared its pass.
  check_hidden(hidden, hidden.shape().empty() ? 1 : hidden.size(0), card_);
  return ends_->logits([&] { return hidden; });
}

void LanguageModel::send(InferenceSession& session, std::span<const TokenId> ids) {
  const int count = static_cast<int>(ids.size());
  session.send({&count, 1}, ends_->embed(ids, session.position()));
}

Tensor LanguageModel::receive_logits(InferenceSession& session, int tokens) {
  return ends_->logits([&] {
    const Tensor hidden = session.receive();
    return hidden.slice(hidden.size(0) - tokens, hidden.size(0));
  });
}

bool LanguageModel::ignores_chunking(const InferenceSession& session) const {
  const auto repeats_itself = [](const Leg& leg) { return gives_same_bits(leg, leg); };
  return options_.compute.kernels == Kernels::tuned &&
         std::ranges::all_of(session.route(), repeats_itself);
}

}  // namespace floret
