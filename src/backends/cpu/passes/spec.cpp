#include "backends/cpu/passes/spec.h"

#include "backends/cpu/codegen/target.h"
#include "backends/cpu/passes/images.h"
#include "backends/cpu/passes/long_attention.h"
#include "backends/cpu/passes/native_loops.h"
#include "backends/cpu/passes/rows.h"
#include "backends/cpu/passes/vector_products.h"
#include "backends/cpu/passes/weights.h"
#include "backends/cpu/runtime/dnnl_host.h"
#include "backends/cpu/runtime/dnnl_microkernel.h"
#include "ir/grouped_product.h"
#include "passes/composites/accumulate.h"
#include "passes/composites/long_products.h"
#include "passes/pipeline.h"
#include "passes/scan/lookups.h"
#include "passes/scan/products.h"
#include "passes/simplify/dead_code.h"
#include "passes/simplify/half_products.h"

namespace gradatim::cpu {
namespace {

using namespace passes;

// Such a kernel trusts the attributes, so export/check_composite.cpp must know each of these names.
bool has_kernel(const ir::Graph& graph, const ir::Op& op) {
  constexpr int kMaskOperand = 3;
  if (is_grouped_product(op) || has_image_kernel(graph, op)) return true;
  const std::string& name = op.attributes.text("name");
  if (name != "attention_grad") return name == "attention";
  return op.attributes.integer("masked") == 0 ||
         op.attributes.integers("wanted").at(kMaskOperand) == 0;
}

// Within a loop only large products gain from bf16 operands, and only with instructions for them.
// The others do better on f32 weights that are widened once, before the loop.
ir::Graph fold_widening_in_loops(const ir::Graph& graph, int threads) {
  // A smaller one gains more from being part of a native loop.
  constexpr double kLargeProductPerThread = 1 << 20;
  if (!has_bf16_products()) return graph;
  const auto gains = [&](DType operands, double multiply_adds) {
    return operands == DType::bf16 && multiply_adds >= kLargeProductPerThread * threads;
  };
  return in_bodies(
      [&](const ir::Graph& body) { return remove_dead_code(fold_widened_pairs(body, gains)); },
      graph);
}

ir::Graph shape_loops(const ir::Graph& scheduled, int threads) {
  // What a chunk of steps shares with the products around it should stay in the second-level cache.
  constexpr std::int64_t kChunkBytes = std::int64_t{256} << 10;
  if (!has_loops(scheduled)) return scheduled;
  return run(scheduled,
             {
                 in_bodies_too(move_lookups),
                 remove_dead_code,
                 in_bodies_too(orient_weights),
                 // Rows first, so that each thread has chunks of its own.
                 [&](const ir::Graph& g) { return split_rows(g, threads); },
                 in_bodies_too([](const ir::Graph& g) { return move_products(g, kChunkBytes); }),
                 remove_dead_code,
                 // Before fusion, which would add all the products up in one kernel and
                 // so keep them all alive.
                 in_bodies_too(accumulate_products),
                 remove_dead_code,
             });
}

}  // namespace

DeviceSpec device_spec(int threads) {
  return {.name = host_target().name,
          .threads = threads,
          .host = describe_dnnl(),
          .fusion = {.shares_column_sweeps = true},
          // A stack is planned about three times over, so a shorter one would gain little.
          .sharing = {.least_layers = 8},
          .has_kernel = has_kernel,
          .before_scan_splitting = {in_bodies_too(save_attention_statistics),
                                    [threads](const ir::Graph& g) {
                                      return fold_widening_in_loops(g, threads);
                                    }},
          // The planner's model of memory must see that a sum of products has one buffer, and that
          // a widened weight has none.
          .before_planning = {save_attention_statistics, prepare_images, reduce_vector_products,
                              fold_widened_operands, in_bodies_too(split_long_products),
                              accumulate_products},
          .before_fusion = {[threads](const ir::Graph& g) { return shape_loops(g, threads); }},
          .after_fusion = {[threads](const ir::Graph& g) {
            return has_loops(g) ? mark_native_loops(g, threads) : g;
          }}};
}

}  // namespace gradatim::cpu
