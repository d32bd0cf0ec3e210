#include "runtime/node/saved_state.hpp"

#include <fcntl.h>
#include <nlohmann/json.hpp>
#include <sys/file.h>

#include "runtime/base/error.hpp"
#include "runtime/base/format_version.hpp"
#include "runtime/base/json.hpp"
#include "runtime/base/log.hpp"

namespace floret {
namespace {

constexpr int format_version = 1;
constexpr const char* state_file = "state.json";

}  // namespace

SavedState::SavedState(std::optional<std::filesystem::path> folder) : folder_(std::move(folder)) {
  if (!folder_) return;
  const std::filesystem::path key_file = *folder_ / "identity.key";
  identity_ = Identity::load_or_create(key_file);
  lock_ = Descriptor(::open(key_file.c_str(), O_RDWR | O_CLOEXEC));
  if (lock_ && ::flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    fail(Fault::busy, "another node is using {}", folder_->string());
  }
  if (std::filesystem::exists(*folder_ / state_file)) load(*folder_ / state_file);
  ++starts_;
  save();
}

void SavedState::load(const std::filesystem::path& file) try {
  const nlohmann::json state = parse_json(read_file(file), "it");
  refuse_later_version(file.string(), state.at("version").dump(), format_version);
  if (state.at("version") != format_version) refuse("its version is no format's");
  starts_ = state.at("starts");
  for (const auto& peer : state.at("peers"))
    peers_.push_back(Address::parse(peer.get<std::string>()));
  model_ = state.at("model");
  if (!model_.empty()) blocks_ = BlockRange::parse(state.at("blocks").get<std::string>());
} catch (const LaterFormat&) {
  throw;
} catch (const std::exception& error) {
  refuse("cannot use {}; mend or delete it: {}", file.string(), error.what());
}

// A full disk is no reason to stop serving.
void SavedState::save() const try {
  if (!folder_) return;
  nlohmann::json state{{"version", format_version},
                       {"starts", starts_},
                       {"peers", nlohmann::json::array()},
                       {"model", model_},
                       {"blocks", to_string(blocks_)}};
  for (const Address& peer : peers_) state["peers"].push_back(to_string(peer));
  write_file(*folder_ / state_file, state.dump(2) + "\n");
} catch (const Error& error) {
  log::warn("{}", error.what());
}

std::vector<Address> SavedState::peers() const {
  const std::lock_guard lock(mutex_);
  return peers_;
}

void SavedState::remember_peers(std::vector<Address> peers) {
  const std::lock_guard lock(mutex_);
  if (peers == peers_) return;
  peers_ = std::move(peers);
  save();
}

BlockRange SavedState::last_blocks(const std::string& model) const {
  const std::lock_guard lock(mutex_);
  return model == model_ ? blocks_ : BlockRange{};
}

void SavedState::remember_blocks(const std::string& model, BlockRange blocks) {
  const std::lock_guard lock(mutex_);
  model_ = blocks.empty() ? "" : model;
  blocks_ = blocks;
  save();
}

}  // namespace floret
