// Runs the C++ blocks of docs/library.md and docs/experts.md, with only the public header.
// Tensors are files of raw float32, and a token is a byte.
#include <fstream>
#include <iomanip>
#include <iostream>

#include <floret/client.hpp>

namespace {

constexpr int rows = 2;
constexpr int tokens = 5;
constexpr int width = 32;

floret::Tensor load(const char* name, floret::Shape shape) {
  floret::Tensor tensor(floret::DType::f32, std::move(shape));
  std::ifstream file(name, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(tensor.bytes().data()), std::ssize(tensor.bytes())))
    floret::refuse("cannot read {}", name);
  return tensor;
}

void save(const char* name, const floret::Tensor& tensor) {
  std::ofstream(name, std::ios::binary)
      .write(reinterpret_cast<const char*>(tensor.bytes().data()), std::ssize(tensor.bytes()));
}

void print(const floret::Generation& answer) {
  for (const floret::TokenId id : answer.ids) std::cout << static_cast<char>(id);
}

std::shared_ptr<floret::Swarm> connect() {
  return std::make_shared<floret::Swarm>(floret::Membership::resolve({}, {}), floret::Identity());
}

void use_blocks(const std::string& digest) {
  const floret::Tensor input = load("input", {rows, tokens, width});
  const floret::Tensor output_gradient = load("output_gradient", input.shape());
#include "docs/library_1.inc"
  save("output", output);
  save("gradient", gradient);

  const Tensor last_row = input.slice(1, 2).reshape({tokens, width});
  const auto twice = [](const Tensor& one) { return Tensor::concatenate(std::array{one, one}); };
  const Tensor first = twice(last_row.slice(3, 4));
  const Tensor second = twice(last_row.slice(4, 5));
  const std::array counts{1, 1};
  const int position = 4;
#include "docs/library_2.inc"
  save("received", output);
  std::cout << session.position() << '\n';
}

void use_model(const std::vector<floret::TokenId>& prompt) {
  using namespace floret;
  auto swarm = connect();
#include "docs/library_3.inc"
  print(answer);
}

void use_adapter(const std::vector<floret::TokenId>& prompt) {
  using namespace floret;
  auto swarm = connect();
  LanguageModel model("org/name", [&] { return swarm; }, {});
  const std::array lengths{tokens, tokens};
  const Tensor input = load("input", {std::int64_t{rows} * tokens, width});
  const Tensor output_gradient = load("output_gradient", input.shape());
  const std::vector<Example> examples{{prompt}};
#include "docs/library_4.inc"
  save("output", trace.output);
  save("gradient", gradients.input);
  std::cout << std::setprecision(9) << loss << '\n';
  print(generate(model, prompt, {.max_new_tokens = 16}, [](const NewToken&) {}));
}

void use_expert() {
  const floret::Tensor input = load("input", {std::int64_t{rows} * tokens, width});
  const floret::Tensor output_gradient = load("output_gradient", input.shape());
#include "docs/experts_1.inc"
  save("output", pass.outputs.at(0));
  save("gradient", gradients.at(0));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::string mode = argc > 1 ? argv[1] : "";
    const std::string text = argc > 2 ? argv[2] : "";
    if (mode == "blocks") {
      use_blocks(text);
    } else if (mode == "generate") {
      use_model({text.begin(), text.end()});
    } else if (mode == "adapt") {
      use_adapter({text.begin(), text.end()});
    } else if (mode == "expert") {
      use_expert();
    } else {
      floret::refuse("usage: probe_manual blocks DIGEST | generate TEXT | adapt TEXT | expert");
    }
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
