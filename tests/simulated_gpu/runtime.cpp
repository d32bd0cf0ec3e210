// What LibTorch asks of CUDA besides operators: devices, streams and memory.
#include <cstdlib>
#include <cstring>

#include <ATen/Context.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/CachingDeviceAllocator.h>
#include <c10/core/Storage.h>
#include <c10/core/impl/alloc_cpu.h>

#include "tests/simulated_gpu/simulated_gpu.hpp"

namespace simulated {
namespace {

using c10::Device;
using c10::DeviceIndex;
using c10::Stream;

/// No process has an address with this bit, so whoever follows a device's pointer crashes.
constexpr std::uintptr_t unreachable = std::uintptr_t{1} << 54;
/// As in LibTorch's allocator for CUDA.
constexpr std::size_t granule = 512;

std::size_t setting(const char* name, std::size_t otherwise) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe): before main()
  return text ? std::stoull(text) : otherwise;
}

struct Machine {
  Machine() {
    for (Gpu& one : gpus) one.capacity = setting("SIMULATED_GPU_BYTES", 1 << 30);
  }

  std::vector<Gpu> gpus{setting("SIMULATED_GPUS", 2)};
  std::mutex mutex;                           // For the rest.
  std::map<const void*, std::size_t> pinned;  // With their sizes.
  std::size_t pinned_bytes = 0;
  std::size_t pinned_peak = 0;
};

// Never destroyed, because LibTorch's threads may free tensors while the process exits.
Machine& machine = *new Machine;
thread_local DeviceIndex current = 0;

DeviceIndex count() { return static_cast<DeviceIndex>(machine.gpus.size()); }

struct Allocation {
  c10::Storage host;
  Gpu& owner;
  std::size_t bytes;
};

struct DeviceMemory : c10::DeviceAllocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    const c10::Storage host({}, static_cast<std::int64_t>(bytes), c10::GetCPUAllocator(), true);
    c10::DataPtr pointer = adopt(host, current);
    spoil(host.mutable_data(), bytes);
    return pointer;
  }
  std::pair<std::size_t, std::size_t> getMemoryInfo(DeviceIndex index) override {
    const std::size_t capacity = gpu(index).capacity;
    return {capacity - std::min<std::size_t>(capacity, gpu(index).used), capacity};
  }
  void copy_data(void*, const void*, std::size_t) const override {
    TORCH_CHECK(false, "copy-on-write is not simulated");
  }
  bool initialized() override { return true; }
  void emptyCache(c10::MempoolId_t) override {}
  void recordStream(const c10::DataPtr&, Stream) override {}
  c10::CachingDeviceAllocator::DeviceStats getDeviceStats(DeviceIndex) override { return {}; }
  void resetAccumulatedStats(DeviceIndex) override {}
  void resetPeakStats(DeviceIndex) override {}
};

struct PinnedMemory : c10::Allocator {
  c10::DataPtr allocate(std::size_t bytes) override {
    void* const data = c10::alloc_cpu(bytes + 1);
    spoil(data, bytes);
    const std::lock_guard lock(machine.mutex);
    machine.pinned[data] = bytes;
    machine.pinned_peak = std::max(machine.pinned_peak, machine.pinned_bytes += bytes);
    return {data, data, release, at::kCPU};
  }
  static void release(void* data) {
    const std::lock_guard lock(machine.mutex);
    machine.pinned_bytes -= machine.pinned.extract(data).mapped();
    c10::free_cpu(data);
  }
  void copy_data(void* to, const void* from, std::size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }
};

DeviceMemory device_memory;
PinnedMemory pinned_memory;

