#include "passes/pipeline.h"

#include <initializer_list>

#include "ir/verify.h"
#include "passes/accumulate.h"
#include "passes/composites.h"
#include "passes/cse.h"
#include "passes/dead_code.h"
#include "passes/fuse.h"
#include "passes/inline.h"
#include "passes/nan_checks.h"
#include "passes/reductions.h"
#include "passes/simplify.h"

namespace gradatim::passes {
namespace {

using Pass = ir::Graph (*)(const ir::Graph&);

ir::Graph run(ir::Graph graph, std::initializer_list<Pass> passes) {
  for (const Pass pass : passes) {
    graph = pass(graph);
    ir::verify(graph);
  }
  return graph;
}

}  // namespace

ir::Graph optimize(const ir::Graph& recorded, bool check_nan) {
  // First, so that the forward ops that a composite's gradient repeats are merged with those of
  // the composite.
  ir::Graph graph = run(recorded, {inline_calls, expand_composites});
  // While the ops are still the user's: folding would turn log(-1) into a constant.
  if (check_nan) graph = run(std::move(graph), {merge_common_ops, add_nan_checks});
  return run(std::move(graph), {simplify, merge_common_ops, remove_dead_code});
}

ir::Graph form_kernels(const ir::Graph& optimized) {
  return run(optimized, {
                            split_reductions,
                            // Before fusion, which would add all the products up in one kernel
                            // and so keep them all alive.
                            accumulate_products,
                            remove_dead_code,
                            fuse,
                        });
}

}  // namespace gradatim::passes
