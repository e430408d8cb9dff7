#include "tensor/revive.h"

#include <algorithm>

#include "ir/scan.h"
#include "tensor/primitives.h"
#include "tensor/replay.h"

namespace gradatim::detail {
namespace {

// The carries that the body must also yield, as `record_scan` has it, unless it does so already.
std::size_t carries_to_stack(const ir::Op& op) {
  if (op.kind != ir::OpKind::scan) return 0;
  const ir::Scan scan = ir::Scan::of(op);
  const std::vector<ir::Value> carries = scan.inputs().carries;
  const std::vector<ir::Value> ys = scan.outputs().ys;
  const bool has_them = ys.size() >= carries.size() &&
                        std::ranges::equal(std::span(ys).last(carries.size()), carries);
  return has_them ? 0 : carries.size();
}

}  // namespace

std::vector<Tensor> Reviver::record(const ir::Graph& graph, const std::vector<Tensor>& inputs,
                                    const Effect& effect) {
  const ir::Origin caller = context().origin;
  return replay_with(graph, inputs, [&](const ir::Op& op, std::vector<Tensor> operands) {
    context().origin = within(caller, op.origin);
    context().no_grad |= op.no_grad;
    if (is_effect(op.kind)) {
      effect(op, operands);
      return std::vector<Tensor>();
    }
    if (op.body && op.kind != ir::OpKind::composite) return record_region(op, std::move(operands));
    return record_again(op, std::move(operands));
  });
}

std::vector<Tensor> Reviver::record_region(const ir::Op& op, std::vector<Tensor> operands) {
  std::shared_ptr<const PureBody> body = body_for(op);
  if (op.kind != ir::OpKind::scan)
    return record_call(std::move(body), std::move(operands), {}, op.kind);

  const Tensor scan = detail::record(op.kind, std::move(operands), op.attributes, body->graph);
  node_of(scan).pure_body = std::move(body);
  std::vector<Tensor> results = results_of(node_of(scan));
  results.resize(op.results.size());
  return results;
}

std::shared_ptr<const PureBody> Reviver::body_for(const ir::Op& op) {
  const std::size_t stacked = carries_to_stack(op);
  Hasher hasher;
  hasher.add(op.body->hash);
  hasher.add(op.body->origins);
  hasher.add(stacked);
  const Hash key = hasher.finish();
  std::unique_lock lock(mutex_);
  if (const auto found = bodies_.find(key); found != bodies_.end()) return found->second;
  lock.unlock();

  // Apart from whatever the caller is recording: the body serves every call.
  const ContextGuard guard({.origin = context().origin});
  std::vector<Tensor> inputs = placeholders(op.body->graph);
  std::vector<Tensor> outputs = record(op.body->graph, inputs);
  std::copy_n(inputs.begin(), stacked, std::back_inserter(outputs));
  auto body =
      std::make_shared<const PureBody>(std::move(inputs), std::move(outputs), context().origin);

  lock.lock();
  return bodies_.emplace(key, std::move(body)).first->second;
}

}  // namespace gradatim::detail
