// What pure functions and `record_once` have in common: a recording that serves other arguments.
#pragma once

#include <gradatim/invocation.h>

#include "tensor/leaves.h"

namespace gradatim::detail {

// Calls the function with `stand_ins` in the places of its arguments, so that an argument is never
// taken for a tensor that the function captured. Returns whether it left its arguments as they
// were.
bool call_with_stand_ins(Invocation& invocation, const Leaves& arguments,
                         std::span<const Tensor> stand_ins);

// Makes the call's result a copy of a recorded one, with `tensors` in its places.
void set_result(Invocation& invocation, const std::any& recorded, std::span<const Tensor> tensors);

// Whether both hold the same bytes, or neither holds any.
bool have_equal_data(const Tensor& a, const Tensor& b);

}  // namespace gradatim::detail
