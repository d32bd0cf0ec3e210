// probe_tokenizer FILE: answers the JSON on stdin with the tokenizer in FILE.
//   {"encode": [TEXT...], "decode": [IDS...], "stream": [[PROMPT IDS, NEW IDS]...]}

#include <iostream>

#include <nlohmann/json.hpp>

#include "runtime/base/files.hpp"
#include "runtime/base/json.hpp"
#include "runtime/tokenizer/text_stream.hpp"

namespace {

using Ids = std::vector<floret::TokenId>;
using nlohmann::json;

std::vector<std::string> stream(const floret::Tokenizer& tokenizer, const Ids& prompt,
                                const Ids& continuation) {
  floret::TextStream text(tokenizer, prompt);
  std::vector<std::string> pieces;
  pieces.reserve(continuation.size() + 1);
  for (const floret::TokenId id : continuation) pieces.push_back(text.push(id));
  pieces.push_back(text.finish());
  return pieces;
}

json answer(const floret::Tokenizer& tokenizer, const json& request) {
  json reply = json::object();
  for (const json& text : request.at("encode")) {
    reply["encode"].push_back(tokenizer.encode(text.get<std::string>()));
  }
  for (const json& ids : request.at("decode")) {
    reply["decode"].push_back(tokenizer.decode(ids.get<Ids>()));
  }
  for (const json& pair : request.at("stream")) {
    reply["stream"].push_back(stream(tokenizer, pair.at(0), pair.at(1)));
  }
  return reply;
}

}  // namespace

int main(int argc, char** argv) try {
  const std::string file = argc == 2 ? argv[1] : "tokenizer.json";
  const floret::Tokenizer tokenizer(floret::read_file(file), file);
  const json request = floret::parse_json(floret::read_file("/dev/stdin"), "the request");
  std::cout << answer(tokenizer, request).dump();  // Throws on any piece that is not UTF-8.
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
