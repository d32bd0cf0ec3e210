#include "kernels/storage/kv_store.hpp"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "kernels/storage/mapping.hpp"
#include "runtime/base/elements.hpp"
#include "runtime/base/error.hpp"

namespace floret {
namespace {

static_assert(page_tokens % panel_width == 0);

int key_index(int slot, int dimension, int head_size) {
  return (slot / panel_width * head_size + dimension) * panel_width + slot % panel_width;
}

int value_index(int slot, int dimension) {
  return (dimension / panel_width * page_tokens + slot) * panel_width + dimension % panel_width;
}

template <class Element>
Element saturate(float value) {
  if constexpr (std::is_same_v<Element, Float16>) {
    value = std::clamp(value, -Float16::largest, Float16::largest);
  }
  return narrow<Element>(value);
}

}  // namespace

std::size_t KvLayout::page_bytes() const {
  return round_up(head_bytes() * heads, system_page_bytes());
}

KvCache::KvCache(const KvLayout& layout, std::size_t pages) : layout_(layout), pages_(pages) {
  const std::size_t limit =
      std::min<std::size_t>(std::numeric_limits<PageId>::max(),
                            std::numeric_limits<std::ptrdiff_t>::max() / layout.page_bytes());
  if (pages > limit) refuse("a KV cache of {} pages is over the limit of {}", pages, limit);
}

void KvCache::check(PageId page) const {
  if (page >= pages_) refuse("page {} is outside the KV cache of {} pages", page, pages_);
}

KvStore::KvStore(const KvLayout& layout, std::size_t pages)
    : KvCache(layout, pages),
      page_bytes_(layout.page_bytes()),
      head_bytes_(layout.head_bytes()),
      key_bytes_(layout.key_bytes()),
      memory_(reserve_memory(pages * page_bytes_, PageSize::normal)) {}

void KvStore::write(const PageTable& table, int position, int head, const float* key,
                    const float* value) {
  const PageId page = table[position / page_tokens];
  const int slot = position % page_tokens;
  const int head_size = layout().head_size;
  with_element(layout().dtype, [&]<class Element>(Element) {
    auto* const page_keys = reinterpret_cast<Element*>(writable(page, head));
    auto* const page_values = reinterpret_cast<Element*>(writable(page, head) + key_bytes_);
    for (int i = 0; i < head_size; ++i) {
      page_keys[key_index(slot, i, head_size)] = saturate<Element>(key[i]);
      page_values[value_index(slot, i)] = saturate<Element>(value[i]);
    }
  });
}

void KvStore::copy(PageId from, PageId to) {
  check(from);
  check(to);
  if (from != to) std::copy_n(keys(from, 0), page_bytes_, writable(to, 0));
}

void KvStore::release(PageId page) {
  check(page);
  release_memory({writable(page, 0), page_bytes_});
}

}  // namespace floret
