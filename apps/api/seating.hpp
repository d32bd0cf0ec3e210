#pragma once

#include "runtime/base/guarded.hpp"
#include "runtime/http/fair_share.hpp"

namespace floret::api {

/// Bounds the answers that are made at once, and shares them among clients. Any thread may use it.
class Seating {
public:
  /// Those of one request: one at first, since only its body says how many it needs.
  class Places {
  public:
    /// A 429 if the client can have none.
    Places(Seating& seating, std::string client);
    Places(const Places&) = delete;
    Places& operator=(const Places&) = delete;
    ~Places() { seating_.share_->give_back(client_, count_); }

    /// A 429 unless the client can have that many, and a 400 if it never can.
    void grow_to(int count);

  private:
    Seating& seating_;
    std::string client_;
    int count_ = 0;
  };

  explicit Seating(int places) : places_(places), share_(http::FairShare(places)) {}

  bool is_idle() { return share_->is_idle(); }
  /// A 429 if the client could have no place.
  void check(const std::string& client);

private:
  void require(http::FairShare::Verdict verdict) const;

  int places_;
  Guarded<http::FairShare> share_;
};

}  // namespace floret::api
