#include "backends/cuda/passes/on_chip.h"

#include <algorithm>
#include <optional>

#include "ir/contraction.h"
#include "ir/infer.h"
#include "passes/core/rewriter.h"
#include "passes/scan/parts.h"

namespace gradatim::cuda {
namespace {

using namespace passes;
using ir::OpKind;
using ir::Value;

// What one block may have. Weights that do not fit its registers stay in its cache.
constexpr std::int64_t kBlockWeightBytes = 256 << 10;
constexpr std::int64_t kBlockValueBytes = 32 << 10;
constexpr double kBlockMultiplyAdds = 1 << 18;
// Beyond these in one step of all the blocks, cuBLASLt saves more than its launches cost.
constexpr double kStepMultiplyAdds = 1 << 26;
constexpr std::int64_t kStepRereadBytes = 32 << 20;
// A longer kernel takes too long to compile.
constexpr std::size_t kMostInlinedOps = 4000;
// A kernel's parameters may take 4 KiB.
constexpr std::size_t kMostScanTensors = 500;
constexpr std::size_t kMostCuts = 3;
// A cut has more than the usual parts only where fewer would be very large, as for a prime batch.
constexpr std::int64_t kUsualPartsOfCut = 4096;

// A step is quickest with one element for each thread, and a block for each multiprocessor.
constexpr std::int64_t kMultiprocessors = 128;
constexpr std::int64_t kLeastBlockElements = 32;
constexpr std::int64_t kMostBlockElements = 256;

// The number of ops, those of inner scans included. Nothing if a kernel cannot hold them all.
std::optional<std::size_t> count_inlined_ops(const ir::Graph& body) {
  std::size_t count = body.ops().size();
  for (Value value = 0; value < body.value_count(); ++value) {
    const ir::Type& type = body.type(value);
    if (type.numel() == 0 || type.rank() + 1 + kMostCuts > kMaxRank) return std::nullopt;
  }
  for (const ir::Op& op : body.ops()) {
    if (needs_ranks(op.kind) || op.kind == OpKind::stack) return std::nullopt;
    if (!op.body) continue;
    const auto inner = op.kind == OpKind::scan ? count_inlined_ops(op.body->graph) : std::nullopt;
    if (!inner) return std::nullopt;
    count += *inner;
  }
  return count;
}

// What one part does in a step.
struct Work {
  std::int64_t most_elements = 0;
  std::int64_t most_bytes = 0;
  double multiply_adds = 0;
};

Work work_of(const ir::Scan& scan, std::span<const Cut> cuts) {
  const ir::Graph& body = scan.graph();
  Work work;
  const auto include = [&](Value value) {
    const ir::Type type = share_of(body, value, cuts);
    work.most_elements = std::max(work.most_elements, type.numel());
    work.most_bytes = std::max(work.most_bytes, type.bytes());
  };
  for (const Value output : body.outputs()) include(output);
  for (const ir::Op& op : body.ops()) {
    if (is_alias(op.kind) || op.kind == OpKind::constant) continue;
    std::ranges::for_each(op.results, include);
    if (info(op.kind).op_class == ir::OpClass::reduction) include(op.operands[0]);
    if (op.kind == OpKind::contract) {
      double terms = multiply_adds(body, op);
      for (const Cut& cut : cuts) {
        if (cut.cuts(op.operands[0]) || cut.cuts(op.operands[1]))
          terms /= static_cast<double>(cut.parts);
      }
      work.multiply_adds += terms;
    } else if (op.kind == OpKind::scan) {
      const Work inner = work_of(ir::Scan::of(op), {});
      work.most_bytes = std::max(work.most_bytes, inner.most_bytes);
      work.multiply_adds += inner.multiply_adds;
    }
  }
  return work;
}

std::vector<Cut> choose_cuts(const ir::Scan& scan) {
  const std::int64_t usual = std::clamp(work_of(scan, {}).most_elements / kMultiprocessors,
                                        kLeastBlockElements, kMostBlockElements);
  std::vector<Cut> cuts;
  for (RowAxes& rows : find_row_axes(scan)) {
    if (cuts.size() == kMostCuts) break;
    Cut& cut = cuts.emplace_back(Cut{std::move(rows)});
    // Every part writes all of a y that is not cut, so there should be few parts.
    const bool cuts_ys =
        std::ranges::all_of(scan.outputs().ys, [&](Value y) { return cut.cuts(y); });
    const std::int64_t wanted = cuts_ys ? usual : kMostBlockElements;
    // A value that is not cut may stay too large, so more parts count only while they help.
    std::int64_t least = work_of(scan, cuts).most_elements;
    std::int64_t best = 1;
    const auto most_parts = [&] {
      return std::min(cut.rows.rows,
                      std::clamp(cut.rows.rows / best, kUsualPartsOfCut, ir::kMaxParts));
    };
    for (std::int64_t parts = 2; least > wanted && parts <= most_parts(); ++parts) {
      if (cut.rows.rows % parts != 0) continue;
      cut.parts = parts;
      const std::int64_t elements = work_of(scan, cuts).most_elements;
      if (elements < least) std::tie(least, best) = std::pair{elements, parts};
    }
    cut.parts = best;
    if (best == 1) cuts.pop_back();
  }
  if (!cuts.empty()) return cuts;
  const auto values = static_cast<std::size_t>(scan.graph().value_count());
  return {Cut{{std::vector(values, RowAxes::kWhole), std::vector<bool>(values)}}};
}

// The scan has its own constants.
std::optional<std::vector<Cut>> cuts_that_fit(const ir::Scan& scan) {
  const ir::Graph& body = scan.graph();
  const auto draws = std::ranges::count(body.ops(), OpKind::random, &ir::Op::kind);
  const std::optional<std::size_t> ops = count_inlined_ops(body);
  if (scan.length == 0 || !ops || *ops > kMostInlinedOps ||
      body.inputs().size() + body.outputs().size() + draws > kMostScanTensors) {
    return std::nullopt;
  }
  std::vector<Cut> cuts = choose_cuts(scan);
  std::int64_t blocks = 1;
  for (const Cut& cut : cuts) blocks *= cut.parts;
  const auto bytes = [&](const std::vector<Value>& values, std::span<const Cut> by) {
    std::int64_t total = 0;
    for (const Value value : values) total += share_of(body, value, by).bytes();
    return total;
  };
  auto [carries, xs, consts] = scan.inputs();
  // Some xs may be read only by ops that were moved out. Where no recurrence is left they still
  // count, so that a large loop whose purpose is to save memory keeps its chunks.
  const std::vector<int> uses = count_uses(body);
  if (!carries.empty()) std::erase_if(xs, [&](Value x) { return uses[x] == 0; });
  const Work work = work_of(scan, cuts);
  const bool fits = bytes(consts, cuts) + bytes(xs, cuts) <= kBlockWeightBytes + kBlockValueBytes &&
                    std::max(work.most_bytes, bytes(carries, cuts)) <= kBlockValueBytes &&
                    work.multiply_adds <= kBlockMultiplyAdds;
  const bool is_short = work_of(scan, {}).multiply_adds <= kStepMultiplyAdds &&
                        blocks * bytes(xs, cuts) - bytes(xs, {}) <= kStepRereadBytes;
  return fits && is_short ? std::optional(std::move(cuts)) : std::nullopt;
}

ir::Graph with_marks(const ir::Graph& graph, bool is_inside) {
  Rewriter out(graph);
  for (const ir::Op& old : graph.ops()) {
    ir::Op op = out.translate(old);
    if (is_loop(op.kind)) {
      const bool is_on_chip = is_inside || op.kind == OpKind::parallel;
      if (is_on_chip) op.attributes.set("on_chip", std::int64_t{1});
      if (has_loops(op.body->graph)) op.body = make_body(with_marks(op.body->graph, is_on_chip));
    }
    out.replace(old, std::move(op));
  }
  return out.finish();
}

}  // namespace

bool fits_on_chip(const ir::Scan& scan) {
  return cuts_that_fit(with_own_constants(scan)).has_value();
}

ir::Graph split_into_blocks(const ir::Graph& graph) {
  return rewrite_scans(graph, [](Builder& out, ir::Scan scan) {
    if (can_be_cut(out.graph(), scan)) {
      const ir::Scan separate = with_own_constants(scan);
      if (const auto cuts = cuts_that_fit(separate)) return add_in_parts(out, separate, *cuts);
    }
    if (has_loops(scan.graph())) scan.body = make_body(split_into_blocks(scan.graph()));
    return out.add(scan);
  });
}

ir::Graph mark_on_chip(const ir::Graph& fused) { return with_marks(fused, /*is_inside=*/false); }

}  // namespace gradatim::cuda
