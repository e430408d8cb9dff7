#include "passes/scan/chunks.h"

#include <cmath>

namespace gradatim::passes {
namespace {

using ir::Value;

// Below this, snapshots save too little to pay for a second forward pass.
constexpr std::int64_t kLongScan = 16;

// Adds the steps from `start` on, whose count `steps` divides.
ir::ScanOutputs add_span(Builder& out, ir::Scan scan, std::int64_t start, std::int64_t count,
                         std::int64_t steps, const ScanRule& add_chunk) {
  for (Value& xs : scan.operands.xs) xs = out.slice(xs, start, count);
  ir::Scan inner = scan;
  inner.length = steps;
  if (count == steps) return scan.grouped(add_chunk(out, inner));

  ir::Graph body;
  for (Value& carry : inner.operands.carries) carry = body.add_input(out.type(carry));
  for (std::size_t i = 0; i < scan.operands.xs.size(); ++i) {
    Value& xs = scan.operands.xs[i];
    const ir::Type chunk = stacked(unstacked(out.type(xs)), steps);
    inner.operands.xs[i] = body.add_input(chunk);
    xs = out.reshape(xs, stacked(chunk, count / steps).shape);
  }
  for (Value& fixed : inner.operands.consts) fixed = body.add_input(out.type(fixed));
  Builder inside(body, scan.origin);
  body.set_outputs(add_chunk(inside, inner));

  scan.length = count / steps;
  scan.body = make_body(std::move(body));
  ir::ScanOutputs results = scan.grouped(out.add(scan));
  for (Value& ys : results.ys) {
    ys = out.reshape(ys, stacked(unstacked(unstacked(out.type(ys))), count).shape);
  }
  return results;
}

}  // namespace

std::int64_t chunk_length(std::int64_t length, std::int64_t wanted) {
  if (2 * wanted > length) return length;
  for (std::int64_t distance = 0; 2 * distance <= wanted; ++distance) {
    if (length % (wanted - distance) == 0) return wanted - distance;
    if (length % (wanted + distance) == 0) return wanted + distance;
  }
  return wanted;
}

std::vector<Value> add_in_chunks(Builder& out, const ir::Scan& scan, std::int64_t steps,
                                 const ScanRule& add_chunk) {
  const std::int64_t left_over = scan.length % steps;
  const std::int64_t whole = scan.length - left_over;
  if (left_over == 0) return add_span(out, scan, 0, whole, steps, add_chunk).all();

  ir::Scan rest = scan;
  const auto add_part = [&](bool is_end) {
    ir::ScanOutputs part = is_end ? add_span(out, rest, whole, left_over, left_over, add_chunk)
                                  : add_span(out, rest, 0, whole, steps, add_chunk);
    rest.operands.carries = std::move(part.carries);
    return part.ys;
  };
  std::vector<Value> front = add_part(scan.reverse);
  std::vector<Value> back = add_part(!scan.reverse);
  if (scan.reverse) std::swap(front, back);
  for (std::size_t i = 0; i < front.size(); ++i) front[i] = out.concat(front[i], back[i]);
  return ir::ScanOutputs{rest.operands.carries, front}.all();
}

ir::Graph nest_long_scans(const ir::Graph& graph) {
  const ScanRule unchanged = [](Builder& out, const ir::Scan& scan) { return out.add(scan); };
  return rewrite_scans(graph, [&](Builder& out, const ir::Scan& scan) {
    if (scan.length < kLongScan || !can_be_cut(out.graph(), scan)) return out.add(scan);
    const std::int64_t root = std::llround(std::sqrt(static_cast<double>(scan.length)));
    return add_in_chunks(out, scan, chunk_length(scan.length, root), unchanged);
  });
}

}  // namespace gradatim::passes
