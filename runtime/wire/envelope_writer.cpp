#include "runtime/base/version.hpp"
#include "runtime/wire/envelope.hpp"
#include "runtime/wire/fields.hpp"

namespace floret {
namespace {

using namespace fields;

std::uint32_t in_units(Duration duration, Duration unit) {
  return static_cast<std::uint32_t>(std::clamp<std::int64_t>(duration / unit, 0, UINT32_MAX));
}

std::uint32_t in_milliseconds(Duration duration) {
  return in_units(duration, std::chrono::milliseconds(1));
}

auto write(Builder& out, const TensorHeader& tensor) {
  return fb::CreateTensorHeaderDirect(out, static_cast<fb::DType>(tensor.dtype), &tensor.shape,
                                      static_cast<fb::Encoding>(tensor.encoding));
}

auto write(Builder& out, const Hop& hop) {
  const auto address = out.CreateString(to_string(hop.node.address));
  return fb::CreateHop(out, address, write_key(out, hop.node.id), hop.session);
}

auto write(Builder& out, const NamedAdapter& adapter) {
  return fb::CreateNamedAdapterDirect(out, adapter.name.c_str(), adapter.digest.c_str());
}

auto write(Builder& out, const LowRank& low) {
  return fb::CreateLowRankDirect(out, low.layer.c_str(), low.inputs, low.outputs, low.rank,
                                 low.scale);
}

flatbuffers::Offset<fb::AdapterChoice> write(Builder& out, const AdapterChoice& choice) {
  if (choice == AdapterChoice{}) return 0;
  const auto preloaded = out.CreateString(choice.preloaded);
  const auto* keys = reinterpret_cast<const std::uint8_t*>(choice.keys.data());
  return fb::CreateAdapterChoice(out, preloaded,
                                 out.CreateVector(keys, choice.keys.size() * sizeof(Key)));
}

template <class Item>
auto write_all(Builder& out, const std::vector<Item>& items) {
  std::vector<decltype(write(out, items.front()))> offsets;
  offsets.reserve(items.size());
  for (const Item& item : items) offsets.push_back(write(out, item));
  return out.CreateVector(offsets);
}

auto write(Builder& out, const Failure& failure) {
  return fb::CreateFailureDirect(out, static_cast<fb::Fault>(failure.fault),
                                 failure.message.c_str());
}

flatbuffers::Offset<fb::ExpertSchema> write(Builder& out,
                                            const std::optional<ExpertSchema>& schema) {
  if (!schema) return 0;
  const auto type = out.CreateString(schema->type);
  const auto inputs = write_all(out, schema->inputs);
  return fb::CreateExpertSchema(out, type, inputs, write_all(out, schema->outputs));
}

auto write(Builder& out, const ExpertList& list) {
  std::vector<flatbuffers::Offset<flatbuffers::String>> uids;
  std::vector<std::uint64_t> updates;
  for (const auto& [uid, count] : list.updates) {
    uids.push_back(out.CreateString(to_string(uid)));
    updates.push_back(count);
  }
  return fb::CreateExpertListDirect(out, &uids, &updates);
}

auto write(Builder& out, const ExpertForward& pass) {
  return fb::CreateExpertForwardDirect(out, to_string(pass.uid).c_str());
}

auto write(Builder& out, const ExpertBackward& pass) {
  return fb::CreateExpertBackwardDirect(out, to_string(pass.uid).c_str());
}

auto write(Builder& out, const NodeInfo& info) {
  const auto schema = write(out, info.expert_schema);
  const auto record = write_record(out, info.record);
  const auto adapters = write_all(out, info.adapters);
  const auto last_error = out.CreateString(info.last_error);
  const auto name = out.CreateString(info.name);
  return fb::CreateNodeInfo(
      out, record, in_milliseconds(info.record_lasts), write(out, info.hidden), info.max_batch_size,
      info.cache_size, info.cache_free, info.page_bytes, info.sessions, info.cache_used,
      info.reused_tokens, adapters, schema, info.queued, last_error, name, info.progress);
}

auto write(Builder& out, const PutAdapter& put) {
  const auto model = out.CreateString(put.model);
  return fb::CreatePutAdapter(out, model, put.block, put.layout.prompt_length,
                              put.layout.hidden_size, write_all(out, put.layout.low_ranks),
                              put.lineage);
}

auto write(Builder& out, const FindAdapter& find) {
  const fb::BlockRange blocks(find.blocks.begin, find.blocks.end);
  return fb::CreateFindAdapter(out, &blocks, write(out, find.adapter));
}

auto write(Builder& out, const AdapterGaps& gaps) {
  return fb::CreateAdapterGapsDirect(out, &gaps.blocks);
}

auto write(Builder& out, const Forward& pass) {
  const fb::BlockRange blocks(pass.blocks.begin, pass.blocks.end);
  return fb::CreateForwardDirect(out, pass.model.c_str(), &blocks, &pass.lengths,
                                 write(out, pass.adapter), pass.keep);
}

auto write(Builder& out, const Backward& pass) {
  const fb::BlockRange blocks(pass.blocks.begin, pass.blocks.end);
  return fb::CreateBackwardDirect(out, pass.model.c_str(), &blocks, &pass.lengths,
                                  write(out, pass.adapter));
}

auto write(Builder& out, const Open& open) {
  const fb::BlockRange blocks(open.blocks.begin, open.blocks.end);
  const auto model = out.CreateString(open.model);
  const auto adapter = write(out, open.adapter);
  return fb::CreateOpen(out, open.session, model, &blocks, open.rows, open.reserve,
                        in_milliseconds(open.wait), write_key(out, open.salt), adapter);
}

auto write(Builder& out, const Step& step) {
  std::vector<fb::StepRow> plain_rows;
  plain_rows.reserve(step.rows.size());
  for (const StepRow& row : step.rows) plain_rows.emplace_back(row.row, row.position, row.count);
  const auto owner = write_key(out, step.owner);
  const auto rows = out.CreateVectorOfStructs(plain_rows);
  const auto reorder = out.CreateVector(step.reorder);
  return fb::CreateStep(out, owner, step.session, step.epoch, step.sequence, rows, reorder,
                        step.reorder_number, write_all(out, step.onward));
}

auto write(Builder& out, const StepDone& done) {
  return fb::CreateStepDone(out, done.session, done.epoch, done.sequence, done.handed_on,
                            done.leaving, in_units(done.took, std::chrono::microseconds(1)),
                            done.reused);
}

auto write(Builder& out, const SessionEnded& ended) {
  return fb::CreateSessionEnded(out, ended.session, write(out, ended.cause));
}

auto write(Builder& out, const KeepAlive& alive) {
  return fb::CreateKeepAliveDirect(out, &alive.sessions);
}

auto write(Builder& out, const DialBack& request) {
  return fb::CreateDialBackDirect(out, to_string(request.address).c_str());
}

auto write(Builder& out, const Cancel& cancel) { return fb::CreateCancel(out, cancel.request); }
auto write(Builder& out, const Close& close) { return fb::CreateClose(out, close.session); }
auto write(Builder& out, const Result&) { return fb::CreateResult(out); }
auto write(Builder& out, const InfoRequest&) { return fb::CreateInfoRequest(out); }
auto write(Builder& out, const ListExperts&) { return fb::CreateListExperts(out); }
auto write(Builder& out, const Chunk&) { return fb::CreateChunk(out); }
auto write(Builder& out, const Ping&) { return fb::CreatePing(out); }
auto write(Builder& out, const Pong&) { return fb::CreatePong(out); }

template <class Table>
std::pair<fb::Body, flatbuffers::Offset<void>> tagged(flatbuffers::Offset<Table> table) {
  // A copy, since flatc defines no object for the pair's constructor to refer to.
  constexpr fb::Body tag = fb::BodyTraits<Table>::enum_value;
  return {tag, table.Union()};
}

}  // namespace

std::string encode_envelope(const Envelope& envelope) {
  Builder out;
  const auto [tag, body] =
      std::visit([&](const auto& content) { return tagged(write(out, content)); }, envelope.body);
  const auto root = fb::CreateEnvelope(out, protocol_version, envelope.id, tag, body,
                                       write_all(out, envelope.tensors), envelope.chunked);
  return finish(out, root, fb::EnvelopeIdentifier());
}

}  // namespace floret
