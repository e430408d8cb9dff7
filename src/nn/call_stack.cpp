// The names of the modules that a thread is inside.
#include <gradatim/module.h>
#include <gradatim/module_support.h>

#include <unordered_map>

#include "nn/path_walker.h"

namespace gradatim::nn {
namespace {

// A module does not know its own name, since one struct can be moved or be a field of several. The
// outermost call looks all the names up, but for those in pure modules, which are seldom entered.
class CallStack final : private PathWalker {
 public:
  // Returns what the module's path adds to that of its caller.
  std::string_view push(ModuleBase& module, const Site& site) {
    const std::vector<detail::Branch*>& calls = detail::module_calls();
    auto* outer = calls.empty() ? nullptr : static_cast<ModuleBase*>(calls.back());
    if (outer != nullptr && !paths_.contains(&module)) look_inside(*outer);
    detail::enter_module(module, site);
    const std::string_view caller = outer != nullptr ? paths_.at(outer) : std::string_view();
    if (!paths_.contains(&module)) {
      // A root, or a module that is another's: it takes the place of its caller.
      paths_.emplace(&module, caller);
      if (!module.is_pure()) look_inside(module);
    }
    const std::string_view path = paths_.at(&module);
    if (path == caller) return "";
    const bool is_inside = path.starts_with(caller) && path.substr(caller.size()).starts_with('.');
    return is_inside ? path.substr(caller.size() + 1) : path;
  }

  void pop() {
    detail::leave_module();
    if (detail::module_calls().empty()) paths_.clear();
  }

 private:
  void look_inside(ModuleBase& module) {
    start_at(paths_.at(&module));
    TreeWalker::on_branch(module);
  }

  void on_branch(detail::Branch& branch) override {
    auto& module = static_cast<ModuleBase&>(branch);
    paths_.try_emplace(&module, path());
    if (!module.is_pure()) TreeWalker::on_branch(module);
  }

  std::unordered_map<const ModuleBase*, std::string> paths_;
};

thread_local CallStack call_stack;

}  // namespace

ModuleScope::ModuleScope(ModuleBase& module, Site site)
    : scope_(call_stack.push(module, site), site) {
  module.note_use();
}
ModuleScope::~ModuleScope() { call_stack.pop(); }

}  // namespace gradatim::nn
