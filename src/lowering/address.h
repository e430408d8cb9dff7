#pragma once

#include <cstdint>

namespace gradatim::lowering {

// A place in one of a program's buffers.
struct Address {
  // With no buffer, the offset stands for itself: kernels count elements that way.
  static constexpr int kNoBuffer = -1;

  int buffer = kNoBuffer;
  std::int64_t offset = 0;
};

}  // namespace gradatim::lowering
