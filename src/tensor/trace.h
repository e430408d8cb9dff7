// State slots, and the record of what a step does besides computing its results.
#pragma once

#include <gradatim/tensor.h>

#include <atomic>
#include <unordered_map>

#include "ir/input_sharding.h"
#include "tensor/context.h"
#include "tensor/escape_checker.h"

namespace gradatim::detail {

struct Slot {
  Id id = next_id();
  // A snapshot node. Assigning replaces it, so whoever read the old one keeps the old value.
  Tensor current;
  bool is_parameter = false;
  bool is_random_counter = false;
  bool frozen = false;
  // The slot that this one is kept for, or 0.
  Id owner = 0;
  // Whether a replay reads or writes it.
  std::atomic<bool> is_replayed = false;
  // Its path in a module, for errors and step files. Any thread that walks the module may set it.
  std::atomic<const char*> name = "";
};

// A version of a slot that holds `data`. With none, a placeholder for one.
Tensor make_snapshot(Id slot, ir::Type type, StoragePtr data);

// Counts the changes that make a step record other ops without being in its arguments: to a
// module's mode, to whether a parameter is frozen, to the place that a state names, and the end of
// a module or a state.
std::uint64_t current_epoch();
void advance_epoch();

// What a program depends on besides its graph.
struct ProgramOptions {
  Device device;
  int threads = 1;
  bool check_nan = false;
  // 0 for none.
  std::int64_t memory_budget = 0;
  // State that this graph does not use, but that the budget and the report cover.
  std::int64_t idle_bytes = 0;
  // Null for one rank. With several, the program has a holding for each input.
  distributed::CommunicatorPtr communicator;
  bool spreads_state = false;
  std::vector<ir::InputSharding> shardings;
  // Whether the plan is for XLA, which will split it as it is marked.
  bool keeps_marks = false;
  DType precision = DType::f32;
  // On a device, for each input: whether it stays in the device's memory from run to run, as state
  // does. The program copies any other into a buffer of its own. If the list is empty, none stays.
  std::vector<bool> resident;

  int ranks() const { return communicator ? communicator->size() : 1; }
};

// While it lives, this thread is recording a step. Assignments take effect at once, so that the
// step reads its own writes, and are undone when the trace ends: only a step that has run makes
// them for good.
class Trace {
 public:
  struct Options {
    // For the step, and for values that it reads as it is recorded.
    ProgramOptions compile;
    bool fullgraph = false;
    bool check_purity = false;
    bool profile = false;
    // Whether reading a state gives a placeholder, so that a replay can read it afresh.
    bool for_replay = false;
    // Whether that replay will be stored, and may be differentiated from its graph alone.
    bool for_export = false;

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

  // The placeholders of the slots that were read, by slot.
  using Reads = std::unordered_map<Id, Change>;

  Trace(const Options& options, EscapeChecker& escape_checker);
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;
  ~Trace();

  // The innermost trace of this thread, or null.
  static Trace* current();

  const Options& options() const { return options_; }
  Id first_node() const { return first_node_; }

  // One for each slot that was made or assigned to.
  const std::vector<Change>& changes() const { return changes_; }
  void remember(std::shared_ptr<Slot> slot);

  // What stands for `value`, a version of `slot`, in the step's graph.
  Tensor read(const std::shared_ptr<Slot>& slot, const Tensor& value);
  // What later reads of `slot` stand for once `value` is assigned to it, and the way back. Their
  // gradient belongs to the state, which a stored graph has to say.
  Tensor assigned(const std::shared_ptr<Slot>& slot, const Tensor& value);
  Tensor to_store(const Tensor& snapshot) const;
  const Reads& reads() const { return reads_; }

  // Ops that have no result, and run all the same.
  const std::vector<Tensor>& effects() const { return effects_; }
  void add_effect(Tensor op) { effects_.push_back(std::move(op)); }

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

 private:
  Options options_;
  EscapeChecker& escape_checker_;
  Trace* outer_;
  EscapeChecker* outer_escape_checker_;
  Id first_node_ = next_id();
  std::vector<Change> changes_;
  Reads reads_;
  std::vector<Tensor> effects_;
  std::vector<Break> breaks_;
};

// The error for a graph break at the current line, in a step that allows none.
[[noreturn]] void reject_break(std::string_view reason);

}  // namespace gradatim::detail
