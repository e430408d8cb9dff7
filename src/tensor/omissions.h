// Finds the layers and the state that a module uses and holds, but that its `fields` leaves out.
// They would be neither trained, saved nor put in evaluation mode.
//
// C++ cannot list a struct's members, and a module may well use what is another's. So something
// that no `fields` lists counts as a module's own if either of these holds:
//
// - It lies inside the module's struct.
// - It looks like the contents of a container: the module that uses it has unlisted members, it was
//   made on the heap after that module, and nothing has claimed it. Asking a module for its
//   parameters or setting its mode claims it, as does an optimizer or passing it as an argument.
//
// A direct call of `forward` enters no module, and so looks like any other code. What it uses is
// only noted then, and is an error if it matters to the gradient of a module that omits it.
#pragma once

#include <gradatim/module_support.h>

#include "tensor/node.h"

namespace gradatim::detail {

// Throws if a module or a step is using this state, and it is an omitted member.
void check_listed(const State& state);

// Throws if a parameter that the module omits was used outside any call, and is among the slots
// that its gradient has `reached`.
void check_no_strays(Branch& module, const std::function<std::vector<Id>()>& reached);

// For a module that is being destroyed.
void forget_audit(Branch& module);

}  // namespace gradatim::detail
