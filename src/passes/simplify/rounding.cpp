#include "passes/simplify/rounding.h"

#include <algorithm>
#include <optional>
#include <ranges>

#include "base/dtype.h"
#include "passes/core/rewriter.h"
#include "passes/simplify/half_products.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

// What the readers of a value need of it.
struct Demand {
  // A half type if all of them round to it, and otherwise f32. Nothing if there is no reader.
  std::optional<DType> dtype;
  // Summed over the readers.
  std::int64_t elements = 0;

  void add(DType wanted, std::int64_t count) {
    dtype = !dtype || dtype == wanted ? wanted : DType::f32;
    elements += count;
  }
};

class SourceRounder {
 public:
  explicit SourceRounder(const ir::Graph& graph)
      : graph_(graph),
        out_(graph),
        demands_(graph.value_count()),
        rounded_(graph.value_count(), ir::kNoValue) {
    for (const Value output : graph.outputs()) demands_[output].add(DType::f32, 0);
    for (const Op& op : std::views::reverse(graph.ops())) add_demands(op);
  }

  ir::Graph run() && {
    for (const Op& op : graph_.ops()) {
      if (is_rounding(op) && rounded_[op.operands[0]] != ir::kNoValue) {
        out_.bind(op.result(), rounded_[op.operands[0]]);
        continue;
      }
      out_.keep(op);
      if (op.results.size() != 1) continue;
      if (const std::optional<DType> dtype = half_demand(op.result())) add_rounded_form(op, *dtype);
    }
    return out_.finish();
  }

 private:
  static bool is_view(const Op& op) { return info(op.kind).op_class == ir::OpClass::view; }

  bool is_rounding(const Op& op) const {
    return op.kind == OpKind::convert && is_half(graph_.type(op.result()).dtype) &&
           graph_.type(op.operands[0]).dtype == DType::f32;
  }

  std::optional<DType> half_demand(Value value) const {
    const std::optional<DType> dtype = demands_[value].dtype;
    return dtype && is_half(*dtype) ? dtype : std::nullopt;
  }

  // Nothing is converted only to be sliced away.
  bool is_worth_rounding(Value value) const {
    return half_demand(value) && demands_[value].elements >= graph_.type(value).numel();
  }

  void add_demands(const Op& op) {
    std::optional<DType> passed_on;
    if (is_rounding(op)) {
      passed_on = graph_.type(op.result()).dtype;
    } else if (is_view(op) || (op.kind == OpKind::concat && is_worth_rounding(op.result()))) {
      passed_on = half_demand(op.result());
    }
    for (const Value operand : op.operands) {
      const std::int64_t all = graph_.type(operand).numel();
      demands_[operand].add(passed_on.value_or(DType::f32),
                            is_view(op) ? std::min(all, demands_[op.result()].elements) : all);
    }
  }

  Value rounded(Value value, DType dtype, const ir::Origin& origin) {
    if (rounded_[value] != ir::kNoValue) return rounded_[value];
    const Value source = before_widening(graph_, value);
    if (graph_.type(source).dtype == dtype) return out_[source];
    const Value result =
        Builder(out_.graph(), origin).add(OpKind::convert, {out_[value]}, {{"dtype", dtype}});
    if (half_demand(value)) rounded_[value] = result;
    return result;
  }

  // Beside the op's f32 form, which then has no reader that is not dead.
  void add_rounded_form(const Op& op, DType dtype) {
    Op narrow = out_.translate(op);
    if (op.kind == OpKind::contract) {
      const auto has_dtype = [&](Value value) { return graph_.type(value).dtype == dtype; };
      if (!std::ranges::all_of(op.operands, has_dtype)) return;
      narrow.attributes.set("dtype", dtype);
    } else if (is_view(op)
                   ? rounded_[op.operands[0]] != ir::kNoValue || is_worth_rounding(op.operands[0])
                   : op.kind == OpKind::concat && is_worth_rounding(op.result())) {
      for (std::size_t i = 0; i < op.operands.size(); ++i)
        narrow.operands[i] = rounded(op.operands[i], dtype, op.origin);
    } else {
      return;
    }
    rounded_[op.result()] = out_.graph().add(std::move(narrow)).result();
  }

  const ir::Graph& graph_;
  Rewriter out_;
  std::vector<Demand> demands_;
  // In the new graph: each old value in the half type that all its readers want.
  std::vector<Value> rounded_;
};

}  // namespace

ir::Graph round_at_source(const ir::Graph& graph) { return SourceRounder(graph).run(); }

}  // namespace gradatim::passes
