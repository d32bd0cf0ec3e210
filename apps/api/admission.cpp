#include "apps/api/admission.hpp"

#include "apps/api/api_error.hpp"

namespace floret::api {

Admission::Places::Places(Admission& admission, std::string client)
    : admission_(admission), client_(std::move(client)) {
  grow_to(1);
}

void Admission::Places::grow_to(int count) {
  if (count > admission_.places_) {
    reject("n", "asks for {} answers in all, and this server makes {} at once", count,
           admission_.places_);
  }
  admission_.require(admission_.share_->take({client_, count, count_}, Clock::now()));
  count_ = count;
}

void Admission::check(const std::string& client) { require(share_->ask({client}, Clock::now())); }

void Admission::require(http::FairShare::Verdict verdict) const {
  using enum http::FairShare::Verdict;
  if (verdict == granted) return;
  fail(Fault::busy, "the server is full: it makes {} answers at once{}", places_,
       verdict == kept_for_another ? ", and it is another client's turn" : "");
}

}  // namespace floret::api
