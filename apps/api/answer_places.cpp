#include "apps/api/answer_places.hpp"

#include "apps/api/api_error.hpp"

namespace floret::api {

AnswerPlaces::Held::Held(AnswerPlaces& all, std::string client)
    : all_(all), client_(std::move(client)) {
  grow_to(1);
}

void AnswerPlaces::Held::grow_to(int count) {
  if (count > all_.total_) {
    reject("n", "asks for {} answers in all, and this server makes {} at once", count, all_.total_);
  }
  all_.require(all_.share_->take({client_, count, count_}, Clock::now()));
  count_ = count;
}

void AnswerPlaces::check(const std::string& client) {
  require(share_->ask({client}, Clock::now()));
}

void AnswerPlaces::require(FairShare::Verdict verdict) const {
  using enum FairShare::Verdict;
  if (verdict == granted) return;
  fail(Fault::busy, "the server is full: it makes {} answers at once{}", total_,
       verdict == kept_for_another ? ", and it is another client's turn" : "");
}

}  // namespace floret::api
