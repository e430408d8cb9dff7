#include "tensor/leaves.h"

#include <algorithm>

#include "tensor/context.h"

namespace gradatim::detail {

std::vector<Tensor> Leaves::tensors() const {
  std::vector<Tensor> all;
  all.reserve(places_.size() + shared_.size());
  for (const Tensor* place : places_) all.push_back(*place);
  all.insert(all.end(), shared_.begin(), shared_.end());
  return all;
}

Hash Leaves::signature() const {
  std::vector<std::pair<Id, std::size_t>> ids;
  ids.reserve(shared_.size());
  for (const Tensor& x : shared_) ids.emplace_back(id_of(x), ids.size());
  std::ranges::sort(ids);
  std::vector<std::pair<std::size_t, std::size_t>> repeats;
  for (std::size_t i = 1; i < ids.size(); ++i) {
    if (ids[i].first == ids[i - 1].first) repeats.emplace_back(ids[i - 1].second, ids[i].second);
  }
  const Hash plain = signature_.finish();
  if (repeats.empty()) return plain;

  std::ranges::sort(repeats);
  Hasher hasher;
  hasher.add(plain);
  for (const auto& [first, again] : repeats) {
    hasher.add(first);
    hasher.add(again);
  }
  return hasher.finish();
}

void Leaves::add_type(const Tensor& x) {
  const ir::Type& type = type_of(x);
  signature_.add(type.dtype);
  signature_.add(type.shape);
}

void Leaves::on_tensor(Tensor& x, bool is_own) {
  signature_.add(x.defined());
  if (!x.defined()) return;
  signature_.add(is_own);
  add_type(x);
  if (is_own) {
    places_.push_back(&x);
    place_ids_.push_back(id_of(x));
  } else {
    shared_.push_back(x);
    shared_tensors_.push_back(id_of(x));
  }
}

void Leaves::add_state(const State& state) {
  signature_.add(state.defined());
  if (!state.defined()) return;
  add_type(shared_.emplace_back(state.value()));
  instance_.add(state.id());
}

void Leaves::on_state(Parameter& parameter) {
  add_state(parameter);
  signature_.add(parameter.defined() && parameter.frozen());
}

void Leaves::on_unlisted(const std::type_info& type) {
  // A module may have unlisted members, because the purity check records each instance again.
  if (keyed_ && module_depth_ == 0) {
    reject("the type {} cannot be {}: it has members that fields() does not list", class_name(type),
           use_);
  }
}

void Leaves::on_opaque(const std::type_info& type) {
  reject(
      "the type {} cannot be {}; use tensors, numbers and strings, or tuples, ranges and structs "
      "with "
      "fields() of them",
      class_name(type), use_);
}

void Leaves::on_branch(Branch& module) {
  signature_.add(&typeid(module));
  signature_.add(module.training());
  signature_.add(module.is_pure());
  signature_.add(module.is_checkpointed());
  instance_.add(Access::instance(module));
  Access::note_use(module);
  if (module_depth_++ == 0) modules_.push_back(&module);
  TreeWalker::on_branch(module);
  --module_depth_;
}

}  // namespace gradatim::detail
