#pragma once

#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <string>

namespace c10 {
class DataPtr;
struct Storage;
}  // namespace c10

// A stand-in for CUDA in a LibTorch that was built without it. It computes on the CPU, and keeps
// CUDA's rules about where tensors are. It knows nothing of real kernels, streams or speed.
//
// Link or preload the library. SIMULATED_GPUS says how many there are (2), and
// SIMULATED_GPU_BYTES how much memory each has (1 GiB).
namespace simulated {

/// What a GPU was asked to do.
struct Activity {
  int operators = 0;
  /// By its cause, how often real CUDA would have made the host wait.
  std::map<std::string, int> waits;
  int operators_since_wait = 0;
};

class Gpu {
public:
  std::atomic<std::size_t> capacity;
  std::atomic<std::size_t> used;

  void count_operator();
  void count_wait(const std::string& cause);
  /// Since the last call.
  Activity take_activity();

private:
  std::mutex mutex_;
  Activity activity_;
};

Gpu& gpu(int index);
/// The most pinned memory that was in use at once since the last call. CUDA never gives it back.
std::size_t take_pinned_peak();

/// Makes main memory a GPU's, or throws c10::OutOfMemoryError. The host cannot follow the pointer.
c10::DataPtr adopt(const c10::Storage& host, int index);
/// The main memory behind a GPU's.
const c10::Storage& behind(const c10::Storage& device);
/// Fills memory with what reads as NaN in every floating type, and as -1 in signed integers.
void spoil(void* data, std::size_t bytes);

}  // namespace simulated
