// probe_chat: answers each line of JSON on stdin with one, from the chat template of a model.
//   {"model", "want": "text" | "ids" | "labels", "messages", "tools", "variables", "prompt"}
// Labels are the ids of the assistant's turns, and -100 elsewhere.

#include <iostream>

#include "runtime/base/error.hpp"
#include "runtime/chat/chat_template.hpp"

namespace {

using nlohmann::ordered_json;

ordered_json answer(const ordered_json& request) {
  const auto repository = floret::Repository::open(request.at("model"));
  const auto chat = floret::ChatTemplate::find(*repository);
  if (!chat) return nullptr;
  const floret::Conversation conversation{request.at("messages"), request.at("tools"),
                                          request.at("variables"), request.at("prompt")};
  if (request.at("want") == "text") return chat->render(conversation);
  const floret::Tokenizer tokenizer(repository->read("tokenizer.json").value_or(""), "tokenizer");
  if (request.at("want") == "ids") return chat->encode(conversation, tokenizer);
  const auto [ids, turns] = chat->transcribe(conversation, tokenizer, 1 << 30);
  std::vector<floret::TokenId> labels(ids.size(), -100);
  for (const auto& [begin, end] : turns) {
    std::copy(ids.begin() + begin, ids.begin() + end, labels.begin() + begin);
  }
  return labels;
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) {
    ordered_json reply;
    try {
      reply["answer"] = answer(ordered_json::parse(line));
    } catch (const floret::Error& error) {
      if (error.fault() != floret::Fault::mistake) throw;
      reply = {{"error", error.what()}};
    }
    std::cout << reply << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
