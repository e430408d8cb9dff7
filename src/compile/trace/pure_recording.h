#pragma once

#include <gradatim/invocation.h>

#include "compile/trace/observe.h"
#include "tensor/leaves.h"
#include "tensor/pure_body.h"
#include "tensor/region.h"

namespace gradatim::detail {

// What one run of a pure function did, with placeholders for its tensors.
struct PureRecording {
  // Throws if the function is seen to be impure. `name` is for that error.
  PureRecording(const std::string& name, Invocation& invocation, const Leaves& arguments);

  // How another recording of the same function differs, if it does.
  std::optional<std::string> difference(const PureRecording& again) const;

  // Its inputs are the arguments, the shared tensors, a key if it draws, and the data that it made.
  // Its outputs are the tensors in the result, and then those of the observations.
  std::shared_ptr<const PureBody> body;
  std::int64_t draws = 0;
  // Their origins are relative to the call's.
  std::vector<Observation> observations;
  std::any result;
  Hash result_signature;
};

}  // namespace gradatim::detail
