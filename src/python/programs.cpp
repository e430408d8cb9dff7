// Compiling graphs, and running them on Python's memory.
#include <algorithm>
#include <bit>
#include <sstream>

#include "backends/backend.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "compile/run/options.h"
#include "compile/run/runner.h"
#include "passes/memory/partition.h"
#include "passes/memory/unused_results.h"
#include "python/bindings.h"
#include "python/gpu_runner.h"

namespace gradatim::python {
namespace {

using namespace detail;

std::vector<StoragePtr> borrow(const std::vector<CallersTensor>& tensors, const ir::Graph& graph,
                               const std::vector<ir::Value>& values) {
  if (tensors.size() != values.size())
    fail("the program takes {} tensors, not {}", values.size(), tensors.size());
  std::vector<StoragePtr> data;
  data.reserve(tensors.size());
  for (const CallersTensor& tensor : tensors) {
    const ir::Type& type = graph.type(values[tensor.position]);
    if (tensor.type != type)
      fail("{} is {}, but was {} when it was captured", tensor.name(), to_string(tensor.type),
           to_string(type));
    data.push_back(tensor.borrowed());
  }
  return data;
}

void check_overlaps(const std::vector<CallersTensor>& inputs, const std::vector<bool>& is_stored) {
  std::vector<const CallersTensor*> sorted;
  for (const CallersTensor& input : inputs) {
    if (!input.bytes.empty()) sorted.push_back(&input);
  }
  std::ranges::sort(sorted, {}, [](const CallersTensor* input) { return input->bytes.data(); });
  for (auto first = sorted.begin(); first != sorted.end(); ++first) {
    for (auto second = first + 1; second != sorted.end() && (*first)->overlaps(**second);
         ++second) {
      if (!is_stored[(*first)->position] && !is_stored[(*second)->position]) continue;
      fail(
          "a tensor {} that the step writes shares its memory with another one; pass a clone() of "
          "that",
          to_string((*first)->type));
    }
  }
}

std::pair<std::vector<StoragePtr>, std::vector<StoragePtr>> borrow_all(
    const Graph& graph, const std::vector<Array>& inputs, const std::vector<Array>& outputs) {
  const ir::Graph& ops = *graph.step.graph;
  const std::vector<CallersTensor> from = memory_of(inputs, "input");
  std::vector<StoragePtr> in = borrow(from, ops, ops.inputs());
  if (std::ranges::count(graph.is_stored, true) > 0) check_overlaps(from, graph.is_stored);
  return {std::move(in), borrow(memory_of(outputs, "output"), ops, ops.outputs())};
}

// A runner with the options that stay the same. PyTorch's number of threads comes with each call.
class TorchRunner {
 public:
  // A whole step has a workspace of its own, and is timed. The parts of a model share one.
  TorchRunner(std::int64_t memory_budget, DType precision, bool is_step)
      : options_{.memory_budget = memory_budget, .precision = precision},
        is_timed_(is_step),
        runner_(is_step ? Runner::Workspace::own : Runner::Workspace::per_thread),
        gpu_runner_(runner_, is_step) {}

  void prepare(const Graph& graph, int threads) {
    runner_.prepare(graph.step, options_with(threads));
  }

  void run(const Graph& graph, const std::vector<Array>& inputs, const std::vector<Array>& outputs,
           int threads) {
    auto [in, out] = borrow_all(graph, inputs, outputs);
    const nb::gil_scoped_release unlocked;
    runner_.run_in_place(graph.step, std::move(in), std::move(out), options_with(threads),
                         Profiler(is_timed_));
  }

  void prepare_on_gpu(const Graph& graph, const std::vector<bool>& is_on_host, int threads,
                      const Gpu& gpu) {
    gpu_runner_.prepare(graph, is_on_host, gpu, options_with(threads));
  }

  void run_on_gpu(const Graph& graph, const std::vector<Array>& inputs,
                  const std::vector<Array>& outputs, int threads, const Gpu& gpu,
                  std::uintptr_t stream, const GpuRunner::Allocate& allocate) {
    auto [in, out] = borrow_all(graph, inputs, outputs);
    gpu_runner_.run(graph, std::move(in), std::move(out), gpu, options_with(threads),
                    std::bit_cast<void*>(stream), allocate);
  }

  Report report() const { return runner_.report_on(*latest()); }
  std::string ir(std::string_view stage) const { return latest()->ir(stage); }

  // Of the latest run that was timed. Returns the table of scopes.
  std::string save_profile(const std::filesystem::path& path) {
    gpu_runner_.time_next_call();
    const nb::gil_scoped_release unlocked;
    latest();
    const std::optional<Profile> profile = runner_.profile();
    if (!profile) fail("the step has no profile yet; call it first");
    profile->save(path);
    return (std::ostringstream() << *profile).str();
  }

