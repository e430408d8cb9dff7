// A scan as a scan of shorter scans.
#pragma once

#include "passes/core/rewriter.h"

namespace gradatim::passes {

// About `wanted`, and a divisor of `length` if one is near.
std::int64_t chunk_length(std::int64_t length, std::int64_t wanted);

// Adds `scan` as a scan over chunks of `steps` steps, and one more chunk for those left over at the
// end. `add_chunk` adds the scan of one chunk.
std::vector<ir::Value> add_in_chunks(Builder& out, const ir::Scan& scan, std::int64_t steps,
                                     const ScanRule& add_chunk);

// Turns each long scan into a scan over chunks of about the square root of its length, so that
// saving its carries saves one for each chunk. A scan and its gradient are cut alike.
//
//   graph(%h: f32[8]) { %r = scan[length=64] carry(%c = %h) { %n = sin %c; yield %n }; return %r }
//
// becomes
//
//   graph(%h: f32[8]) {
//     %r = scan[length=8] carry(%outer = %h) {
//       %s = scan[length=8] carry(%c = %outer) { %n = sin %c; yield %n }; yield %s }
//     return %r }
[[nodiscard]] ir::Graph nest_long_scans(const ir::Graph& graph);

}  // namespace gradatim::passes
