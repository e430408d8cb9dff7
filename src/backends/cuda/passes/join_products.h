#pragma once

#include "ir/graph.h"

namespace gradatim::cuda {

// Makes one product of several that multiply one activation by different weights, such as Q, K and
// V. One wide product fills a GPU better than several narrow ones, and reads the activation once.
//
//   graph(%x: bf16[2,4], %wq: f32[8,4], %wk: f32[8,4]) {
//     %a = convert[dtype=bf16] %wq; %q = contract[spec="mk,nk->mn"] %x, %a
//     %b = convert[dtype=bf16] %wk; %k = contract[spec="mk,nk->mn"] %x, %b
//     %y = mul %q, %k
//     return %y }
//
// becomes
//
//   graph(%x: bf16[2,4], %wq: f32[8,4], %wk: f32[8,4]) {
//     %a = convert[dtype=bf16] %wq; %b = convert[dtype=bf16] %wk; %w = concat[axis=0] %a, %b
//     %p = contract[spec="mk,nk->mn"] %x, %w
//     %q = slice[axis=1, size=8, start=0, step=1] %p
//     %k = slice[axis=1, size=8, start=8, step=1] %p
//     %y = mul %q, %k
//     return %y }
//
// The input's gradient, dq wq + dk wk, likewise becomes one product of two concats, and so adds its
// terms in another order. The weights' gradients become slices of the product of x with the concat
// of dq and dk. A joined product has the origin of its first member.
//
// Lowering computes the parts of a concat in place, so a weight that is converted anyway costs
// nothing to join. A product stays apart if its copies would move more bytes than joining saves, if
// it is far from the others, or if its part would leave the next one unaligned.
[[nodiscard]] ir::Graph join_products(const ir::Graph& graph);

// The same in the bodies of scans, where a concat of consts is made once, before the loop.
[[nodiscard]] ir::Graph join_products_in_scans(const ir::Graph& graph);

}  // namespace gradatim::cuda
