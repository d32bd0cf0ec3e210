#include "runtime/serving/node_status.hpp"

#include <doctest/doctest.h>

namespace floret {
namespace {

TEST_CASE("a node's progress is that of its blocks or of its download, whichever is further") {
  NodeStatus status{NodeInfo{}};
  const auto progress = [&] { return status.info(Time{}).progress; };
  status.expect_download(1000);
  status.note_loaded(1, 2);
  CHECK(progress() == 0.5F);
  status.note_download(100);
  CHECK(progress() == 0.5F);
  status.note_download(900);
  CHECK(progress() == doctest::Approx(0.95));
  status.note_loaded(2, 2);
  CHECK(progress() == 1);
}

}  // namespace
}  // namespace floret
