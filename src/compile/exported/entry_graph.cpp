#include "compile/exported/entry_graph.h"

#include <algorithm>

#include "compile/run/compute.h"
#include "compile/trace/replay.h"
#include "tensor/outline.h"
#include "tensor/primitives.h"
#include "tensor/random.h"

namespace gradatim::detail {
namespace {

// A field is named after itself, as in "tokens", and a position after the stem, as in "input0.h".
std::vector<TensorSpec> specs_of(const AnyTree& tree, TensorKind kind, const std::string& stem) {
  Leaves leaves("exported", /*keyed=*/false);
  tree(leaves);
  const Outline outline(tree, "");
  const auto& paths = outline.place_paths();
  const bool is_one_argument =
      kind == TensorKind::user_input && std::ranges::all_of(paths, [](const std::string& path) {
        return path == "0" || path.starts_with("0.");
      });

  std::vector<TensorSpec> specs;
  std::set<std::string> taken;
  for (const Tensor* x : leaves.places()) {
    std::string name = paths[specs.size()];
    if (is_one_argument) name.erase(0, 2);
    if (name.empty() || (name[0] >= '0' && name[0] <= '9')) name.insert(0, stem);
    gstep::check_name(name);
    specs.push_back({take_name(taken, name), kind, x->dtype(), x->shape()});
  }
  return specs;
}

// The tensors that the function made or captured, in order.
std::vector<Tensor> constants_of(const Replay& replay) {
  std::vector<Tensor> constants;
  for (const StepGraph::Source& source : replay.step().sources) {
    const Tensor* x = std::get_if<Tensor>(&source);
    if (x == nullptr) continue;
    if (node_of(*x).borrows) {
      const ContextGuard guard({.origin = node_of(*x).origin, .op = "export"});
      reject(
          "the step reads {} from borrowed memory, which a file cannot follow; pass it as an "
          "argument, "
          "or copy it with tensor()",
          describe(*x));
    }
    constants.push_back(*x);
  }
  return constants;
}

// Oldest first, so that parameters come in the order in which they were made.
void add_slots(const Replay& replay, SharedState& state) {
  std::map<Id, std::shared_ptr<Slot>> slots;
  for (const StepGraph::Source& source : replay.step().sources) {
    if (const auto* slot = std::get_if<std::shared_ptr<Slot>>(&source))
      slots.emplace((*slot)->id, *slot);
  }
  for (const auto& [id, slot] : slots) state.add(slot);
}

}  // namespace

EntryGraph EntryGraph::record(std::string entry, Invocation& invocation,
                              const std::vector<Lineage>& lineage, const StepOptions& options,
                              SharedState& state, TensorFields& fields) {
  Trace::Options tracing = options.trace;
  tracing.fullgraph = true;
  tracing.for_export = true;
  // A NoGrad around the export must not apply to the exported step.
  Context plain = context();
  plain.no_grad = false;
  const ContextGuard guard(plain);
  generator_id();  // A thread makes its generator on first use, which may not be inside a replay.
  Leaves arguments("an argument of an exported step", /*keyed=*/true);
  invocation.walk_arguments(arguments);
  const Replay replay(invocation, arguments, tracing);
  replay.check_against(Replay(invocation, arguments, tracing));
  replay.check_history(lineage);

  EntryGraph recorded{
      .entry = std::move(entry),
      .arguments = specs_of(std::bind_front(&Invocation::walk_arguments, &invocation),
                            TensorKind::user_input, "input"),
      .results = specs_of(std::bind_front(&Invocation::walk_result, &invocation),
                          TensorKind::result, "output"),
      .step = replay.step(),
      .no_gradient = !replay.keeps_gradient()};
  const std::vector<Tensor> constants = constants_of(replay);
  const std::vector<StoragePtr> values = compute(constants, options.program.threads);

  add_slots(replay, state);
  fields.add_captured(constants, *replay.modes());
  auto value = values.begin();
  for (std::size_t i = 0; i < recorded.step.sources.size(); ++i) {
    StepGraph::Source& source = recorded.step.sources[i];
    const auto* x = std::get_if<Tensor>(&source);
    if (x == nullptr) continue;
    const std::optional<std::size_t> field = fields.take_into_graph(id_of(*x));
    if (!field) recorded.captured.emplace(i, id_of(*x));
    source = state.slot(field ? *field : state.add_constant(type_of(*x), *value));
    ++value;
  }
  return recorded;
}

void EntryGraph::read_fields(const SharedState& state, TensorFields& fields) {
  for (const auto& [source, tensor] : captured) {
    if (const std::optional<std::size_t> field = fields.take_into_graph(tensor))
      step.sources[source] = state.slot(*field);
  }
}

EntryGraph EntryGraph::restore(const gstep::StoredGraph& stored, ir::Graph graph,
                               const SharedState& state) {
  const Signature& signature = stored.signature;
  std::map<std::string_view, std::size_t> positions;
  for (const TensorSpec& argument : signature.arguments)
    positions.emplace(argument.name, positions.size());

  StepGraph step{.key = {next_id()}, .graph = std::make_shared<const ir::Graph>(std::move(graph))};
  for (const TensorSpec& input : signature.inputs) {
    if (input.kind == TensorKind::user_input) {
      step.sources.emplace_back(StepGraph::Argument{positions.at(input.name)});
    } else {
      step.sources.emplace_back(state.slot(state.find(input.name)));
    }
  }
  for (const std::size_t input : stored_inputs(*step.graph)) {
    step.stores.push_back(
        {std::get<std::shared_ptr<Slot>>(step.sources[input]), static_cast<int>(input)});
  }
  return {signature.entry, signature.arguments, signature.results, std::move(step),
          stored.no_gradient};
}

const Slot* EntryGraph::slot_at(std::size_t input) const {
  const auto* slot = std::get_if<std::shared_ptr<Slot>>(&step.sources[input]);
  return slot != nullptr ? slot->get() : nullptr;
}

std::optional<std::int64_t> EntryGraph::draws_from(ir::Value counter) const {
  const auto store = std::ranges::find_if(graph().ops(), [&](const ir::Op& op) {
    return op.kind == ir::OpKind::store && op.operands[0] == counter;
  });
  if (store == graph().ops().end()) return std::nullopt;

  std::uint64_t draws = 0;
  for (ir::Value value = store->operands[1]; value != counter;) {
    const ir::Op* sum = graph().producer(value);
    const ir::Op* term = sum != nullptr && sum->kind == ir::OpKind::add
                             ? graph().producer(sum->operands[1])
                             : nullptr;
    if (term == nullptr || term->kind != ir::OpKind::constant) return std::nullopt;
    draws += term->attributes.integer("value");
    value = sum->operands[0];
  }
  return draws < std::uint64_t{1} << 48 ? std::optional<std::int64_t>(draws) : std::nullopt;
}

Signature EntryGraph::signature(const SharedState& state) const {
  Signature signature{entry, arguments, results};
  for (std::size_t i = 0; i < step.sources.size(); ++i) {
    const Slot* slot = slot_at(i);
    signature.inputs.push_back(
        slot != nullptr ? state.spec(state.position(*slot))
                        : arguments[std::get<StepGraph::Argument>(step.sources[i]).position]);
  }
  for (const std::size_t input : stored_inputs(graph()))
    signature.writes.push_back(signature.inputs[input].name);
  return signature;
}

}  // namespace gradatim::detail
