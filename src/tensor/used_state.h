#pragma once

#include <gradatim/tree.h>

#include <unordered_set>

#include "tensor/node.h"

namespace gradatim::detail {

// The values of all the parameters and buffers of the modules that it is shown.
class UsedState final : public TreeWalker {
 public:
  const std::vector<Tensor>& values() const { return values_; }

 private:
  void on_state(Parameter& parameter) override { add(parameter); }
  void on_state(Buffer& buffer) override { add(buffer); }

  void on_branch(Branch& module) override {
    if (modules_.insert(Access::instance(module)).second) TreeWalker::on_branch(module);
  }

  void add(const State& state) {
    if (state.defined()) values_.push_back(state.value());
  }

  std::unordered_set<std::uint64_t> modules_;
  std::vector<Tensor> values_;
};

}  // namespace gradatim::detail
