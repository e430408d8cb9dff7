#include "backends/cpu/passes/long_attention.h"

#include <algorithm>
#include <map>

#include "passes/core/rewriter.h"
#include "passes/simplify/cse.h"
#include "tensor/attention.h"
#include "tensor/composite.h"
#include "tensor/context.h"

namespace gradatim::cpu {
namespace {

using namespace passes;
using ir::OpKind;
using ir::Value;

bool is_long_attention(const ir::Graph& graph, const ir::Op& op) {
  if (op.kind != OpKind::composite) return false;
  const std::string& name = op.attributes.text("name");
  return (name == "attention" || name == "attention_grad") &&
         graph.type(op.operands[1]).shape[2] > kLongAttention;
}

class StatisticsSaver {
 public:
  explicit StatisticsSaver(ir::Graph& graph) : graph_(graph) {}

  // The ops' operands are in the graph already.
  ir::Values add_forward(ir::Op op) {
    const Hash identity = identity_of(op);
    replace_body(op, [&](ir::Graph& body, const std::vector<Value>& inputs) {
      std::vector<Value> outputs = splice(body, op.body->graph, inputs);
      const ir::BodyPtr statistics =
          record(op, "attention_statistics", detail::attention_statistics);
      std::ranges::copy(splice(body, statistics->graph, inputs), std::back_inserter(outputs));
      return outputs;
    });
    op.attributes.set("name", std::string(ir::kAttentionWithStatistics));
    return results_[identity] = graph_.add(std::move(op)).results;
  }

  ir::Values add_gradient(ir::Op op) {
    const std::optional<ir::Values> forward = forward_of(op);
    if (!forward) return graph_.add(std::move(op)).results;
    const Value cotangent = std::exchange(op.operands.back(), (*forward)[1]);
    const Value mean = add_mean(op, (*forward)[0], cotangent);
    for (const Value next : {(*forward)[2], mean, cotangent}) op.operands.push_back(next);
    // The statistics follow from the other operands, so the meaning is the same without them.
    replace_body(op, [&](ir::Graph& body, std::vector<Value> inputs) {
      inputs.erase(inputs.end() - 4, inputs.end() - 1);
      return splice(body, op.body->graph, inputs);
    });
    op.attributes.set("name", std::string(ir::kAttentionGradFromStatistics));
    return graph_.add(std::move(op)).results;
  }

 private:
  static Hash identity_of(const ir::Op& forward) {
    Hasher hasher;
    ir::Attention::of(forward.attributes).attributes("attention").hash_into(hasher);
    for (const Value operand : forward.operands) hasher.add(operand);
    return hasher.finish();
  }

  // If nothing else needed the output, as at the end of a checkpoint, it is computed now.
  std::optional<ir::Values> forward_of(const ir::Op& gradient) {
    const ir::Attention settings = ir::Attention::of(gradient.attributes);
    ir::Op op{OpKind::composite, ir::Values(gradient.operands.begin(), gradient.operands.end() - 1),
              settings.attributes("attention"), gradient.origin};
    if (const auto known = results_.find(identity_of(op)); known != results_.end())
      return known->second;
    // A rank's share of the dropout has a body that only sharding can make.
    if (settings.dropout > 0 && gradient.attributes.find("split") != nullptr) return std::nullopt;
    op.body = record(op, "attention", detail::attend);
    return add_forward(std::move(op));
  }

  Value add_mean(const ir::Op& gradient, Value output, Value cotangent) {
    Builder out(graph_, gradient.origin);
    if (const std::optional<DType> half = ir::Attention::of(gradient.attributes).half) {
      for (const DType dtype : {*half, out.type(output).dtype})
        output = out.add(OpKind::convert, {output}, {{"dtype", dtype}});
    }
    return out.add(OpKind::reduce_sum, {out.add(OpKind::mul, {output, cotangent})},
                   {{"axes", ir::Integers{3}}});
  }

  ir::BodyPtr record(const ir::Op& forward, std::string name, decltype(detail::attend)& function) {
    // The caller may be in the middle of recording something else.
    const detail::ContextGuard guard(detail::Context{});
    const ir::Attention settings = ir::Attention::of(forward.attributes);
    std::vector<Tensor> placeholders;
    for (const Value operand : forward.operands)
      placeholders.push_back(detail::make_leaf(graph_.type(operand)));
    const Tensor recorded = detail::record_composite(
        placeholders, settings.attributes(std::move(name)), std::bind_front(function, settings))[0];
    return detail::node_of(recorded).body;
  }

  // `fill` adds the ops of the new body, and returns its outputs. Equal layers share the result.
  void replace_body(ir::Op& op, const auto& fill) {
    ir::BodyPtr& made = bodies_[op.body->hash];
    if (!made) {
      ir::Graph body;
      std::vector<Value> inputs;
      for (const Value operand : op.operands) inputs.push_back(body.add_input(graph_, operand));
      body.set_outputs(fill(body, inputs));
      made = make_body(std::move(body));
    }
    op.body = made;
  }

  ir::Graph& graph_;
  // Of each forward op, by its identity.
  std::map<Hash, ir::Values> results_;
  // By the hash of the body that each replaces.
  std::map<Hash, ir::BodyPtr> bodies_;
};

}  // namespace

ir::Graph save_attention_statistics(const ir::Graph& graph) {
  const auto is_long = [&](const ir::Op& op) { return is_long_attention(graph, op); };
  if (std::ranges::none_of(graph.ops(), is_long)) return graph;

  Rewriter out(graph);
  StatisticsSaver saver(out.graph());
  for (const ir::Op& op : graph.ops()) {
    if (!is_long(op)) {
      out.keep(op);
    } else if (op.attributes.text("name") == "attention") {
      out.bind(op, saver.add_forward(out.translate(op)));
    } else {
      out.bind(op, saver.add_gradient(out.translate(op)));
    }
  }
  // The next product has usually rounded the output already.
  return merge_common_ops(out.finish());
}

}  // namespace gradatim::cpu
