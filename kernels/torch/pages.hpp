#pragma once

#include <ATen/core/Tensor.h>

#include "kernels/storage/kv_store.hpp"
#include "runtime/model/device_name.hpp"

namespace floret {

/// The pages of the LibTorch form. A token has a slot: page × page_tokens + its place in the page.
class TorchPages final : public KvCache {
public:
  TorchPages(const KvLayout& layout, std::size_t pages, DeviceName device);

  /// Each row has a token's keys and then its values. What is too large for float16 saturates.
  void write(const at::Tensor& slots, const at::Tensor& rows);
  at::Tensor read(const at::Tensor& slots) const;

  void copy(PageId from, PageId to) override;
  void release(PageId page) override;

private:
  at::Tensor rows_in(PageId page) const;

  at::Tensor rows_;
};

}  // namespace floret
