#include "kernels/loading/loader.hpp"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "kernels/storage/mapping.hpp"
#include "kernels/threads/thread_pool.hpp"
#include "kernels/torch/residence.hpp"
#include "runtime/base/elements.hpp"
#include "runtime/base/error.hpp"

namespace floret {
namespace {

constexpr std::size_t cache_line = 64;
/// A mapped tensor is read, and given back, in pieces of about this size.
constexpr std::size_t piece_bytes = 2U << 20U;
/// The disk reads so many while others are packed; page faults alone would leave it mostly idle.
constexpr int pieces_ahead = 8;

/// Outputs that lie together both in a stored tensor and in the layer.
struct Run {
  int from;
  int to;
  int count;
};

std::vector<Run> find_runs(int outputs, const Stored& stored, int longest) {
  const int piece = stored.interleaving.piece_of(outputs);
  std::vector<Run> runs;
  for (int first = 0; first < outputs; first += piece) {
    for (int from = first; from < first + piece; from += longest) {
      runs.push_back({from, stored.interleaving.column_of(from, outputs),
                      std::min(longest, first + piece - from)});
    }
  }
  return runs;
}

}  // namespace

Loader::Loader(const Checkpoint& checkpoint, std::string prefix, std::optional<WeightType> type)
    : checkpoint_(checkpoint), prefix_(std::move(prefix)), type_(type) {}

void Loader::start_packing(ThreadPool& pool, std::optional<DeviceName> device) {
  supplies_held_ = supplies_.gather();
  memory_ = reserve_memory(matrix_bytes_, PageSize::huge);
  pool_ = &pool;
  device_ = device;
  scope_.clear();
  sites_.clear();
  matrix_bytes_ = 0;
  vector_bytes_ = 0;
  unchosen_bytes_ = 0;
}

Linear Loader::fused(const std::vector<Part>& parts, int inputs, Stored stored) {
  std::vector<Columns> columns;
  columns.reserve(parts.size());
  for (const Part& part : parts)
    columns.push_back(whole(part.module, inputs, part.outputs, stored));
  Linear layer = assemble(parts, columns, inputs, stored, type_);
  if (stored.bias) layer.bias = read_bias(parts, stored);
  if (device_) move_to(*device_, layer);
  return layer;
}

Linear Loader::linear(const std::string& module, int inputs, int outputs, Stored stored) {
  return fused({{module, outputs}}, inputs, stored);
}

Mixture Loader::mixture(const MixtureNames& names, int experts, int chosen, int width, int inner,
                        Activation activation) {
  // transformers can also save a mixture as it holds it: under "mlp", with its experts stacked.
  const std::string stored = has(names.module + ".gate") || !has("mlp.gate") ? names.module : "mlp";
  const bool is_stacked = checkpoint_.find(resolve(stored + ".experts.down_proj")).has_value();
  const auto layer_of = [&](int expert, const std::vector<std::string>& matrices,
                            const std::string& stack, int inputs, int outputs) {
    const std::int64_t all_outputs = std::ssize(matrices) * outputs;
    std::vector<Part> parts;
    std::vector<Columns> columns;
    for (const std::string& matrix : matrices) {
      const std::string name = fmt::format(".experts.{}.{}", expert, matrix);
      parts.push_back({names.module + name, outputs});
      if (!is_stacked) columns.push_back(whole(stored + name, inputs, outputs));
    }
    if (is_stacked) {
      const Found tensor = require(stored + ".experts." + stack, {experts, all_outputs, inputs});
      columns.push_back({tensor, expert * all_outputs, static_cast<int>(all_outputs)});
    }
    return assemble(parts, columns, inputs, {}, type_);
  };

  Mixture mixture{.chosen = chosen};
  // It is small, and an error in it would choose other experts.
  mixture.router =
      assemble({{names.module + ".gate", experts}}, {whole(stored + ".gate", width, experts)},
               width, {}, unquantized_type());
  const std::size_t before_experts = bytes();
  for (int index = 0; index < experts; ++index) {
    GatedMlp& expert = mixture.experts.emplace_back();
    expert.gate_up = layer_of(index, {names.gate, names.up}, "gate_up_proj", width, inner);
    expert.down = layer_of(index, {names.down}, "down_proj", inner, width);
    expert.activation = activation;
  }
  unchosen_bytes_ += (bytes() - before_experts) / experts * (experts - chosen);
  if (device_) move_to(*device_, mixture);
  return mixture;
}

TokenColumns Loader::vocabulary(const std::string& module, int width, int tokens) {
  const Found tensor = require(module + ".weight", {tokens, width});
  const int common = tokens / 8 / panel_width * panel_width;
  if (type_ != WeightType::int4 || common == 0) {
    return {{matrix({{tensor, 0, tokens}}, width, {}, type_)}};
  }
  // Tokenizers number tokens roughly by frequency, and the head's errors count where tokens are
  // likely. Eight bits for the first eighth remove most of what four would cost.
  return {{matrix({{tensor, 0, common}}, width, {}, WeightType::int8)},
          Linear{matrix({{tensor, common, tokens - common}}, width, {}, type_)}};
}

PackedMatrix Loader::table(const std::string& module, int width, int columns) {
  return matrix({whole(module, width, columns)}, width, {}, unquantized_type());
}

Norm Loader::norm(const std::string& module, Norm::Kind kind, int width, float epsilon) {
  Norm norm{kind, epsilon, read_vector(module + ".weight", width)};
  if (kind == Norm::Kind::layer) norm.bias = read_vector(module + ".bias", width);
  if (device_) move_to(*device_, norm);
  return norm;
}

bool Loader::has(const std::string& module) const {
  return checkpoint_.find(resolve(module + ".weight")).has_value();
}

bool Loader::same(const std::string& module, const std::string& other) {
  for (const std::string& each : {module, other}) {
    if (has(each)) supplies_.add_tensor(resolve(each + ".weight"));
  }
  if (!pool_) return false;
  const Tensor a = checkpoint_.map(resolve(module + ".weight"));
  const Tensor b = checkpoint_.map(resolve(other + ".weight"));
  if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
  for (std::size_t done = 0; done < a.bytes().size(); done += piece_bytes) {
    const std::size_t size = std::min(piece_bytes, a.bytes().size() - done);
    if (std::memcmp(&a.bytes()[done], &b.bytes()[done], size) != 0) return false;
    release_memory(a.bytes().subspan(done, size));
    release_memory(b.bytes().subspan(done, size));
  }
  return true;
}

std::string Loader::resolve(const std::string& name) const {
  const std::string prefixed = prefix_ + scope_ + name;
  return checkpoint_.find(prefixed) ? prefixed : scope_ + name;
}

Loader::Found Loader::require(const std::string& name, const Shape& shape) {
  const std::string full = resolve(name);
  const auto entry = checkpoint_.find(full);
  const auto config = [&] { return checkpoint_.repository().describe("config.json"); };
  if (!entry) {
    refuse("{} calls for the tensor {}, but the weights lack it, with or without \"{}\" before it",
           config(), full, prefix_);
  }
  if (entry->shape != shape) {
    refuse("{} calls for the tensor {} to be {}, but the weights have it as {}", config(), full,
           to_string(shape), to_string(entry->shape));
  }
  return {full, entry->dtype};
}

Loader::Columns Loader::whole(const std::string& module, int inputs, int outputs,
                              const Stored& stored) {
  Shape shape{outputs, inputs};
  if (stored.inputs_first) std::ranges::reverse(shape);
  return {require(module + ".weight", shape), 0, outputs};
}

Linear Loader::assemble(const std::vector<Part>& parts, const std::vector<Columns>& columns,
                        int inputs, const Stored& stored, std::optional<WeightType> wanted) {
  Linear layer{matrix(columns, inputs, stored, wanted), {}, static_cast<int>(sites_.size())};
  int outputs = 0;
  for (const Part& part : parts) outputs += part.outputs;
  const auto kind = stored.inputs_first ? Layer::Kind::conv1d : Layer::Kind::linear;
  for (int first = 0; const Part& part : parts) {
    sites_.push_back({{prefix_ + scope_ + part.module, inputs, part.outputs, kind},
                      layer.number,
                      outputs,
                      first,
                      stored.interleaving});
    first += part.outputs;
  }
  return layer;
}

std::vector<float> Loader::read_bias(const std::vector<Part>& parts, const Stored& stored) {
  std::vector<float> bias;
  for (const Part& part : parts) {
    const std::vector<float> own = read_vector(part.module + ".bias", part.outputs);
    const std::size_t first = bias.size();
    bias.resize(first + own.size());
    for (const Run& run : find_runs(part.outputs, stored, part.outputs)) {
      std::copy_n(&own[run.from], run.count, &bias[first + run.to]);
    }
  }
  bias.resize(round_up<std::size_t>(bias.size(), panel_width));
  return bias;
}

std::vector<float> Loader::read_vector(const std::string& name, int size) {
  const Found found = require(name, {size});
  supplies_.add_tensor(found.name);
  std::vector<float> floats(size);
  vector_bytes_ += floats.size() * sizeof(float);
  if (!pool_) return floats;
  const Tensor tensor = checkpoint_.map(found.name);
  with_element(found.dtype, [&]<class Element>(Element) {
    const std::byte* const elements = tensor.bytes().data();
    for (int i = 0; i < size; ++i) floats[i] = widen(read_unaligned<Element>(elements, i));
  });
  return floats;
}

PackedMatrix Loader::matrix(const std::vector<Columns>& parts, int inputs, const Stored& stored,
                            std::optional<WeightType> wanted) {
  int outputs = 0;
  DType own = parts.front().tensor.dtype;
  for (const Columns& part : parts) {
    outputs += part.count;
    if (part.tensor.dtype != own) own = DType::f32;  // Only it holds mixed parts without loss.
  }
  const WeightType type = wanted.value_or(weight_type_of(own));
  PackedMatrix matrix = allocate(type, inputs, outputs);
  const std::string name = fmt::format("{}.{}.{}.{}", parts.front().tensor.name,
                                       parts.front().first, outputs, name_of(type));
  if (!pool_) {
    std::vector<std::string> sources;
    sources.reserve(parts.size());
    for (const Columns& part : parts) sources.push_back(part.tensor.name);
    supplies_.add_matrix(name, type, PackedMatrix::bytes_for(type, inputs, outputs), sources);
    return matrix;
  }

  if (supplies_.load(name, matrix.bytes())) return matrix;
  int first = 0;
  for (const Columns& part : parts) {
    pack(part, stored, first, matrix);
    first += part.count;
  }
  supplies_.save(name, matrix.bytes());
  return matrix;
}

std::optional<WeightType> Loader::unquantized_type() const {
  return type_ && is_quantized(*type_) ? std::nullopt : type_;
}

PackedMatrix Loader::allocate(WeightType type, int inputs, int outputs) {
  if (!first_type_) first_type_ = type;
  const std::size_t offset = matrix_bytes_;
  matrix_bytes_ += round_up(PackedMatrix::bytes_for(type, inputs, outputs), cache_line);
  if (!pool_) return {};
  return {type, inputs, outputs, {memory_, memory_.get() + offset}};
}

void Loader::pack(const Columns& columns, const Stored& stored, int first, PackedMatrix& matrix) {
  const std::string& name = columns.tensor.name;
  const Tensor tensor = checkpoint_.map(name);
  const auto outputs = static_cast<std::size_t>(tensor.size(stored.inputs_first ? 1 : 0));
  const auto inputs = static_cast<std::size_t>(matrix.inputs());
  const std::size_t column_stride = stored.inputs_first ? 1 : inputs;
  const std::size_t column_bytes = column_stride * size_of(tensor.dtype());
  const std::size_t panel_bytes = inputs * panel_width * size_of(tensor.dtype());
  const auto piece_panels = static_cast<int>(divide_up(piece_bytes, panel_bytes));
  const auto runs = find_runs(columns.count, stored, piece_panels * panel_width);

  const auto pieces = static_cast<int>(runs.size());
  const auto piece_of = [&](const Run& run) {
    return tensor.bytes().subspan((columns.first + run.from) * column_bytes,
                                  run.count * column_bytes);
  };
  for (int i = 0; i < std::min(pieces_ahead, pieces); ++i) read_ahead(piece_of(runs[i]));

  std::atomic<bool> fits = true;
  pool_->run(pieces, [&](int task, int) {
    if (task + pieces_ahead < pieces) read_ahead(piece_of(runs[task + pieces_ahead]));
    const Run& run = runs[task];
    const auto piece = piece_of(run);
    const PackedMatrix::Source source{piece.data(), tensor.dtype(), column_stride,
                                      stored.inputs_first ? outputs : 1};
    if (!matrix.pack(first + run.to, run.count, source)) fits = false;
    release_memory(piece);  // Safe because the tensor maps a file.
  });
  if (!fits) {
    refuse("the tensor {} of {} holds a value too large for {}; use --weights native", name,
           checkpoint_.repository().name(), name_of(matrix.type()));
  }
}

}  // namespace floret
