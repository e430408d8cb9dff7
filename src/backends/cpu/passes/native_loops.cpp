#include "backends/cpu/passes/native_loops.h"

#include <algorithm>
#include <set>

#include "backends/cpu/passes/weights.h"
#include "passes/composites/accumulate.h"
#include "passes/core/cost.h"
#include "passes/core/rewriter.h"

namespace gradatim::cpu {
namespace {

using ir::OpKind;

// A step that takes longer than this gains more from threads than it loses to their barriers.
constexpr double kShortStep = 15e-6;
// A shorter call is not shared between threads anyway, however many of them a step makes.
constexpr double kShortCall = 3e-6;
// More kernels than this would take too long to compile, each for its own extents. Equal calls,
// such as the steps of an elimination, mostly share their code.
constexpr std::size_t kMostDistinctCalls = 200;
constexpr int kMostCalls = 600;
// A product larger than this does better with a kernel that packs its operands.
constexpr double kLongProduct = 100e-6;

Hash code_of(const ir::Graph& body, const ir::Op& call) {
  Hasher hasher;
  call.attributes.hash_into(hasher);
  if (call.body) hasher.add(call.body->hash);
  for (const ir::Value operand : call.operands) hasher.add(body.type(operand).shape);
  return hasher.finish();
}

// A native loop's tiles would widen the operands in every step.
bool multiplies_bf16(const ir::Graph& body, const ir::Op& product) {
  const auto is_bf16 = [&](int i) { return body.type(product.operands[i]).dtype == DType::bf16; };
  return is_bf16(0) && is_bf16(1);
}

bool suits_native_loop(const ir::Graph& body, int threads) {
  int calls = 0;
  std::set<Hash> distinct;
  double longest = 0;
  for (const ir::Op& op : body.ops()) {
    if (is_alias(op.kind) || op.kind == OpKind::constant) continue;
    const double seconds = passes::estimate_seconds(body, op);
    const bool is_product = op.kind == OpKind::contract || passes::is_contract_add(op);
    const bool can_inline = is_product ? seconds < kLongProduct && !multiplies_bf16(body, op)
                                       : op.kind == OpKind::fusion || op.kind == OpKind::concat;
    distinct.insert(code_of(body, op));
    if (!can_inline || ++calls > kMostCalls || distinct.size() > kMostDistinctCalls) return false;
    longest = std::max(longest, seconds);
  }
  return threads == 1 || longest < kShortCall || passes::estimate_seconds(body) < kShortStep;
}

}  // namespace

ir::Graph mark_native_loops(const ir::Graph& fused, int threads) {
  passes::Rewriter out(fused);
  for (const ir::Op& old : fused.ops()) {
    ir::Op op = out.translate(old);
    if (is_loop(op.kind)) {
      const ir::Graph& body = old.body->graph;
      op.attributes.set("cached_bytes", kCachedWeightBytes);
      if (op.kind == OpKind::scan && suits_native_loop(body, threads))
        op.attributes.set("native", std::int64_t{1});
      if (passes::has_loops(body))
        op.body = make_body(mark_native_loops(body, op.kind == OpKind::parallel ? 1 : threads));
    }
    out.replace(old, std::move(op));
  }
  return out.finish();
}

}  // namespace gradatim::cpu
