#pragma once

#include "passes/fusion/grouping.h"

namespace gradatim::passes {

// Merges a group with a nearby one whose results it reads, if one of them can run at the other's
// time. What passes between them then stays in registers. Grouping alone cannot do that for a value
// with readers in two groups, since it joins only the first: the exponentials of a softmax go to
// both the loss and its gradient. So, with a group in each pair of braces,
//
//   { %e = exp %x; %total = reduce_sum %e }  { %p = div %e, %total }
//
// becomes
//
//   { %e = exp %x; %total = reduce_sum %e; %p = div %e, %total }
//
// The gradient of a norm's weight is a sum across the rows that the input's gradient sweeps. Its
// terms move into that sweep, and leave the sum alone in its group, where a back end can take it
// from: see cuda/column_sums.h.
//
// Unless the limits say `merges_with_producers`, only groups that reduce columns merge.
//
// `groups` are in order of time; the result may not be.
std::vector<Group> merge_with_producers(const ir::Graph& graph, std::vector<Group> groups,
                                        const FusionLimits& limits);

}  // namespace gradatim::passes
