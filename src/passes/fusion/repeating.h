#pragma once

#include "passes/fusion/grouping.h"

namespace gradatim::passes {

// A norm sweeps a tensor once for each round of sums, and once for its result. Where a cheap value
// passes to or from such a sweep, each group that reads it computes it again, if that reads no more
// than the value itself would be. The value then never reaches memory. So, with a group in each
// pair of braces,
//
//   { %d = sub %x, %mean; %q = mul %d, %d; %v = reduce_sum[axes=[0]] %q }  { %y = mul %d, %scale }
//
// becomes
//
//   { %d = sub %x, %mean; %q = mul %d, %d; %v = reduce_sum[axes=[0]] %q }
//   { %d = sub %x, %mean; %y = mul %d, %scale }
//
// An op may then be a member of several groups, but only if none of them stores it.
std::vector<Group> repeat_cheap_members(const ir::Graph& graph, std::vector<Group> groups,
                                        const FusionLimits& limits);

}  // namespace gradatim::passes
