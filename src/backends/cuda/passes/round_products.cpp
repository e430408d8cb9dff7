#include "backends/cuda/passes/round_products.h"

#include <algorithm>
#include <ranges>

#include "ir/contraction.h"
#include "passes/composites/accumulate.h"
#include "passes/core/rewriter.h"

namespace gradatim::cuda {
namespace {

using ir::Op;
using ir::OpKind;
using ir::Value;
using passes::is_contract_add;

constexpr std::size_t kTotalOperand = 2;
// A sum in bf16 is rounded after each term, so a longer one stays f32.
constexpr int kMostRoundedTerms = 4;

// For each value, whether it is a product or a sum of them that may be rounded.
std::vector<bool> find_activations(const ir::Graph& graph, const std::vector<int>& uses) {
  std::vector<int> terms(graph.value_count(), 1);
  for (const Op& op : graph.ops()) {
    if (is_contract_add(op)) terms[op.result()] += terms[op.operands[kTotalOperand]];
  }
  std::vector<bool> leads_to_product(graph.value_count());
  // Results, and the parts of a long sum.
  std::vector<bool> stays_wide(graph.value_count());
  for (const Value output : graph.outputs()) stays_wide[passes::behind_views(graph, output)] = true;
  std::vector<bool> found(graph.value_count());
  for (const Op& op : std::views::reverse(graph.ops())) {
    if (op.results.empty() || op.origin.phase == Phase::update) continue;
    const bool leads =
        std::ranges::any_of(op.results, [&](Value v) { return leads_to_product[v]; });
    found[op.result()] =
        leads && !stays_wide[op.result()] && terms[op.result()] <= kMostRoundedTerms;
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      const Value operand = op.operands[i];
      const bool is_total = is_contract_add(op) && i == kTotalOperand;
      if (leads || (!is_total && (op.kind == OpKind::contract || op.body != nullptr)))
        leads_to_product[operand] = true;
      if ((op.kind == OpKind::reduce_sum && uses[operand] == 1) ||
          (is_total && !found[op.result()]))
        stays_wide[passes::behind_views(graph, operand)] = true;
    }
  }
  return found;
}

class ProductRounder {
 public:
  explicit ProductRounder(const ir::Graph& graph)
      : graph_(graph),
        out_(graph),
        uses_(passes::count_uses(graph)),
        is_activation_(find_activations(graph, uses_)),
        narrow_(graph.value_count(), ir::kNoValue),
        terms_(graph.value_count()) {}

  ir::Graph run() && {
    for (const Op& op : graph_.ops()) {
      if (op.kind == OpKind::convert && is_narrow(op.operands[0]) && is_bf16(op.result())) {
        out_.bind(op.result(), narrow_[op.operands[0]]);
      } else if (std::optional<Op> narrow = narrow_form(op)) {
        const Value value = narrow_[op.result()] = out_.graph().add(*std::move(narrow)).result();
        out_.bind(op.result(), passes::Builder(out_.graph(), op.origin)
                                   .add(OpKind::convert, {value}, {{"dtype", DType::f32}}));
      } else {
        out_.keep(op);
        note_rounded_product(op);
      }
    }
    return out_.finish();
  }

 private:
  bool is_bf16(Value value) const { return graph_.type(value).dtype == DType::bf16; }
  bool is_narrow(Value value) const { return narrow_[value] != ir::kNoValue; }
  bool multiplies_bf16(const Op& op) const {
    return is_bf16(op.operands[0]) && is_bf16(op.operands[1]);
  }

  // A forward product was rounded already, and may be a term of a sum once it is widened.
  void note_rounded_product(const Op& op) {
    if (op.kind != OpKind::convert || graph_.type(op.result()).dtype != DType::f32) return;
    const Value product = op.operands[0];
    const Op* maker = graph_.producer(product);
    if (maker == nullptr || maker->kind != OpKind::contract || !is_bf16(product) ||
        uses_[product] != 1 || uses_[op.result()] != 1) {
      return;
    }
    narrow_[op.result()] = out_[product];
    terms_[op.result()] = 1;
  }

  // The op that gives the same f32 value in bf16, if there is one.
  std::optional<Op> narrow_form(const Op& op) {
    if (op.results.size() != 1 || graph_.type(op.result()).dtype != DType::f32 ||
        op.origin.phase == Phase::update) {
      return {};
    }
    Op narrow = out_.translate(op);
    switch (op.kind) {
      case OpKind::contract:
        if (!is_activation_[op.result()] || !multiplies_bf16(op)) return {};
        narrow.attributes.set("dtype", DType::bf16);
        terms_[op.result()] = 1;
        return narrow;
      case OpKind::composite: {
        if (!is_contract_add(op) || !is_activation_[op.result()] || !multiplies_bf16(op)) return {};
        const Value total = op.operands[kTotalOperand];
        if (!is_narrow(total)) return {};
        narrow.operands.pop_back();
        terms_[op.result()] = terms_[total] + 1;
        return passes::contract_add(out_.graph(), std::move(narrow), narrow_[total]);
      }
      case OpKind::add: return sum_in_place(op);
      case OpKind::reshape:
      case OpKind::transpose:
      case OpKind::slice:
      case OpKind::gather:
        if (!is_narrow(op.operands[0])) return {};
        narrow.operands[0] = narrow_[op.operands[0]];
        return narrow;
      case OpKind::concat:
        if (!std::ranges::all_of(op.operands, [&](Value part) { return is_narrow(part); }))
          return {};
        narrow.operands = passes::mapped(op.operands, narrow_);
        return narrow;
      default: return {};
    }
  }

  // The larger product comes last: it hides the time that reading the total takes.
  std::optional<Op> sum_in_place(const Op& sum) {
    const auto is_term = [&](Value value) { return terms_[value] > 0 && uses_[value] == 1; };
    const int terms = terms_[sum.operands[0]] + terms_[sum.operands[1]];
    if (!std::ranges::all_of(sum.operands, is_term) || terms > kMostRoundedTerms) return {};
    const ir::Graph& graph = out_.graph();
    const auto size = [&](Value value) {
      const Op& op = *graph.producer(value);
      return op.kind == OpKind::contract ? ir::multiply_adds(graph, op) : -1;
    };
    Value total = narrow_[sum.operands[0]];
    Value last = narrow_[sum.operands[1]];
    if (size(total) > size(last)) std::swap(total, last);
    Op product = *graph.producer(last);
    if (product.kind != OpKind::contract) return {};
    product.origin.phase = sum.origin.phase;
    terms_[sum.result()] = terms;
    return passes::contract_add(graph, std::move(product), total);
  }

  const ir::Graph& graph_;
  passes::Rewriter out_;
  std::vector<int> uses_;
  std::vector<bool> is_activation_;
  // For each old f32 value: the new bf16 one that it is widened from, and how many products that
  // adds up.
  std::vector<Value> narrow_;
  std::vector<int> terms_;
};

}  // namespace

ir::Graph round_products(const ir::Graph& graph) { return ProductRounder(graph).run(); }

}  // namespace gradatim::cuda
