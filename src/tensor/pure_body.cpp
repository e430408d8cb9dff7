#include "tensor/pure_body.h"

#include "tensor/capture.h"
#include "tensor/primitives.h"

namespace gradatim::detail {

PureBody::PureBody(std::vector<Tensor> given, std::vector<Tensor> results, const ir::Origin& call)
    : outputs(std::move(results)), origin(call) {
  const Listing listing({.inputs = std::move(given), .outputs = outputs});
  inputs = listing.inputs();
  graph = ir::make_body(listing.graph(&call));
  has_custom_rule = listing.has_custom_rule();
  Hasher hasher;
  hasher.add(has_custom_rule);
  for (const Node* op : listing.ops()) {
    hasher.add(op->no_grad);
    if (op->pure_body) hasher.add(op->pure_body->gradient_flow);
  }
  gradient_flow = hasher.finish();
}

std::vector<Tensor> record_call(std::shared_ptr<const PureBody> body,
                                std::vector<Tensor> operands) {
  const Tensor call = record(ir::OpKind::call, std::move(operands), {}, body->graph);
  node_of(call).pure_body = std::move(body);
  return results_of(node_of(call));
}

}  // namespace gradatim::detail
