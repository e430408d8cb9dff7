// The two stages of a pure call: finding its recording, and applying that.
#pragma once

#include <gradatim/pure.h>

#include "compile/trace/pure_recording.h"

namespace gradatim::detail {

// The recording that serves this call, made and checked if need be. Null if the body cannot be
// shared.
std::shared_ptr<const PureRecording> checked_recording(const PureCallee& callee,
                                                       Invocation& invocation,
                                                       const Leaves& arguments);

// Records a call on the tensors of some arguments: their places, and then the shared ones. Returns
// the tensors of the result.
std::vector<Tensor> apply(const PureRecording& recording, std::vector<Tensor> operands);

}  // namespace gradatim::detail
