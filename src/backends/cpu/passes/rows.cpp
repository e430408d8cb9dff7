#include "backends/cpu/passes/rows.h"

#include <algorithm>
#include <optional>

#include "backends/cpu/passes/weights.h"
#include "passes/core/cost.h"
#include "passes/core/rewriter.h"
#include "passes/scan/parts.h"

namespace gradatim::cpu {
namespace {

using namespace passes;
using ir::Value;

// Less work than this does not pay for waking the threads.
constexpr double kLeastSeconds = 30e-6;
// Of the time on one thread.
constexpr double kWorthwhile = 0.8;
// What a part spends on a step beyond its rows, in rows: it loads all the weights.
constexpr double kRowsOfOverhead = 1;

std::optional<Cut> best_cut(const ir::Scan& scan, int threads) {
  const ir::Graph& body = scan.graph();
  const double serial = estimate_seconds(body);
  if (serial * static_cast<double>(scan.length) < kLeastSeconds) return std::nullopt;

  std::optional<Cut> best;
  double least = kWorthwhile * serial;
  for (RowAxes& rows : find_row_axes(scan)) {
    Cut cut{std::move(rows)};
    const auto cuts = [&](Value value) { return cut.cuts(value); };
    const auto is_too_large = [&](Value v) {
      return !cuts(v) && body.type(v).bytes() > kCachedWeightBytes;
    };
    if (std::ranges::any_of(body.inputs(), is_too_large)) continue;
    double divided = 0;
    for (const ir::Op& op : body.ops()) {
      if (std::ranges::any_of(op.operands, cuts) || cuts(op.result()))
        divided += estimate_seconds(body, op);
    }
    const auto count = static_cast<double>(cut.rows.rows);
    for (cut.parts = 2; cut.parts <= std::min<std::int64_t>(cut.rows.rows, 4 * threads);
         ++cut.parts) {
      if (cut.rows.rows % cut.parts != 0) continue;
      const double share =
          (count / static_cast<double>(cut.parts) + kRowsOfOverhead) / (count + kRowsOfOverhead);
      const double seconds =
          static_cast<double>(ceil_div(cut.parts, threads)) * (serial - divided + divided * share);
      // Outer axes come first, and keep a part's elements together: another must be clearly better.
      if (seconds >= least) continue;
      least = kWorthwhile * seconds;
      best = cut;
    }
  }
  return best;
}

}  // namespace

ir::Graph split_rows(const ir::Graph& graph, int threads) {
  return rewrite_scans(graph, [&](Builder& out, ir::Scan scan) {
    if (threads > 1 && can_be_cut(out.graph(), scan)) {
      const ir::Scan separate = with_own_constants(scan);
      if (const auto cut = best_cut(separate, threads)) return add_in_parts(out, separate, {*cut});
    }
    if (has_loops(scan.graph())) scan.body = make_body(split_rows(scan.graph(), threads));
    return out.add(scan);
  });
}

}  // namespace gradatim::cpu
