#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/base/error.hpp"
#include "runtime/checkpoint/repository.hpp"
#include "runtime/hub/hub_client.hpp"

namespace floret {

/// The server sends whole files only.
class RangesIgnored : public Error {
public:
  RangesIgnored() : Error(Fault::gone, "the Hub ignores byte ranges") {}
};

/// What the server sent is not the file, so none of it may be kept.
class WrongBytes : public Error {
public:
  explicit WrongBytes(const std::string& subject)
      : Error(Fault::gone,
              fmt::format("the Hub sent other bytes of {} than were asked for", subject)) {}
};

/// Asks which commit a branch or tag stands for now.
std::string resolve_revision(HubClient& hub, const HubId& id, Patience patience,
                             std::stop_token stop);

/// The files of one commit, as the Hub serves them. Safe to use from several threads.
class RemoteModel {
public:
  struct Lookup {
    std::optional<std::uint64_t> size;  ///< Nothing if the Hub does not give this file.
    bool denied = false;                ///< Mirrors answer 403 even for a file that does not exist.
  };
  using Sink = std::function<void(std::string_view)>;

  RemoteModel(HubClient& hub, HubId id, std::string commit);

  Lookup look_up(const std::string& file, Patience patience, std::stop_token stop);
  /// Hands a part of a file of that size to `sink`, in order, carrying on where a connection was
  /// cut.
  void stream(const FileRange& part, std::uint64_t file_size, const Sink& sink,
              std::stop_token stop);
  /// Empty if the Hub does not say.
  std::vector<std::string> list(std::stop_token stop);

private:
  HttpResponse locate(const std::string& file, Patience patience, std::stop_token stop);
  std::string location_of(const std::string& file, std::stop_token stop);

  HubClient& hub_;
  HubId id_;
  std::string commit_;
  std::mutex mutex_;
  /// Where redirects led. Going there directly spares a round trip and the Hub's request quota.
  std::map<std::string, std::string> locations_;
};

}  // namespace floret
