// What a step must remember of its calls, so that `save` needs no arguments.
#pragma once

#include <gradatim/invocation.h>

#include <mutex>

#include "base/hash.h"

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
  };

  // Before the call, which may move from its arguments.
  Call look_at(Invocation& invocation, KeepCall keep);
  // Once it has succeeded.
  void add(Call call);
  // The oldest first. Throws if there is none, or if one could not be kept.
  std::vector<std::shared_ptr<KeptCall>> all();

 private:
  std::mutex mutex_;
  std::vector<Call> calls_;
  bool has_missed_one_ = false;
  bool has_too_many_ = false;
};

}  // namespace gradatim::detail
