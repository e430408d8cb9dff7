#include "compile/exported/calls_seen.h"

#include <algorithm>

#include "base/error.h"
#include "compile/run/runner.h"
#include "tensor/leaves.h"
#include "tensor/random.h"

namespace gradatim::detail {
namespace {

class TensorsAlone final : public TreeWalker {
 public:
  std::optional<Hash> signature() const {
    return are_alone_ ? std::optional(hasher_.finish()) : std::nullopt;
  }

 private:
  void on_tensor(Tensor& x, bool is_own) override {
    hasher_.add(x.defined());
    if (!x.defined()) return;
    are_alone_ &= is_own;
    hasher_.add(x.dtype());
    hasher_.add(x.shape());
  }
  void on_setting(std::string_view bytes) override {
    if (are_alone_) hasher_.add(bytes);
  }
  void on_enter(std::string_view name) override { hasher_.add(name); }
  void on_plain_value() override { are_alone_ = false; }
  void on_state(Parameter& /*parameter*/) override { are_alone_ = false; }
  void on_state(Buffer& /*buffer*/) override { are_alone_ = false; }
  void on_unlisted(const std::type_info& /*type*/) override { are_alone_ = false; }
  void on_opaque(const std::type_info& /*type*/) override { are_alone_ = false; }
  void on_branch(Branch& /*module*/) override { are_alone_ = false; }

  Hasher hasher_;
  bool are_alone_ = true;
};

// Replaces each tensor by a placeholder of its type.
class Blanker final : public TreeWalker {
  void on_tensor(Tensor& x, bool /*is_own*/) override {
    if (x.defined()) x = make_leaf(type_of(x));
  }
};

}  // namespace

std::optional<Hash> signature_of_tensors(Invocation& invocation) {
  TensorsAlone walker;
  invocation.walk_arguments(walker);
  return walker.signature();
}

void fail_not_tensors() {
  fail(
      "export: the step's arguments must be tensors, or tuples, ranges and structs with fields() "
      "of tensors alone. Pass a number as scalar(number). Capture state, a module or a setting, if "
      "need be in a lambda that you give to ExportedStep::add");
}

CallsSeen::Call CallsSeen::look_at(Invocation& invocation, KeepCall keep) {
  const std::scoped_lock lock(mutex_);
  if (keep == nullptr || has_missed_one_) return {};
  Call call{signature_of_tensors(invocation)};
  if (call.signature && std::ranges::count(calls_, call.signature, &Call::signature) == 0) {
    // A step that is prepared inside another must not count these among its tensors.
    const ContextGuard guard(Context{});
    Leaves arguments("an argument", /*keyed=*/false);
    invocation.walk_arguments(arguments);
    call.lineage = lineage_of(arguments.places());
    Blanker blanker;
    (call.kept = keep(invocation))->walk_arguments(blanker);
  }
  return call;
}

void CallsSeen::add(Call call) {
  const std::scoped_lock lock(mutex_);
  if (const std::shared_ptr<Slot>& own = Access::slot(generator()); own != generator_)
    generator_ = own;
  if (call.signature && !call.kept) return;
  if (!call.signature) {
    has_missed_one_ = true;
  } else if (calls_.size() == kMaxPrograms) {
    has_too_many_ = true;
  } else if (std::ranges::count(calls_, call.signature, &Call::signature) == 0) {
    calls_.push_back(std::move(call));
  }
}

std::vector<CallsSeen::Call> CallsSeen::all() {
  const std::scoped_lock lock(mutex_);
  if (has_missed_one_) fail_not_tensors();
  if (calls_.empty()) fail("export: the step has no shapes yet; call it, or its prepare, first");
  if (has_too_many_) {
    fail(
        "export: the step was called with more than {} sets of shapes; choose some with "
        "ExportedStep::add",
        kMaxPrograms);
  }
  return calls_;
}

std::shared_ptr<Slot> CallsSeen::latest_generator() {
  const std::scoped_lock lock(mutex_);
  return generator_;
}

}  // namespace gradatim::detail
