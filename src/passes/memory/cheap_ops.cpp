#include "passes/memory/cheap_ops.h"

#include <algorithm>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpClass;
using ir::OpKind;
using ir::Value;

constexpr int kLongestCheapChain = 8;
// Fusion brings kernels together past so many products: see fusion/merging.cpp.
constexpr int kNearProducts = 2;

bool is_broadcast(const Op* op) {
  return op != nullptr && (op->kind == OpKind::constant || op->kind == OpKind::broadcast);
}

// Whether each value has a reader that is no pointwise op or reduction.
std::vector<bool> read_from_memory(const ir::Graph& graph) {
  std::vector<bool> found(graph.value_count());
  for (const Value output : graph.outputs()) found[output] = true;
  for (const Op& op : graph.ops()) {
    const OpClass op_class = info(op.kind).op_class;
    if (op_class == OpClass::pointwise || op_class == OpClass::reduction) continue;
    for (const Value operand : op.operands) found[operand] = true;
  }
  return found;
}

class CheapOpRepeater {
 public:
  explicit CheapOpRepeater(const ir::Graph& graph)
      : graph_(graph),
        out_(graph),
        sources_(sources_of_cheap_values(graph, Phase::recompute)),
        made_at_(graph.value_count()) {}

  ir::Graph run() && {
    for (const Op& op : graph_.ops()) add(op);
    return out_.finish();
  }

 private:
  void add(const Op& op) {
    for (const Value operand : op.operands) {
      if (!sources_[operand].empty() && products_ - made_at_[operand] > kNearProducts)
        add(*graph_.producer(operand));
    }
    out_.keep(op);
    if (op.kind == OpKind::contract || op.body != nullptr) ++products_;
    for (const Value result : op.results) made_at_[result] = products_;
  }

  const ir::Graph& graph_;
  Rewriter out_;
  std::vector<std::vector<Value>> sources_;
  // Products, composites and loops so far, and before the latest copy of each value.
  int products_ = 0;
  std::vector<int> made_at_;
};

}  // namespace

std::vector<std::vector<Value>> sources_of_cheap_values(const ir::Graph& graph, Phase phase) {
  const std::vector<bool> in_memory = read_from_memory(graph);
  std::vector<std::vector<Value>> sources(graph.value_count());
  std::vector<int> depths(graph.value_count());
  for (const Op& op : graph.ops()) {
    if (op.origin.phase != phase || info(op.kind).op_class != OpClass::pointwise ||
        in_memory[op.result()]) {
      continue;
    }
    std::vector<Value> found;
    int depth = 1;
    for (const Value operand : op.operands) {
      if (is_broadcast(graph.producer(operand))) continue;
      if (sources[operand].empty()) found.push_back(operand);
      found.insert(found.end(), sources[operand].begin(), sources[operand].end());
      depth = std::max(depth, depths[operand] + 1);
    }
    std::ranges::sort(found);
    found.erase(std::ranges::unique(found).begin(), found.end());
    std::int64_t bytes = 0;
    for (const Value source : found) bytes += graph.type(source).bytes();
    if (depth > kLongestCheapChain || bytes > graph.type(op.result()).bytes()) continue;
    sources[op.result()] = std::move(found);
    depths[op.result()] = depth;
  }
  return sources;
}

ir::Graph repeat_cheap_ops(const ir::Graph& graph) { return CheapOpRepeater(graph).run(); }

}  // namespace gradatim::passes
