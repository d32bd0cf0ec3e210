#include "kernels/stock.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/log.hpp"
#include "runtime/base/units.hpp"
#include "runtime/hub/disk_cap.hpp"

namespace floret {

Stock::Stock(Model model, BlockRange blocks)
    : Stock(std::move(model), blocks, false, Purpose::serving) {}

Stock::Stock(Model model, BlockRange blocks, bool with_ends, Purpose purpose)
    : model_(std::move(model)), blocks_(blocks) {
  for (int index = blocks.begin; index < blocks.end; ++index) {
    items_.emplace(index, Item{model_.block_supplies(index)});
  }
  if (with_ends) items_.emplace(model_.shape().num_blocks, Item{model_.ends_supplies()});

  std::uint64_t needed = 0;
  for (const auto& [index, item] : items_) {
    const auto [unpacked, packed, to_download] = item.supplies.sizes();
    // A node can do without keeping what it has packed.
    needed += purpose == Purpose::fetching ? packed : std::min(packed, unpacked);
    bytes_to_download_ += to_download;
  }
  const DiskCap cap(model_.repository().max_disk());
  cap.check(needed, describe());
  for (auto& [index, item] : items_) item.hold = item.supplies.hold();
  cap.trim();
}

void Stock::fetch(const Model& model, BlockRange blocks, bool with_ends) {
  Stock stock(model, blocks, with_ends, Purpose::fetching);
  log::info("fetching {}: {} to download", stock.describe(),
            format_size(stock.bytes_to_download()));
  for (std::size_t done = 0; const auto& [index, item] : stock.items_) {
    stock.fetch_item(index);
    log::info("fetched {}, {} of {}",
              blocks.contains(index) ? fmt::format("block {}", index) : "the embeddings and head",
              ++done, stock.items_.size());
  }
}

void Stock::note_loaded(int block) {
  const auto found = items_.find(block);
  if (found != items_.end()) found->second.hold = found->second.supplies.hold();
}

std::string Stock::describe() const {
  std::string parts = blocks_.empty() ? "" : "blocks " + to_string(blocks_);
  if (items_.contains(model_.shape().num_blocks)) {
    parts += parts.empty() ? "a client's part" : " and a client's part";
  }
  return fmt::format("{} of {}", parts, model_.repository().name());
}

void Stock::fetch_item(int index) {
  Supplies& supplies = items_.at(index).supplies;
  if (!supplies.has_matrices()) {
    items_.at(index).hold = supplies.gather();
    return;
  }
  // Even if they seem to be there, since only a load shows that they are sound.
  if (blocks_.contains(index)) {
    model_.load_block(index);
  } else {
    model_.load_ends();
  }
  if (!supplies.is_packed()) {
    refuse(
        "cannot keep all the packed weights in {}; {}make room there, or set FLORET_HOME to "
        "another disk",
        packed_home().string(), model_.repository().max_disk() ? "raise max_disk, " : "");
  }
  note_loaded(index);
}

}  // namespace floret
