// The part of the arena that is unused during each command.
#pragma once

#include <span>

#include "lowering/commands.h"

namespace gradatim::cuda {

// A command that runs earlier makes its temporaries live for longer. That costs nothing while the
// arena is not at its fullest. In a list that is reversed, the same holds for running later.
class Headroom {
 public:
  explicit Headroom(const lowering::CommandList& list);

  // Takes the room for the views' buffers to be alive from `position` on, if there is enough.
  bool try_to_extend(std::span<const lowering::View> views, int position);

 private:
  const lowering::CommandList& list_;
  // For each buffer, the first command during which it is alive.
  std::vector<int> first_;
  // For each command.
  std::vector<std::int64_t> free_bytes_;
};

}  // namespace gradatim::cuda
