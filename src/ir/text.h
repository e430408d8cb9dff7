// The text form of a graph, which prints and parses without loss:
//
//   graph(%x: f32[4,8], %w: f32[8]) {
//     %half = constant[dtype=f32, shape=[4,8], value=0.5]
//     %y: f32[4,8] = mul %x, %half @("model.mlp", forward, "main.cpp", 12)
//     %s = fusion(%a = %y) { %e = exp %a; %r = reduce_sum[axes=[0]] %e; yield %r }
//     %t = reshape[shape=[8]] %s
//     %u = scan[length=4] carry(%c = %t) xs(%row = %x) consts(%k = %w) {
//       %p = mul %row, %k; %n = add %c, %p; yield %n }
//     store %w, %u
//     return %y
//   }
//
// Result types and origins are optional. A newline or semicolon ends an op; // starts a comment.
#pragma once

#include "ir/graph.h"

namespace gradatim::ir {

struct PrintOptions {
  bool origins = true;
};

// Values are renumbered in order of appearance, so equal graphs print alike.
std::string print(const Graph& graph, const PrintOptions& options = {});
// One op of `graph` without its body, under the graph's own numbers, for error messages.
std::string print(const Graph& graph, const Op& op);
// An op's kind and attributes alone.
std::string print_head(const Op& op);

// Returns a verified graph, or throws an Error with the line and column.
Graph parse(std::string_view text);

}  // namespace gradatim::ir
