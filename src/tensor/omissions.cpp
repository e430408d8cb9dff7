#include "tensor/omissions.h"

#include <fmt/std.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/fork.h"
#include "base/heap.h"
#include "tensor/branch_access.h"
#include "tensor/primitives.h"
#include "tensor/region.h"
#include "tensor/trace.h"

namespace gradatim::detail {
namespace {

using Extent = std::span<const std::byte>;

bool lies_in(Extent extent, const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) -
             reinterpret_cast<std::uintptr_t>(extent.data()) <
         extent.size();
}

// The living modules that were seen to have members which `fields` leaves out.
class PartlyListed {
 public:
  // Never destroyed, as a static module may outlive any other object.
  static PartlyListed& all() {
    static auto* const modules = new PartlyListed;
    return *modules;
  }

  void add(Branch& module) {
    if (BranchAccess::has_unlisted(module).exchange(true)) return;
    const std::scoped_lock lock(mutex_);
    entries_.push_back({&module, BranchAccess::extent(module)});
  }

  void remove(const Branch& module) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(entries_, [&](const Entry& entry) { return entry.module == &module; });
  }

  // The innermost one that has `part` inside its struct, or null.
  Branch* around(const void* part) {
    const std::scoped_lock lock(mutex_);
    const Entry* found = nullptr;
    for (const Entry& entry : entries_) {
      if (entry.module == part || !lies_in(entry.extent, part)) continue;
      if (found == nullptr || entry.extent.size() < found->extent.size()) found = &entry;
    }
    return found != nullptr ? found->module : nullptr;
  }

 private:
  struct Entry {
    Branch* module;
    Extent extent;
  };

  Mutex mutex_;
  std::vector<Entry> entries_;
};

// Looks at the fields of one module, and has another auditor look at each submodule's.
class Auditor final : public TreeWalker {
 public:
  static void run(Branch& module) {
    Auditor auditor(BranchAccess::extent(module));
    auditor.TreeWalker::on_branch(module);
    // Anything that holds a layer takes at least a pointer's room.
    if (auditor.has_unlisted_ || auditor.listed_bytes_ + sizeof(void*) <= auditor.extent_.size())
      PartlyListed::all().add(module);
  }

 private:
  explicit Auditor(Extent extent) : extent_(extent) {}

  void on_field(Extent memory) override {
    if (depth_ == 0 && lies_in(extent_, memory.data())) listed_bytes_ += memory.size();
  }
  void on_enter(std::string_view /*name*/) override { ++depth_; }
  void on_enter(std::size_t /*position*/) override { ++depth_; }
  void on_leave() override { --depth_; }
  void on_unlisted(const std::type_info& /*type*/) override { has_unlisted_ = true; }
  void on_state(Parameter& parameter) override { mark_listed(parameter); }
  void on_state(Buffer& buffer) override { mark_listed(buffer); }
  void on_branch(Branch& module) override {
    BranchAccess::is_listed(module) = true;
    run(module);
  }

  static void mark_listed(const State& state) {
    if (state.defined()) Access::slot(state)->is_listed = true;
  }

  Extent extent_;
  std::size_t listed_bytes_ = sizeof(Branch);
  int depth_ = 0;
  bool has_unlisted_ = false;
};

thread_local std::vector<Branch*> calls;
// What is younger than this was made by the outermost call itself.
thread_local Id first_id_of_calls = 0;

// The modules that this thread has called from outside any other.
thread_local std::set<ModuleAnchor::weak_type, std::owner_less<>> called_roots;

// A module that may hold something which it does not list.
struct Suspect {
  Branch* module = nullptr;
  // If not, it may only have borrowed that.
  bool is_holder = false;
};

// `is_listed` is asked after new audits, since a module may have gained fields since its last.
Suspect suspect_for(const void* part, Id id, bool is_claimed, auto is_listed) {
  for (Branch* caller : calls) Auditor::run(*caller);
  if (is_listed()) return {};
  if (Branch* holder = PartlyListed::all().around(part)) {
    Auditor::run(*holder);
    return is_listed() ? Suspect() : Suspect{holder, true};
  }
  if (calls.empty() || is_claimed || id > first_id_of_calls) return {};
  Branch* user = calls.back();
  if (!BranchAccess::has_unlisted(*user)) return {};
  return {user, Access::instance(*user) < id && is_on_heap(part)};
}

// A parameter in use that a module may have omitted, which is an error if its gradient reaches it.
struct Stray {
  std::weak_ptr<Slot> slot;
  // Null for a layer on the heap that was called outside any module.
  ModuleAnchor suspect;
  bool is_held = false;
  // The unlisted layer that has it, if any.
  ModuleAnchor layer;

  // Whether it is gone, or has turned out to be listed or another's.
  bool is_settled() const {
    const std::shared_ptr<Slot> parameter = slot.lock();
    if (!parameter || (suspect && *suspect == nullptr)) return true;
    if (parameter->is_claimed && !is_held) return true;
    if (!layer) return parameter->is_listed;
    return *layer == nullptr || BranchAccess::is_listed(**layer) ||
           BranchAccess::is_claimed(**layer);
  }

