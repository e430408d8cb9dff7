#include "passes/memory/unused_results.h"

#include <algorithm>

#include "passes/core/builder.h"
#include "passes/core/rewriter.h"
#include "passes/simplify/dead_code.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

// The scan as a graph of its operands, with its first step outside the loop.
ir::Graph with_first_step_apart(const ir::Graph& graph, const ir::Op& op) {
  ir::Graph out;
  std::vector<Value> inputs;
  for (const Value operand : op.operands) inputs.push_back(out.add_input(graph.type(operand)));
  Builder build(out, op.origin);
  ir::Scan rest = ir::Scan::of(op);
  rest.operands = rest.operands.grouped(inputs);
  --rest.length;

  ir::ScanInputs first = rest.operands;
  for (std::size_t i = 0; i < first.xs.size(); ++i) {
    const Value whole = first.xs[i];
    first.xs[i] = build.reshape(build.slice(whole, rest.reverse ? rest.length : 0, 1),
                                ir::unstacked(build.type(whole)).shape);
    rest.operands.xs[i] = build.slice(whole, rest.reverse ? 0 : 1, rest.length);
  }
  const ir::ScanOutputs step = rest.grouped(splice(out, rest.graph(), first.all()));
  rest.operands.carries = step.carries;
  ir::ScanOutputs results = rest.grouped(build.add(rest));
  for (std::size_t i = 0; i < step.ys.size(); ++i) {
    const Value row = build.repeat(step.ys[i], 1);
    results.ys[i] =
        rest.reverse ? build.concat(results.ys[i], row) : build.concat(row, results.ys[i]);
  }
  out.set_outputs(results.all());
  return out;
}

// Finds the absent values of a graph, and puts a constant zero in the place of each.
class Absences {
 public:
  Absences(const ir::Graph& graph, const std::vector<bool>& inputs, bool may_peel = true)
      : graph_(graph), out_(graph), absent_(graph.value_count()), may_peel_(may_peel) {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i]) drop(graph.inputs()[i], {});
    }
    for (const ir::Op& op : graph.ops()) visit(op);
  }

  std::vector<bool> outputs() const { return flags(graph_.outputs()); }
  ir::Graph finish() { return out_.finish(); }

 private:
  std::vector<bool> flags(std::span<const Value> values) const {
    std::vector<bool> found;
    for (const Value value : values) found.push_back(absent_[value]);
    return found;
  }

  bool adds_nothing(Value value) const {
    return absent_[value] || is_zero(graph_, behind_views(graph_, value));
  }

  void drop(Value value, const ir::Origin& origin) {
    absent_[value] = true;
    out_.bind(value, Builder(out_.graph(), origin).zeros(graph_.type(value)));
  }

  void drop_results(const ir::Op& op, const std::vector<bool>& is_absent) {
    for (std::size_t i = 0; i < op.results.size(); ++i) {
      if (is_absent[i]) drop(op.results[i], op.origin);
    }
  }

  void visit(const ir::Op& op) {
    const std::vector<bool> operands = flags(op.operands);
    if (std::ranges::count(operands, true) == 0) {
      out_.keep(op);
    } else if (op.kind == OpKind::scan) {
      visit_scan(op, operands);
    } else if (op.kind == OpKind::parallel) {
      Absences body(op.body->graph, operands);
      replace_body(op, body);
    } else if (op.body) {
      inline_graph(op, Absences(op.body->graph, operands));
    } else if (op.kind == OpKind::optimization_barrier) {
      out_.keep(op);
      drop_results(op, operands);
    } else if (vanishes(op)) {
      drop(op.result(), op.origin);
    } else if (op.kind == OpKind::add) {
      out_.bind(op.result(), out_[op.operands[operands[0] ? 1 : 0]]);
    } else {
      out_.keep(op);
    }
  }

  // For an op that has an absent operand.
  bool vanishes(const ir::Op& op) const {
    const ir::Values& x = op.operands;
    switch (op.kind) {
      case OpKind::mul:
      case OpKind::contract: return true;
      case OpKind::convert:
      case OpKind::neg:
      case OpKind::div:
      case OpKind::reduce_sum:
      case OpKind::cumsum:
      case OpKind::reshape:
      case OpKind::broadcast:
      case OpKind::transpose:
      case OpKind::slice:
      case OpKind::gather:
      case OpKind::stop_gradient:
      case OpKind::mark_sharding: return absent_[x[0]];
      case OpKind::add:
      case OpKind::sub:
      case OpKind::concat:
      case OpKind::stack:
        return std::ranges::all_of(x, [this](Value value) { return adds_nothing(value); });
      case OpKind::select: return adds_nothing(x[1]) && adds_nothing(x[2]);
      case OpKind::scatter_add: return adds_nothing(x[0]) && adds_nothing(x[2]);
      default: return false;
    }
  }

  void replace_body(const ir::Op& old, Absences& body) {
    const std::vector<bool> results = body.outputs();
    ir::Op op = out_.translate(old);
    op.body = make_body(body.finish());
    out_.replace(old, std::move(op));
    drop_results(old, results);
  }

  void inline_graph(const ir::Op& op, Absences inner) {
    const std::vector<bool> results = inner.outputs();
    out_.bind(op, splice(out_.graph(), inner.finish(), out_.translate(op).operands));
    drop_results(op, results);
  }

  void visit_scan(const ir::Op& op, const std::vector<bool>& operands) {
    const ir::Scan scan = ir::Scan::of(op);
    const std::size_t carries = scan.operands.carries.size();
    std::vector<bool> in_body = operands;
    for (std::size_t i = 0; i < carries; ++i) in_body[i] = adds_nothing(op.operands[i]);
    // A carry is absent only if every step leaves it so. Each round but the last removes one.
    for (;;) {
      Absences body(scan.graph(), in_body);
      const std::vector<bool> next = body.outputs();
      bool shrank = false;
      for (std::size_t i = 0; i < carries; ++i) {
        if (!in_body[i] || next[i]) continue;
        if (operands[i] && may_peel_ && scan.length > 1 && can_be_cut(graph_, scan)) {
          // This carry is absent in the first step alone.
          const ir::Graph peeled = with_first_step_apart(graph_, op);
          inline_graph(op, Absences(peeled, operands, /*may_peel=*/false));
          return;
        }
        in_body[i] = false;
        shrank = true;
      }
      if (!shrank) {
        replace_body(op, body);
        return;
      }
    }
  }

  const ir::Graph& graph_;
  Rewriter out_;
  std::vector<bool> absent_;
  bool may_peel_;
};

}  // namespace

PartialBackward drop_cotangents(const ir::Graph& backward, const std::vector<bool>& is_absent) {
  Absences absences(backward, is_absent);
  const std::vector<bool> vanished = absences.outputs();
  const ir::Graph graph = remove_dead_code(absences.finish());

  PartialBackward partial;
  std::vector<Value> outputs;
  for (std::size_t i = 0; i < vanished.size(); ++i) {
    if (vanished[i]) continue;
    partial.outputs.push_back(i);
    outputs.push_back(graph.outputs()[i]);
  }
  const std::vector<bool> is_read = needed_for(graph, outputs);
  std::vector<Value> inputs;
  for (std::size_t i = 0; i < graph.inputs().size(); ++i) {
    if (!is_read[graph.inputs()[i]]) continue;
    partial.inputs.push_back(i);
    inputs.push_back(graph.inputs()[i]);
  }
  partial.graph = extract(graph, inputs, outputs);
  return partial;
}

}  // namespace gradatim::passes
