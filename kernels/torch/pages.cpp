#include "kernels/torch/pages.hpp"

#include "kernels/storage/mapping.hpp"
#include "kernels/torch/transfer.hpp"
#include "runtime/base/elements.hpp"

namespace floret {

TorchPages::TorchPages(const KvLayout& layout, std::size_t pages, DeviceName device)
    : KvCache(layout, pages) {
  const Shape shape{static_cast<std::int64_t>(pages) * page_tokens,
                    std::int64_t{2} * layout.heads * layout.head_size};
  if (device.is_cpu()) {
    const auto memory = reserve_memory(byte_count(layout.dtype, shape), PageSize::normal);
    rows_ = to_torch(Tensor(layout.dtype, shape, memory));
    return;
  }
  rows_ = on_device(device, [&] {
    return at::empty(shape, at::dtype(to_torch(layout.dtype)).device(to_torch(device)));
  });
}

void TorchPages::write(const at::Tensor& slots, const at::Tensor& rows) {
  const bool saturates = layout().dtype == DType::f16;
  const at::Tensor fitting = saturates ? rows.clamp(-Float16::largest, Float16::largest) : rows;
  rows_.index_copy_(0, slots, fitting.to(rows_.scalar_type()));
}

at::Tensor TorchPages::read(const at::Tensor& slots) const {
  return rows_.index_select(0, slots).to(at::kFloat);
}

void TorchPages::copy(PageId from, PageId to) {
  if (from != to) rows_in(to).copy_(rows_in(from));
}

void TorchPages::release(PageId page) {
  const at::Tensor rows = rows_in(page);
  if (rows.is_cpu()) release_memory(from_torch(rows).bytes());
}

at::Tensor TorchPages::rows_in(PageId page) const {
  check(page);
  return rows_.narrow(0, std::int64_t{page} * page_tokens, page_tokens);
}

}  // namespace floret
