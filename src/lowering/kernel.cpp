#include "lowering/kernel.h"

#include <algorithm>

namespace gradatim::lowering {

using ir::OpKind;

OpKind Kernel::Node::combiner() const {
  return kind == OpKind::reduce_max   ? OpKind::maximum
         : kind == OpKind::reduce_min ? OpKind::minimum
                                      : OpKind::add;
}

DType Kernel::Node::accumulator_dtype() const {
  return kind == OpKind::reduce_sum && is_floating(dtype) ? DType::f64 : dtype;
}

Kernel::NodeId Kernel::add(Node node) {
  node.stage = 0;
  for (const NodeId operand : node.operands)
    node.stage = std::max(node.stage, nodes()[operand].stage);
  if (node.reduces()) ++node.stage;

  Data& data = data_.write();
  Hasher hasher;
  hasher.add(data.hash_of_nodes);
  hasher.add(node.role);
  hasher.add(node.dtype);
  hasher.add(node.per_row);
  hasher.add(node.kind);
  hasher.add(node.operands);
  hasher.add(node.tensor);
  hasher.add(node.literal);
  data.hash_of_nodes = hasher.finish();
  data.nodes.push_back(std::move(node));
  return static_cast<NodeId>(data.nodes.size()) - 1;
}

Kernel::NodeId Kernel::load(int tensor, DType dtype, bool per_row) {
  return add({.role = Role::load, .dtype = dtype, .per_row = per_row, .tensor = tensor});
}

Kernel::NodeId Kernel::counter(int tensor, bool per_row) {
  return add({.role = Role::counter, .dtype = DType::i64, .per_row = per_row, .tensor = tensor});
}

Kernel::NodeId Kernel::literal(DType dtype, double value) {
  return add({.role = Role::literal, .dtype = dtype, .per_row = true, .literal = value});
}

Kernel::NodeId Kernel::convert(NodeId x, DType dtype) {
  if (nodes()[x].dtype == dtype) return x;
  return add({Role::op, dtype, nodes()[x].per_row, OpKind::convert, {x}});
}

Kernel::NodeId Kernel::random(int key_tensor, NodeId index, DType dtype) {
  return add({Role::op, dtype, nodes()[index].per_row, OpKind::random, {index}, key_tensor});
}

Kernel::NodeId Kernel::dot(NodeId a, NodeId b) {
  return add({Role::op, nodes()[a].dtype, /*per_row=*/true, OpKind::contract, {a, b}});
}

Kernel::NodeId Kernel::apply(OpKind kind, Operands operands) {
  const bool compares =
      kind == OpKind::eq || kind == OpKind::ne || kind == OpKind::lt || kind == OpKind::le;
  const DType dtype = compares ? DType::boolean : nodes()[operands.back()].dtype;
  const bool per_row = info(kind).op_class == ir::OpClass::reduction ||
                       (kind != OpKind::broadcast && std::ranges::all_of(operands, [&](NodeId x) {
                          return nodes()[x].per_row;
                        }));
  return add({Role::op, dtype, per_row, kind, std::move(operands)});
}

bool Kernel::has_dot() const {
  return std::ranges::find(nodes(), OpKind::contract, &Node::kind) != nodes().end();
}

int Kernel::last_pass() const {
  int last = 0;
  for (const Node& node : nodes()) {
    if (node.reduces() || !node.per_row) last = std::max(last, node.stage - node.reduces());
  }
  return last;
}

Hash Kernel::hash() const {
  Hasher hasher;
  hasher.add(std::string_view("loops"));
  hasher.add(data_->hash_of_nodes);
  hasher.add(stores().size());
  for (const Store& store : stores()) {
    hasher.add(store.node);
    hasher.add(store.tensor);
    hasher.add(store.sums_rows);
  }
  return hasher.finish();
}

}  // namespace gradatim::lowering
