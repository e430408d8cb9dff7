#include "passes/layers/stamp.h"

#include <algorithm>
#include <map>

#include "passes/core/rewriter.h"
#include "passes/simplify/inline.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::Value;

// The commands of a loop have the origins of its body's ops. Those of a fusion's are never shown.
void locate(Op& op, ir::Locator& locator) {
  op.origin = locator.locate(op.origin);
  if (!is_loop(op.kind)) return;
  Rewriter out(op.body->graph);
  for (const Op& old : op.body->graph.ops()) {
    Op inner = out.translate(old);
    locate(inner, locator);
    out.replace(old, std::move(inner));
  }
  op.body = make_body(out.finish());
}

// Adds copies of one body to a graph.
class Stamp {
 public:
  explicit Stamp(ir::Graph body)
      : body_(std::move(body)),
        values_(body_.value_count(), ir::kNoValue),
        is_new_(body_.value_count()) {}

  const ir::Graph& body() const { return body_; }

  void apply(const Op& call, Rewriter& out) {
    for (std::size_t i = 0; i < call.operands.size(); ++i)
      set(body_.inputs()[i], out[call.operands[i]]);
    ir::Locator locator(call.origin);
    for (const Op& op : body_.ops()) {
      if (values_[op.result()] != ir::kNoValue &&
          std::ranges::none_of(op.operands, [&](Value x) { return is_new_[x] != 0; })) {
        for (const Value result : op.results) set(result, values_[result]);
        continue;
      }
      Op copy = with_operands_mapped(op, values_);
      locate(copy, locator);
      const Op& added = out.graph().add(std::move(copy), body_);
      for (std::size_t i = 0; i < op.results.size(); ++i) set(op.results[i], added.results[i]);
    }
    for (std::size_t i = 0; i < call.results.size(); ++i)
      out.bind(call.results[i], values_[body_.outputs()[i]]);
  }

 private:
  void set(Value value, Value copy) {
    is_new_[value] = values_[value] != copy ? 1 : 0;
    values_[value] = copy;
  }

  ir::Graph body_;
  // What each value of the body is in the latest copy, and whether it was another before.
  std::vector<Value> values_;
  std::vector<char> is_new_;
};

}  // namespace

ir::Graph stamp_layers(const ir::Graph& graph, const Pass& finish,
                       std::optional<Phase> passed_over) {
  const auto is_stamped = [&](const Op& op) {
    return is_sealed(op) && op.origin.phase != passed_over;
  };
  const auto key_of = [](const Op& call) { return std::pair(call.body->hash, call.body->origins); };
  std::map<std::pair<Hash, Hash>, Stamp> stamps;
  std::size_t ops = graph.ops().size();
  std::size_t values = graph.value_count();
  for (const Op& op : graph.ops()) {
    if (!is_stamped(op)) continue;
    if (!stamps.contains(key_of(op))) stamps.emplace(key_of(op), finish(op.body->graph));
    const ir::Graph& body = stamps.at(key_of(op)).body();
    ops += body.ops().size();
    values += body.value_count();
  }

  Rewriter out(graph);
  out.graph().reserve(ops, values);
  for (const Op& op : graph.ops()) {
    if (is_stamped(op)) {
      stamps.at(key_of(op)).apply(op, out);
    } else {
      out.keep(op);
    }
  }
  return out.finish();
}

}  // namespace gradatim::passes
