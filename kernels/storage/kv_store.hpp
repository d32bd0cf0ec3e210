#pragma once

#include <cstddef>
#include <memory>

#include "kernels/storage/panels.hpp"
#include "runtime/base/tensor.hpp"
#include "runtime/cache/pages.hpp"

namespace floret {

/// A page's sizes. In a KvStore each head has its keys and then its values, as the panels that
/// attention multiplies by: a key is a column of head_size, and a value a row across panels.
struct KvLayout {
  DType dtype;
  int heads;
  int head_size;

  int value_panels() const { return divide_up(head_size, panel_width); }
  std::size_t key_panel_bytes() const { return size_of(dtype) * head_size * panel_width; }
  std::size_t value_panel_bytes() const { return size_of(dtype) * page_tokens * panel_width; }
  std::size_t key_bytes() const { return key_panel_bytes() * (page_tokens / panel_width); }
  std::size_t head_bytes() const { return key_bytes() + value_panel_bytes() * value_panels(); }
  /// In whole system pages, so that each can be given back alone.
  std::size_t page_bytes() const;
};

/// The memory behind KV pages. Who holds which page is decided elsewhere.
class KvCache {
public:
  KvCache(const KvLayout& layout, std::size_t pages);
  virtual ~KvCache() = default;

  const KvLayout& layout() const { return layout_; }
  /// Refuses a page that the cache does not have.
  void check(PageId page) const;

  virtual void copy(PageId from, PageId to) = 0;
  virtual void release(PageId page) = 0;

private:
  KvLayout layout_;
  std::size_t pages_;
};

/// The pages of the tuned form.
class KvStore final : public KvCache {
public:
  KvStore(const KvLayout& layout, std::size_t pages);

  const std::byte* keys(PageId page, int head) const { return memory_.get() + offset(page, head); }
  const std::byte* values(PageId page, int head) const { return keys(page, head) + key_bytes_; }

  /// Stores one head of one token. What is too large for float16 becomes its largest value.
  void write(const PageTable& table, int position, int head, const float* key, const float* value);

  void copy(PageId from, PageId to) override;
  void release(PageId page) override;

private:
  std::size_t offset(PageId page, int head) const {
    return page * page_bytes_ + head * head_bytes_;
  }
  std::byte* writable(PageId page, int head) { return memory_.get() + offset(page, head); }

  std::size_t page_bytes_;
  std::size_t head_bytes_;
  std::size_t key_bytes_;
  std::shared_ptr<std::byte> memory_;
};

}  // namespace floret