 private:
  ProgramOptions options_with(int threads) const {
    ProgramOptions options = options_;
    options.threads = checked_threads(threads);
    return options;
  }

  ExecutablePtr latest() const {
    ExecutablePtr program = runner_.latest();
    if (!program) fail("the step has no program yet; call it first");
    return program;
  }

  ProgramOptions options_;
  bool is_timed_;
  Runner runner_;
  GpuRunner gpu_runner_;
};

std::vector<std::pair<DType, Shape>> output_types(const Graph& graph) {
  std::vector<std::pair<DType, Shape>> types;
  const ir::Graph& ops = *graph.step.graph;
  for (const ir::Value output : ops.outputs())
    types.emplace_back(ops.type(output).dtype, ops.type(output).shape);
  return types;
}

std::tuple<Graph, Graph, std::vector<std::size_t>> separate(
    const Graph& joint, std::size_t arguments, std::size_t results,
    const std::vector<std::size_t>& transient, bool is_for_gpu) {
  const DefaultFloatMode float_mode;
  const auto backend = backends::backend_for(
      is_for_gpu ? Device::cuda_for_planning() : Device::cpu(), /*threads=*/1);
  auto [forward, backward, kept] = passes::partition(
      passes::optimize(*joint.step.graph, backend->spec()), arguments, results, transient);
  return {Graph(std::move(forward)), Graph(std::move(backward)), std::move(kept)};
}

std::tuple<Graph, std::vector<std::size_t>, std::vector<std::size_t>> drop_cotangents(
    const Graph& backward, const std::vector<bool>& is_absent) {
  const DefaultFloatMode float_mode;
  auto [graph, inputs, outputs] = passes::drop_cotangents(*backward.step.graph, is_absent);
  return {Graph(std::move(graph)), std::move(inputs), std::move(outputs)};
}

}  // namespace

Graph::Graph(ir::Graph ops)
    : step{.key = {next_id()}, .graph = std::make_shared<const ir::Graph>(std::move(ops))},
      is_stored(step.graph->inputs().size()) {
  for (std::size_t i = 0; i < is_stored.size(); ++i)
    step.sources.emplace_back(StepGraph::Argument{i});
  for (const std::size_t input : stored_inputs(*step.graph)) is_stored[input] = true;
}

void bind_programs(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Report>(module, "Report")
      .def_ro("compilations", &Report::compilations)
      .def_ro("compile_seconds", &Report::compile_seconds)
      .def_prop_ro("passes",
                   [](const Report& report) {
                     nb::dict times;
                     for (const auto& [name, seconds] : report.passes)
                       times[name.c_str()] = seconds;
                     return times;
                   })
      .def_ro("is_plan_cached", &Report::is_plan_cached)
      .def_ro("kernels_compiled", &Report::kernels_compiled)
      .def_ro("threads", &Report::threads)
      .def_ro("barriers", &Report::barriers)
      .def_ro("serial_share", &Report::serial_share)
      .def_ro("packed_bytes", &Report::packed_bytes)
      .def_ro("recorded_ops", &Report::recorded_ops)
      .def_ro("shared_calls", &Report::shared_calls)
      .def_ro("shared_bodies", &Report::shared_bodies)
      .def_ro("launches", &Report::launches)
      .def_ro("kernel_bytes_moved", &Report::kernel_bytes_moved)
      .def_ro("library_bytes_moved", &Report::library_bytes_moved)
      .def_ro("update_bytes_moved", &Report::update_bytes_moved)
      .def_prop_ro("peak_bytes", &Report::peak_bytes)
      .def("__repr__", [](const Report& report) { return (std::ostringstream() << report).str(); });
  nb::class_<Graph>(module, "Graph").def("output_types", output_types);
  nb::class_<backends::Tf32>(module, "Tf32").def(nb::init<bool, bool>());
  nb::class_<Gpu>(module, "Gpu").def(nb::init<int, backends::Tf32, std::size_t>());
  module.def(
      "require_gpu", [](int index) { backends::require_gpu(Device::cuda(index)); }, Unlocked());
  nb::class_<TorchRunner>(module, "Runner")
      .def(nb::init<std::int64_t, DType, bool>(), "memory_budget"_a, "precision"_a, "is_step"_a)
      .def("prepare", &TorchRunner::prepare, Unlocked())
      .def("run", &TorchRunner::run, "graph"_a, "inputs"_a.noconvert(), "outputs"_a.noconvert(),
           "threads"_a)
      .def("prepare_on_gpu", &TorchRunner::prepare_on_gpu)
      .def("run_on_gpu", &TorchRunner::run_on_gpu)
      .def("report", &TorchRunner::report, Unlocked())
      .def("ir", &TorchRunner::ir, Unlocked())
      .def("save_profile", &TorchRunner::save_profile);
  module.def("separate", separate, Unlocked());
  module.def("drop_cotangents", drop_cotangents, Unlocked());
}

}  // namespace gradatim::python
