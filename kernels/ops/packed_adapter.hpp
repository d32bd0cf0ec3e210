#pragma once

#include <map>
#include <optional>
#include <span>

#include "kernels/ops/interleaving.hpp"
#include "kernels/ops/ops.hpp"
#include "runtime/adapter/adapter.hpp"
#include "runtime/model/device_name.hpp"

namespace floret {

/// Where a layer's outputs lie in the Linear that computes them, perhaps beside other layers'.
struct Site {
  Layer layer;
  int linear = 0;  ///< Its number.
  int linear_outputs = 0;
  int first_column = 0;
  Interleaving interleaving;

  int column_of(int output) const {
    return first_column + interleaving.column_of(output, layer.outputs);
  }
};

/// Refuses a low rank whose layer the model lacks, or has with other sizes.
void check_fits(const LowRank& low, const Layer* layer);

/// All the low ranks of one Linear as a single pair of matrices, with their scales multiplied in.
struct Update {
  Linear down;
  Linear up;
};

/// An adapter's part as the kernels read it. It never changes.
class PackedAdapter {
public:
  /// With a device, it becomes resident there.
  PackedAdapter(const AdapterPart& part, std::span<const Site> sites,
                std::optional<DeviceName> device = {});

  const AdapterLayout& layout() const { return layout_; }
  const Tensor& prompt() const { return prompt_; }
  const Resident* resident_prompt() const { return resident_prompt_.get(); }
  /// By the number of their Linear.
  const std::map<int, Update>& updates() const { return updates_; }
  const Update* update_of(const Linear& linear) const;
  std::size_t bytes() const { return bytes_; }

  /// Adds the gradients of an update's matrices, each [inputs][outputs], to those of its low ranks.
  void gather(int linear, Rows down, Rows up, const AdapterPart& gradient) const;

private:
  /// Where one of the layout's low ranks went.
  struct Share {
    Site site;
    int first_rank = 0;
  };

  Update pack(const AdapterPart& part, const Site& site, int ranks);
  PackedMatrix allocate(int inputs, int outputs);

  AdapterLayout layout_;
  Tensor prompt_;
  std::shared_ptr<const Resident> resident_prompt_;
  std::vector<Share> shares_;
  std::map<int, Update> updates_;
  std::size_t bytes_ = 0;
};

}  // namespace floret
