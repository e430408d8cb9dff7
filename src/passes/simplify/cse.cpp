#include "passes/simplify/cse.h"

#include <algorithm>
#include <bit>

#include "passes/core/rewriter.h"

namespace gradatim::passes {
namespace {

// The ops met so far, by what they compute from their new operands. It is a flat table, since a
// graph may have a million.
class CommonOps {
 public:
  CommonOps(const ir::Graph& graph, const Rewriter& out)
      : out_(out), slots_(std::bit_ceil(2 * graph.ops().size() + 1)) {}

  // The first op that is like `op`, which may be `op` itself.
  const ir::Op& first_like(const ir::Op& op) {
    for (std::uint64_t slot = hash(op);; ++slot) {
      const ir::Op*& held = slots_[slot & (slots_.size() - 1)];
      if (held == nullptr) held = &op;
      if (held == &op || are_alike(*held, op)) return *held;
    }
  }

 private:
  static Hash hash_of_body(const ir::Op& op) { return op.body ? op.body->hash : Hash{}; }

  std::uint64_t hash(const ir::Op& op) const {
    constexpr std::uint64_t kGoldenRatio = 0x9e3779b97f4a7c15;
    std::uint64_t bits = op.attributes.hash().low + hash_of_body(op).low;
    bits = (bits + static_cast<std::uint64_t>(op.kind)) * kGoldenRatio;
    for (const ir::Value operand : op.operands) bits = (bits + out_[operand]) * kGoldenRatio;
    return bits >> 32;
  }

  bool are_alike(const ir::Op& a, const ir::Op& b) const {
    const auto is_same = [&](ir::Value x, ir::Value y) { return out_[x] == out_[y]; };
    return a.kind == b.kind && std::ranges::equal(a.operands, b.operands, is_same) &&
           a.attributes == b.attributes && hash_of_body(a) == hash_of_body(b);
  }

  const Rewriter& out_;
  std::vector<const ir::Op*> slots_;
};

}  // namespace

ir::Graph merge_common_ops(const ir::Graph& graph) {
  Rewriter out(graph);
  CommonOps seen(graph, out);
  for (const ir::Op& op : graph.ops()) {
    const ir::Op& first = is_effect(op.kind) ? op : seen.first_like(op);
    if (&first == &op) {
      out.keep(op);
      continue;
    }
    for (std::size_t i = 0; i < op.results.size(); ++i)
      out.bind(op.results[i], out[first.results[i]]);
  }
  return out.finish();
}

}  // namespace gradatim::passes
