// A command that writes the bytes of a temporary which has just died must wait for its last reader,
// although the two have nothing in common. Where commands overlap, temporaries therefore keep their
// bytes for a little longer than they need them.
#pragma once

#include "lowering/arena.h"

namespace gradatim::lowering {

// Like `plan_arena`. Large temporaries are spaced only where the arena has the room anyway, and
// tiny ones everywhere. That adds a fraction of a percent to it.
Arena plan_spaced_arena(std::span<const Lifetime> buffers);

}  // namespace gradatim::lowering
