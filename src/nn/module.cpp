#include <gradatim/module.h>
#include <gradatim/module_support.h>

#include <set>
#include <unordered_set>

#include "nn/path_walker.h"
#include "nn/require.h"

namespace gradatim {
namespace nn {
namespace {

// Lists the modules, the parameters or the buffers in a module.
template <class T>
class Lister final : private PathWalker {
 public:
  static std::vector<Named<T>> list(ModuleBase& module) {
    detail::audit(module);
    Lister lister;
    lister.walk(module);
    return std::move(lister.found_);
  }

 private:
  void on_branch(detail::Branch& module) override {
    add(static_cast<ModuleBase&>(module));
    PathWalker::on_branch(module);
  }
  void on_state(Parameter& parameter) override { add_state(parameter); }
  void on_state(Buffer& buffer) override { add_state(buffer); }

  void add_state(auto& state) {
    PathWalker::on_state(state);
    if (state.defined()) add(state);
  }

  template <class Part>
  void add(Part& part) {
    if constexpr (std::same_as<Part, T>) found_.push_back({path(), &part});
  }

  std::vector<Named<T>> found_;
};

std::vector<ModuleBase*> of_classes(ModuleBase& model, const std::vector<std::string>& class_names,
                                    const char* mark) {
  const std::vector<Named<ModuleBase>> modules = model.named_modules();
  std::set<std::string> present;
  for (const auto& [path, module] : modules) present.insert(module->class_name());
  std::string valid;
  for (const std::string& name : present) valid += (valid.empty() ? "" : ", ") + name;

  std::set<std::string> chosen;
  for (const std::string& name : class_names) {
    const std::string& actual = *chosen.insert(name == "EinsumLinear" ? "Linear" : name).first;
    require(present.contains(actual), "the model has no module of the class '", name,
            "' to mark as ", mark, "; its classes are ", valid);
  }
  std::vector<ModuleBase*> found;
  for (const auto& [path, module] : modules) {
    if (chosen.contains(module->class_name())) found.push_back(module);
  }
  return found;
}

}  // namespace

std::vector<Named<ModuleBase>> ModuleBase::named_modules() {
  return Lister<ModuleBase>::list(*this);
}
std::vector<Named<Parameter>> ModuleBase::named_parameters() {
  return Lister<Parameter>::list(*this);
}
std::vector<Named<Buffer>> ModuleBase::named_buffers() { return Lister<Buffer>::list(*this); }

std::vector<Parameter*> ModuleBase::parameters() {
  std::vector<Parameter*> distinct;
  std::unordered_set<std::uint64_t> seen;
  for (const auto& [path, parameter] : named_parameters()) {
    if (seen.insert(parameter->id()).second) distinct.push_back(parameter);
  }
  return distinct;
}

void ModuleBase::to(DType dtype) {
  std::vector<State*> states;
  for (const auto& [path, parameter] : named_parameters()) states.push_back(parameter);
  for (const auto& [path, buffer] : named_buffers()) states.push_back(buffer);
  detail::convert_floating(states, dtype);
}

void ModuleBase::train(bool training) {
  for (const auto& [path, module] : named_modules()) module->set_training(training);
}

void ModuleBase::call_in_scope(const std::function<void()>& function, Site site) {
  const ModuleScope scope(*this, site);
  function();
}

void mark_pure_modules(ModuleBase& model, const std::vector<std::string>& class_names) {
  for (ModuleBase* module : of_classes(model, class_names, "pure")) module->mark_pure();
}

void mark_checkpointed_modules(ModuleBase& model, const std::vector<std::string>& class_names) {
  for (ModuleBase* module : of_classes(model, class_names, "checkpointed")) {
    module->mark_checkpointed();
  }
}

}  // namespace nn

Gradients grad(const Input& loss, nn::ModuleBase& module) {
  detail::check_lists_all(module, loss);
  return grad(loss, detail::ModuleContents(module).parameters);
}

}  // namespace gradatim
