#include "passes/simplify/nan_checks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;

bool only_moves_elements(const Op& op) {
  return is_alias(op.kind) || op.kind == OpKind::concat || op.kind == OpKind::gather ||
         op.kind == OpKind::select || op.kind == OpKind::convert ||
         op.kind == OpKind::mark_sharding;
}

bool can_make_nan(const Op& op) {
  if (op.kind != OpKind::constant) return !only_moves_elements(op);
  const double* real = std::get_if<double>(op.attributes.find("value"));
  return real != nullptr && std::isnan(*real);
}

class NanChecker {
 public:
  explicit NanChecker(const ir::Graph& graph)
      : graph_(graph), out_(graph), other_uses_(count_uses(graph)), seen_(graph.value_count()) {
    for (const Op& op : graph.ops()) {
      if (op.kind != OpKind::select) continue;
      --other_uses_[op.operands[1]];
      --other_uses_[op.operands[2]];
    }
  }

  ir::Graph run() {
    for (const Op& op : graph_.ops()) {
      // The old value of a state is not read by the store that replaces it.
      for (std::size_t i = op.kind == OpKind::store ? 1 : 0; i < op.operands.size(); ++i) {
        check_operand(op, i);
      }
      out_.keep(op);
      for (const Value result : op.results) {
        if (other_uses_[result] > 0 && can_make_nan(op)) check(out_[result], op, " made a NaN");
      }
    }
    return out_.finish();
  }

 private:
  void check_operand(const Op& op, std::size_t i) {
    const Value value = op.operands[i];
    const Op* maker = graph_.producer(value);
    if (maker == nullptr) {
      if (!seen_[value]) check(out_[value], op, " was given a state or an argument with a NaN");
      seen_[value] = true;
    } else if (other_uses_[value] == 0 && can_make_nan(*maker)) {
      const ir::Type& type = graph_.type(value);
      if (!is_floating(type.dtype)) return;
      const Value zero = add({OpKind::constant,
                              {},
                              {{"dtype", type.dtype}, {"shape", type.shape}, {"value", 0.0}},
                              maker->origin});
      Op taken = out_.translate(op);
      taken.operands[3 - i] = zero;
      check(add(std::move(taken)), *maker, " made a NaN");
    }
  }

  Value add(Op op) { return out_.graph().add(std::move(op)).result(); }

  void check(Value value, const Op& blamed, const char* fault) {
    const ir::Type type = out_.graph().type(value);
    if (!is_floating(type.dtype) || type.numel() == 0) return;
    const ir::Origin& origin = blamed.origin;
    if (size_of(type.dtype) < sizeof(float)) {
      value = add({OpKind::convert, {value}, {{"dtype", DType::f32}}, origin});
    }
    ir::Integers axes(type.rank());
    std::iota(axes.begin(), axes.end(), 0);
    value = add({OpKind::eq, {value, value}, {}, origin});
    value = add({OpKind::reduce_min, {value}, {{"axes", axes}}, origin});
    value = add({OpKind::reshape, {value}, {{"shape", Shape{}}}, origin});
    const std::string name = blamed.kind == OpKind::composite ? blamed.attributes.text("name")
                                                              : std::string(info(blamed.kind).name);
    out_.graph().add({OpKind::check, {value}, {{"nan", 1}, {"text", name + fault}}, origin});
  }

  const ir::Graph& graph_;
  Rewriter out_;
  // For each value, its uses other than as a branch of a select.
  std::vector<int> other_uses_;
  std::vector<bool> seen_;
};

}  // namespace

ir::Graph add_nan_checks(const ir::Graph& graph) { return NanChecker(graph).run(); }

}  // namespace gradatim::passes
