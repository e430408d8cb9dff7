#include "compile/exported/bundle.h"

#include <fmt/ranges.h>
#include <gradatim/autodiff.h>

#include <algorithm>

#include "autodiff/flow.h"
#include "base/error.h"
#include "compile/exported/calls_seen.h"
#include "compile/exported/checkpoints.h"
#include "compile/plan/to_stablehlo.h"
#include "compile/run/compute.h"
#include "compile/run/shards.h"
#include "compile/trace/observe.h"
#include "ir/text.h"
#include "tensor/leaves.h"
#include "tensor/outline.h"
#include "tensor/random.h"

namespace gradatim::detail {
namespace {

void check_outside_steps(std::string_view what) {
  if (Trace::current() != nullptr || context().region != nullptr) {
    fail("a step cannot {} while it is being recorded; do that before or after calling it", what);
  }
}

bool takes(const EntryGraph& graph, std::span<const ir::Type> types) {
  return std::ranges::equal(graph.arguments, types,
                            [](const TensorSpec& spec, const ir::Type& type) {
                              return spec.dtype == type.dtype && spec.shape == type.shape;
                            });
}

[[noreturn]] void refuse_call(const std::vector<EntryGraph>& graphs, std::string_view entry,
                              std::span<const ir::Type> arguments) {
  std::set<std::string_view> entries;
  std::string shapes;
  for (const EntryGraph& graph : graphs) {
    entries.insert(graph.entry);
    if (graph.entry == entry) shapes += "\n  " + gstep::to_string(gstep::types_of(graph.arguments));
  }
  if (entries.empty()) fail("the step has no entry point; add one first");
  if (entry.empty())
    fail("the step has several entry points; name one of {}", fmt::join(entries, ", "));
  if (shapes.empty())
    fail("the step has no entry point {:?}; it has {}", entry, fmt::join(entries, ", "));
  fail("{:?} has no graph for the arguments {}. Export it for those too, or pass one of:{}", entry,
       gstep::to_string(arguments), shapes);
}

std::vector<Tensor> refuse_gradient(const std::vector<Tensor>& /*inputs*/,
                                    const std::vector<Tensor>& /*outputs*/,
                                    const std::vector<Tensor>& /*cotangents*/) {
  reject(
      "this exported graph cannot be differentiated: its function used a custom_vjp rule, or "
      "captured a tensor "
      "that was computed from its state, and a file holds neither. Take the gradient inside the "
      "step that is exported");
}

}  // namespace

// ---- Contents

void Bundle::add(std::string_view entry, Invocation& invocation,
                 const std::vector<Lineage>* lineage) {
  check_outside_steps("export another");
  gstep::check_name(entry);
  if (!signature_of_tensors(invocation)) fail_not_tensors();

  Leaves arguments("exported", /*keyed=*/false);
  invocation.walk_arguments(arguments);
  std::vector<ir::Type> types;
  for (const Tensor* x : arguments.places()) types.push_back(type_of(*x));
  if (std::ranges::any_of(graphs_, [&](const EntryGraph& graph) {
        return graph.entry == entry && takes(graph, types);
      })) {
    fail(
        "export: {:?} already has a graph for the arguments {}; a file tells calls apart by "
        "nothing else, so add this one under another name",
        entry, gstep::to_string(types));
  }

  graphs_.push_back(EntryGraph::record(
      std::string(entry), invocation,
      lineage != nullptr ? *lineage : lineage_of(arguments.places()), options_, state_, fields_));
  refresh();
}

void Bundle::add_state(std::string_view name, const AnyTree& tree) {
  const Outline outline(tree, std::string(name));
  state_.add_named(outline.states());
  fields_.add_named(outline.tensors());
  for (EntryGraph& graph : graphs_) graph.read_fields(state_, fields_);
  refresh();
}

void Bundle::read_fields() {
  if (fields_.read_modules()) refresh();
}

CompileOptions Bundle::load(const std::filesystem::path& path, CompileOptions options) {
  check_outside_steps("load a file");
  gstep::Contents contents = gstep::read(path);
  options.precision = options.precision.value_or(contents.manifest.precision);
  options.memory_budget = options.memory_budget.value_or(contents.manifest.memory_budget);
  options_ = resolve(options);
  adopt(std::move(contents));
  return options;
}

void Bundle::adopt(gstep::Contents contents) {
  auto& [manifest, graphs, data] = contents;
  for (std::size_t i = 0; i < data.size(); ++i)
    state_.restore(manifest.state[i], std::move(data[i]));
  state_.name_the_rest();
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    graphs_.push_back(EntryGraph::restore(manifest.graphs[i], std::move(graphs[i]), state_));
  }
  refresh();
}

