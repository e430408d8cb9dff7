#include "backends/cuda/passes/spec.h"

#include "backends/cuda/passes/attention.h"
#include "backends/cuda/passes/join_products.h"
#include "backends/cuda/passes/long_loops.h"
#include "backends/cuda/passes/on_chip.h"
#include "backends/cuda/passes/round_products.h"
#include "backends/cuda/passes/saved_weights.h"
#include "passes/composites/accumulate.h"
#include "passes/composites/long_products.h"
#include "passes/core/rewriter.h"
#include "passes/fusion/duplicate.h"
#include "passes/fusion/slices.h"
#include "passes/pipeline.h"
#include "passes/scan/lookups.h"
#include "passes/scan/products.h"
#include "passes/simplify/dead_code.h"
#include "passes/simplify/half_products.h"
#include "passes/simplify/rounding.h"

namespace gradatim::cuda {
namespace {

using namespace passes;

// Pooling needs no kernel: its body fuses.
bool has_kernel(const ir::Graph& graph, const ir::Op& op) {
  const std::string& name = op.attributes.text("name");
  if (name == "convolution" || name == "convolution_grad")
    return graph.type(op.operands[0]).dtype == DType::f32;
  return is_selected_attention(op);
}

// cuBLASLt takes two operands of one dtype.
ir::Graph read_half_operands(const ir::Graph& graph) {
  return remove_dead_code(fold_widened_pairs(graph));
}

ir::Graph write_half_results(const ir::Graph& graph) {
  return remove_dead_code(round_at_source(graph));
}

// The steps of a scan run one after another, so each keeps only what depends on the step before.
ir::Graph shorten_steps(const ir::Graph& scheduled) {
  // Enough for the products around a chunk of steps to fill the card.
  constexpr std::int64_t kChunkBytes = std::int64_t{64} << 20;
  const Pass move_products_out = [](const ir::Graph& graph) {
    return move_products(graph, kChunkBytes, fits_on_chip);
  };
  const Pass slice_in_steps = [](const ir::Graph& graph) {
    return in_bodies(slice_operands, graph);
  };
  if (!has_loops(scheduled)) return scheduled;
  return run(scheduled,
             {in_bodies_too(move_lookups), remove_dead_code, in_bodies_too(move_products_out),
              remove_dead_code, in_bodies_too(write_half_results),
              // Only now, or a step's product with its input would be tied to that with its carry.
              join_products_in_scans, in_bodies_too(inline_attention_chunks), slice_in_steps,
              in_bodies_too(remove_dead_code), split_into_blocks,
              in_bodies_too(accumulate_products), remove_dead_code});
}

ir::Graph finish_loops(const ir::Graph& fused) {
  return has_loops(fused) ? run(fused, {chunk_long_loops, stage_long_loops, mark_on_chip}) : fused;
}

}  // namespace

DeviceSpec device_spec() {
  return {
      .name = "cuda",
      // What cuBLASLt and a pointwise kernel reach on an H100.
      .rates = {.multiply_adds = 25e12,
                .half_multiply_adds = 300e12,
                .bytes = 3e12,
                .elements = 10e12},
      .fusion = {.merges_with_producers = true, .longest_summed_row = 4096},
      // What cuBLASLt assumes of its operands.
      .alignment = 256,
      // Enough rows of a large vocabulary for the products to run at the card's limit.
      .max_logits = std::int64_t{128} << 20,
      .repeats_cheap_ops = true,
      .has_kernel = has_kernel,
      .before_expansion = {in_bodies_too([](const ir::Graph& g) { return select_attention(g); })},
      .before_scan_splitting = {in_bodies_too(read_half_operands)},
      // Joining comes before planning, so that a product is recomputed as it was first computed.
      .before_planning = {read_half_operands, write_half_results, join_products,
                          in_bodies_too(split_long_products), accumulate_products},
      .before_planning_in_bf16 = {round_products, remove_dead_code, add_products_early,
                                  save_converted_weights},
      .before_fusion = {shorten_steps, in_bodies_too(inline_attention_chunks),
                        in_bodies_too(duplicate_cheap_ops), remove_dead_code},
      .after_fusion = {finish_loops}};
}

}  // namespace gradatim::cuda
