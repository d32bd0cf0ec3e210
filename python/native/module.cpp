// floret._native: the client in runtime/, as the Python package uses it. _native.pyi describes it.
#include "python/native/bridge.hpp"
#include "runtime/base/version.hpp"
#include "runtime/remote/swarm.hpp"

namespace floret::python {
namespace {

const char* class_of(Fault fault) {
  switch (fault) {
    case Fault::mistake: return "MistakeError";
    case Fault::busy: return "BusyError";
    case Fault::gone: return "GoneError";
    case Fault::internal: break;
  }
  return "FloretError";
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) try {
  std::rethrow_exception(thrown);
} catch (const Error& error) {
  const std::string text = error.what();  // It may quote a peer, or a file's name.
  const nb::object message =
      nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
  const nb::object type = nb::module_::import_("floret.errors").attr(class_of(error.fault()));
  PyErr_SetObject(type.ptr(), message.ptr());
}

std::vector<Address> parse_addresses(const std::vector<std::string>& texts) {
  std::vector<Address> addresses(texts.size());
  std::ranges::transform(texts, addresses.begin(),
                         [](const auto& text) { return Address::parse(text); });
  return addresses;
}

void bind_swarm(nb::module_& module) {
  using Texts = const std::vector<std::string>&;
  nb::class_<Swarm>(module, "Swarm")
      .def("with_served_revision", [](Swarm& swarm, const std::string& model) {
        return interruptibly([&](auto stop) { return with_served_revision(swarm, model, stop); });
      });
  module.def("connect", [](Texts peers, const std::optional<std::filesystem::path>& key,
                           Duration timeout, Duration request_timeout, Texts allowed, Texts blocked,
                           bool allow_mixed, const std::string& compression) {
    const ClientOptions options{timeout,
                                request_timeout,
                                allow_mixed,
                                parse_addresses(allowed),
                                parse_addresses(blocked),
                                parse_encoding(compression)};
    return interruptibly(
        [&](auto stop) { return connect_as_user(Membership::resolve(peers, key), options, stop); });
  });
}

}  // namespace
}  // namespace floret::python

NB_MODULE(_native, module) {  // NOLINT: what the macro makes is nanobind's
  using namespace floret::python;
  nb::set_leak_warnings(false);  // PyTorch keeps some objects past the interpreter's end.
  nb::register_exception_translator(translate);
  module.attr("version") = std::string(floret::release_version());
  bind_swarm(module);
  bind_files(module);
  bind_blocks(module);
  bind_experts(module);
}
