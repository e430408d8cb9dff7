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
// What is unclaimed but older, or not on the heap, may have been moved in or only borrowed. And a
// direct call of `forward` enters no module, so it looks like any other code. In both cases a
// parameter is only noted, and is an error once the module's gradient reaches it: nothing would
// train it.
#pragma once

#include <gradatim/module_support.h>

#include "tensor/node.h"

namespace gradatim::detail {

// Throws if a module or a step is using this state, and it is an omitted member.
void check_listed(const State& state);

// Throws if a noted parameter that the module omits is among the slots that its gradient has
// `reached`.
void check_no_strays(Branch& module, const std::function<std::vector<Id>()>& reached);

// For a module that is being destroyed.
void forget_audit(Branch& module);

}  // namespace gradatim::detail
