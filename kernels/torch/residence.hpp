#pragma once

#include "kernels/ops/feed_forward.hpp"
#include "runtime/model/device_name.hpp"

/// Hands weights over to LibTorch, in a device's memory and in the width that they have. Only the
/// LibTorch form can read them after that. A device that is full is Fault::busy.
namespace floret {

void move_to(DeviceName device, Linear& linear);
void move_to(DeviceName device, Mixture& mixture);
void move_to(DeviceName device, Norm& norm);
std::shared_ptr<const Resident> copy_to(DeviceName device, const Tensor& tensor);

}  // namespace floret
