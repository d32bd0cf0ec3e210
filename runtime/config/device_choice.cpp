#include "runtime/config/device_choice.hpp"

#include <algorithm>

#include "runtime/base/error.hpp"
#include "runtime/base/text.hpp"

namespace floret {
namespace {

constexpr std::size_t most_devices = 64;

std::vector<DeviceName> name_devices(const NodeConfig& config,
                                     const std::function<int()>& count_gpus) {
  if (config.devices) {
    return config.devices->empty() ? first_gpus(std::max(count_gpus(), 1)) : *config.devices;
  }
  const bool may_use_gpus = !config.model.empty() && config.kernels != Kernels::tuned;
  const int gpus = may_use_gpus ? count_gpus() : 0;
  return gpus > 0 ? first_gpus(gpus) : std::vector<DeviceName>(1);
}

}  // namespace

std::vector<DeviceName> first_gpus(int count) {
  std::vector<DeviceName> gpus;
  while (std::ssize(gpus) < count) {
    gpus.push_back({DeviceName::Kind::cuda, static_cast<int>(gpus.size())});
  }
  return gpus;
}

std::vector<DeviceName> parse_devices(std::string_view text) {
  std::vector<DeviceName> devices;
  if (text == "cuda") return devices;
  for (const std::string_view name : split(text, ", ")) {
    if (name == "cuda") refuse("in a list each GPU has its number, as in cuda:0,cuda:1");
    devices.push_back(DeviceName::parse(name));
    if (devices.back().kind != devices.front().kind) {
      refuse("a node computes on GPUs or on the CPU; start a second node to use both");
    }
  }
  if (devices.empty() || devices.size() > most_devices) {
    refuse("name from 1 to {} devices, not {}", most_devices, devices.size());
  }
  return devices;
}

void check_device_choice(const NodeConfig& config) {
  if (!config.devices || config.kernels != Kernels::tuned) return;
  if (config.devices->empty() || !config.devices->front().is_cpu()) {
    refuse("the tuned kernels run on the CPU only; leave out either kernels or device");
  }
}

std::vector<ComputeOptions> choose_devices(const NodeConfig& config,
                                           const std::function<int()>& count_gpus) {
  const std::vector<DeviceName> devices = name_devices(config, count_gpus);
  std::vector<ComputeOptions> chosen;
  for (const DeviceName device : devices) {
    ComputeOptions& options = chosen.emplace_back(config.compute);
    options.device = device;
    options.kernels = config.kernels.value_or(device.is_cpu() ? Kernels::tuned : Kernels::libtorch);
    if (device.is_cpu()) {
      options.threads = std::max(options.threads / static_cast<int>(devices.size()), 1);
    }
  }
  return chosen;
}

}  // namespace floret