void Bundle::save(const std::filesystem::path& path) const {
  check_outside_steps("save a file");
  if (graphs_.empty())
    fail("cannot write {}: the step has no entry point; add one first", path.string());
  std::vector<const ir::Graph*> graphs;
  for (const EntryGraph& graph : graphs_) graphs.push_back(&graph.graph());
  gstep::write(path, manifest(), graphs, [&](std::size_t i) {
    return compute(state_.slot(i)->current, options_.program.threads);
  });
}

void Bundle::save_checkpoint(const std::filesystem::path& folder,
                             const CheckpointOptions& contents) const {
  check_outside_steps("save a checkpoint");
  detail::save_checkpoint(folder, state_, options_.program, contents);
}

void Bundle::load_checkpoint(const std::filesystem::path& folder) {
  check_outside_steps("load a checkpoint");
  read_fields();
  detail::load_checkpoint(folder, state_, options_.program);
  fields_.write_modules();
}

gstep::Manifest Bundle::manifest() const {
  gstep::Manifest manifest{state_.describe()};
  for (std::size_t i = 0; i < graphs_.size(); ++i) {
    manifest.graphs.push_back({signatures_[i], graphs_[i].no_gradient});
    manifest.version = std::max(manifest.version, gstep::least_version(graphs_[i].graph()));
  }
  // The budget of one rank among several says nothing of what another run needs.
  const ProgramOptions& program = options_.program;
  gstep::set_defaults(manifest, program.precision,
                      program.ranks() == 1 ? program.memory_budget : 0);
  return manifest;
}

void Bundle::set_options(const StepOptions& options) {
  options_ = options;
  runner_.clear();
  for (std::size_t i = 0; i < graphs_.size(); ++i) program_options_[i] = options_for(graphs_[i]);
}

void Bundle::write_state(std::string_view name, const Input& value) {
  const std::size_t i = state_.find(name);
  const TensorSpec& spec = state_.spec(i);
  if (spec.kind == TensorKind::constant) {
    fail("{:?} is a constant, and cannot be written; make it a Buffer before exporting", name);
  }
  if (type_of(value) != gstep::type_of(spec)) {
    fail("{:?} is {}, and cannot be given {}", name, ir::to_string(gstep::type_of(spec)),
         ir::to_string(type_of(value)));
  }
  state_.handle(i) = value;
}

void Bundle::refresh() {
  state_.name_the_rest();
  signatures_.clear();
  program_options_.clear();
  for (const EntryGraph& graph : graphs_) {
    signatures_.push_back(graph.signature(state_));
    program_options_.push_back(options_for(graph));
  }
}

ProgramOptions Bundle::options_for(const EntryGraph& graph) const {
  std::vector<bool> is_used(state_.size());
  for (std::size_t input = 0; input < graph.step.sources.size(); ++input) {
    if (const Slot* slot = graph.slot_at(input)) is_used[state_.position(*slot)] = true;
  }
  ProgramOptions options = options_.program;
  for (std::size_t i = 0; i < state_.size(); ++i) {
    if (is_used[i]) continue;
    const Tensor& value = state_.slot(i)->current;
    const int shards = sharding_of(value, options).is_sharded ? options.ranks() : 1;
    options.idle_bytes += shard_bytes(type_of(value), shards);
  }
  return options;
}

// ---- Running

std::size_t Bundle::find(std::string_view entry, std::span<const ir::Type> arguments) const {
  const auto is_first_entry = [&](const EntryGraph& graph) {
    return graph.entry == graphs_[0].entry;
  };
  if (entry.empty() && !graphs_.empty() && std::ranges::all_of(graphs_, is_first_entry))
    entry = graphs_[0].entry;
  for (std::size_t i = 0; i < graphs_.size(); ++i) {
    if (graphs_[i].entry == entry && takes(graphs_[i], arguments)) return i;
  }
  refuse_call(graphs_, entry, arguments);
}

const EntryGraph& Bundle::checked(std::size_t graph) const {
  if (graph >= graphs_.size())
    fail("there is no graph {}: the step has {}, counted from 0", graph, graphs_.size());
  return graphs_[graph];
}

