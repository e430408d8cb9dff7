#include "lowering/lower_scan.h"

#include <algorithm>

#include "backends/cpu/passes/weights.h"
#include "lowering/lower_loops.h"
#include "lowering/lowering.h"
#include "passes/composites/accumulate.h"
#include "passes/core/cost.h"

namespace gradatim::codegen {
namespace {

using ir::OpKind;

// A step that takes longer than this gains more from threads than it loses to their meetings.
constexpr double kShortStep = 15e-6;
// More kernels than this would take too long to compile, each for its own extents.
constexpr std::int64_t kMostInlineCalls = 200;
// A product larger than this does better with a kernel that packs its operands.
constexpr double kLongProduct = 100e-6;

bool is_product(const ir::Op& op) {
  return op.kind == OpKind::contract || passes::is_contract_add(op);
}

bool suits_native_loop(const ir::Graph& body, int threads) {
  std::int64_t calls = 0;
  for (const ir::Op& op : body.ops()) {
    if (is_alias(op.kind) || op.kind == OpKind::constant) continue;
    const bool can_inline = is_product(op) ? passes::estimate_seconds(body, op) < kLongProduct
                                           : op.kind == OpKind::fusion || op.kind == OpKind::concat;
    if (!can_inline || ++calls > kMostInlineCalls) return false;
  }
  return threads == 1 || passes::estimate_seconds(body) < kShortStep;
}

// Every round reads a const, so a transposed one is put in order first.
View for_many_reads(ProgramBuilder& program, const View& x) {
  const auto size = static_cast<std::int64_t>(size_of(x.type.dtype));
  const bool is_transposed = x.type.rank() > 1 && x.type.shape.back() > 1 &&
                             x.strides.back() != size && x.distinct_bytes() == x.type.bytes();
  return is_transposed && x.type.bytes() <= passes::kCachedWeightBytes ? lower_copy(program, x) : x;
}

// To the body, a carry is state.
ir::Graph storing_carries(const ir::Scan& scan) {
  ir::Graph body = scan.graph();
  const ir::ScanOutputs outputs = scan.outputs();
  for (std::size_t i = 0; i < outputs.carries.size(); ++i) {
    body.add({OpKind::store, {body.inputs()[i], outputs.carries[i]}, {}, scan.origin});
  }
  body.set_outputs(outputs.ys);
  return body;
}

}  // namespace

void lower_scan(ProgramBuilder& program, const ir::Scan& scan, const ScanViews& views) {
  const auto is_whole = [](const auto& xs) { return std::holds_alternative<View>(xs); };
  const bool is_native =
      std::ranges::all_of(views.xs, is_whole) && suits_native_loop(scan.graph(), program.threads());
  ProgramBuilder body(program, is_native ? 1 : program.threads(), is_native);
  body.set_origin(scan.origin);
  const auto by_step = [&](const View& steps) { return body.bind(steps.row(0), steps.strides[0]); };

  Ports ports{.guards_inputs = false};
  for (const View& carry : views.carries) ports.inputs.push_back(body.bind(carry));
  for (const auto& xs : views.xs) {
    ports.inputs.push_back(is_whole(xs) ? by_step(std::get<View>(xs))
                                        : body.bind(std::get<std::vector<View>>(xs)));
  }
  for (const View& fixed : views.consts)
    ports.inputs.push_back(body.bind(for_many_reads(program, fixed)));
  for (const View& ys : views.ys) ports.outputs.push_back(by_step(ys));
  lower_graph(body, storing_carries(scan), std::move(ports));
  std::move(body).finish_scan(scan.length, scan.reverse);
}

void lower_parallel(ProgramBuilder& program, const ir::Op& op, std::span<const View> operands,
                    std::span<const View> results) {
  const std::int64_t parts = op.attributes.integer("parts");
  ProgramBuilder body(program, /*threads=*/1, /*inlines=*/false);
  body.set_origin(op.origin);
  const auto by_part = [&](const View& whole, std::int64_t axis) {
    if (axis < 0) return body.bind(for_many_reads(program, whole));
    const std::int64_t share = whole.type.shape[axis] / parts;
    return body.bind(whole.sliced(axis, 0, share, 1), share * whole.strides[axis]);
  };

  Ports ports{.guards_inputs = false};
  for (std::size_t i = 0; i < operands.size(); ++i) {
    ports.inputs.push_back(by_part(operands[i], op.attributes.integers("operand_axes")[i]));
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    ports.outputs.push_back(by_part(results[i], op.attributes.integers("result_axes")[i]));
  }
  lower_graph(body, op.body->graph, std::move(ports));
  std::move(body).finish_parallel(static_cast<int>(parts));
}

}  // namespace gradatim::codegen
