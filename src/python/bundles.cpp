// Exported steps. Python learns their signatures from the manifest, whose form is specified.
#include "base/error.h"
#include "compile/exported/bundle.h"
#include "export/check_graph.h"
#include "python/bindings.h"

namespace gradatim::python {
namespace {

using namespace detail;
using BundlePtr = std::shared_ptr<Bundle>;

BundlePtr empty_bundle(const CompileOptions& options) {
  return std::make_shared<Bundle>(resolve(options));
}

BundlePtr load(const std::filesystem::path& path, int threads,
               std::optional<std::int64_t> memory_budget, std::optional<DType> precision,
               std::string_view device) {
  CompileOptions options{.threads = threads, .device = Device::parse(device)};
  if (memory_budget) options.memory_budget = *memory_budget;
  if (precision) options.precision = *precision;
  BundlePtr bundle = empty_bundle(options);
  bundle->load(path, options);
  return bundle;
}

// A PyTorch tensor that becomes a state or a constant of a bundle.
struct GivenState {
  Array value;
  std::string name;
  TensorKind kind;
  std::vector<std::string> aliases;
  bool frozen;
  bool is_random_counter;
};

struct GivenGraph {
  Graph graph;
  // For each input, an argument's name or a position in the state.
  std::vector<std::variant<std::string, std::size_t>> inputs;
  std::vector<std::string> results;
};

Signature signature_of(const std::string& entry, const GivenGraph& given,
                       const std::vector<gstep::StoredState>& state) {
  const ir::Graph& graph = *given.graph.step.graph;
  const auto spec = [&](const std::string& name, TensorKind kind, ir::Value value) {
    return TensorSpec{name, kind, graph.type(value).dtype, graph.type(value).shape};
  };
  Signature signature{entry};
  for (const auto& source : given.inputs) {
    const ir::Value input = graph.inputs().at(signature.inputs.size());
    if (const auto* name = std::get_if<std::string>(&source)) {
      signature.inputs.push_back(spec(*name, TensorKind::user_input, input));
      signature.arguments.push_back(signature.inputs.back());
      continue;
    }
    const TensorSpec& held = state.at(std::get<std::size_t>(source)).spec;
    if (gstep::type_of(held) != graph.type(input))
      fail("{} has changed its shape or dtype", held.name);
    signature.inputs.push_back(held);
  }
  for (const std::string& name : given.results) {
    const ir::Value output = graph.outputs().at(signature.results.size());
    signature.results.push_back(spec(name, TensorKind::result, output));
  }
  for (const std::size_t input : stored_inputs(graph))
    signature.writes.push_back(signature.inputs.at(input).name);
  gstep::check_against(graph, signature);
  return signature;
}

// Without `copies`, it reads the state where it lies, and is good only for saving that at once.
// If any state is on a GPU, whose work must have ended, the bundle runs there.
BundlePtr assemble(const std::string& entry, const std::vector<GivenGraph>& graphs,
                   const std::vector<GivenState>& state, bool copies, std::int64_t memory_budget,
                   DType precision) {
  gstep::Contents contents;
  Device device;
  for (const GivenState& given : state) {
    const CallersTensor tensor = memory_of({given.value}, "state").front();
    if (tensor.memory != nullptr) device = tensor.memory->device();
    contents.manifest.state.push_back(
        {{given.name, given.kind, tensor.type.dtype, tensor.type.shape},
         given.aliases,
         given.frozen,
         given.is_random_counter});
    contents.data.push_back(copies ? copy_of(*tensor.borrowed()) : tensor.borrowed());
  }
  for (const GivenGraph& given : graphs) {
    contents.manifest.graphs.push_back({signature_of(entry, given, contents.manifest.state)});
    contents.graphs.push_back(*given.graph.step.graph);
  }
  // Refuses now what no file could hold, such as a name that is used twice.
  gstep::parse_manifest(print(contents.manifest));
  BundlePtr bundle =
      empty_bundle({.memory_budget = memory_budget, .precision = precision, .device = device});
  bundle->adopt(std::move(contents));
  return bundle;
}

// Raw bytes, with the dtype and shape that Python views them as.
using Bytes = nb::ndarray<nb::numpy, std::uint8_t, nb::ndim<1>>;
using Value = std::tuple<Bytes, DType, Shape>;

Value value_of(const ir::Type& type, StoragePtr data) {
  const Storage& storage = *data;
  const nb::capsule owner(new StoragePtr(std::move(data)),
                          [](void* held) noexcept { delete static_cast<StoragePtr*>(held); });
  return {Bytes(storage.data(), {storage.size()}, owner), type.dtype, type.shape};
}

std::vector<Value> run(Bundle& bundle, std::string_view entry,
                       const std::vector<Array>& arguments) {
  std::vector<ir::Type> types;
  Tensors inputs;
  for (const CallersTensor& argument : memory_of(arguments, "argument")) {
    argument.check_elements();
    inputs.push_back(make_leaf(types.emplace_back(argument.type), argument.borrowed()));
  }
  std::vector<std::pair<ir::Type, StoragePtr>> results;
  {
    const nb::gil_scoped_release unlocked;
    for (const Tensor& x : bundle.run(bundle.find(entry, types), std::move(inputs)))
      results.emplace_back(type_of(x), on_host(data_of(x)));
  }
  std::vector<Value> values;
  for (auto& [type, data] : results) values.push_back(value_of(type, std::move(data)));
  return values;
}

Value read_state(const Bundle& bundle, std::string_view name) {
  const Tensor x = bundle.state().slot(bundle.state().find(name))->current;
  return value_of(type_of(x), copy_of(*current_data(x)));
}

void write_state(Bundle& bundle, std::string_view name, const Array& array) {
  const CallersTensor value = memory_of({array}, "tensor").front();
  value.check_elements();
  bundle.write_state(name, make_leaf(value.type, copy_of(*value.borrowed())));
}

}  // namespace

void bind_bundles(nb::module_& module) {
  nb::enum_<TensorKind> kinds(module, "TensorKind");
  for (const TensorKind kind : {TensorKind::parameter, TensorKind::buffer, TensorKind::constant})
    kinds.value(std::string(to_string(kind)).c_str(), kind);
  nb::class_<GivenState>(module, "GivenState")
      .def(nb::init<Array, std::string, TensorKind, std::vector<std::string>, bool, bool>());
  nb::class_<GivenGraph>(module, "GivenGraph")
      .def(nb::init<Graph, decltype(GivenGraph::inputs), std::vector<std::string>>());
  nb::class_<Bundle>(module, "Bundle")
      .def("manifest", [](const Bundle& bundle) { return print(bundle.manifest()); })
      .def("run", run)
      .def("read_state", read_state)
      .def("write_state", write_state)
      .def("ir", &Bundle::ir, Unlocked())
      .def("save", &Bundle::save, Unlocked());
  module.def("load", load, nb::arg("path"), nb::arg("threads"), nb::arg("memory_budget").none(),
             nb::arg("precision").none(), nb::arg("device"), Unlocked());
  module.def("assemble", assemble);
}

}  // namespace gradatim::python
