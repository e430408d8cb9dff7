#include "lowering/kernel.h"

#include <algorithm>

namespace gradatim::codegen {

using ir::OpKind;

Kernel::NodeId Kernel::add(Node node) {
  nodes_.push_back(std::move(node));
  return static_cast<NodeId>(nodes_.size()) - 1;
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
  if (nodes_[x].dtype == dtype) return x;
  return add({Role::op, dtype, nodes_[x].per_row, OpKind::convert, {x}});
}

Kernel::NodeId Kernel::random(int key_tensor, NodeId index, DType dtype) {
  return add({Role::op, dtype, nodes_[index].per_row, OpKind::random, {index}, key_tensor});
}

Kernel::NodeId Kernel::apply(OpKind kind, std::vector<NodeId> operands) {
  const bool compares =
      kind == OpKind::eq || kind == OpKind::ne || kind == OpKind::lt || kind == OpKind::le;
  const DType dtype = compares ? DType::boolean : nodes_[operands.back()].dtype;
  const bool per_row = info(kind).op_class == ir::OpClass::reduction ||
                       (kind != OpKind::broadcast &&
                        std::ranges::all_of(operands, [&](NodeId x) { return nodes_[x].per_row; }));
  return add({Role::op, dtype, per_row, kind, std::move(operands)});
}

void Kernel::vectorize(Vectors vectors, std::span<const std::int64_t> strides) {
  vectors_ = vectors;
  steps_.assign(strides.size(), Step::any);
  if (vectors == Vectors::none) return;
  const auto classify = [&](int tensor, std::size_t unit) {
    if (strides[tensor] == 0) steps_[tensor] = Step::zero;
    if (strides[tensor] == static_cast<std::int64_t>(unit)) steps_[tensor] = Step::unit;
  };
  for (const Node& node : nodes_) {
    if (node.role == Role::load) classify(node.tensor, size_of(node.dtype));
    if (node.role == Role::counter) classify(node.tensor, 1);
  }
  for (const Store& store : stores_) classify(store.tensor, size_of(nodes_[store.node].dtype));
}

Hash Kernel::hash() const {
  Hasher hasher;
  hasher.add(std::string_view("loops"));
  hasher.add(nodes_.size());
  for (const Node& node : nodes_) {
    hasher.add(node.role);
    hasher.add(node.dtype);
    hasher.add(node.per_row);
    hasher.add(node.kind);
    hasher.add(node.operands);
    hasher.add(node.tensor);
    hasher.add(node.literal);
  }
  hasher.add(stores_.size());
  for (const Store& store : stores_) {
    hasher.add(store.node);
    hasher.add(store.tensor);
  }
  hasher.add(vectors_);
  hasher.add(steps_);
  return hasher.finish();
}

}  // namespace gradatim::codegen
