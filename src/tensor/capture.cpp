#include "tensor/capture.h"

namespace gradatim {
namespace detail {

Tape::Tape(Request request) : request_(std::move(request)) {
  for (int i = 0; i < std::ssize(request_.inputs); ++i) {
    input_values_.try_emplace(id_of(request_.inputs[i]), i);
    last_given_input_ = std::max(last_given_input_, id_of(request_.inputs[i]));
  }
  find_ops();
  output_snapshots();
  number_values();
}

bool Tape::is_input(const Tensor& x) const {
  const Node& node = node_of(x);
  return node.id < request_.first_node || (node.role != Role::op && node.inputs.empty()) ||
         data_of(x) || (node.id <= last_given_input_ && input_values_.contains(id_of(x)));
}

Tape::Source Tape::resolve(const Tensor& x) {
  const Tensor* source = &x;
  while (!is_input(*source)) {
    const Node& node = node_of(*source);
    if (node.role == Role::op) return {source, false};
    if (node.role == Role::snapshot && request_.output_snapshots) {
      Tensor& latest = latest_snapshots_[node.slot];
      if (!latest.defined() || id_of(latest) < node.id) latest = *source;
    }
    source = &node.inputs[Access::result(*source)];
  }
  return {source, true};
}

template <class Visit>
void Tape::for_each_use(Visit visit) const {
  for (const Node* op : ops_.nodes()) std::ranges::for_each(op->inputs, visit);
  for (const Store& store : request_.stores) {
    visit(store.input);
    visit(store.value);
  }
  std::ranges::for_each(request_.outputs, visit);
}

void Tape::find_ops() {
  const auto follow = [this](const Tensor& x, auto& visit) {
    const Source source = resolve(x);
    if (!source.is_input) visit(node_of(*source.tensor));
  };
  std::vector<Node*> roots;
  const auto add_root = [&](Node& node) { roots.push_back(&node); };
  for_each_use([&](const Tensor& x) { follow(x, add_root); });
  for (const Tensor& effect : request_.effects) add_root(node_of(effect));
  ops_ = Ancestry(roots, [&](const Node& op, auto& visit) {
    for (const Tensor& input : op.inputs) follow(input, visit);
  });
}

void Tape::output_snapshots() {
  std::vector<Tensor>& outputs = request_.outputs;
  for (const Tensor& output : outputs) {
    const auto latest = latest_snapshots_.find(node_of(output).slot);
    if (latest != latest_snapshots_.end() && id_of(latest->second) == id_of(output)) {
      latest_snapshots_.erase(latest);
    }
  }
  for (const auto& [slot, snapshot] : latest_snapshots_) outputs.push_back(snapshot);
}

// Numbers values as Graph does: the inputs, and then the results of each op.
void Tape::number_values() {
  std::vector<ir::Value> first_results;
  first_results.reserve(ops_.nodes().size());
  ir::Value results = 0;
  for (const Node* op : ops_.nodes()) {
    first_results.push_back(results);
    results += static_cast<ir::Value>(op->types.size());
  }

  // Until all the inputs are known, result r is written as ~r.
  for_each_use([&](const Tensor& x) {
    const auto [source, input] = resolve(x);
    if (input) {
      const auto [entry, added] = input_values_.try_emplace(id_of(*source), inputs().size());
      if (added) request_.inputs.push_back(*source);
      uses_.push_back(entry->second);
    } else {
      uses_.push_back(~(first_results[ops_.position(node_of(*source))] + Access::result(*source)));
    }
  });
  for (ir::Value& use : uses_) {
    if (use < 0) use = ~use + static_cast<ir::Value>(inputs().size());
  }
}

std::vector<int> Tape::stored_inputs() const {
  std::vector<int> positions;
  positions.reserve(request_.stores.size());
  for (const Store& store : request_.stores) {
    positions.push_back(input_values_.at(id_of(store.input)));
  }
  return positions;
}

Hash Tape::hash() const {
  Hasher hasher;
  hasher.add(inputs().size());
  for (const Tensor& input : inputs()) {
    hasher.add(input.dtype());
    hasher.add(input.shape());
  }
  hasher.add(ops_.nodes().size());
  for (const Node* op : ops_.nodes()) {
    hasher.add(op->kind);
    hasher.add(op->inputs.size());
    op->attributes.hash_into(hasher);
    if (op->body) {
      hasher.add(op->body->hash);
      hasher.add(op->body->origins);
    }
    hash_into(hasher, op->origin);
  }
  hasher.add(request_.stores.size());
  for (const Store& store : request_.stores) hash_into(hasher, store.origin);
  hasher.add(uses_);
  return hasher.finish();
}

ir::Graph Tape::graph(const ir::Origin* call) const {
  auto use = uses_.begin();
  const auto take = [&](std::size_t count) {
    const auto first = use;
    std::advance(use, count);
    return ir::Values(first, use);
  };
  ir::Graph graph;
  graph.reserve(ops_.nodes().size() + request_.stores.size(),
                inputs().size() + ops_.nodes().size());
  // A model has thousands of inputs, of a few types.
  std::map<std::pair<DType, Shape>, ir::Value> first_of_type;
  for (const Tensor& input : inputs()) {
    const ir::Type& type = type_of(input);
    const auto [first, is_new] =
        first_of_type.try_emplace({type.dtype, type.shape}, graph.value_count());
    is_new ? graph.add_input(type) : graph.add_input(graph, first->second);
  }
  for (const Node* op : ops_.nodes()) {
    const ir::Origin origin = call != nullptr ? relative_to(*call, op->origin) : op->origin;
    graph.add({op->kind, take(op->inputs.size()), op->attributes, origin, op->body, op->no_grad});
  }
  for (const Store& store : request_.stores) {
    graph.add({.kind = ir::OpKind::store, .operands = take(2), .origin = store.origin});
  }
  graph.set_outputs(take(outputs().size()));
  return graph;
}

}  // namespace detail

ir::Graph capture(std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                  std::uint64_t first_node) {
  const detail::Tape tape({.inputs = inputs, .outputs = outputs, .first_node = first_node});
  inputs = tape.inputs();
  return tape.graph();
}

}  // namespace gradatim
