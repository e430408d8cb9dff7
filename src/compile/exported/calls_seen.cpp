#include "compile/exported/calls_seen.h"

#include <algorithm>

#include "base/error.h"
#include "compile/run/runner.h"
#include "compile/trace/replay.h"
#include "ir/difference.h"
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

// It leaves the operands out, since a call may have passed one tensor as several arguments.
Hash hash_of_ops(const ir::Graph& graph) {
  Hasher hasher;
  for (const ir::Op& op : graph.ops()) {
    hasher.add(op.kind);
    op.attributes.hash_into(hasher);
    if (op.body) hasher.add(hash_of_ops(op.body->graph));
  }
  return hasher.finish();
}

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

void CallsSeen::add(Call call, Outcome outcome) {
  const std::scoped_lock lock(mutex_);
  if (!call.signature) {
    has_missed_one_ = true;
    return;
  }
  auto seen = std::ranges::find(calls_, call.signature, &Call::signature);
  if (seen == calls_.end()) {
    if (calls_.size() == kMaxPrograms) {
      has_too_many_ = true;
      return;
    }
    seen = calls_.insert(seen, std::move(call));
  }
  seen->modes = std::move(outcome.modes);
  latest_ = {static_cast<std::size_t>(seen - calls_.begin()), std::move(outcome.program),
             Access::slot(generator()), context().no_grad};
}

std::pair<std::vector<CallsSeen::Call>, CallsSeen::Latest> CallsSeen::all() {
  const std::scoped_lock lock(mutex_);
  if (has_missed_one_) fail_not_tensors();
  if (calls_.empty()) fail("export: the step has no shapes yet; call it, or its prepare, first");
  if (has_too_many_) {
    fail(
        "export: the step was called with more than {} sets of shapes; choose some with "
        "ExportedStep::add",
        kMaxPrograms);
  }
  return {calls_, latest_};
}

void check_repeats(const CallsSeen::Latest& latest, Invocation& invocation,
                   Trace::Options options) {
  const ContextGuard guard({.no_grad = latest.no_grad});
  Leaves arguments("an argument of an exported step", /*keyed=*/true);
  invocation.walk_arguments(arguments);
  options.fullgraph = true;
  const Replay again(invocation, arguments, options);
  const ir::Graph& before = latest.program->recorded();
  const ir::Graph& after = *again.step().graph;
  if (hash_of_ops(before) == hash_of_ops(after)) return;
  fail(
      "export: the step no longer does what it did in its latest call: {}. Undo that change, or "
      "call the step or its prepare again to save it as it is now",
      ir::first_difference(before, after));
}

}  // namespace gradatim::detail
