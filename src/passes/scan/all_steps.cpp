#include "passes/scan/all_steps.h"

#include <algorithm>

#include "base/dtype.h"
#include "ir/contraction.h"

namespace gradatim::passes {

using ir::OpClass;
using ir::OpKind;
using ir::Value;

AllSteps::AllSteps(Builder& out, const ir::Scan& scan)
    : out_(out),
      body_(scan.graph()),
      length_(scan.length),
      stacked_(body_.value_count(), ir::kNoValue),
      fixed_(body_.value_count(), ir::kNoValue),
      sums_(body_.value_count(), ir::kNoValue),
      was_run_(body_.value_count()) {
  const ir::ScanInputs inputs = scan.inputs();
  for (std::size_t i = 0; i < inputs.xs.size(); ++i) stacked_[inputs.xs[i]] = scan.operands.xs[i];
  for (std::size_t i = 0; i < inputs.consts.size(); ++i)
    fixed_[inputs.consts[i]] = scan.operands.consts[i];
}

bool AllSteps::can_run(const ir::Op& op) {
  const OpClass op_class = info(op.kind).op_class;
  return op.kind == OpKind::contract || op.kind == OpKind::concat || op.kind == OpKind::gather ||
         op.kind == OpKind::scatter_add ||
         (op_class != OpClass::other && op_class != OpClass::source);
}

std::vector<bool> AllSteps::needs_no_carry(const ir::Scan& scan) {
  std::vector<bool> is_ready(scan.graph().value_count());
  for (const Value input : std::span(scan.graph().inputs()).subspan(scan.operands.carries.size())) {
    is_ready[input] = true;
  }
  for (const ir::Op& op : scan.graph().ops()) {
    if (op.kind != OpKind::constant && !can_run(op)) continue;
    is_ready[op.result()] = std::ranges::all_of(op.operands, [&](Value v) { return is_ready[v]; });
  }
  return is_ready;
}

Value AllSteps::add(const ir::Op& like, const std::vector<Value>& operands,
                    ir::Attributes attributes) {
  return out_.graph().add({like.kind, operands, std::move(attributes), like.origin}).result();
}

// A const, or a constant of the body.
Value AllSteps::fixed(Value value) {
  if (fixed_[value] == ir::kNoValue) {
    fixed_[value] = add(*body_.producer(value), {}, body_.producer(value)->attributes);
  }
  return fixed_[value];
}

Value AllSteps::stacked(Value value) {
  return varies(value) ? stacked_[value] : out_.repeat(fixed(value), length_);
}

Value AllSteps::product(const ir::Op& op, bool sums_steps) {
  ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
  const char step = terms.unused_letter();
  const auto operand = [&](Value value, std::string& letters, bool is_needed) {
    if (!varies(value) && !is_needed) return fixed(value);
    letters.insert(letters.begin(), step);
    return stacked(value);
  };
  const Value a = operand(op.operands[0], terms.a, !varies(op.operands[1]));
  const Value b = operand(op.operands[1], terms.b, false);
  if (!sums_steps) terms.out.insert(terms.out.begin(), step);
  ir::Attributes attributes = op.attributes;
  attributes.set("spec", terms.spec());
  return add(op, {a, b}, std::move(attributes));
}

void AllSteps::run(const ir::Op& op) {
  was_run_[op.result()] = true;
  if (op.kind == OpKind::contract) return bind(op.result(), product(op, /*sums_steps=*/false));
  ir::Attributes attributes;
  for (auto [name, value] : op.attributes.entries()) {
    if (name == "axis") ++std::get<std::int64_t>(value);
    if (auto* list = std::get_if<ir::Integers>(&value)) {
      for (std::int64_t& axis : *list) axis += name == "shape" ? 0 : 1;
      if (name != "axes") list->insert(list->begin(), name == "shape" ? length_ : 0);
    }
    attributes.set(name, std::move(value));
  }
  std::vector<Value> operands = op.operands;
  for (Value& operand : operands) operand = stacked(operand);
  bind(op.result(), add(op, operands, std::move(attributes)));
}

// Pushes the sum through linear ops into the products, so that no step's own term is materialized.
Value AllSteps::summed(Value value) {
  const ir::Op* op = body_.producer(value);
  if (!was_run_[value]) return out_.sum_away(stacked(value));
  if (sums_[value] != ir::kNoValue) return sums_[value];
  const auto varying = std::ranges::count_if(op->operands, [&](Value v) { return varies(v); });
  if (op->kind == OpKind::contract && varying == 2)
    return sums_[value] = product(*op, /*sums_steps=*/true);

  // The steps of a half-precision operand cannot be summed first.
  const bool has_half =
      std::ranges::any_of(op->operands, [&](Value v) { return is_half(body_.type(v).dtype); });
  const bool scales =
      (op->kind == OpKind::mul || op->kind == OpKind::contract) && varying == 1 && !has_half;
  const bool adds = info(op->kind).op_class == OpClass::view || op->kind == OpKind::add ||
                    op->kind == OpKind::sub || op->kind == OpKind::neg ||
                    op->kind == OpKind::concat || op->kind == OpKind::reduce_sum;
  if (!scales && !adds) return out_.sum_away(stacked(value));
  std::vector<Value> operands = op->operands;
  for (Value& operand : operands)
    operand = scales && !varies(operand) ? fixed(operand) : summed(operand);
  return sums_[value] = add(*op, operands, op->attributes);
}

}  // namespace gradatim::passes
