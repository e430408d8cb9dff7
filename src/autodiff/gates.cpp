#include "autodiff/gates.h"

#include <gradatim/ops.h>

#include "autodiff/used_positions.h"

namespace gradatim::detail {

Tensor Gates::gated(const Tensor& x, const StepKinds& own, const StepKinds& used) {
  if (own == used) return x;
  Tensor& flag = flags_[own];
  if (!flag.defined()) flag = make_leaf({DType::boolean, {}});
  return where(flag, x, 0);
}

StepKinds Gates::kinds_of(Id value) const {
  const auto found = kinds_.find(value);
  return found == kinds_.end() ? StepKinds() : found->second;
}

StepKinds Gates::kinds_of_term(const Tensor& term, Id source) const {
  StepKinds kinds = kinds_.at(source);
  if (!is_masking(node_of(term))) return kinds;
  const Node* mask = &node_of(node_of(term).inputs[0]);
  while (mask->role == Role::op && info(mask->kind).op_class == ir::OpClass::view)
    mask = &node_of(mask->inputs[0]);
  if (const auto found = switches_.find(mask->id); found != switches_.end()) {
    for (std::size_t i = 0; i < kinds.size(); ++i) kinds[i] = kinds[i] && found->second[i];
  }
  return kinds;
}

Tensor Gates::accumulate(Id value, const Tensor& total, const Tensor& term, Id source) {
  const StepKinds of_term = kinds_of_term(term, source);
  StepKinds& kinds = kinds_[value];
  if (!total.defined()) {
    kinds = of_term;
    return term;
  }
  const StepKinds of_total = kinds;
  for (std::size_t i = 0; i < kinds.size(); ++i) kinds[i] = of_total[i] || of_term[i];
  const Tensor first = gated(total, of_total, kinds);
  return first + gated(term, of_term, kinds);
}

Tensor Gates::finish(Id value, const Tensor& total) {
  const StepKinds& kinds = kinds_.at(value);
  return gated(total, kinds, StepKinds(kinds.size(), true));
}

}  // namespace gradatim::detail
