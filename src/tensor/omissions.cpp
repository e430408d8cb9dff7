#include "tensor/omissions.h"

#include <fmt/std.h>

#include <algorithm>
#include <map>

#include "base/fork.h"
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

// Stacks grow downwards, and the main thread's lies above the heap.
bool is_local_variable(const void* address) {
  return std::greater<const void*>()(address, __builtin_frame_address(0));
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

// The module that holds `part` and omits it, or null. `is_listed` is asked after new audits, since
// a module may have gained fields since its last.
Branch* omitted_by(const void* part, Id id, bool is_claimed, auto is_listed) {
  for (Branch* caller : calls) Auditor::run(*caller);
  if (is_listed()) return nullptr;
  if (Branch* holder = PartlyListed::all().around(part)) {
    Auditor::run(*holder);
    return is_listed() ? nullptr : holder;
  }
  if (calls.empty() || is_claimed || is_local_variable(part)) return nullptr;
  Branch* user = calls.back();
  const bool was_made_for_it = Access::instance(*user) < id && id < first_id_of_calls;
  return was_made_for_it && BranchAccess::has_unlisted(*user) ? user : nullptr;
}

// A parameter that was used outside any call, and that some module may have omitted.
struct Stray {
  std::weak_ptr<Slot> slot;
  // One is set: the module whose struct it lies in, or the unclaimed layer on the heap that has it.
  ModuleAnchor holder;
  ModuleAnchor layer;

  bool is_omitted_by(Branch& module) const {
    const std::shared_ptr<Slot> parameter = slot.lock();
    if (!parameter || parameter->frozen) return false;
    if (holder) return *holder == &module && !parameter->is_listed;
    return *layer != nullptr && !parameter->is_claimed && !BranchAccess::is_listed(**layer) &&
           !BranchAccess::is_claimed(**layer) &&
           Access::instance(module) < Access::instance(**layer);
  }
};

// By the ids of their slots.
thread_local std::map<Id, Stray> strays;

void add_stray(const State& parameter, ModuleAnchor holder, ModuleAnchor layer) {
  if (strays.contains(parameter.id()) || (!holder && !layer)) return;
  std::erase_if(strays, [](const auto& entry) { return entry.second.slot.expired(); });
  strays[parameter.id()] = {Access::slot(parameter), std::move(holder), std::move(layer)};
}

[[noreturn]] void reject_omission(const Branch& holder, const std::string& part) {
  reject(
      "the module {} has {} that is in use, but that its fields() leaves out, so training, eval() "
      "and saving would skip it; list it there, and freeze what must not be trained",
      fmt::format("{}", typeid(holder)), part);
}

std::string describe_state(const Slot& slot) {
  return (slot.is_parameter ? "a Parameter " : "a Buffer ") + describe(slot.current);
}

}  // namespace

const std::vector<Branch*>& module_calls() { return calls; }

void enter_module(Branch& module, const Site& site) {
  const auto is_listed = [&] { return BranchAccess::is_listed(module).load(); };
  if (!is_listed() && std::ranges::find(calls, &module) == calls.end()) {
    if (const Branch* holder = omitted_by(&module, Access::instance(module),
                                          BranchAccess::is_claimed(module), is_listed)) {
      const Call call("", site);
      reject_omission(*holder, "a layer of the class " + class_name(typeid(module)));
    }
  }
  if (calls.empty()) {
    first_id_of_calls = next_id();
    if (!is_listed() && !BranchAccess::is_claimed(module) && !is_local_variable(&module)) {
      const ModuleContents contents(module);
      for (const Parameter* parameter : contents.parameters)
        add_stray(*parameter, nullptr, BranchAccess::anchor(module));
    }
  }
  calls.push_back(&module);
}

void leave_module() { calls.pop_back(); }

void check_listed(const State& state) {
  const Slot& slot = *Access::slot(state);
  const auto is_listed = [&] { return slot.is_listed.load(); };
  // A pure body refuses whatever it was not given.
  if (is_listed() || (context().region != nullptr && context().region->is_shared())) return;
  const Branch* holder = omitted_by(&state, slot.id, slot.is_claimed, is_listed);
  if (holder == nullptr) return;
  if (!calls.empty() || Trace::current() != nullptr) reject_omission(*holder, describe_state(slot));
  if (slot.is_parameter) add_stray(state, BranchAccess::anchor(*holder), nullptr);
}

void check_no_strays(Branch& module, const std::function<std::vector<Id>()>& reached) {
  if (strays.empty()) return;
  audit(module);
  const ModuleContents contents(module);
  std::map<Id, const Branch*> omitted;
  for (Branch* part : contents.modules) {
    if (!BranchAccess::has_unlisted(*part)) continue;
    for (const auto& [id, stray] : strays) {
      if (stray.is_omitted_by(*part)) omitted.emplace(id, part);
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
