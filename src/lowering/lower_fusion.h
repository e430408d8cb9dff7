#pragma once

#include <map>

#include "lowering/builder.h"

namespace gradatim::lowering {

// Adds the loop nests of fusions. It reads each distinct body once.
class FusionLowering {
 public:
  // A result may coincide with an operand.
  void lower(CommandBuilder& out, const ir::Body& body, std::span<const View* const> operands,
             std::span<const View* const> results);

 private:
  // A loop nest whose tensors are not yet in any memory.
  struct Pattern {
    // The tensor with this number is an operand, or else lies at the address of one.
    struct Operand {
      int tensor;
      std::size_t position;
      bool gives_only_address;
    };

    LoopNest nest;
    std::vector<Operand> operands;
    std::int64_t flops = 0;
  };
  class BodyReader;

  std::map<Hash, Pattern> patterns_;
};

}  // namespace gradatim::lowering
