// Rewrites commands into the forms that the GPU's kernels and libraries take.
#pragma once

#include "lowering/builder.h"

namespace gradatim::cuda {

void legalize(lowering::CommandList& list);

// What the rule for one kind of command works with.
struct Legalizer {
  // Whether a run that fails must leave this tensor as it was. A library cannot be told so, and
  // must then write elsewhere.
  bool is_guarded(const lowering::View& view) const {
    return may_fail && out.list().buffers[view.address.buffer].is_guarded;
  }

  lowering::CommandBuilder& out;
  // Of the whole program.
  bool may_fail;
  // Whether the list is part of a scan's kernel, and so can call no library.
  bool is_on_chip = false;
};

// A nest with a few long rows would leave most of the GPU idle. It becomes two stages: one that
// reduces chunks of each row, and one that combines the chunks.
void legalize_loop_nest(const Legalizer& legalizer, lowering::Command command);
// Afterwards a matmul is "bmk,bkn->bmn", laid out as cuBLASLt needs. Others become loop nests.
void legalize_matmul(const Legalizer& legalizer, lowering::Command command);
// Each becomes calls of cuDNN, with a bound on the workspace as their scratch. A large gradient of
// attention takes several.
void legalize_attention(const Legalizer& legalizer, lowering::Command command);
void legalize_convolution(const Legalizer& legalizer, lowering::Command command);
// Each gets room for the lists that it merges.
void legalize_scatter_add(const Legalizer& legalizer, lowering::Command command);
void legalize_sort(const Legalizer& legalizer, lowering::Command command);

}  // namespace gradatim::cuda
