#include <doctest/doctest.h>

#include "runtime/config/node_config.hpp"
#include "runtime/net/keys.hpp"
#include "tests/support/checks.hpp"

namespace floret::test {
namespace {

std::set<ExpertUid> uids(std::initializer_list<const char*> texts) {
  std::set<ExpertUid> parsed;
  for (const char* text : texts) parsed.insert(ExpertUid::parse(text));
  return parsed;
}

ExpertConfig section(const std::string& members) {
  return NodeConfig::parse(R"({"experts": {)" + members + "}}").experts;
}

TEST_CASE("a uid has one spelling") {
  CHECK((ExpertUid::parse("f-f_n.0.17") == ExpertUid{"f-f_n", {0, 17}}));
  CHECK(to_string(ExpertUid{"ffn", {3, 0}}) == "ffn.3.0");
  for (const char* wrong :
       {"", "ffn", "ffn.", ".1", "ffn..1", "ffn.01", "ffn.-1", "ffn.+1", "ffn.1 ", "ffn.x",
        "../a.1", "a/b.1", "ffn.1000000", "e.1.1.1.1.1.1.1.1.1"}) {
    check_fails(Fault::mistake, "not an expert's uid", [&] { ExpertUid::parse(wrong); });
  }
}

TEST_CASE("a pattern is a grid, from which free uids are drawn") {
  std::mt19937_64 random(random_id());
  const UidPattern pattern = UidPattern::parse("e.[2:4].7.[0:2]");
  CHECK(pattern.size() == 4);
  CHECK((pattern.draw(9, uids({"e.2.7.1"}), random) == uids({"e.2.7.0", "e.3.7.0", "e.3.7.1"})));
  const UidPattern vast = UidPattern::parse("e.[0:1000000].[0:1000000].[0:1000000].[0:1000000]");
  const auto drawn = vast.draw(100, {}, random);
  CHECK(std::ranges::count_if(drawn, [&](const ExpertUid& uid) { return vast.contains(uid); }) ==
        100);
  for (const char* wrong :
       {"e", "e.[0:0]", "e.[3:1]", "e.[0:]", "e.[0:2", "e.[]", "e.[:]", "[0:2].1"}) {
    check_fails(Fault::mistake, "not a pattern", [&] { UidPattern::parse(wrong); });
  }
}

TEST_CASE("the experts' keys may stand in their section or at the top") {
  CHECK(section(R"("num_experts": 3, "hidden_dim": 8)").options.hidden_dim == 8);
  CHECK((NodeConfig::parse(R"({"expert_uids": ["a.1", "a.2, a.3"]})").experts.uids ==
         uids({"a.1", "a.2", "a.3"})));
  const auto check = [](const char* text, const char* naming) {
    check_fails(Fault::mistake, naming, [&] { NodeConfig::parse(text); });
  };
  check(R"({"experts": 4})", "must be an object");
  check(R"({"experts": {"threads": 1}})", "belongs outside");
  check(R"({"experts": {"num_experts": 1}, "num_experts": 2})", "both inside and outside");
  check(R"({"experts": {"num_expert": 1}})", R"(did you mean "num_experts")");
  check(R"({"hidden_dim": 8})", "none of num_experts");
  check(R"({"expert_uids": "a.1", "expert_pattern": "a.[0:2]"})", "either expert_uids");
  check(R"({"num_experts": 5, "expert_pattern": "a.[0:4]"})", "only 4 uids");
  check(R"({"expert_pattern": "a.[0:100].[0:100]"})", "up to 8192");
  check(R"({"num_experts": 1, "num_warmup_steps": 5, "num_total_steps": 5})", "must exceed");
  check(R"({"num_experts": 1, "lr": "nan"})", "positive");
}

TEST_CASE("saved uids are kept, and the rest avoid those of other nodes") {
  std::mt19937_64 random(random_id());
  const ExpertConfig config = section(R"("num_experts": 2, "expert_pattern": "e.[0:4]")");
  auto chosen = config.settled(uids({"e.3", "other.1"}));
  config.fill(chosen, uids({"e.0", "e.2"}), random);
  CHECK((chosen == uids({"e.1", "e.3"})));
  check_fails(Fault::mistake, "holds 3", [&] { config.settled(uids({"e.0", "e.1", "e.2"})); });

  std::set<ExpertUid> numbered;
  section(R"("num_experts": 2)").fill(numbered, uids({"expert.0", "ffn.1", "ffn.2"}), random);
  CHECK((numbered == uids({"expert.1", "expert.2"})));
}

}  // namespace
}  // namespace floret::test
