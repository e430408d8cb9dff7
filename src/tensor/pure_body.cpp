#include "tensor/pure_body.h"

#include "tensor/capture.h"
#include "tensor/context.h"
#include "tensor/primitives.h"

namespace gradatim::detail {

PureBody::PureBody(std::vector<Tensor> given, std::vector<Tensor> results, const ir::Origin& call,
                   Id first_node)
    : outputs(std::move(results)), origin(call) {
  const std::size_t given_count = given.size();
  const Tape tape({.inputs = std::move(given), .outputs = outputs});
  inputs = tape.inputs();
  // A region catches outside tensors itself, but the user's gradient rules run in none.
  for (const Tensor& input : std::span(inputs).subspan(given_count)) {
    if (id_of(input) >= first_node) continue;
    reject(
        "inside a scan or a checkpoint, a custom rule uses a tensor {} that it captured; pass that "
        "tensor to the function as an input",
        describe(input));
  }
  graph = ir::make_body(tape.graph(&call));
  std::unordered_map<Id, std::size_t> positions;
  for (std::size_t i = 0; i < inputs.size(); ++i) positions.try_emplace(id_of(inputs[i]), i);
  for (const Tensor& output : outputs) {
    const std::size_t own = inputs.size() + first_alias.size();
    first_alias.push_back(positions.try_emplace(id_of(output), own).first->second);
  }
  Hasher hasher;
  for (const Node* op : tape.ops()) {
    hasher.add(op->no_grad);
    if (op->pure_body) hasher.add(op->pure_body->gradient_flow);
  }
  gradient_flow = hasher.finish();
}

std::vector<Tensor> record_call(std::shared_ptr<const PureBody> body, std::vector<Tensor> operands,
                                std::vector<Id> repeats, ir::OpKind kind) {
  const Tensor call = record(kind, std::move(operands), {}, body->graph);
  Node& node = node_of(call);
  std::vector<Tensor> results = results_of(node);
  const std::size_t inputs = node.inputs.size();
  for (std::size_t i = 0; i < results.size(); ++i) {
    const std::size_t alias = body->first_alias[i];
    if (alias != inputs + i)
      results[i] = alias < inputs ? node.inputs[alias] : results[alias - inputs];
  }
  node.pure_body = std::move(body);
  node.repeats = std::move(repeats);
  return results;
}

void append_data(const PureBody& body, std::vector<Tensor>& operands) {
  for (const Tensor& made : std::span(body.inputs).subspan(operands.size())) {
    operands.push_back(make_leaf(type_of(made), current_data(made)));
  }
}

}  // namespace gradatim::detail
