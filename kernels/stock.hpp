#pragma once

#include <map>

#include "kernels/loading/supplies.hpp"
#include "kernels/model.hpp"
#include "runtime/model/block_range.hpp"

namespace floret {

/// The part of the disk cache that a range of blocks is loaded from, held against eviction. All of
/// it is held from the start, so that making room for one block never costs the next.
class Stock {
public:
  /// Refuses at once what max_disk could never allow, and brings the cache down to that.
  Stock(Model model, BlockRange blocks);

  /// Downloads and packs those blocks, and perhaps the ends, one at a time.
  static void fetch(const Model& model, BlockRange blocks, bool with_ends);

  BlockRange blocks() const { return blocks_; }
  std::uint64_t bytes_to_download() const { return bytes_to_download_; }

  /// Lets go of the downloads that its packed matrices now stand in for.
  void note_loaded(int block);

private:
  enum class Purpose { serving, fetching };

  struct Item {
    Supplies supplies;
    DiskHold hold;
  };

  Stock(Model model, BlockRange blocks, bool with_ends, Purpose purpose);

  std::string describe() const;
  void fetch_item(int index);

  Model model_;
  BlockRange blocks_;
  std::map<int, Item> items_;  // The ends count as the block after the last.
  std::uint64_t bytes_to_download_ = 0;
};

}  // namespace floret
