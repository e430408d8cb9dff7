// What a step must remember of its calls, so that `save` needs no arguments.
#pragma once

#include <gradatim/invocation.h>

#include <mutex>

#include "base/fork.h"
#include "compile/plan/executable.h"
#include "compile/trace/history_check.h"

namespace gradatim::detail {

// Covers the structure and the types of a call's arguments. Nothing unless they are made of tensors
// alone, which is all that a step file can take.
std::optional<Hash> signature_of_tensors(Invocation& invocation);
[[noreturn]] void fail_not_tensors();

// The latest call for each signature. It holds no tensor's data.
class CallsSeen {
 public:
  struct Call {
    std::optional<Hash> signature;
    std::shared_ptr<KeptCall> kept;
    // The history of the real arguments, which the kept placeholders lack.
    std::vector<Lineage> lineage;
    std::shared_ptr<const Modes> modes;
  };

  // How a call ran, or was prepared to.
  struct Outcome {
    std::shared_ptr<const Modes> modes;
    ExecutablePtr program;
  };

  struct Latest {
    // Among the calls.
    std::size_t position = 0;
    ExecutablePtr program;
    // Both are those of the calling thread.
    std::shared_ptr<Slot> generator;
    bool no_grad = false;
  };

  // Before the call, which may move from its arguments.
  Call look_at(Invocation& invocation, KeepCall keep);
  // Once it has succeeded.
  void add(Call call, Outcome outcome);
  // The oldest signature first. Throws if there is none, or if one could not be kept.
  std::pair<std::vector<Call>, Latest> all();

 private:
  Mutex mutex_;
  std::vector<Call> calls_;
  Latest latest_;
  bool has_missed_one_ = false;
  bool has_too_many_ = false;
};

// Records the call again, and throws unless it has the ops of the latest one.
void check_repeats(const CallsSeen::Latest& latest, Invocation& invocation, Trace::Options options);

}  // namespace gradatim::detail
