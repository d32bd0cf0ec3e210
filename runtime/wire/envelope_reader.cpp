#include <cstring>

#include "runtime/base/version.hpp"
#include "runtime/wire/envelope.hpp"
#include "runtime/wire/fields.hpp"

namespace floret {
namespace {

using namespace fields;
using std::chrono::milliseconds;

constexpr std::size_t max_tensors = 16;
constexpr std::size_t max_dimensions = 8;

// Copied as bytes, since the verifier does not promise that 64-bit elements are aligned.
template <class Number>
std::vector<Number> read_numbers(const flatbuffers::Vector<Number>* in) {
  std::vector<Number> numbers(in->size());
  if (!numbers.empty()) std::memcpy(numbers.data(), in->Data(), numbers.size() * sizeof(Number));
  return numbers;
}

TensorHeader read(const fb::TensorHeader* in) {
  if (in->shape()->size() > max_dimensions) {
    refuse("a tensor may have {} dimensions, not {}", max_dimensions, in->shape()->size());
  }
  return {read_enum<DType>(in->dtype(), "tensor type"), read_numbers(in->shape()),
          read_enum<Encoding>(in->encoding(), "tensor encoding")};
}

Failure read(const fb::Failure* in) {
  // A later release may have kinds of fault that this one lacks.
  const Fault fault = static_cast<Fault>(std::min(in->fault(), fb::Fault::internal));
  return {fault, read_text(in->message(), 1000)};
}

NamedAdapter read(const fb::NamedAdapter* in) {
  return {read_text(in->name()), read_text(in->digest())};
}

LowRank read(const fb::LowRank* in) {
  return {read_text(in->layer()), in->inputs(), in->outputs(), in->rank(), in->scale()};
}

template <class Table>
auto read_all(const flatbuffers::Vector<flatbuffers::Offset<Table>>* in) {
  std::vector<decltype(read(in->Get(0)))> items;
  if (in == nullptr) return items;
  for (const Table* item : *in) items.push_back(read(item));
  return items;
}

PutAdapter read(const fb::PutAdapter* in) {
  return {read_text(in->model()),
          in->block(),
          {in->prompt_length(), in->hidden_size(), read_all(in->low_ranks())},
          in->lineage()};
}

AdapterChoice read(const fb::AdapterChoice* in) {
  AdapterChoice choice;
  if (in == nullptr) return choice;
  if (in->preloaded()) choice.preloaded = read_text(in->preloaded());
  if (const Bytes* keys = in->keys(); keys && keys->size() > 0) {
    if (keys->size() % sizeof(Key) != 0) refuse("{} bytes are not whole keys", keys->size());
    choice.keys.resize(keys->size() / sizeof(Key));
    std::memcpy(choice.keys.data(), keys->data(), keys->size());
  }
  return choice;
}

FindAdapter read(const fb::FindAdapter* in) {
  return {read_range(in->blocks()), read(in->adapter())};
}

std::optional<ExpertSchema> read(const fb::ExpertSchema* in) {
  if (in == nullptr) return std::nullopt;
  ExpertSchema schema{read_text(in->type()), read_all(in->inputs()), read_all(in->outputs())};
  schema.check();
  return schema;
}

ExpertUid read_uid(const flatbuffers::String* text) {
  return ExpertUid::parse(text->string_view());
}

ExpertList read(const fb::ExpertList* in) {
  const std::vector<std::uint64_t> updates = read_numbers(in->updates());
  if (updates.size() != in->uids()->size()) refuse("a list of experts is malformed");
  ExpertList list;
  for (unsigned i = 0; i < updates.size(); ++i)
    list.updates[read_uid(in->uids()->Get(i))] = updates[i];
  return list;
}

NodeInfo read(const fb::NodeInfo* in) {
  if (in->max_batch_size() < 1 || in->sessions() < 0) refuse("a node's info is impossible");
  return {
      .record = read_record(*in->record()),
      .record_lasts = milliseconds(in->record_lasts_ms()),
      .hidden = read(in->hidden()),
      .max_batch_size = in->max_batch_size(),
      .cache_size = in->cache_size(),
      .cache_free = in->cache_free(),
      .page_bytes = in->page_bytes(),
      .sessions = in->sessions(),
      .cache_used = in->cache_used(),
      .reused_tokens = in->reused_tokens(),
      .adapters = read_all(in->adapters()),
      .expert_schema = read(in->expert_schema()),
      .queued = in->queued(),
      .last_error = in->last_error() ? read_text(in->last_error(), NodeInfo::longest_error) : "",
      .name = in->name() ? read_text(in->name(), NodeInfo::longest_name) : "",
      .progress = in->progress() > 0 ? std::min(in->progress(), 1.0F) : 0};
}

template <class Pass>
Forward read_pass(const Pass* in, bool keep = false) {
  return {read_text(in->model()), read_range(in->blocks()), read_numbers(in->lengths()),
          read(in->adapter()), keep};
}

Open read(const fb::Open* in) {
  return {.session = in->session(),
          .model = read_text(in->model()),
          .blocks = read_range(in->blocks()),
          .rows = in->rows(),
          .reserve = in->reserve(),
          .wait = milliseconds(in->wait_ms()),
          .salt = read_key(in->salt()),
          .adapter = read(in->adapter())};
}

Step read(const fb::Step* in) {
  Step step{.owner = read_key(in->owner()),
            .session = in->session(),
            .epoch = in->epoch(),
            .sequence = in->sequence(),
            .reorder = read_numbers(in->reorder()),
            .reorder_number = in->reorder_number()};
  for (const fb::StepRow* row : *in->rows()) {
    step.rows.push_back({row->row(), row->position(), row->count()});
  }
  for (const fb::Hop* hop : *in->onward()) {
    const Endpoint node{read_address(hop->address()), read_key(hop->node())};
    step.onward.push_back({node, hop->session()});
  }
  return step;
}

StepDone read(const fb::StepDone* in) {
  return {.session = in->session(),
          .epoch = in->epoch(),
          .sequence = in->sequence(),
          .handed_on = in->handed_on(),
          .leaving = in->leaving(),
          .took = std::chrono::microseconds(in->took_us()),
          .reused = in->reused()};
}

SessionEnded read(const fb::SessionEnded* in) { return {in->session(), read(in->cause())}; }

Body read_body(const fb::Envelope& in) {
  if (in.body() == nullptr) refuse("the message has no body");
  switch (in.body_type()) {
    case fb::Body::Failure: return read(in.body_as_Failure());
    case fb::Body::Result: return Result{};
    case fb::Body::InfoRequest: return InfoRequest{};
    case fb::Body::NodeInfo: return read(in.body_as_NodeInfo());
    case fb::Body::Forward: return read_pass(in.body_as_Forward(), in.body_as_Forward()->keep());
    case fb::Body::Backward: return Backward{read_pass(in.body_as_Backward())};
    case fb::Body::Cancel: return Cancel{in.body_as_Cancel()->request()};
    case fb::Body::Open: return read(in.body_as_Open());
    case fb::Body::Step: return read(in.body_as_Step());
    case fb::Body::StepDone: return read(in.body_as_StepDone());
    case fb::Body::KeepAlive: return KeepAlive{read_numbers(in.body_as_KeepAlive()->sessions())};
    case fb::Body::Close: return Close{in.body_as_Close()->session()};
    case fb::Body::SessionEnded: return read(in.body_as_SessionEnded());
    case fb::Body::DialBack: return DialBack{read_address(in.body_as_DialBack()->address())};
    case fb::Body::Chunk: return Chunk{};
    case fb::Body::Ping: return Ping{};
    case fb::Body::Pong: return Pong{};
    case fb::Body::PutAdapter: return read(in.body_as_PutAdapter());
    case fb::Body::FindAdapter: return read(in.body_as_FindAdapter());
    case fb::Body::AdapterGaps:
      return AdapterGaps{read_numbers(in.body_as_AdapterGaps()->blocks())};
    case fb::Body::ListExperts: return ListExperts{};
    case fb::Body::ExpertList: return read(in.body_as_ExpertList());
    case fb::Body::ExpertForward: return ExpertForward{read_uid(in.body_as_ExpertForward()->uid())};
    case fb::Body::ExpertBackward:
      return ExpertBackward{{read_uid(in.body_as_ExpertBackward()->uid())}};
    case fb::Body::NONE: break;
  }
  refuse("release {} does not know message kind {}", release_version(),
         static_cast<int>(in.body_type()));
}

}  // namespace

Envelope decode_envelope(const std::string& bytes) {
  const auto* in = verified<fb::Envelope>(bytes, fb::EnvelopeIdentifier());
  if (in == nullptr) refuse("the message is malformed");
  if (in->version() != protocol_version) {
    refuse("the sender speaks protocol {}, and Floret {} protocol {}; upgrade the older",
           in->version(), release_version(), protocol_version);
  }
  Envelope envelope{.id = in->id(), .body = read_body(*in), .chunked = in->chunked()};
  if (const auto* tensors = in->tensors()) {
    if (tensors->size() > max_tensors) refuse("a message may hold {} tensors", max_tensors);
    for (const fb::TensorHeader* tensor : *tensors) envelope.tensors.push_back(read(tensor));
  }
  return envelope;
}

RequestId request_id_of(const std::string& bytes) {
  const auto* in = verified<fb::Envelope>(bytes, fb::EnvelopeIdentifier());
  return in == nullptr ? 0 : in->id();
}

}  // namespace floret
