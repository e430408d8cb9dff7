#pragma once

#include <functional>

#include "ir/scan.h"

namespace gradatim::passes {

// Takes out of a scan's body the products that are not part of its recurrence. The scan runs in
// chunks of steps. Products and indexing that need no carry run before each chunk, and products
// that no carry needs run after it, each as one larger op. A weight's gradient is thus one product
// for each chunk. About `chunk_bytes` pass between a chunk and those ops. It leaves dead ops.
//
//   graph(%h: f32[8], %xs: f32[4,8], %w: f32[8,8]) {
//     %r = scan[length=4] carry(%c = %h) xs(%x = %xs) consts(%k = %w) {
//       %p = contract[spec="k,kn->n"] %x, %k; %n = mul %c, %p; yield %n }
//     return %r }
//
// becomes
//
//   graph(%h: f32[8], %xs: f32[4,8], %w: f32[8,8]) {
//     %ps = contract[spec="tk,kn->tn"] %xs, %w
//     %r = scan[length=4] carry(%c = %h) xs(%p = %ps) { %n = mul %c, %p; yield %n }
//     return %r }
//
// A scan is one chunk, whatever its length, if `stays_whole` holds for the loop that would remain.
// Then the ops that only prepare the operands of those products may be taken out too.
[[nodiscard]] ir::Graph move_products(
    const ir::Graph& graph, std::int64_t chunk_bytes,
    const std::function<bool(const ir::Scan& recurrence)>& stays_whole = nullptr);

}  // namespace gradatim::passes
