#include "ir/graph.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "ir/infer.h"

namespace gradatim::ir {

std::string to_string(const Type& type) {
  return fmt::format("{}{}", gradatim::to_string(type.dtype), gradatim::to_string(type.shape));
}

void Graph::reserve(std::size_t ops, std::size_t values) {
  ops_.reserve(ops);
  types_.reserve(values);
  positions_.reserve(values);
}

Value Graph::add_value(Type type, int position) {
  types_.push_back(std::move(type));
  positions_.push_back(position);
  return value_count() - 1;
}

Value Graph::add_input(Type type) {
  check_shape(type.shape);
  return inputs_.emplace_back(add_value(std::move(type), -1));
}

const Op& Graph::add(Op op) {
  std::vector<const Type*> operands;
  operands.reserve(op.operands.size());
  for (const Value operand : op.operands) {
    if (operand < 0 || operand >= value_count()) {
      fail("{}: operand {} is not defined", info(op.kind).name, operand);
    }
    operands.push_back(&types_[operand]);
  }
  op.results.clear();
  for (Type& type : infer_types(op.kind, operands, op.attributes, op.body.get())) {
    op.results.push_back(add_value(std::move(type), static_cast<int>(ops_.size())));
  }
  return ops_.emplace_back(std::move(op));
}

BodyPtr make_body(Graph graph) {
  const Hash hash = structural_hash(graph);
  Hasher origins;
  for (const Op& op : graph.ops()) {
    hash_into(origins, op.origin);
    origins.add(op.no_grad);
    if (op.body) origins.add(op.body->origins);
  }
  return std::make_shared<const Body>(Body{std::move(graph), hash, origins.finish()});
}

std::vector<std::size_t> stored_inputs(const Graph& graph) {
  std::vector<bool> is_stored(graph.value_count());
  for (const Op& op : graph.ops()) {
    if (op.kind == OpKind::store) is_stored[op.operands[0]] = true;
  }
  std::vector<std::size_t> positions;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    if (is_stored[graph.inputs()[i]]) positions.push_back(i);
  }
  return positions;
}

bool may_fail(const Op& op) {
  if (op.kind == OpKind::gather || op.kind == OpKind::scatter_add) {
    return op.attributes.find("checked") == nullptr;
  }
  if (is_loop(op.kind)) return std::ranges::any_of(op.body->graph.ops(), may_fail);
  return op.kind == OpKind::check;
}

bool communicates(const Graph& graph) {
  return std::ranges::any_of(graph.ops(), [](const Op& op) {
    return is_loop(op.kind) ? communicates(op.body->graph)
                            : needs_ranks(op.kind) && op.kind != OpKind::rank;
  });
}

void hash_into(Hasher& hasher, const Op& op) {
  hasher.add(op.kind);
  hasher.add(op.operands);
  op.attributes.hash_into(hasher);
  if (op.body) hasher.add(op.body->hash);
}

Hash structural_hash(const Graph& graph) {
  Hasher hasher;
  hasher.add(graph.inputs());
  for (const Value input : graph.inputs()) {
    hasher.add(graph.type(input).dtype);
    hasher.add(graph.type(input).shape);
  }
  hasher.add(graph.ops().size());
  for (const Op& op : graph.ops()) hash_into(hasher, op);
  hasher.add(graph.outputs());
  return hasher.finish();
}

}  // namespace gradatim::ir
