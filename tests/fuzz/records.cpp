// An input is read as each thing that the DHT holds, and as a connection's credential. It is also
// signed as a record, since any member can sign what it likes.

#include "tests/support/records.hpp"

#include <cmath>

#include "runtime/base/version.hpp"
#include "runtime/discovery/expert_listings.hpp"
#include "runtime/wire/credential.hpp"
#include "runtime/wire/fields.hpp"
#include "tests/fuzz/target.hpp"

namespace floret::fuzz {
namespace {

const Identity& member() {
  static const Identity identity(Key{1});
  return identity;
}

std::string signed_by(const Identity& signer, std::string_view content) {
  fields::Builder out;
  const auto record = fields::write_bytes(out, content);
  const auto signature = fields::write_bytes(out, signer.sign("floret record", content));
  return fields::finish(out, fb::CreateSignedRecord(out, protocol_version, record, signature));
}

std::string content_of(const NodeRecord& record) {
  fields::Builder out;
  return fields::finish(out, fields::write_record(out, record));
}

bool reads_record(std::string_view bytes) {
  const auto record = verify_record(bytes);
  if (!record) return false;
  expect(record->endpoint.id == member().id(), "only its own node can sign a record");
  const BlockRange model{0, record->model ? record->model->num_blocks : 0};
  expect(model.contains(record->blocks) && model.contains(record->target) &&
             model.end <= max_model_depth,
         "a record's blocks are its model's");
  expect(std::isfinite(record->blocks_per_second), "a record's speed is a number");
  expect(printable(record->version, 1000) == record->version, "a record's text is safe to print");
  const auto again = verify_record(sign_record(*record, member()));
  expect(again && content_of(*again) == content_of(*record), "a record reads as it was written");
  return true;
}

bool reads_listing(std::string_view bytes) {
  const auto listing = read_listing(bytes);
  if (!listing) return false;
  for (const std::string& name : listing->listing.names) {
    expect(accepts([&] { ExpertUid::parse(name + ".0"); }), "a listed name can start a uid");
  }
  const auto again = read_listing(write_listing(*listing));
  expect(again && write_listing(*again) == write_listing(*listing),
         "a listing reads as it was written");
  return true;
}

bool reads_credential(const std::string& bytes) {
  const auto caller = check_credential(bytes, Key{2});
  if (!caller) return false;
  expect(caller == member().id() && !check_credential(bytes, Key{3}),
         "a credential proves its own maker, to one node");
  return true;
}

bool run(std::string_view input) {
  return std::ranges::any_of(
      std::array{reads_record(input), reads_record(signed_by(member(), input)),
                 reads_listing(input), reads_credential(std::string(input))},
      std::identity{});
}

Inputs seeds() {
  NodeRecord record = test::node_record(1, 30, {3, 9});
  record.endpoint = {{"::1", 7470}, member().id()};
  record.sequence = record.experts_edition = record.experts = 17;
  record.target = {10, 16};
  record.version = "1.2.3";
  const NodeRecord bootstrap{.endpoint = {{"node.example", 7470}, member().id()}};
  return {content_of(record), content_of(bootstrap), sign_record(record, member()),
          write_listing({Key{1}, 2, {{"ffn", "attention"}, {0, 999'999}, {3, 4}}}),
          make_credential(member(), Key{2})};
}

}  // namespace

const Target records{"records", run, seeds};

}  // namespace floret::fuzz
