// Reductions in two stages: one over chunks of each row, and one that combines the chunks. Neither
// needs an atomic, so a sum keeps one order.
//
//   s[1] = sum x[1000]
//
// becomes, with chunks of 300,
//
//   p[0:3] = sum x[0:900] as [3,300];  p[3] = sum x[900:1000];  s[1] = sum p[4]
#pragma once

#include <functional>

#include "lowering/builder.h"

namespace gradatim::lowering {

// What a device wants of a loop nest that has an axis.
struct Chunking {
  // The length of a row's chunks, or nothing if the nest is best left whole.
  std::function<std::optional<std::int64_t>(const LoopNest&)> length_for;
  // Whether the partial results of one row lie side by side. If not, those of one chunk do, and
  // the stage that combines them may have chunks of its own.
  bool keeps_rows_together = false;
};

// Adds the command, which is a loop nest, or else two stages for each of its passes over the row.
// Partial results have the dtype of the accumulator, so they round no sooner.
void add_in_chunks(CommandBuilder& out, Command command, const Chunking& chunking);

}  // namespace gradatim::lowering
