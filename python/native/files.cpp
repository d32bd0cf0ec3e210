// Checkpoints, and adapters with their folders.
#include "python/native/bridge.hpp"
#include "runtime/adapter/adapter_folder.hpp"
#include "runtime/model/model_card.hpp"
#include "runtime/model/rope_config.hpp"

namespace floret::python {
namespace {

/// A checkpoint whose downloads Ctrl-C can end. It is of no use after that.
class ModelFiles {
public:
  explicit ModelFiles(const std::string& model)
      : checkpoint_(downloading([&] {
          return std::make_unique<Checkpoint>(Repository::open(model, stop_.get_token()));
        })) {}

  template <class Work>
  auto use(Work work) {
    return downloading([&] { return work(*checkpoint_); });
  }

private:
  template <class Work>
  std::invoke_result_t<Work> downloading(Work work) {
    return interruptibly([&](const std::stop_token& interrupt) {
      const std::stop_callback pass_on(interrupt, [&] { stop_.request_stop(); });
      return work();
    });
  }

  std::stop_source stop_;
  std::unique_ptr<Checkpoint> checkpoint_;
};

using Layers = const std::vector<std::vector<Layer>>&;

void bind_adapters(nb::module_& module) {
  nb::class_<Layer>(module, "Layer")
      .def("__init__",
           [](Layer* self, const std::string& name, int inputs, int outputs, bool is_conv1d) {
             new (self) Layer{name, inputs, outputs,
                              is_conv1d ? Layer::Kind::conv1d : Layer::Kind::linear};
           })
      .def_ro("name", &Layer::name)
      .def_ro("inputs", &Layer::inputs)
      .def_ro("outputs", &Layer::outputs);
  nb::class_<LowRank>(module, "LowRank")
      .def(nb::init<std::string, int, int, int, float>())
      .def_ro("layer", &LowRank::layer)
      .def_ro("scale", &LowRank::scale);
  nb::class_<AdapterPart>(module, "Part")
      .def(nb::init<>())
      .def("__init__",
           [](AdapterPart* self, int prompt_length, int hidden_size,
              const std::vector<LowRank>& low_ranks, const Tensor& values) {
             new (self) AdapterPart(AdapterLayout{prompt_length, hidden_size, low_ranks}, values);
           })
      .def_prop_ro("low_ranks", [](const AdapterPart& part) { return part.layout().low_ranks; })
      .def("prompt",
           [](const AdapterPart& part) {
             return part.layout().prompt_length > 0 ? std::optional(part.prompt()) : std::nullopt;
           })
      .def("down", &AdapterPart::down)
      .def("up", &AdapterPart::up);
  module.def("save_adapter",
             [](const std::filesystem::path& folder, const AdapterPart& ends,
                const std::vector<AdapterPart>& blocks, Layers layers, const std::string& model) {
               const nb::gil_scoped_release released;
               save_adapter(folder, {ends, blocks}, {.blocks = layers}, model);
             });
}

}  // namespace

void bind_files(nb::module_& module) {
  bind_adapters(module);
  nb::class_<ModelCard>(module, "Card")
      .def_ro("digest", &ModelCard::digest)
      .def_ro("num_blocks", &ModelCard::num_blocks)
      .def_ro("hidden_size", &ModelCard::hidden_size)
      .def_ro("context_length", &ModelCard::context_length);
  nb::class_<ModelFiles>(module, "Files")
      .def(nb::init<const std::string&>())
      .def("read",
           [](ModelFiles& files, const std::string& name) {
             return files.use([&](Checkpoint& model) { return model.repository().read(name); });
           })
      .def("tensor",
           [](ModelFiles& files, const std::string& name) {
             return files.use([&](Checkpoint& model) {
               return model.find(name) ? std::optional(model.map(name).clone()) : std::nullopt;
             });
           })
      .def("card",
           [](ModelFiles& files, int blocks, int hidden_size, int own_context) {
             return files.use([&](Checkpoint& model) {
               const Config config(model.config(), model.repository().describe("config.json"));
               return describe_model(
                   model, {blocks, hidden_size, 0, stretched_context(config, own_context)});
             });
           })
      .def("read_adapter",
           [](ModelFiles& files, const std::string& source, int hidden_size, Layers layers) {
             const Adapter adapter = files.use([&](Checkpoint& model) {
               return AdapterFolder(source, {hidden_size, layers}, model).read();
             });
             return std::pair(adapter.ends, adapter.blocks);
           });
}

}  // namespace floret::python