  // `part` is `root`, or a module in it.
  bool is_omitted_by(const Branch& part, const Branch& root) const {
    const std::shared_ptr<Slot> parameter = slot.lock();
    if (!parameter || parameter->frozen) return false;
    if (suspect) return *suspect == &part;
    // Had the call operator of `root` used the layer, that would not have been outside any module.
    return Access::instance(part) < Access::instance(**layer) &&
           !called_roots.contains(BranchAccess::anchor(root));
  }
};

// By the ids of their slots.
thread_local std::map<Id, Stray> strays;

void drop_settled_strays() {
  std::erase_if(strays, [](const auto& entry) { return entry.second.is_settled(); });
}

void add_stray(const State& parameter, Suspect suspect, ModuleAnchor layer = nullptr) {
  ModuleAnchor module = suspect.module != nullptr ? BranchAccess::anchor(*suspect.module) : nullptr;
  if (!module && !layer) return;
  if (!strays.contains(parameter.id())) drop_settled_strays();
  strays[parameter.id()] = {Access::slot(parameter), std::move(module), suspect.is_holder,
                            std::move(layer)};
}

void add_strays_of(Branch& layer, Suspect suspect) {
  const ModuleContents contents(layer);
  for (const Parameter* parameter : contents.parameters)
    add_stray(*parameter, suspect, BranchAccess::anchor(layer));
}

void note_root_call(Branch& module) {
  first_id_of_calls = next_id();
  const ModuleAnchor& anchor = BranchAccess::anchor(module);
  if (!anchor || !called_roots.insert(anchor).second) return;
  std::erase_if(called_roots, [](const auto& root) { return root.expired(); });
  if (!BranchAccess::is_listed(module) && !BranchAccess::is_claimed(module) && is_on_heap(&module))
    add_strays_of(module, {});
}

[[noreturn]] void reject_omission(const Branch& holder, const std::string& part) {
  reject(
      "the module {} has {} that is in use, but that its fields() leaves out, so training, eval() "
      "and saving would skip it; list it there, if need be by a pointer, and freeze what must not "
      "be trained",
      fmt::format("{}", typeid(holder)), part);
}

// An export looks for Tensor fields in the modules whose modes were read, and a direct call of
// `forward` reads none.
void note_in_trace(const Branch& module) { static_cast<void>(module.training()); }

std::string describe_state(const Slot& slot) {
  return (slot.is_parameter ? "a Parameter " : "a Buffer ") + describe(slot.current);
}

}  // namespace

const std::vector<Branch*>& module_calls() { return calls; }

void enter_module(Branch& module, const Site& site) {
  const auto is_listed = [&] { return BranchAccess::is_listed(module).load(); };
  if (!is_listed() && std::ranges::find(calls, &module) == calls.end()) {
    const Suspect suspect =
        suspect_for(&module, Access::instance(module), BranchAccess::is_claimed(module), is_listed);
    if (suspect.module != nullptr) {
      const bool missed_eval = module.training() && !suspect.module->training();
      if (suspect.is_holder || (missed_eval && is_on_heap(&module))) {
        const Call call("", site);
        reject_omission(*suspect.module, "a layer of the class " + class_name(typeid(module)));
      }
      add_strays_of(module, suspect);
    }
  }
  if (calls.empty()) note_root_call(module);
  calls.push_back(&module);
}

void leave_module() { calls.pop_back(); }

void check_listed(const State& state) {
  const Slot& slot = *Access::slot(state);
  const auto is_listed = [&] { return slot.is_listed.load(); };
  // A pure body refuses whatever it was not given.
  if (is_listed() || (context().region != nullptr && context().region->is_shared())) return;
  const Suspect suspect = suspect_for(&state, slot.id, slot.is_claimed, is_listed);
  if (suspect.is_holder && (!calls.empty() || Trace::current() != nullptr))
    reject_omission(*suspect.module, describe_state(slot));
  if (slot.is_parameter) add_stray(state, suspect);
}

void check_no_strays(Branch& module, const std::function<std::vector<Id>()>& reached) {
  note_in_trace(module);
  if (strays.empty()) return;
  audit(module);
  drop_settled_strays();
  const ModuleContents contents(module);
  std::map<Id, const Branch*> omitted;
  for (Branch* part : contents.modules) {
    if (!BranchAccess::has_unlisted(*part)) continue;
    for (const auto& [id, stray] : strays) {
      if (stray.is_omitted_by(*part, module)) omitted.emplace(id, part);
    }
  }
  // It may have the parameter under another name.
  for (const Parameter* parameter : contents.parameters) omitted.erase(parameter->id());
  if (omitted.empty()) return;
  for (const Id id : reached()) {
    if (const auto found = omitted.find(id); found != omitted.end())
      reject_omission(*found->second, describe_state(*strays.at(id).slot.lock()));
  }
}

void audit(Branch& module) {
  note_in_trace(module);
  claim(module);
  Auditor::run(module);
}

void forget_audit(Branch& module) {
  if (BranchAccess::has_unlisted(module)) PartlyListed::all().remove(module);
}

void claim(const Branch& module) { BranchAccess::is_claimed(const_cast<Branch&>(module)) = true; }

void claim(const State& state) {
  if (state.defined()) Access::slot(state)->is_claimed = true;
}

}  // namespace gradatim::detail
