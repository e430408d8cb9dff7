// What the library's modules and optimizers need of the layers below them. Nothing here is for
// users to name.
#pragma once

#include <gradatim/tree.h>

namespace gradatim::detail {

// The modules and the parameters in a module, at every depth. It needs no paths, which makes it
// quick enough for every step. Tied parameters repeat.
struct ModuleContents final : TreeWalker {
  explicit ModuleContents(Branch& module) { walk(module); }

  void on_branch(Branch& module) override {
    modules.push_back(&module);
    TreeWalker::on_branch(module);
  }
  void on_state(Parameter& parameter) override {
    if (parameter.defined()) parameters.push_back(&parameter);
  }
  using TreeWalker::on_state;

  std::vector<Branch*> modules;
  std::vector<Parameter*> parameters;
};

// The modules whose calls this thread is inside, the outermost first.
const std::vector<Branch*>& module_calls();
// Throws, and enters nothing, if the module is an omitted member.
void enter_module(Branch& module, const Site& site);
void leave_module();

// Claims the module, and notes what it lists at every depth.
void audit(Branch& module);
// Throws if the loss depends on a parameter that the module holds and does not list.
void check_lists_all(Branch& module, const Input& loss);

// Reads a state of rank 0 that only the host assigns. Unlike `item`, it is no graph break.
void peek(const State& state, std::span<std::byte> out);
template <Element T>
T peek(const State& state) {
  T value{};
  peek(state, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

// Gives the states that hold floating-point numbers new places of this dtype, and keeps their ties.
// Whoever else holds an old place gets an error when they next use it.
void convert_floating(const std::vector<State*>& states, DType dtype);

// Has each step that was recorded once run its function again.
void record_steps_anew();

}  // namespace gradatim::detail
