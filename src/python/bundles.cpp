// Exported steps. Python learns their signatures from the manifest, whose form is specified.
#include "compile/exported/bundle.h"
#include "compile/run/compute.h"
#include "export/check_graph.h"
#include "python/bindings.h"

namespace gradatim::python {
namespace {

using namespace detail;
using BundlePtr = std::shared_ptr<Bundle>;
using Graphs = std::vector<std::shared_ptr<ir::Graph>>;

BundlePtr empty_bundle(const CompileOptions& options) {
  return std::make_shared<Bundle>(resolve(options));
}

BundlePtr load(const std::filesystem::path& path, int threads, std::int64_t memory_budget,
               DType precision) {
  BundlePtr bundle =
      empty_bundle({.threads = threads, .memory_budget = memory_budget, .precision = precision});
  bundle->load(path);
  return bundle;
}

// Without `copies`, it reads the state where it lies, and is good only for saving that at once.
BundlePtr assemble(std::string_view manifest, const Graphs& graphs, const std::vector<Array>& state,
                   bool copies) {
  gstep::Contents contents{gstep::parse_manifest(manifest)};
  for (std::size_t i = 0; i < contents.manifest.graphs.size(); ++i) {
    gstep::check_against(contents.graphs.emplace_back(*graphs.at(i)),
                         contents.manifest.graphs[i].signature);
  }
  const std::vector<CallersTensor> memory = memory_of(state, "state");
  for (const gstep::StoredState& stored : contents.manifest.state) {
    const CallersTensor& tensor = memory.at(contents.data.size());
    if (tensor.type != gstep::type_of(stored.spec))
      throw Error(stored.spec.name + " has changed its shape or dtype");
    contents.data.push_back(copies ? copy_of(*tensor.borrowed()) : tensor.borrowed());
  }
  BundlePtr bundle = empty_bundle({});
  bundle->adopt(std::move(contents));
  return bundle;
}

// The dtype and the shape are for Python to give the bytes.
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
  const Tensors results = [&] {
    const nb::gil_scoped_release unlocked;
    return bundle.run(bundle.find(entry, types), std::move(inputs));
  }();
  std::vector<Value> values;
  for (const Tensor& x : results) values.push_back(value_of(type_of(x), data_of(x)));
  return values;
}

Value read_state(const Bundle& bundle, std::string_view name) {
  const Tensor x = bundle.state().slot(bundle.state().find(name))->current;
  return value_of(type_of(x), copy_of(*data_of(x)));
}

void write_state(Bundle& bundle, std::string_view name, const Array& array) {
  const CallersTensor value = memory_of({array}, "tensor").front();
  value.check_elements();
  bundle.write_state(name, make_leaf(value.type, copy_of(*value.borrowed())));
}

}  // namespace

void bind_bundles(nb::module_& module) {
  nb::class_<Bundle>(module, "Bundle")
      .def("manifest", [](const Bundle& bundle) { return print(bundle.manifest()); })
      .def("run", run)
      .def("read_state", read_state)
      .def("write_state", write_state)
      .def("ir", &Bundle::ir, Unlocked())
      .def("save", &Bundle::save, Unlocked());
  module.def("load", load, Unlocked()).def("assemble", assemble);
}

}  // namespace gradatim::python
