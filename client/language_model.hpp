#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "client/shared_ends.hpp"
#include "runtime/remote/remote_blocks.hpp"
#include "runtime/tokenizer/tokenizer.hpp"

namespace floret {

struct ModelOptions {
  /// For the embeddings and the head.
  ComputeOptions compute;
  /// Takes the weight type of the first route instead.
  bool weights_follow_route = true;
};

/// Nothing if the model has no tokenizer.json.
std::optional<Tokenizer> find_tokenizer(Repository& repository);
/// Refuses a model that has none.
Tokenizer load_tokenizer(Repository& repository);

/// A whole model: the embeddings and the head here, and the blocks in a swarm.
/// Several threads may use it at once, each with sessions of its own.
class LanguageModel {
public:
  using Connect = std::function<std::shared_ptr<Swarm>()>;

  /// Connects only when it has to, so that mistakes in the input show before the network's.
  LanguageModel(const std::string& name, Connect connect, ModelOptions options,
                const std::optional<std::string>& adapter = {});

  const ModelCard& card() const { return card_; }
  const ModelShape& shape() const { return shape_; }
  const Checkpoint& checkpoint() const { return *checkpoint_; }
  ModelLayers layers() const { return Model(checkpoint_, options_.compute).layers(); }
  Repository& repository() const { return checkpoint_->repository(); }
  /// Those of the configs, and the tokenizer's own.
  std::vector<TokenId> end_tokens(const std::optional<Tokenizer>& tokenizer) const;
  /// Refuses no tokens, an id outside the vocabulary, and more than the context holds.
  void check_prompt(std::span<const TokenId> ids) const;

  /// Before the first session. `source` is a folder, a Hub id, or a name that nodes have preloaded.
  void use_adapter(const std::string& source);
  /// Before the first session. Uses the embeddings and the head of the same model with the same
  /// options, and its passes over them, unless either one's adapter has a part in them.
  void share_ends_with(const LanguageModel& other);
  /// The positions that the adapter's prompt leaves for a text.
  int context_length() const { return shape_.context_length - lead(); }

  const std::shared_ptr<Swarm>& swarm();
  RemoteBlocks blocks();
  /// For loading the embeddings and the head, in the weight type that goes with a route.
  Model local_model(std::span<const Leg> route) const;
  /// Over all the blocks, and with the adapter's prompt in each row already. The first one loads
  /// the embeddings and the head.
  InferenceSession open_session(SessionOptions options);
  /// How many tokens of the text a session holds, with those on their way.
  int tokens_in(const InferenceSession& session) const { return session.position() - lead(); }
  /// Keeps only so many tokens of the text.
  void rewind(InferenceSession& session, int tokens) const { session.rewind(lead() + tokens); }
  /// Appends tokens to a session of one row. [tokens, hidden]
  Tensor feed(InferenceSession& session, std::span<const TokenId> ids);
  /// [tokens, vocabulary] for what `feed` returned.
  Tensor logits(const Tensor& hidden);
  /// As `feed`, but it does not wait, so that several steps can be on their way.
  void send(InferenceSession& session, std::span<const TokenId> ids);
  /// The logits after the last `tokens` tokens of the oldest such step. [tokens, vocabulary]
  Tensor receive_logits(InferenceSession& session, int tokens);
  /// Whether the session's logits are the same, bit for bit, however its tokens are grouped.
  bool ignores_chunking(const InferenceSession& session) const;

private:
  friend class Continuation;

  struct LazyEnds {
    std::mutex loading;
    std::atomic<bool> are_loaded = false;
    std::unique_ptr<SharedEnds> ends;
    std::atomic<int> continuations = 0;
  };

  SharedEnds& ends() const { return *lazy_ends_->ends; }
  std::atomic<int>& continuations() const { return lazy_ends_->continuations; }
  std::string resolve(const std::string& name);
  NamedAdapter preloaded(const std::string& name);
  int lead() const { return ends_adapter_.layout().prompt_length; }

  Connect connect_;
  ModelOptions options_;
  std::mutex connecting_;
  std::shared_ptr<Swarm> swarm_;
  std::shared_ptr<const Checkpoint> checkpoint_;
  ModelShape shape_;
  ModelCard card_;
  AdapterPart ends_adapter_;
  RemoteAdapter blocks_adapter_;
  std::shared_ptr<LazyEnds> lazy_ends_ = std::make_shared<LazyEnds>();
};

}  // namespace floret
