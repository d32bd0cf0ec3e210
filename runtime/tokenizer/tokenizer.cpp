#include "runtime/tokenizer/tokenizer.hpp"

#include <algorithm>

#include <nlohmann/json.hpp>

#include "runtime/base/error.hpp"
#include "runtime/base/json.hpp"
#include "runtime/tokenizer/added_tokens.hpp"
#include "runtime/tokenizer/bpe.hpp"
#include "runtime/tokenizer/post_processor.hpp"
#include "runtime/tokenizer/pre_tokenizer.hpp"
#include "runtime/tokenizer/utf8.hpp"

namespace floret {
namespace {

void check_text(std::string_view text) {
  if (text.size() > max_text_bytes) refuse("the text is longer than {} bytes", max_text_bytes);
  utf8::check(text, "the text");
}

}  // namespace

struct Tokenizer::Pipeline {
  explicit Pipeline(const Setting& file)
      : model(file["model"]),
        added(file["added_tokens"], model.vocabulary(), Normalizer(file["normalizer"])),
        pre_tokenizer(file["pre_tokenizer"]),
        post_processor(PostProcessor::read(file["post_processor"])),
        decoder(file["decoder"]) {}

  /// Appends the tokens of the text itself.
  void encode(std::string_view text, std::span<const TextSpan> quoted, const Markup& markup,
              std::vector<TokenId>& ids) const {
    for (AddedTokens::Piece& piece : added.extract(text, quoted, markup)) {
      if (const auto* id = std::get_if<TokenId>(&piece)) {
        ids.push_back(*id);
        continue;
      }
      for (const Fragment& word : pre_tokenizer.split(std::get<Fragment>(std::move(piece)))) {
        const std::size_t first = ids.size();
        model.encode(word.text, ids);
        if (!quoted.empty()) spell_out_special(word.text, first, ids);
      }
    }
  }

  /// Merges can reach a special token that is also in the vocabulary. Its characters cannot.
  void spell_out_special(std::string_view word, std::size_t first,
                         std::vector<TokenId>& ids) const {
    const auto is_spelled = [&](TokenId id) {
      const AddedToken* token = added.with_id(id);
      if (token == nullptr || !token->special) return false;
      // The unknown token stands for other text.
      const auto text = model.vocabulary().text(id);
      return text && word.find(*text) != std::string_view::npos;
    };
    if (std::ranges::none_of(std::span(ids).subspan(first), is_spelled)) return;
    ids.resize(first);
    utf8::for_each_character(word, [&](std::string_view one) { model.encode(one, ids); });
  }

  Bpe model;
  AddedTokens added;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  Decoder decoder;
};

Tokenizer::Tokenizer(std::string_view json, std::string_view source)
    : pipeline_(std::make_shared<const Pipeline>(Setting(parse_json(json, source), source))) {}

std::vector<TokenId> Tokenizer::encode(std::string_view text) const {
  check_text(text);
  const auto& [before, after] = pipeline_->post_processor;
  std::vector<TokenId> ids = before;
  pipeline_->encode(text, {}, {}, ids);
  ids.insert(ids.end(), after.begin(), after.end());
  return ids;
}

std::vector<TokenId> Tokenizer::encode_rendered(std::string_view text,
                                                std::span<const TextSpan> quoted) const {
  check_text(text);
  std::vector<TokenId> ids;
  pipeline_->encode(text, quoted, markup_, ids);
  return ids;
}

Tokenizer Tokenizer::guarding(std::string_view chat_template, std::string_view users_text) const {
  Tokenizer guarded = *this;
  guarded.markup_ = pipeline_->added.tags_in(chat_template, users_text);
  return guarded;
}

std::string Tokenizer::decode(std::span<const TokenId> ids) const {
  return fresh_decoder().feed(visible_tokens(ids), Decoder::Input::ends);
}

std::string Tokenizer::bytes_of(TokenId id) const {
  const Decoder::Tokens tokens = visible_tokens({&id, 1});
  return tokens.empty() ? "" : pipeline_->decoder.bytes_of(tokens.front());
}

std::string_view Tokenizer::special_text(TokenId id) const {
  const AddedToken* added = pipeline_->added.with_id(id);
  return added && added->special ? std::string_view(added->text) : "";
}

std::optional<TokenId> Tokenizer::find(std::string_view token) const {
  if (const auto id = pipeline_->added.find(token)) return id;
  return pipeline_->model.vocabulary().find(token);
}

Decoder Tokenizer::fresh_decoder() const { return pipeline_->decoder; }

Decoder::Tokens Tokenizer::visible_tokens(std::span<const TokenId> ids) const {
  Decoder::Tokens tokens;
  for (const TokenId id : ids) {
    if (const AddedToken* added = pipeline_->added.with_id(id)) {
      if (!added->special) tokens.push_back(added->text);
    } else if (const auto text = pipeline_->model.vocabulary().text(id)) {
      tokens.emplace_back(*text);
    }
  }
  return tokens;
}

}  // namespace floret
