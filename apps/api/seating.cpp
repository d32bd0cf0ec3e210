#include "apps/api/seating.hpp"

#include "apps/api/api_error.hpp"

namespace floret::api {

Seating::Places::Places(Seating& seating, std::string client)
    : seating_(seating), client_(std::move(client)) {
  grow_to(1);
}

void Seating::Places::grow_to(int count) {
  if (count > seating_.places_) {
    reject("n", "asks for {} answers in all, and this server makes {} at once", count,
           seating_.places_);
  }
  seating_.require(seating_.share_->take({client_, count, count_}, Clock::now()));
  count_ = count;
}

void Seating::check(const std::string& client) { require(share_->ask({client}, Clock::now())); }

void Seating::require(http::FairShare::Verdict verdict) const {
  using enum http::FairShare::Verdict;
  if (verdict == granted) return;
  fail(Fault::busy, "the server is full: it makes {} answers at once{}", places_,
       verdict == kept_for_another ? ", and it is another client's turn" : "");
}

}  // namespace floret::api
