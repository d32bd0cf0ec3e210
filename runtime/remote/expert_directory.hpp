#pragma once

#include <memory>
#include <span>

#include "runtime/discovery/expert_listings.hpp"
#include "runtime/experts/beam_search.hpp"
#include "runtime/remote/swarm.hpp"

namespace floret {

/// An expert, and the node that serves it.
struct ExpertHost {
  ExpertUid uid;
  Endpoint node;
  ExpertSchema schema;
  int max_batch_size = 1;
};

/// Finds the experts of live nodes, through the listings in the DHT. It keeps those, since they
/// never change, so a lookup usually asks nobody. Any thread may use it.
class ExpertDirectory {
public:
  /// Surveys the swarm.
  explicit ExpertDirectory(std::shared_ptr<Swarm> swarm);
  ~ExpertDirectory();

  /// Of several nodes that claim a uid, the one with the lowest id serves it.
  std::vector<std::optional<ExpertHost>> find(std::span<const ExpertUid> uids);
  /// What follows each prefix, on all live nodes together.
  std::vector<Listing> list(std::span<const UidPrefix> prefixes);
  /// The best experts of this name for each sample: see beam_search.
  std::vector<std::vector<Candidate>> search(const std::string& name,
                                             std::span<const Tensor> scores, int k_best,
                                             const std::set<ExpertUid>& avoided = {});

  /// How often the DHT lacked a listing, so that its node had to be asked.
  std::uint64_t nodes_asked() const;
  Swarm& swarm() const { return *swarm_; }

private:
  class Shelf;

  std::shared_ptr<Swarm> swarm_;
  mutable std::mutex mutex_;
  std::unique_ptr<Shelf> shelf_;
};

}  // namespace floret
