#include "backends/cuda/passes/spec.h"

#include "backends/cuda/passes/attention.h"
#include "passes/composites/accumulate.h"
#include "passes/pipeline.h"
#include "passes/simplify/dead_code.h"
#include "passes/simplify/half_products.h"

namespace gradatim::cuda {
namespace {

// Pooling needs no kernel: its body fuses.
bool has_kernel(const ir::Graph& graph, const ir::Op& op) {
  const std::string& name = op.attributes.text("name");
  if (name == "convolution" || name == "convolution_grad")
    return graph.type(op.operands[0]).dtype == DType::f32;
  return is_selected_attention(op);
}

}  // namespace

passes::DeviceSpec device_spec() {
  using namespace passes;
  // cuBLASLt takes two operands of one dtype.
  const Pass fold_widening = [](const ir::Graph& g) {
    return remove_dead_code(fold_widened_pairs(g));
  };
  return {
      .name = "cuda",
      // What cuBLASLt and a pointwise kernel reach on an H100.
      .rates = {.multiply_adds = 25e12,
                .half_multiply_adds = 300e12,
                .bytes = 3e12,
                .elements = 10e12},
      // What cuBLASLt assumes of its operands.
      .alignment = 256,
      // Enough rows of a large vocabulary for the products to run at the card's limit.
      .max_logits = std::int64_t{128} << 20,
      .has_kernel = has_kernel,
      .before_expansion = {in_bodies_too([](const ir::Graph& g) { return select_attention(g); })},
      .before_scan_splitting = {in_bodies_too(fold_widening)},
      .before_planning = {fold_widening, accumulate_products},
      .before_fusion = {in_bodies_too(inline_attention_chunks)}};
}

}  // namespace gradatim::cuda
