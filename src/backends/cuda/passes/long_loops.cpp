#include "backends/cuda/passes/long_loops.h"

#include "backends/cuda/runtime/replay.h"
#include "passes/scan/chunks.h"

namespace gradatim::cuda {
namespace {

using namespace passes;
using ir::OpKind;

constexpr std::int64_t kChunkLaunches = 512;
constexpr std::int64_t kMostChunkLaunches = 8 * kChunkLaunches;
// A step that moves more than this for each launch keeps the GPU busy while the host queues.
constexpr std::int64_t kStagedBytesPerLaunch = 1 << 20;

std::int64_t least_launches(const ir::Graph& fused) {
  std::int64_t count = 0;
  for (const ir::Op& op : fused.ops()) {
    if (op.kind == OpKind::scan) {
      count += op.attributes.integer("length") * least_launches(op.body->graph);
    } else if (!is_alias(op.kind) && op.kind != OpKind::constant) {
      ++count;
    }
  }
  return count;
}

// Lowering may add as many copies again.
bool may_be_too_long(const ir::Graph& fused) { return 2 * least_launches(fused) > kMostNodes; }

bool gains_from_graph(const ir::Graph& graph, const ir::Scan& scan, std::int64_t launches) {
  std::int64_t bytes = 0;
  for (const ir::Value x : scan.inputs().xs) bytes += scan.graph().type(x).bytes();
  for (const ir::Value y : scan.outputs().ys) bytes += scan.graph().type(y).bytes();
  return scan.length >= 4 && scan.length * launches >= 4 * kChunkLaunches &&
         launches <= kMostChunkLaunches && bytes <= launches * kStagedBytesPerLaunch &&
         can_be_cut(graph, scan);
}

ir::Graph cut_into_chunks(const ir::Graph& graph) {
  const ScanRule unchanged = [](Builder& out, const ir::Scan& scan) { return out.add(scan); };
  return rewrite_scans(graph, [&](Builder& out, ir::Scan scan) {
    const std::int64_t launches = least_launches(scan.graph());
    if (launches > kMostChunkLaunches) {
      scan.body = make_body(cut_into_chunks(scan.graph()));
    } else if (launches < kLeastReplayedNodes && gains_from_graph(out.graph(), scan, launches)) {
      return add_in_chunks(out, scan, chunk_length(scan.length, kChunkLaunches / launches),
                           unchanged);
    }
    return out.add(scan);
  });
}

ir::Graph mark_staged(const ir::Graph& graph) {
  Rewriter out(graph);
  for (const ir::Op& old : graph.ops()) {
    ir::Op op = out.translate(old);
    const std::int64_t launches = op.kind == OpKind::scan ? least_launches(op.body->graph) : 0;
    if (launches > kMostChunkLaunches) {
      op.body = make_body(mark_staged(op.body->graph));
    } else if (launches >= kLeastReplayedNodes &&
               gains_from_graph(graph, ir::Scan::of(old), launches)) {
      op.attributes.set("staged", std::int64_t{1});
    }
    out.replace(old, std::move(op));
  }
  return out.finish();
}

}  // namespace

ir::Graph chunk_long_loops(const ir::Graph& fused) {
  return may_be_too_long(fused) ? cut_into_chunks(fused) : fused;
}

ir::Graph stage_long_loops(const ir::Graph& fused) {
  return may_be_too_long(fused) ? mark_staged(fused) : fused;
}

}  // namespace gradatim::cuda
