#pragma once

#include <algorithm>
#include <functional>
#include <iostream>

#include <nlohmann/json.hpp>

#include "runtime/base/files.hpp"
#include "runtime/remote/expert_directory.hpp"

// A probe that stays in the swarm, and answers each line of JSON with another. A tensor is
// {"file", "dtype", "shape"}. tests/support/expert_probe.py is the other side.
namespace floret {

inline Tensor load_tensor(const nlohmann::json& entry) {
  for (const DType dtype : {DType::f32, DType::i64, DType::boolean}) {
    if (entry.at("dtype") != name_of(dtype)) continue;
    const std::string bytes = read_file(entry.at("file").get<std::string>());
    Tensor tensor(dtype, entry.at("shape").get<Shape>());
    if (bytes.size() != tensor.bytes().size()) break;
    std::ranges::copy(std::as_bytes(std::span(bytes)), tensor.bytes().begin());
    return tensor;
  }
  refuse("{} is no tensor", entry.dump());
}

inline Tensors load_tensors(const nlohmann::json& entries) {
  Tensors tensors;
  for (const auto& entry : entries) tensors.push_back(load_tensor(entry));
  return tensors;
}

/// In the working directory.
inline nlohmann::json save_tensors(const Tensors& tensors) {
  static int saved = 0;
  auto entries = nlohmann::json::array();
  for (const Tensor& tensor : tensors) {
    const auto file = std::filesystem::absolute(fmt::format("answer-{}", saved++));
    write_file(file, {reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()});
    entries.push_back(
        {{"file", file.string()}, {"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
  }
  return entries;
}

/// The arguments are a timeout, and then members of the swarm. `Probe` is made from the directory.
template <class Probe>
int hold_dialogue(std::span<char*> arguments) try {
  if (arguments.size() < 3) refuse("usage: PROBE TIMEOUT ADDRESS...");
  const auto membership = Membership::resolve({arguments.begin() + 2, arguments.end()}, {});
  Probe probe{std::make_shared<ExpertDirectory>(std::make_shared<Swarm>(
      membership, Identity(), ClientOptions{.timeout = parse_duration(arguments[1])}))};
  for (std::string line; std::getline(std::cin, line);) {
    nlohmann::json reply;
    try {
      reply["answer"] = probe.answer(nlohmann::json::parse(line));
    } catch (const std::exception& error) {
      reply = {{"error", error.what()}, {"fault", as_error(error).fault()}};
    }
    std::cout << reply << '\n' << std::flush;
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

}  // namespace floret
