#pragma once

#include "runtime/base/fair_share.hpp"
#include "runtime/base/guarded.hpp"

namespace floret::api {

/// Bounds the answers that are made at once, and shares them among clients. Any thread may use it.
class AnswerPlaces {
public:
  /// Those of one request: one at first, since only its body says how many it needs.
  class Held {
  public:
    /// A 429 if the client can have none.
    Held(AnswerPlaces& all, std::string client);
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() { all_.share_->give_back(client_, count_); }

    /// A 429 unless the client can have that many, and a 400 if it never can.
    void grow_to(int count);

  private:
    AnswerPlaces& all_;
    std::string client_;
    int count_ = 0;
  };

  explicit AnswerPlaces(int places) : total_(places), share_(FairShare(places)) {}

  bool is_idle() { return share_->is_idle(); }
  /// A 429 if the client could have no place.
  void check(const std::string& client);

private:
  void require(FairShare::Verdict verdict) const;

  int total_;
  Guarded<FairShare> share_;
};

}  // namespace floret::api