/// Work is done as soon as it is asked for, so one stream serves, and events have always happened.
struct Guard : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return at::kCUDA; }
  DeviceIndex deviceCount() const noexcept override { return count(); }
  Device getDevice() const override { return {at::kCUDA, current}; }
  void setDevice(Device device) const override {
    gpu(device.index());
    current = device.index();
  }
  void uncheckedSetDevice(Device device) const noexcept override { current = device.index(); }
  Device exchangeDevice(Device device) const override {
    const Device before = getDevice();
    setDevice(device);
    return before;
  }
  Stream getStream(Device device) const override { return Stream(Stream::DEFAULT, device); }
  Stream exchangeStream(Stream stream) const override { return stream; }
  void record(void**, const Stream&, DeviceIndex, c10::EventFlag) const override {}
  void block(void*, const Stream&) const override {}
  void synchronizeStream(const Stream& stream) const override {
    synchronizeDevice(stream.device_index());
  }
  void synchronizeDevice(DeviceIndex index) const override { gpu(index).count_wait("synchronize"); }
};

struct Hooks : at::CUDAHooksInterface {
  explicit Hooks(at::CUDAHooksArgs) {}
  void init() const override {
    TORCH_CHECK(count() > 0, "No CUDA GPUs are available");
    c10::SetAllocator(at::kCUDA, &device_memory);
  }
  bool isBuilt() const override { return true; }
  bool hasCUDART() const override { return true; }
  bool hasCUDA() const override { return count() > 0; }
  bool isAvailable() const override { return hasCUDA(); }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return count(); }
  DeviceIndex getCurrentDevice() const override { return current; }
  c10::Allocator* getCUDADeviceAllocator() const override { return &device_memory; }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_memory; }
  bool isPinnedPtr(const void* data) const override {
    const std::lock_guard lock(machine.mutex);
    return machine.pinned.contains(data);
  }
};

const Guard guard;
const c10::impl::DeviceGuardImplRegistrar guard_registrar(at::kCUDA, &guard);
const at::RegistererCUDAHooksRegistry hooks_registrar(
    "CUDAHooks", at::CUDAHooksRegistry(), at::RegistererCUDAHooksRegistry::DefaultCreator<Hooks>);

}  // namespace

void Gpu::count_operator() {
  const std::lock_guard lock(mutex_);
  ++activity_.operators;
  ++activity_.operators_since_wait;
}

void Gpu::count_wait(const std::string& cause) {
  const std::lock_guard lock(mutex_);
  ++activity_.waits[cause];
  activity_.operators_since_wait = 0;
}

Activity Gpu::take_activity() {
  const std::lock_guard lock(mutex_);
  return std::exchange(activity_, {});
}

Gpu& gpu(int index) {
  TORCH_CHECK(index >= 0 && index < count(), "CUDA error: invalid device ordinal");
  return machine.gpus[index];
}

std::size_t take_pinned_peak() {
  const std::lock_guard lock(machine.mutex);
  return std::exchange(machine.pinned_peak, machine.pinned_bytes);
}

c10::DataPtr adopt(const c10::Storage& host, int index) {
  Gpu& owner = gpu(index);
  const std::size_t bytes = (host.nbytes() + granule - 1) / granule * granule;
  if (owner.used.fetch_add(bytes) + bytes > owner.capacity && bytes > 0) {
    owner.used -= bytes;
    C10_THROW_ERROR(OutOfMemoryError, c10::str("CUDA out of memory. Tried to allocate ", bytes,
                                               " bytes on simulated GPU ", index, "."));
  }
  const auto release = [](void* context) {
    const std::unique_ptr<Allocation> allocation(static_cast<Allocation*>(context));
    allocation->owner.used -= allocation->bytes;
  };
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(host.data()) | unreachable;
  return {reinterpret_cast<void*>(address),  // NOLINT(performance-no-int-to-ptr)
          new Allocation{host, owner, bytes}, release,
          Device(at::kCUDA, static_cast<DeviceIndex>(index))};
}

const c10::Storage& behind(const c10::Storage& device) {
  return static_cast<const Allocation*>(device.data_ptr().get_context())->host;
}

void spoil(void* data, std::size_t bytes) {
  if (bytes > 0) std::memset(data, 0xff, bytes);
}

}  // namespace simulated
