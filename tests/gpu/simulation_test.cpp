// The other tests here mean something only while the simulation is as strict as CUDA.
#include <ATen/ops/empty.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/ones.h>
#include <doctest/doctest.h>
#include <unistd.h>

#include "kernels/torch/transfer.hpp"
#include "tests/simulated_gpu/simulated_gpu.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

const at::Device first(at::kCUDA, 0);
const at::Device second(at::kCUDA, 1);

TEST_CASE("the simulation keeps devices apart") {
  const at::Tensor host = at::ones({2, 2});
  const at::Tensor x = host.to(first);
  CHECK(x.add(at::ones({})).mm(x).cpu().equal(host.mul(4)));
  CHECK(x.to(second).device() == second);
  CHECK_THROWS_AS(x.add(host), c10::Error);
  CHECK_THROWS_AS(x.add(x.to(second)), c10::Error);
  CHECK_THROWS_AS(host.add_(x.sum()), c10::Error);
  CHECK_THROWS_AS(x.index_select(0, at::ones({1}, at::kLong)), c10::Error);
  CHECK_THROWS_AS(at::mm(x.to(at::kHalf), x, at::kFloat), c10::Error);

  // The kernel reports a bad address where the process itself would crash.
  std::array<int, 2> ends{};
  REQUIRE(pipe(ends.data()) == 0);
  CHECK(write(ends[1], host.data_ptr(), 1) == 1);
  CHECK(write(ends[1], x.data_ptr(), 1) == -1);
  for (const int end : ends) close(end);
}

TEST_CASE("simulated memory is bounded, and holds NaN at first") {
  const auto capacity = static_cast<std::int64_t>(simulated::gpu(0).capacity);
  CHECK_THROWS_AS(at::empty({capacity + 1}, at::device(first).dtype(at::kByte)),
                  c10::OutOfMemoryError);
  CHECK(at::empty({9}, first).isnan().all().item<bool>());
}

TEST_CASE("the simulation counts what makes the host wait") {
  const at::Tensor host = at::ones({4});
  simulated::gpu(0).take_activity();
  const at::Tensor x = host.pin_memory().to(first, at::kFloat, /*non_blocking=*/true);
  x.cumsum(0).index({x.to(at::kLong)});
  CHECK(simulated::gpu(0).take_activity().waits.empty());

  host.to(first);
  host.to(first, at::kFloat, /*non_blocking=*/true);
  x.cpu();
  x.sum().item();
  x.nonzero();
  x.index({x.gt(0)});
  x.index({host.to(at::kLong)});
  CHECK(simulated::gpu(0).take_activity().waits.size() == 7);
}

TEST_CASE("the driver and cuBLAS, when they find no memory, are busy as well") {
  const auto throwing = [](const char* message) {
    on_device({DeviceName::Kind::cuda, 0}, [&] { TORCH_CHECK(false, message); });
  };
  for (const char* const message :
       {"CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"}) {
    check_fails(Fault::busy, "cuda:0 is out of memory", [&] { throwing(message); });
  }
  CHECK_THROWS_AS(throwing("CUDA error: an illegal memory access was encountered"), c10::Error);
}

}  // namespace
}  // namespace floret::test
