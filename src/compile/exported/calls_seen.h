// What a step must remember of its calls, so that `save` needs no arguments.
#pragma once

#include <gradatim/invocation.h>

#include <mutex>

#include "base/fork.h"
#include "compile/trace/history_check.h"

namespace gradatim::detail {

// Covers the structure and the types of a call's arguments. Nothing unless they are made of tensors
// alone, which is all that a step file can take.
std::optional<Hash> signature_of_tensors(Invocation& invocation);
[[noreturn]] void fail_not_tensors();

// One call for each signature. It holds no tensor's data.
class CallsSeen {
 public:
  struct Call {
    std::optional<Hash> signature;
    std::shared_ptr<KeptCall> kept;
    // The history of the real arguments, which the kept placeholders lack.
    std::vector<Lineage> lineage;
  };

  // Before the call, which may move from its arguments.
  Call look_at(Invocation& invocation, KeepCall keep);
  // Once it has succeeded.
  void add(Call call);
  // The oldest first. Throws if there is none, or if one could not be kept.
  std::vector<Call> all();
  // That of the thread that made the latest call.
  std::shared_ptr<Slot> latest_generator();

 private:
  Mutex mutex_;
  std::vector<Call> calls_;
  std::shared_ptr<Slot> generator_;
  bool has_missed_one_ = false;
  bool has_too_many_ = false;
};

}  // namespace gradatim::detail
