// Continues a text through this user's swarm: complete MODEL TEXT
#include <iostream>

#include <floret/client.hpp>

namespace {

void complete(const std::string& name, const std::string& text) {
  using namespace floret;
  // With no peers and no key named, it joins as the command line does.
  LanguageModel model(name, [] { return connect_as_user(Membership::resolve({}, {})); }, {});
  const Tokenizer tokenizer = load_tokenizer(model.repository());
  const std::vector<TokenId> prompt = tokenizer.encode(text);

  GenerationOptions options;
  options.max_new_tokens = 20;
  options.end_tokens = model.end_tokens(tokenizer);
  TextStream stream(tokenizer, prompt);
  generate(model, prompt, options,
           [&](const NewToken& token) { std::cout << stream.push(token.id) << std::flush; });
  std::cout << stream.finish() << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 3) {
    std::cerr << "usage: complete MODEL TEXT\n";
    return 2;
  }
  try {
    complete(argv[1], argv[2]);
  } catch (const std::exception& error) {
    std::cerr << "complete: " << error.what() << '\n';
    return 1;
  }
}
