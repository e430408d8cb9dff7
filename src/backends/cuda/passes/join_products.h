#pragma once

#include "ir/graph.h"

namespace gradatim::cuda {

// Makes one product of several that multiply one activation by different weights, such as Q, K and
// V, and does the same for their gradients. One wide product fills a GPU better than several narrow
// ones, and reads the shared operand once.
//
//   %q = contract[spec="mk,nk->mn"] %x, %wq         %w = concat[axis=0] %wq, %wk
//   %k = contract[spec="mk,nk->mn"] %x, %wk    =>   %y = contract[spec="mk,nk->mn"] %x, %w
//                                                   %q = slice[axis=1, start=0, ...] %y
//                                                   %k = slice[axis=1, start=64, ...] %y
//
//   %a = contract[spec="mn,nk->mk"] %dq, %wq        %dy = concat[axis=1] %dq, %dk
//   %b = contract[spec="mn,nk->mk"] %dk, %wk   =>   %w = concat[axis=0] %wq, %wk
//   %dx = add %a, %b                                %dx = contract[spec="mn,nk->mk"] %dy, %w
//
// The weights' gradients then become slices of one product of %x and %dy.
//
// Lowering computes the parts of a concat in place, so a weight that is converted anyway costs
// nothing to join. A product stays apart if its copies would move more bytes than joining saves, if
// it is far from the others, or if its part would leave the next one unaligned. A joined sum adds
// its terms in another order.
[[nodiscard]] ir::Graph join_products(const ir::Graph& graph);

// The same in the bodies of scans, where a concat of consts is made once, before the loop.
[[nodiscard]] ir::Graph join_products_in_scans(const ir::Graph& graph);

}  // namespace gradatim::cuda
