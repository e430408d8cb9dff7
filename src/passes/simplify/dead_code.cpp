#include "passes/simplify/dead_code.h"

#include <algorithm>
#include <ranges>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Value;

enum class Scans : std::uint8_t { whole, outer_results, everything };

Scans for_bodies(Scans scans) { return scans == Scans::everything ? scans : Scans::whole; }

std::vector<Value> chosen(const std::vector<Value>& values, const std::vector<bool>& flags,
                          std::size_t first_flag = 0) {
  std::vector<Value> kept;
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (flags[first_flag + i]) kept.push_back(values[i]);
  }
  return kept;
}

std::vector<bool> live_values(const ir::Graph& graph, const std::vector<Value>& outputs,
                              Scans scans);

// Which results and operands of a scan stay.
struct Survivors {
  Survivors(const ir::Op& op, const std::vector<bool>& live, Scans scans) {
    const ir::Graph& body = op.body->graph;
    const auto carries = static_cast<std::size_t>(op.attributes.integer("carries"));
    const std::size_t first_const = carries + op.attributes.integer("xs");
    for (const Value result : op.results) results.push_back(live[result]);
    // A carry that the body reads must also be yielded. Each round but the last adds one.
    std::vector<bool> read;
    for (bool grew = true; grew;) {
      grew = false;
      read = live_values(body, chosen(body.outputs(), results), for_bodies(scans));
      for (std::size_t i = 0; i < carries; ++i) {
        if (read[body.inputs()[i]] && !results[i]) results[i] = grew = true;
      }
    }
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const bool is_spared = i < first_const && scans == Scans::outer_results;
      operands.push_back(i < carries ? results[i] : is_spared || read[body.inputs()[i]]);
    }
  }

  std::vector<bool> results;
  std::vector<bool> operands;
};

bool is_live(const ir::Op& op, const std::vector<bool>& live) {
  return is_effect(op.kind) || std::ranges::any_of(op.results, [&](Value v) { return live[v]; });
}

bool is_pruned(const ir::Op& op, Scans scans) {
  return op.kind == ir::OpKind::scan && scans != Scans::whole;
}

std::vector<bool> live_values(const ir::Graph& graph, const std::vector<Value>& outputs,
                              Scans scans) {
  std::vector<bool> live(graph.value_count());
  for (const Value output : outputs) live[output] = true;
  for (const ir::Op& op : std::views::reverse(graph.ops())) {
    if (!is_live(op, live)) continue;
    if (is_pruned(op, scans)) {
      for (const Value v : chosen(op.operands, Survivors(op, live, scans).operands)) live[v] = true;
    } else {
      for (const Value operand : op.operands) live[operand] = true;
    }
  }
  return live;
}

ir::Graph without_dead(const ir::Graph& graph, Scans scans);

void add_pruned(const ir::Op& op, const Survivors& kept, Scans scans, Rewriter& out) {
  ir::Scan scan = ir::Scan::of(out.translate(op));
  ir::Graph body = scan.graph();
  body.set_outputs(chosen(body.outputs(), kept.results));
  body = without_dead(body, for_bodies(scans));
  scan.body = make_body(extract(body, chosen(body.inputs(), kept.operands), body.outputs()));
  const auto [carries, xs, consts] = scan.operands;
  scan.operands = {chosen(carries, kept.operands), chosen(xs, kept.operands, carries.size()),
                   chosen(consts, kept.operands, carries.size() + xs.size())};
  const std::vector<Value> results = out.graph().add(scan.op()).results;
  auto next = results.begin();
  for (const Value old : chosen(op.results, kept.results)) out.bind(old, *next++);
}

ir::Graph without_dead(const ir::Graph& graph, Scans scans) {
  const std::vector<bool> live = live_values(graph, graph.outputs(), scans);
  Rewriter out(graph);
  for (const ir::Op& old : graph.ops()) {
    if (!is_live(old, live)) continue;
    if (is_pruned(old, scans)) {
      add_pruned(old, Survivors(old, live, scans), scans, out);
      continue;
    }
    if (old.kind != ir::OpKind::parallel) {
      out.keep(old);
      continue;
    }
    ir::Op op = out.translate(old);
    op.body = make_body(without_dead(op.body->graph, scans));
    out.replace(old, std::move(op));
  }
  return out.finish();
}

}  // namespace

ir::Graph remove_dead_code(const ir::Graph& graph) {
  return without_dead(graph, Scans::everything);
}

ir::Graph remove_dead_ops(const ir::Graph& graph) { return without_dead(graph, Scans::whole); }

ir::Graph remove_dead_results(const ir::Graph& graph) {
  return without_dead(graph, Scans::outer_results);
}

}  // namespace gradatim::passes
