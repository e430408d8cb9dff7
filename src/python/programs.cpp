// Compiling graphs, and running them on Python's memory.
#include <algorithm>
#include <sstream>

#include "backends/cpu/passes/spec.h"
#include "base/error.h"
#include "base/float_mode.h"
#include "compile/plan/programs.h"
#include "passes/memory/partition.h"
#include "python/bindings.h"

namespace gradatim::python {
namespace {

using namespace detail;
using GraphPtr = std::shared_ptr<ir::Graph>;

// Working memory, for programs that take turns.
class Workspace {
 public:
  // With a budget, it holds no more than the program needs.
  const Storage& fit(std::size_t bytes, bool exactly) {
    if (!storage_ || storage_->size() < bytes || (exactly && storage_->size() != bytes)) {
      storage_.reset();
      storage_ = std::make_unique<Storage>(bytes);
    }
    return *storage_;
  }

 private:
  std::unique_ptr<Storage> storage_;
};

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

class Program {
 public:
  Program(const GraphPtr& graph, int threads, std::int64_t memory_budget, DType precision)
      : executable_(
            *graph,
            resolve({.threads = threads, .memory_budget = memory_budget, .precision = precision})
                .compile),
        has_budget_(memory_budget > 0),
        is_stored_(graph->inputs().size()) {
    for (const std::size_t input : stored_inputs(*graph)) is_stored_[input] = true;
  }

  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;

  // With `timed`, it is for one thread at a time.
  void run(const std::vector<Array>& inputs, const std::vector<Array>& outputs,
           Workspace& workspace, bool timed) {
    const ir::Graph& graph = executable_.recorded();
    const std::vector<CallersTensor> from = memory_of(inputs, "input");
    const std::vector<StoragePtr> in = borrow(from, graph, graph.inputs());
    const std::vector<StoragePtr> out =
        borrow(memory_of(outputs, "output"), graph, graph.outputs());
    if (std::ranges::count(is_stored_, true) > 0) check_overlaps(from, is_stored_);

    const nb::gil_scoped_release unlocked;
    Profiler profiler(timed);
    executable_.run(in, out, workspace.fit(executable_.workspace_bytes(), has_budget_),
                    profiler.times_for(executable_));
    if (timed) latest_ = std::move(profiler);
  }

  std::vector<std::pair<DType, Shape>> output_types() const {
    std::vector<std::pair<DType, Shape>> types;
    const ir::Graph& graph = executable_.recorded();
    for (const ir::Value output : graph.outputs())
      types.emplace_back(graph.type(output).dtype, graph.type(output).shape);
    return types;
  }

  Report report(int compilations) const {
    Report report = executable_.report();
    report.compilations = compilations;
    return report;
  }

  std::string ir(std::string_view stage) const { return executable_.ir(stage); }

  // Of the latest timed run. Returns the table of scopes.
  std::string save_profile(const std::filesystem::path& path) const {
    std::optional<Profile> profile;
    Profiler(latest_).finish(executable_, profile);
    if (!profile) fail("the step has no profile yet; call it first");
    profile->save(path);
    return (std::ostringstream() << *profile).str();
  }

 private:
  Executable executable_;
  bool has_budget_;
  std::vector<bool> is_stored_;
  Profiler latest_{false};
};

std::tuple<GraphPtr, GraphPtr, std::vector<std::size_t>> separate(const GraphPtr& joint,
                                                                  std::size_t arguments,
                                                                  std::size_t results) {
  const DefaultFloatMode float_mode;
  auto [forward, backward, kept] =
      passes::partition(passes::optimize(*joint, cpu::device_spec(1)), arguments, results);
  return {std::make_shared<ir::Graph>(std::move(forward)),
          std::make_shared<ir::Graph>(std::move(backward)), std::move(kept)};
}

}  // namespace

void bind_programs(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<Report>(module, "Report")
      .def_ro("compilations", &Report::compilations)
      .def_ro("compile_seconds", &Report::compile_seconds)
      .def_ro("threads", &Report::threads)
      .def_ro("recorded_ops", &Report::recorded_ops)
      .def_prop_ro("peak_bytes", &Report::peak_bytes)
      .def("__repr__", [](const Report& report) { return (std::ostringstream() << report).str(); });
  nb::class_<Workspace>(module, "Workspace").def(nb::init<>());
  nb::class_<Program>(module, "Program")
      .def(nb::init<const GraphPtr&, int, std::int64_t, DType>(), Unlocked())
      .def("run", &Program::run, "inputs"_a.noconvert(), "outputs"_a.noconvert(), "workspace"_a,
           "timed"_a)
      .def("output_types", &Program::output_types)
      .def("report", &Program::report)
      .def("ir", &Program::ir)
      .def("save_profile", &Program::save_profile);
  module.def("separate", separate, Unlocked());
}

}  // namespace gradatim::python
