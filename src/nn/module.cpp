#include <gradatim/module.h>

#include <unordered_map>
#include <unordered_set>

namespace gradatim {
namespace nn {
namespace {

detail::FieldWalker walk(ModuleBase& module) {
  detail::FieldWalker walker;
  walker("", module);
  return walker;
}

// The modules that this thread is inside. A module does not know its own name, since one struct
// can be moved or be a field of several; the outermost call looks all the names up.
class CallStack {
 public:
  // Returns what the module's path adds to that of its caller.
  std::string push(ModuleBase& module) {
    if (callers_.empty() || !paths_.contains(&module)) {
      // A root, or a module that no `fields` lists: it takes the place of its caller.
      const std::string base = callers_.empty() ? "" : callers_.back();
      for (const auto& [path, inner] : module.named_modules()) {
        paths_.try_emplace(inner, base.empty() || path.empty() ? base + path : base + "." + path);
      }
    }
    const std::string& path = paths_.at(&module);
    std::string added = callers_.empty() ? path : relative(path, callers_.back());
    callers_.push_back(path);
    return added;
  }

  void pop() {
    callers_.pop_back();
    if (callers_.empty()) paths_.clear();
  }

 private:
  static std::string relative(const std::string& path, const std::string& caller) {
    if (path == caller) return "";
    return path.starts_with(caller + ".") ? path.substr(caller.size() + 1) : path;
  }

  std::unordered_map<const ModuleBase*, std::string> paths_;
  std::vector<std::string> callers_;
};

thread_local CallStack call_stack;

}  // namespace

std::vector<Named<ModuleBase>> ModuleBase::named_modules() { return walk(*this).modules; }
std::vector<Named<Parameter>> ModuleBase::named_parameters() { return walk(*this).parameters; }
std::vector<Named<Buffer>> ModuleBase::named_buffers() { return walk(*this).buffers; }

std::vector<Parameter*> ModuleBase::parameters() {
  std::vector<Parameter*> distinct;
  std::unordered_set<std::uint64_t> seen;
  for (const auto& [path, parameter] : named_parameters()) {
    if (seen.insert(parameter->id()).second) distinct.push_back(parameter);
  }
  return distinct;
}

void ModuleBase::train(bool training) {
  for (const auto& [path, module] : named_modules()) module->training_ = training;
}

ModuleScope::ModuleScope(ModuleBase& module, Site site) : scope_(call_stack.push(module), site) {}
ModuleScope::~ModuleScope() { call_stack.pop(); }

}  // namespace nn

Gradients grad(const Input& loss, nn::ModuleBase& module) {
  return grad(loss, module.parameters());
}

}  // namespace gradatim
