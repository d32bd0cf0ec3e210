#include "runtime/wire/record.hpp"

#include <cmath>

#include "runtime/base/version.hpp"
#include "runtime/experts/expert_uid.hpp"
#include "runtime/wire/announcement.hpp"
#include "runtime/wire/fields.hpp"

namespace floret {
namespace {

using namespace fields;

constexpr std::string_view signing_purpose = "floret record";

flatbuffers::Offset<fb::Model> write_model(Builder& out, const std::optional<ModelCard>& model) {
  if (!model) return {};
  return fb::CreateModelDirect(out, model->digest.c_str(), model->name.c_str(),
                               model->revision.c_str(), model->num_blocks, model->hidden_size,
                               model->context_length);
}

std::optional<ModelCard> read_model(const fb::Model* in) {
  if (in == nullptr) return std::nullopt;
  if (in->num_blocks() < 1 || in->num_blocks() > max_model_depth || in->hidden_size() < 1 ||
      in->context_length() < 1) {
    refuse("a record's model has impossible sizes");
  }
  return ModelCard{read_text(in->digest()), read_text(in->name()), read_text(in->revision()),
                   in->num_blocks(),        in->hidden_size(),     in->context_length()};
}

}  // namespace

flatbuffers::Offset<fb::NodeRecord> fields::write_record(Builder& out, const NodeRecord& record) {
  const Arithmetic& maths = record.arithmetic;
  const auto id = write_key(out, record.endpoint.id);
  const auto address = out.CreateString(to_string(record.endpoint.address));
  const auto version = out.CreateString(record.version);
  const auto model = write_model(out, record.model);
  const auto arithmetic =
      fb::CreateArithmeticDirect(out, maths.weights.c_str(), maths.cache.c_str(),
                                 maths.device.c_str(), maths.kernels.c_str(), maths.wire.c_str());
  const fb::BlockRange blocks(record.blocks.begin, record.blocks.end);
  const fb::BlockRange target(record.target.begin, record.target.end);
  return fb::CreateNodeRecord(out, id, record.sequence, address,
                              static_cast<fb::NodeState>(record.state), version, model, &blocks,
                              arithmetic, record.blocks_per_second, record.capacity, record.pinned,
                              &target, record.experts, record.experts_edition);
}

NodeRecord fields::read_record(const fb::NodeRecord& in) {
  const fb::Arithmetic& maths = *in.arithmetic();
  NodeRecord record{
      .endpoint = {read_address(in.address()), read_key(in.id())},
      .sequence = in.sequence(),
      .state = read_enum<NodeState>(in.state(), "node state"),
      .version = read_text(in.version()),
      .model = read_model(in.model()),
      .blocks = read_range(in.blocks()),
      .arithmetic = {read_text(maths.weights()), read_text(maths.cache()),
                     read_text(maths.device()), read_text(maths.kernels()),
                     read_text(maths.wire())},
      .blocks_per_second = in.blocks_per_second(),
      .capacity = in.capacity(),
      .pinned = in.pinned(),
      .target = read_range(in.target()),
      .experts = std::clamp(in.experts(), 0, max_experts_on_a_node),
      .experts_edition = in.experts_edition(),
  };
  const int depth = record.model ? record.model->num_blocks : 0;
  if (std::max({record.blocks.end, record.target.end, record.capacity}) > depth ||
      record.capacity < 0) {
    refuse("a record names blocks that its model lacks");
  }
  if (!std::isfinite(record.blocks_per_second) || record.blocks_per_second < 0) {
    refuse("a record has an impossible speed");
  }
  return record;
}

std::string_view name_of(NodeState state) {
  return fb::EnumNameNodeState(static_cast<fb::NodeState>(state));
}

std::string sign_record(const NodeRecord& record, const Identity& identity) {
  Builder inner;
  const std::string bytes = finish(inner, write_record(inner, record));
  Builder out;
  const auto content = write_bytes(out, bytes);
  const auto signature = write_bytes(out, identity.sign(signing_purpose, bytes));
  return finish(out, fb::CreateSignedRecord(out, protocol_version, content, signature));
}

std::optional<Announcement> verify_announcement(std::string_view bytes) {
  const std::string aligned(bytes);
  const auto* outer = verified<fb::SignedRecord>(aligned);
  if (outer == nullptr) return std::nullopt;
  const std::string content = read_bytes(outer->record());
  const auto* inner = verified<fb::NodeRecord>(content);
  if (inner == nullptr) return std::nullopt;
  try {
    NodeRecord record = read_record(*inner);
    if (!verify(record.endpoint.id, signing_purpose, content, read_bytes(outer->signature()))) {
      return std::nullopt;
    }
    return Announcement{std::move(record), outer->version()};
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::optional<NodeRecord> verify_record(std::string_view bytes) {
  auto announced = verify_announcement(bytes);
  if (!announced || announced->protocol != protocol_version) return std::nullopt;
  return std::move(announced->record);
}

}  // namespace floret
