// State slots, and the record of what a step does besides computing its results.
#pragma once

#include <gradatim/tensor.h>

#include <atomic>
#include <functional>

#include "tensor/modes.h"
#include "tensor/tracer.h"

namespace gradatim::detail {

struct Slot {
  Id id = next_id();
  // A snapshot node. Assigning replaces it, so whoever read the old one keeps the old value.
  Tensor current;
  bool is_parameter = false;
  bool is_random_counter = false;
  bool frozen = false;
  // Whether its module has replaced it with one of another dtype.
  bool is_retired = false;
  // The slot that this one is kept for, or 0.
  Id owner = 0;
  // Whether a replay reads or writes it.
  std::atomic<bool> is_replayed = false;
  // What is known of who holds it: see omissions.h.
  std::atomic<bool> is_listed = false;
  std::atomic<bool> is_claimed = false;
  // Its path in a module, for errors and step files. Any thread that walks the module may set it.
  std::atomic<const char*> name = "";

  // Replaces `current` between steps. Its block on a GPU is kept for the new value.
  void assign(Tensor snapshot);
  void freeze(bool is_frozen);
};

// A version of a slot that holds `data`. With none, a placeholder for one.
Tensor make_snapshot(Id slot, ir::Type type, StoragePtr data);

// Advances whenever a replay may have gone stale for a reason that its arguments do not show: a
// module's mode changed, a parameter was frozen, a state was moved or tied, or either was
// destroyed.
std::uint64_t current_epoch();
void advance_epoch();

// Until it ends, this thread is recording a step. Assignments take effect at once, so that the
// step reads its own writes, and are undone when the trace ends: only a step that has run makes
// them for good.
class Trace : public Tracer {
 public:
  struct Options {
    bool fullgraph = false;
    bool check_purity = false;
    // Whether reading a state gives a placeholder, so that a replay can read it afresh.
    bool for_replay = false;
    // Whether that replay will be stored, and may be differentiated from its graph alone.
    bool for_export = false;
    // Computes the values that are read at a graph break. Not needed with `fullgraph`.
    std::function<std::vector<StoragePtr>(const std::vector<Tensor>&)> compute;

    // For errors.
    std::string_view purpose() const { return for_export ? "export" : "record_once"; }
  };

  struct Change {
    std::shared_ptr<Slot> slot;
    // Its value when the trace began, or its initial value if it is younger than that.
    Tensor before;
  };

  struct Break {
    std::string_view reason;
    ir::Origin origin;
  };

  // A call of `grad`: the values or slots that it is for, and all that it flowed to.
  struct Differentiation {
    std::vector<Id> targets;
    std::vector<Id> reached;
    ir::Origin origin;
  };

  // The slot that each placeholder stands for, by the placeholder's id.
  using Reads = std::unordered_map<Id, std::shared_ptr<Slot>>;

  explicit Trace(Options options);
  ~Trace() { end(); }

  // Undoes the assignments, and lets go of every tensor. `escapes` and `breaks` still work.
  void end();

  // The innermost trace of this thread, or null.
  static Trace* current();

  const Options& options() const { return options_; }

  // One for each slot that was made or assigned to.
  const std::vector<Change>& changes() const { return changes_; }
  void remember(std::shared_ptr<Slot> slot);

  // What stands for `value`, a version of `slot`, in the step's graph.
  Tensor read(const std::shared_ptr<Slot>& slot, const Tensor& value);
  // For export, wraps an assigned value so that the gradient of a later read goes to the state, as
  // a stored graph must spell out. `to_store` unwraps it.
  Tensor assigned(const std::shared_ptr<Slot>& slot, const Tensor& value);
  Tensor to_store(const Tensor& snapshot) const;
  const Reads& reads() const { return reads_; }

  // At the current line. With `fullgraph` it is an error.
  void add_break(std::string_view reason);
  const std::vector<Break>& breaks() const { return breaks_; }

  // Whether the thread is in a disabled function, whose reads are no further breaks.
  bool outside_graph = false;
  // Whether a state from before the step was moved or tied, which a replay cannot repeat.
  bool rebinds_state = false;
  // Whether a function with a gradient rule of the user's was called.
  bool has_custom_rule = false;
  // Kept only for replay.
  std::vector<Differentiation> differentiations;
  Modes modes;

 private:
  Options options_;
  Trace* outer_;
  bool has_ended_ = false;
  std::vector<Change> changes_;
  Reads reads_;
  std::vector<Break> breaks_;
};

// The error for a graph break at the current line, in a step that allows none.
[[noreturn]] void reject_break(std::string_view reason);

}  // namespace gradatim::detail
