#include "ir/graph.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "base/os.h"
#include "ir/infer.h"

namespace gradatim::ir {
namespace {

Hash hash_of_origins(const Graph& graph, std::unordered_map<const Body*, Hash>& bodies) {
  Hasher hasher;
  const Origin* previous = nullptr;
  for (const Op& op : graph.ops()) {
    const bool is_new = previous == nullptr || op.origin != *previous;
    previous = &op.origin;
    hasher.add(is_new);
    if (is_new) {
      hasher.add(op.origin.scope);
      hasher.add(op.origin.file);
      hasher.add(op.origin.line);
      hasher.add(op.origin.phase);
    }
    if (!op.body) continue;
    if (!bodies.contains(op.body.get()))
      bodies.emplace(op.body.get(), hash_of_origins(op.body->graph, bodies));
    hasher.add(bodies.at(op.body.get()));
  }
  return hasher.finish();
}

}  // namespace

std::string to_string(const Type& type) {
  return fmt::format("{}{}", gradatim::to_string(type.dtype), gradatim::to_string(type.shape));
}

void Graph::reserve(std::size_t ops, std::size_t values) {
  Data& data = data_.write();
  os::reserve_in_huge_pages(data.ops, ops);
  data.types.reserve(values);
  data.positions.reserve(values);
}

Value Graph::Data::add_value(TypePtr type, int position) {
  types.push_back(std::move(type));
  positions.push_back(position);
  return static_cast<Value>(positions.size()) - 1;
}

Value Graph::add_input(Type type) {
  check_shape(type.shape);
  Data& data = data_.write();
  return data.inputs.emplace_back(data.add_value(std::make_shared<Type>(std::move(type)), -1));
}

Value Graph::add_input(const Graph& source, Value like) {
  Data& data = data_.write();
  return data.inputs.emplace_back(data.add_value(source.data_->types[like], -1));
}

const Op& Graph::add(Op op) {
  SmallVector<const Type*, 8> operands;
  for (const Value operand : op.operands) {
    if (operand < 0 || operand >= value_count()) {
      fail("{}: operand {} is not defined", info(op.kind).name, operand);
    }
    operands.push_back(&type(operand));
  }
  std::vector<Type> inferred = infer_types(op.kind, operands, op.attributes, op.body.get());
  Data& data = data_.write();
  op.results.clear();
  // Most results have the type of the last operand, or of the body's output.
  const auto shared = [&](Type type) -> TypePtr {
    if (op.body) {
      const Graph& body = op.body->graph;
      const TypePtr& known = body.data_->types[body.outputs()[op.results.size()]];
      if (*known == type) return known;
    }
    if (!operands.empty() && *operands.back() == type) return data.types[op.operands.back()];
    return std::make_shared<Type>(std::move(type));
  };
  for (Type& type : inferred)
    op.results.push_back(
        data.add_value(shared(std::move(type)), static_cast<int>(data.ops.size())));
  return data.ops.emplace_back(std::move(op));
}

const Op* Graph::model_for(const Op& op, const Graph& source) const {
  if (op.results.empty() || op.result() >= source.value_count() || &source == this) return nullptr;
  const Op* model = source.producer(op.result());
  if (model == nullptr || model->kind != op.kind || model->body != op.body ||
      model->attributes != op.attributes) {
    return nullptr;
  }
  const auto has_type = [&](Value ours, Value theirs) {
    if (ours < 0 || ours >= value_count()) return false;
    return &type(ours) == &source.type(theirs) || type(ours) == source.type(theirs);
  };
  return std::ranges::equal(op.operands, model->operands, has_type) ? model : nullptr;
}

const Op& Graph::add(Op op, const Graph& source) {
  const Op* model = model_for(op, source);
  if (model == nullptr) return add(std::move(op));
  Data& data = data_.write();
  op.results = model->results;
  for (Value& result : op.results)
    result = data.add_value(source.data_->types[result], static_cast<int>(data.ops.size()));
  return data.ops.emplace_back(std::move(op));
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
  if (is_loop(op.kind) || op.kind == OpKind::call)
    return std::ranges::any_of(op.body->graph.ops(), may_fail);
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

Hash portable_hash(const Graph& graph) {
  std::unordered_map<const Body*, Hash> bodies;
  Hasher hasher;
  hasher.add(structural_hash(graph));
  hasher.add(hash_of_origins(graph, bodies));
  return hasher.finish();
}

}  // namespace gradatim::ir
