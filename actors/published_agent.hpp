#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "runtime/cluster/credentials.hpp"
#include "runtime/net/address.hpp"

namespace floret {

/// An agent in this process, for code that knows nothing of CAF. Whoever shows it the operator's
/// certificate can do all that the process can.
class PublishedAgent {
public:
  PublishedAgent(const Credentials& credentials, const Address& listen,
                 const std::optional<std::filesystem::path>& state_dir);
  /// Stops the nodes without draining them, and waits for that.
  ~PublishedAgent();

  const Address& address() const { return address_; }
  /// Until it has stopped. An Error if it failed.
  void wait();
  /// From any thread. The first call drains the nodes; a second one does not wait for clients.
  void stop() const;

private:
  struct Inside;
  Address address_;
  std::unique_ptr<Inside> inside_;
};

}  // namespace floret
