#include "runtime/cache/activation_cache.hpp"

#include <algorithm>
#include <cstring>

namespace floret {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t max_entries = 1024;
constexpr Duration recent = 1min;
constexpr Duration lifetime = 10min;

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() &&
         std::memcmp(a.bytes().data(), b.bytes().data(), a.bytes().size()) == 0;
}

}  // namespace

void ActivationCache::offer(const PeerId& owner, const Forward& pass, std::vector<Tensor> inputs,
                            Time now) {
  Entry entry{owner, pass, std::move(inputs), now};
  while (bytes_ + entry.bytes() > budget_ || entries_.size() == max_entries) {
    if (entries_.empty() || now - entries_.front().kept < recent) return;
    remove(entries_.begin());
  }
  bytes_ += entry.bytes();
  entries_.push_back(std::move(entry));
}

std::vector<Tensor> ActivationCache::take(const PeerId& owner, const Forward& pass,
                                          const Tensor& input) {
  const auto entry = std::ranges::find_if(entries_, [&](const Entry& each) {
    return each.owner == owner && each.pass.blocks == pass.blocks &&
           each.pass.lengths == pass.lengths && each.pass.adapter == pass.adapter &&
           same_bytes(each.inputs.front(), input);
  });
  return entry == entries_.end() ? std::vector{input} : remove(entry);
}

void ActivationCache::expire(Time now) {
  while (!entries_.empty() && now - entries_.front().kept >= lifetime) remove(entries_.begin());
}

std::vector<Tensor> ActivationCache::remove(std::list<Entry>::iterator entry) {
  bytes_ -= entry->bytes();
  std::vector<Tensor> inputs = std::move(entry->inputs);
  entries_.erase(entry);
  return inputs;
}

}  // namespace floret
