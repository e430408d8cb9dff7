// Sums across rows, such as the gradient of a norm's weight, without a pass of their own.
#pragma once

#include "lowering/commands.h"

namespace gradatim::cuda {

// Where a nest sweeps rows and stores terms that only a later nest reads, to add them up across the
// rows, the first nest adds up a few neighbouring rows itself. So the commands
//
//   dx, terms[8192,576] = rows(x, dy); dw = sum(terms)
//
// become
//
//   dx, partial[1024,576] = rows(x, dy); dw = sum(partial)
//
// passes/fusion/merging.h puts the terms there.
void start_column_sums_in_rows(lowering::CommandList& list);

}  // namespace gradatim::cuda
