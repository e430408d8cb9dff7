#include "passes/core/cost.h"

#include <cmath>

#include "base/dtype.h"
#include "ir/contraction.h"

namespace gradatim::passes {
namespace {

using ir::OpKind;

// The cost of one element, where that of an addition is 1.
double weight_of(OpKind kind) {
  if (kind == OpKind::random || kind == OpKind::pow || kind == OpKind::atan2) return 10;
  return kind >= OpKind::sqrt && kind <= OpKind::sigmoid ? 4 : 1;
}

double product_seconds(const ir::Graph& graph, const ir::Op& op, const Rates& rates) {
  const DType a = graph.type(op.operands[0]).dtype;
  const bool is_half_pair = is_half(a) && graph.type(op.operands[1]).dtype == a;
  const double rate = is_half_pair ? rates.half_multiply_adds : rates.multiply_adds;
  return ir::multiply_adds(graph, op) * (1 / rate) * (size_of(a) == 8 ? 2 : 1);
}

// Each element is compared with about log2 of the number that are kept, and not in vectors.
double sort_seconds(const ir::Graph& graph, const ir::Op& op, const Rates& rates) {
  constexpr double kComparisonWeight = 16;
  const double comparisons = static_cast<double>(graph.type(op.operands[0]).numel()) *
                             std::log2(2 + op.attributes.integer("size"));
  return comparisons * (1 / rates.elements) * kComparisonWeight;
}

double traffic_seconds(const ir::Graph& graph, std::span<const ir::Value> values,
                       const Rates& rates) {
  double bytes = 0;
  for (const ir::Value value : values) bytes += static_cast<double>(graph.type(value).bytes());
  return bytes * (1 / rates.bytes);
}

}  // namespace

double estimate_seconds(const ir::Graph& graph, const ir::Op& op, const Rates& rates) {
  if (is_alias(op.kind) || is_effect(op.kind) || op.kind == OpKind::constant) return 0;
  // The sending and the waiting are counted in traffic.cpp.
  if (op.kind == OpKind::exchange) return traffic_seconds(graph, op.results, rates);
  if (info(op.kind).op_class != ir::OpClass::other) {
    const bool reduces = info(op.kind).op_class == ir::OpClass::reduction;
    const ir::Type& swept = graph.type(reduces ? op.operands[0] : op.result());
    return static_cast<double>(swept.numel()) * (1 / rates.elements) * weight_of(op.kind);
  }
  const auto times = [&](const char* count) {
    return static_cast<double>(op.attributes.integer(count)) *
           estimate_seconds(op.body->graph, rates);
  };
  double seconds = traffic_seconds(graph, op.results, rates);
  switch (op.kind) {
    case OpKind::contract: return seconds + product_seconds(graph, op, rates);
    case OpKind::sort: return seconds + sort_seconds(graph, op, rates);
    case OpKind::scan: return seconds + times("length");
    case OpKind::parallel: return times("parts");
    case OpKind::call:
    case OpKind::fusion: return estimate_seconds(op.body->graph, rates);
    case OpKind::composite:
      if (op.attributes.find(kInlinedLater) != nullptr)
        return estimate_seconds(op.body->graph, rates);
      // A composite's kernel keeps its body's values out of memory, so only the products count.
      for (const ir::Op& inner : op.body->graph.ops()) {
        if (inner.kind == OpKind::contract)
          seconds += product_seconds(op.body->graph, inner, rates);
      }
      return seconds;
    default: return 2 * seconds;
  }
}

double estimate_seconds(const ir::Graph& graph, const Rates& rates) {
  double seconds = 0;
  for (const ir::Op& op : graph.ops()) seconds += estimate_seconds(graph, op, rates);
  return seconds;
}

}  // namespace gradatim::passes
