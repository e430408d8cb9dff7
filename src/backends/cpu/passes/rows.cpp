#include "backends/cpu/passes/rows.h"

#include <algorithm>
#include <optional>

#include "backends/cpu/passes/row_axes.h"
#include "backends/cpu/passes/weights.h"
#include "passes/core/cost.h"
#include "passes/core/rewriter.h"

namespace gradatim::cpu {
namespace {

using namespace passes;
using ir::OpKind;
using ir::Value;

// Less work than this does not pay for waking the threads.
constexpr double kLeastSeconds = 30e-6;
// Of the time on one thread.
constexpr double kWorthwhile = 0.8;
// What a part spends on a step beyond its rows, in rows: it loads all the weights.
constexpr double kRowsOfOverhead = 1;

// Otherwise one constant would tie together the axes of all its readers.
ir::Graph with_own_constants(const ir::Graph& body) {
  Rewriter out(body);
  const auto renew = [&](Value value) {
    const ir::Op* op = body.producer(value);
    if (op != nullptr && op->kind == OpKind::constant) out.keep(*op);
    return out[value];
  };
  for (const ir::Op& old : body.ops()) {
    if (old.kind == OpKind::constant) continue;
    ir::Op op = old;
    for (Value& operand : op.operands) operand = renew(operand);
    out.replace(old, std::move(op));
  }
  std::vector<Value> outputs = body.outputs();
  for (Value& output : outputs) output = renew(output);
  out.graph().set_outputs(std::move(outputs));
  return std::move(out.graph());
}

struct Cut {
  RowAxes rows;
  std::int64_t parts = 1;

  bool cuts(Value value) const { return rows.axis[value] != RowAxes::kWhole; }
  ir::Type share(ir::Type type, std::int64_t axis) const {
    if (axis != RowAxes::kWhole) type.shape[axis] /= parts;
    return type;
  }
};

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

// Each element's row-major index.
Value indices_of(Builder& out, const Shape& shape) {
  return out.reshape(out.add(OpKind::iota, {}, {{"axis", 0}, {"shape", Shape{numel(shape)}}}),
                     shape);
}

// Builds the parallel op around one scan.
class Parts {
 public:
  Parts(Builder& out, const ir::Scan& scan, const Cut& cut)
      : out_(out), scan_(scan), cut_(cut), inside_(body_, scan.origin), part_(scan) {}

  std::vector<Value> add() {
    pass_operands();
    part_.body = make_body(share_of_step());
    const std::vector<Value>& yielded = scan_.graph().outputs();
    std::vector<Value> results = inside_.add(part_);
    ir::Integers result_axes;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const int time_axes = i < scan_.operands.carries.size() ? 0 : 1;
      result_axes.push_back(cut_.cuts(yielded[i]) ? cut_.rows.axis[yielded[i]] + time_axes : 0);
      if (!cut_.cuts(yielded[i])) results[i] = inside_.repeat(results[i], 1);
    }
    body_.set_outputs(std::move(results));
    ir::Attributes attributes = {
        {"operand_axes", operand_axes_}, {"parts", cut_.parts}, {"result_axes", result_axes}};
    results = out_.graph()
                  .add({OpKind::parallel, operands_, std::move(attributes), scan_.origin,
                        make_body(std::move(body_))})
                  .results;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (!cut_.cuts(yielded[i])) results[i] = combined(results[i], i);
    }
    return results;
  }

 private:
  Value pass(Value operand, std::int64_t axis) {
    operands_.push_back(operand);
    operand_axes_.push_back(axis);
    return body_.add_input(cut_.share(out_.type(operand), axis));
  }

  void pass_operands() {
    const ir::ScanInputs inputs = scan_.inputs();
    auto& [carries, xs, consts] = part_.operands;
    for (std::size_t i = 0; i < carries.size(); ++i) {
      carries[i] = cut_.rows.is_partial[scan_.graph().outputs()[i]]
                       ? inside_.zeros(out_.type(carries[i]))
                       : pass(carries[i], cut_.rows.axis[inputs.carries[i]]);
    }
    for (std::size_t i = 0; i < xs.size(); ++i) {
      xs[i] =
          pass(xs[i], cut_.cuts(inputs.xs[i]) ? cut_.rows.axis[inputs.xs[i]] + 1 : RowAxes::kWhole);
    }
    for (std::size_t i = 0; i < consts.size(); ++i)
      consts[i] = pass(consts[i], cut_.rows.axis[inputs.consts[i]]);
  }

  ir::Graph share_of_step() {
    const ir::Graph& step = scan_.graph();
    const auto share = [&](Value value) {
      return cut_.share(step.type(value), cut_.rows.axis[value]);
    };
    ir::Graph result;
    std::vector<Value> map(step.value_count());
    for (const Value input : step.inputs()) map[input] = result.add_input(share(input));
    for (const ir::Op& old : step.ops()) {
      ir::Op op{old.kind, mapped(old.operands, map), old.attributes, old.origin, old.body};
      const Value value = old.result();
      if (cut_.cuts(value) && op.attributes.find("shape") != nullptr)
        op.attributes.set("shape", share(value).shape);
      if (cut_.cuts(value) && op.kind == OpKind::random && op.operands.size() == 1) {
        part_.operands.consts.push_back(
            pass(indices_of(out_, step.type(value).shape), cut_.rows.axis[value]));
        op.operands.push_back(result.add_input({DType::i64, share(value).shape}));
      }
      const ir::Op& added = result.add(std::move(op));
      for (std::size_t i = 0; i < old.results.size(); ++i) map[old.results[i]] = added.results[i];
    }
    result.set_outputs(mapped(step.outputs(), map));
    return result;
  }

  // Each part has given either its term of the result, or all of it.
  Value combined(Value of_parts, std::size_t result) {
    if (!cut_.rows.is_partial[scan_.graph().outputs()[result]]) {
      return out_.reshape(out_.slice(of_parts, 0, 1), unstacked(out_.type(of_parts)).shape);
    }
    const Value total = out_.sum_away(of_parts);
    const std::vector<Value>& carries = scan_.operands.carries;
    return result < carries.size() ? out_.add(OpKind::add, {carries[result], total}) : total;
  }

  Builder& out_;
  const ir::Scan& scan_;
  const Cut& cut_;
  ir::Graph body_;
  Builder inside_;
  ir::Scan part_;
  std::vector<Value> operands_;
  ir::Integers operand_axes_;
};

}  // namespace

ir::Graph split_rows(const ir::Graph& graph, int threads) {
  return rewrite_scans(graph, [&](Builder& out, ir::Scan scan) {
    if (threads > 1 && can_be_cut(out.graph(), scan)) {
      ir::Scan separate = scan;
      separate.body = make_body(with_own_constants(scan.graph()));
      if (const auto cut = best_cut(separate, threads)) return Parts(out, separate, *cut).add();
    }
    if (has_loops(scan.graph())) scan.body = make_body(split_rows(scan.graph(), threads));
    return out.add(scan);
  });
}

}  // namespace gradatim::cpu