ExecutablePtr Bundle::compile(std::size_t graph) {
  const EntryGraph& chosen = checked(graph);
  // Apart from whatever step the caller is recording.
  const ContextGuard guard(Context{});
  std::vector<Tensor> arguments;
  arguments.reserve(chosen.arguments.size());
  for (const TensorSpec& spec : chosen.arguments)
    arguments.push_back(make_leaf(gstep::type_of(spec)));
  return runner_.prepare(chosen.step, arguments, program_options_[graph]);
}

Report Bundle::prepare(std::size_t graph) { return runner_.report_on(*compile(graph)); }

std::string Bundle::ir(std::string_view stage, std::size_t graph) {
  const ir::Graph& recorded = checked(graph).graph();
  if (stage == "recorded") return ir::print(recorded);
  if (stage == "stablehlo") {
    std::vector<stablehlo::StepGraph> step;
    for (std::size_t i = 0; i < graphs_.size(); ++i)
      step.push_back({&graphs_[i].graph(), signatures_[i].inputs});
    return to_stablehlo(step, graph, program_options_[graph]);
  }
  return compile(graph)->ir(stage);
}

std::vector<Tradeoff> Bundle::tradeoffs(std::size_t graph) { return compile(graph)->tradeoffs(); }

std::vector<Tensor> Bundle::run(std::size_t graph, std::vector<Tensor> arguments,
                                std::vector<StoragePtr> destinations) {
  Profiler profiler(options_.profile);
  const StepGraph& step = checked(graph).step;
  state_.check_handles();
  const bool returns_tensors = destinations.empty();
  Launch launch = runner_.bind(step, arguments, program_options_[graph], std::move(profiler),
                               std::move(destinations));
  std::vector<Tensor> results;
  if (returns_tensors) {
    results =
        launch.results(launch.output_data().size(), provenance_of(launch.take_inputs(), next_id()));
  }
  arguments.clear();
  launch.run();
  return results;
}

Tensor Bundle::input_to_record(const StepGraph::Source& source,
                               const std::vector<Tensor>& arguments) {
  if (const auto* argument = std::get_if<StepGraph::Argument>(&source))
    return arguments[argument->position];
  const Slot& slot = *std::get<std::shared_ptr<Slot>>(source);
  const std::size_t position = state_.position(slot);
  // A new leaf, so that the enclosing step sees a constant and not state.
  if (state_.spec(position).kind == TensorKind::constant)
    return make_leaf(type_of(slot.current), current_data(slot.current));
  return state_.handle(position);
}

std::vector<Tensor> Bundle::record(std::size_t graph, const std::vector<Tensor>& arguments,
                                   const Site& site) {
  const EntryGraph& chosen = graphs_[graph];
  // Input i is the graph's value i. The graph draws random numbers from this thread's generator, as
  // the rest of the step does, and not from its own counter.
  std::vector<Tensor> inputs;
  std::set<ir::Value> drawn;
  for (const StepGraph::Source& source : chosen.step.sources) {
    const auto input = static_cast<ir::Value>(inputs.size());
    const Slot* slot = chosen.slot_at(input);
    const bool is_counter = slot != nullptr && slot->is_random_counter;
    const std::optional<std::int64_t> draws = is_counter ? chosen.draws_from(input) : std::nullopt;
    if (draws) drawn.insert(input);
    inputs.push_back(draws ? next_key(*draws) : input_to_record(source, arguments));
  }

  const auto effect = [&](const ir::Op& op, const std::vector<Tensor>& operands) {
    if (op.kind != ir::OpKind::store) {
      observe({op.kind, op.attributes.text("text"), operands[0], context().origin});
    } else if (!drawn.contains(op.operands[0])) {
      state_.handle(state_.position(*chosen.slot_at(op.operands[0]))) = operands[1];
    }
    return std::vector<Tensor>();
  };
  const TensorFunction function = [&](const std::vector<Tensor>& given) {
    return importer_.import_differentiable(chosen.graph(), given, effect);
  };
  return (chosen.no_gradient ? custom_vjp(function, refuse_gradient, site) : function)(inputs);
}

Profile Bundle::profile() const {
  std::optional<Profile> profile = runner_.profile();
  if (!profile) fail("the step has no profile; load it with .profile = true, and run it");
  return *std::move(profile);
}

}  // namespace gradatim::detail
