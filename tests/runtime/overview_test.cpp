#include "runtime/overview/overview.hpp"

#include <doctest/doctest.h>
#include <nlohmann/json.hpp>

#include "runtime/base/columns.hpp"
#include "runtime/base/text.hpp"
#include "runtime/overview/overview_json.hpp"
#include "runtime/overview/overview_text.hpp"
#include "tests/support/records.hpp"

namespace floret::test {
namespace {

struct SomeNodes {
  NodeInfo& add(const std::string& name, int depth, BlockRange blocks) {
    const NodeRecord record = node_record(static_cast<int>(peers.size()) + 1, depth, blocks);
    return peers.emplace_back(NodeInfo{.record = record, .name = name}).info;
  }

  Overview overview() const { return Overview::of(peers, unreachable); }

  std::vector<Peer> peers;
  std::vector<NodeTable::Unreachable> unreachable;
};

TEST_CASE_FIXTURE(SomeNodes, "the terminal's map shows replicas, gaps, and who does not count") {
  add("attic", 6, {0, 3});
  add("書斎", 6, {2, 4}).last_error = "it fell";
  NodeInfo& porch = add("porch", 6, {4, 5});
  porch.record.state = NodeState::joining;
  porch.progress = 0.379F;
  add("gate", 6, {}).record.model.reset();
  unreachable.push_back({node_record(9, 6, {4, 6}), "it hung up", "shed"});
  const std::string text = overview_as_text(overview(), {});
  CHECK(
      text.starts_with("org/model (digest): 6 blocks, MISSING 4:6\n"
                       "         0         5\n"
                       "  attic  ######...... 0:3\n"
                       "  書斎   ....####.... 2:4\n"
                       "  porch  ........++.. 4:5 joining 37%\n"
                       "  shed   ........xxxx 4:6 lost\n"
                       "  copies 1 1 2 1 !!!!\n"));
  CHECK(text.find("last error: it fell\n") != std::string::npos);
  CHECK(text.find("shed  127.0.0.1:9  lost: it hung up\n") != std::string::npos);
  CHECK(text.ends_with("other nodes\n  gate 127.0.0.1:4  online, no model\n"));
}

TEST_CASE_FIXTURE(SomeNodes, "the terminal's map fits any width, and hides no gap") {
  add(std::string(64, 'n'), 126, {0, 77}).last_error = std::string(500, 'e');
  add("書斎書斎書斎書斎書斎書斎書斎書斎", 126, {78, 126});
  add("late", 126, {100, 126}).record.state = NodeState::leaving;
  NodeInfo& loading = add("loading", 126, {100, 126});
  loading.record.state = NodeState::joining;
  loading.progress = 1;
  for (int columns = 32; columns < 300; ++columns) {
    const std::string text = overview_as_text(overview(), {.columns = columns, .unicode = true});
    int widest = 0;
    for (const std::string_view line : split(text, "\n")) {
      widest = std::max(widest, columns_of(line));
    }
    CHECK(widest <= columns);
    CHECK(text.find('!') != std::string::npos);
  }
}

TEST_CASE_FIXTURE(SomeNodes, "a node is not lost if it said it would leave, or is back") {
  add("back", 4, {0, 4});
  NodeRecord old_self = peers[0].info.record;
  old_self.endpoint.id = {7};
  NodeRecord polite = node_record(2, 4, {0, 4});
  polite.state = NodeState::leaving;
  unreachable = {{old_self, "it hung up"}, {polite, "it hung up"}};
  const auto nodes = overview().models.at(0).nodes;
  REQUIRE(nodes.size() == 2);
  CHECK((nodes[0].state() == "online" && nodes[1].state() == "left"));
}

TEST_CASE_FIXTURE(SomeNodes, "the page's JSON is valid whatever peers say") {
  add("\xFF\"\n", 2, {0, 2});
  add("deeper", 9, {1, 9});
  unreachable.push_back({node_record(9, 2, {0, 1}), "\xC3"});
  const auto model = nlohmann::json::parse(overview_for_page(overview())).at("models").at(0);
  CHECK(model.at("coverage") == nlohmann::json({1, 2}));
  CHECK(model.at("nodes").at(0).at("name") == "\uFFFD\"\n");
  CHECK(overview_as_text(overview(), {}).starts_with("org/model (digest): 2 blocks, all served"));
}

}  // namespace
}  // namespace floret::test
