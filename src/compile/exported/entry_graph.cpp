#include "compile/exported/entry_graph.h"

#include <algorithm>

#include "compile/run/compute.h"
#include "compile/run/replay.h"
#include "tensor/outline.h"
#include "tensor/primitives.h"
#include "tensor/random.h"

namespace gradatim::detail {
namespace {

// Fields give their own names, as in "tokens". Positions follow the stem, as in "input0.h".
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

// The values of the tensors that the function made or captured, in order.
std::vector<StoragePtr> constants_of(const Replay& replay, int threads) {
  std::vector<Tensor> constants;
  for (const Replay::Source& source : replay.sources()) {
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
  return compute(constants, {.threads = threads});
}

// Oldest first, so that parameters come in the order in which they were made.
void add_slots(const Replay& replay, SharedState& state) {
  std::map<Id, std::shared_ptr<Slot>> slots;
  for (const Replay::Source& source : replay.sources()) {
    if (const auto* slot = std::get_if<std::shared_ptr<Slot>>(&source))
      slots.emplace((*slot)->id, *slot);
  }
  for (const auto& [id, slot] : slots) state.add(slot);
}

}  // namespace

EntryGraph EntryGraph::record(std::string entry, Invocation& invocation,
                              const std::vector<Lineage>& lineage, Trace::Options options,
                              SharedState& state) {
  options.fullgraph = true;
  options.for_export = true;
  // A NoGrad around the export says nothing of the step.
  Context plain = context();
  plain.no_grad = false;
  const ContextGuard guard(plain);
  generator_id();  // A thread makes its generator on first use, which may not be inside a replay.
  Leaves arguments("an argument of an exported step", /*keyed=*/true);
  invocation.walk_arguments(arguments);
  const Replay replay(invocation, arguments, options);
  replay.check_against(Replay(invocation, arguments, options));
  replay.check_history(lineage);

  EntryGraph recorded{
      .entry = std::move(entry),
      .arguments = specs_of(std::bind_front(&Invocation::walk_arguments, &invocation),
                            TensorKind::user_input, "input"),
      .results = specs_of(std::bind_front(&Invocation::walk_result, &invocation),
                          TensorKind::result, "output"),
      .graph = replay.graph(),
      .no_gradient = !replay.keeps_gradient()};
  const std::vector<StoragePtr> constants = constants_of(replay, options.compile.threads);

  add_slots(replay, state);
  auto constant = constants.begin();
  for (const Replay::Source& source : replay.sources()) {
    if (const auto* slot = std::get_if<std::shared_ptr<Slot>>(&source)) {
      recorded.sources.push_back({false, state.add(*slot)});
    } else if (const auto* position = std::get_if<std::size_t>(&source)) {
      recorded.sources.push_back({true, *position});
    } else {
      recorded.sources.push_back(
          {false, state.add_constant(type_of(std::get<Tensor>(source)), *constant++)});
    }
  }
  return recorded;
}

EntryGraph EntryGraph::restore(const gstep::StoredGraph& stored, ir::Graph graph,
                               const SharedState& state) {
  const Signature& signature = stored.signature;
  std::map<std::string_view, std::size_t> positions;
  for (const TensorSpec& argument : signature.arguments)
    positions.emplace(argument.name, positions.size());

  std::vector<Source> sources;
  for (const TensorSpec& input : signature.inputs) {
    const bool is_argument = input.kind == TensorKind::user_input;
    sources.push_back(
        {is_argument, is_argument ? positions.at(input.name) : state.find(input.name)});
  }
  return {signature.entry,  signature.arguments, signature.results,
          std::move(graph), std::move(sources),  stored.no_gradient};
}

std::optional<std::int64_t> EntryGraph::draws_from(ir::Value counter) const {
  const auto store = std::ranges::find_if(graph.ops(), [&](const ir::Op& op) {
    return op.kind == ir::OpKind::store && op.operands[0] == counter;
  });
  if (store == graph.ops().end()) return std::nullopt;

  std::uint64_t draws = 0;
  for (ir::Value value = store->operands[1]; value != counter;) {
    const ir::Op* sum = graph.producer(value);
    const ir::Op* term =
        sum != nullptr && sum->kind == ir::OpKind::add ? graph.producer(sum->operands[1]) : nullptr;
    if (term == nullptr || term->kind != ir::OpKind::constant) return std::nullopt;
    draws += term->attributes.integer("value");
    value = sum->operands[0];
  }
  return draws < std::uint64_t{1} << 48 ? std::optional<std::int64_t>(draws) : std::nullopt;
}

Signature EntryGraph::signature(const SharedState& state) const {
  Signature signature{entry, arguments, results};
  for (const auto& [is_argument, position] : sources) {
    signature.inputs.push_back(is_argument ? arguments[position] : state.spec(position));
  }
  for (const std::size_t input : stored_inputs(graph))
    signature.writes.push_back(signature.inputs[input].name);
  return signature;
}

}  // namespace gradatim::detail
