#include "tensor/node.h"

#include <atomic>

#include "tensor/region.h"

namespace gradatim::detail {

Id next_id(std::size_t count) {
  static std::atomic<Id> next = 1;
  return next.fetch_add(count, std::memory_order_relaxed);
}

Node::Node(Role role, std::vector<Tensor> inputs, std::vector<ir::Type> types)
    : id(next_id(std::max<std::size_t>(types.size(), 1))),
      role(role),
      no_grad(context().no_grad),
      origin(context().origin),
      inputs(std::move(inputs)),
      types(std::move(types)) {}

// Takes over the inputs of every node that dies with this one, so a long chain needs no deep stack.
Node::~Node() {
  while (!inputs.empty()) {
    const Tensor input = std::move(inputs.back());
    inputs.pop_back();
    if (Access::node(input).use_count() != 1) continue;
    std::vector<Tensor>& orphans = Access::node(input)->inputs;
    for (Tensor& orphan : orphans) inputs.push_back(std::move(orphan));
    orphans.clear();
  }
}

std::shared_ptr<Node> make_node(Role role, std::vector<Tensor> inputs,
                                std::vector<ir::Type> types) {
  const Context& current = context();
  if (current.region != nullptr) {
    for (Tensor& input : inputs) input = current.region->admit(input);
  }
  auto node = std::make_shared<Node>(role, std::move(inputs), std::move(types));
  for (const Tensor& input : node->inputs)
    node->borrows |= role != Role::snapshot && node_of(input).borrows;
  if (current.escape_checker != nullptr) current.escape_checker->add(node);
  return node;
}

std::shared_ptr<Node> copy_node(const Node& node, std::vector<Tensor> inputs) {
  auto copy = make_node(node.role, std::move(inputs), node.types);
  copy->no_grad = node.no_grad;
  copy->origin = node.origin;
  copy->kind = node.kind;
  copy->attributes = node.attributes;
  copy->body = node.body;
  copy->pure_body = node.pure_body;
  copy->repeats = node.repeats;
  copy->copied = node.copied;
  copy->rule = node.rule;
  return copy;
}

Mutex& data_mutex() {
  static Mutex mutex;
  return mutex;
}

void fail_undefined() { reject("a tensor is undefined; assign it a value before using it"); }

const StoragePtr& data_of(const Tensor& x) {
  static const StoragePtr kNone;
  const Node& node = node_of(x);
  return node.data.empty() ? kNone : node.data[Access::result(x)];
}

StoragePtr current_data(const Tensor& x) {
  const std::scoped_lock lock(data_mutex());
  return data_of(x);
}

void set_data(const Tensor& x, StoragePtr data) {
  Node& node = node_of(x);
  node.data.resize(node.types.size());
  node.data[Access::result(x)] = std::move(data);
  if (node.role == Role::snapshot) node.inputs.clear();
}

std::vector<Tensor> results_of(Node& node) {
  std::vector<Tensor> results;
  results.reserve(node.types.size());
  for (int i = 0; i < std::ssize(node.types); ++i) {
    results.push_back(Access::tensor(node.shared_from_this(), i));
  }
  return results;
}

Tensor make_leaf(ir::Type type, StoragePtr data) {
  std::vector<ir::Type> types;
  types.push_back(std::move(type));
  Tensor leaf = Access::tensor(make_node(Role::leaf, {}, std::move(types)));
  if (data) set_data(leaf, std::move(data));
  return leaf;
}

}  // namespace gradatim::detail
