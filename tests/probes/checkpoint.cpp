// probe_checkpoint MODEL ACTION...
// Carries out each action and prints its result as a line of JSON. SIGTERM requests a stop.
//   name | revision | read=FILE | config | digest | end_tokens | prefetch=A,B | tensor=NAME

#include "runtime/checkpoint/checkpoint.hpp"

#include <csignal>
#include <iostream>
#include <sstream>
#include <thread>

#include <fmt/format.h>
#include <nlohmann/json.hpp>
#include <sodium.h>

#include "runtime/base/error.hpp"

namespace {

using namespace floret;
using nlohmann::json;

std::stop_token stop_on_sigterm() {
  sigset_t signals{};
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  const std::stop_source stop;
  std::thread([signals, stop] {
    int received = 0;
    sigwait(&signals, &received);
    stop.request_stop();
  }).detach();
  return stop.get_token();
}

json summarize(const Tensor& tensor) {
  std::array<unsigned char, crypto_hash_sha256_BYTES> hash{};
  crypto_hash_sha256(hash.data(), reinterpret_cast<const unsigned char*>(tensor.bytes().data()),
                     tensor.bytes().size());
  return {{"dtype", name_of(tensor.dtype())},
          {"shape", tensor.shape()},
          {"sha256", fmt::format("{:02x}", fmt::join(hash, ""))}};
}

json on_checkpoint(const Checkpoint& checkpoint, const std::string& verb, const std::string& what) {
  if (verb == "config") return checkpoint.config();
  if (verb == "digest") return checkpoint.digest();
  if (verb == "end_tokens") return checkpoint.end_tokens();
  if (verb == "tensor") return summarize(checkpoint.map(what));
  if (verb != "prefetch") refuse("unknown action '{}'", verb);
  std::vector<std::string> names;
  std::istringstream list(what);
  for (std::string name; std::getline(list, name, ',');) names.push_back(name);
  checkpoint.prefetch(names);
  return names.size();
}

void run(const std::string& model, std::span<char*> actions) {
  const auto repository = Repository::open(model, stop_on_sigterm());
  std::optional<Checkpoint> checkpoint;
  const auto act = [&](const std::string& verb, const std::string& what) -> json {
    if (verb == "name") return repository->name();
    if (verb == "revision") return repository->revision();
    if (verb == "read") {
      const auto text = repository->read(what);
      return text ? json(*text) : json();
    }
    if (!checkpoint) checkpoint.emplace(repository);
    return on_checkpoint(*checkpoint, verb, what);
  };
  for (const std::string action : actions) {
    const std::size_t equals = action.find('=');
    std::cout << act(action.substr(0, equals), action.substr(equals + 1)) << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    if (argc < 2) refuse("usage: probe_checkpoint MODEL ACTION...");
    run(argv[1], {argv + 2, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return as_error(error).fault() == Fault::mistake ? 2 : 1;
  }
}
