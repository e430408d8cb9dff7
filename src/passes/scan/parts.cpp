#include "passes/scan/parts.h"

#include <algorithm>

namespace gradatim::passes {
namespace {

using ir::OpKind;
using ir::Value;

class Parts {
 public:
  Parts(const ir::Scan& scan, std::span<const Cut> cuts)
      : scan_(scan), step_(scan.graph()), cuts_(cuts), inputs_(step_.inputs()) {}

  std::vector<Value> add(Builder& out) {
    std::vector<Value> operands = scan_.operands.all();
    // A part draws the numbers that the whole would, so it needs its elements' indices there.
    for (const ir::Op& op : step_.ops()) {
      if (!needs_indices(op)) continue;
      const Shape& shape = step_.type(op.result()).shape;
      inputs_.push_back(op.result());
      operands.push_back(out.reshape(
          out.add(OpKind::iota, {}, {{"axis", 0}, {"shape", Shape{numel(shape)}}}), shape));
    }
    std::vector<Value> results = add_level(out, operands, cuts_);
    for (std::size_t i = 0; i < results.size(); ++i) results[i] = combined(out, results[i], i);
    return results;
  }

 private:
  std::size_t carries() const { return scan_.operands.carries.size(); }

  bool needs_indices(const ir::Op& op) const {
    return op.kind == OpKind::random && op.operands.size() == 1 &&
           std::ranges::any_of(cuts_, [&](const Cut& cut) { return cut.cuts(op.result()); });
  }

  // Whether the operand is a carry of which each part sums its own terms, starting from zero.
  bool is_total(std::size_t operand) const {
    return operand < carries() && std::ranges::any_of(
                                      cuts_,
                                      [&](const Cut& cut) -> bool {
                                        return cut.rows.is_partial[step_.outputs()[operand]];
                                      });
  }

  // A result has a leading axis for each of the cuts that does not cut it.
  std::vector<Value> add_level(Builder& out, const std::vector<Value>& operands,
                               std::span<const Cut> cuts) const {
    if (cuts.empty()) return add_scan(out, operands);
    const Cut& cut = cuts.front();
    ir::Graph body;
    ir::Op op{.kind = OpKind::parallel, .origin = scan_.origin};
    ir::Integers operand_axes;
    std::vector<Value> shares(operands.size(), ir::kNoValue);
    for (std::size_t i = 0; i < operands.size(); ++i) {
      if (is_total(i)) continue;
      ir::Type type = out.type(operands[i]);
      std::int64_t axis = cut.rows.axis[inputs_[i]];
      if (cut.cuts(inputs_[i])) {
        axis += type.rank() - step_.type(inputs_[i]).rank();
        type.shape[axis] /= cut.parts;
      }
      op.operands.push_back(operands[i]);
      operand_axes.push_back(axis);
      shares[i] = body.add_input(std::move(type));
    }

    Builder inside(body, scan_.origin);
    std::vector<Value> results = add_level(inside, shares, cuts.subspan(1));
    ir::Integers result_axes;
    for (std::size_t i = 0; i < results.size(); ++i) {
      const Value yielded = step_.outputs()[i];
      const int leading = inside.type(results[i]).rank() - step_.type(yielded).rank();
      result_axes.push_back(cut.cuts(yielded) ? leading + cut.rows.axis[yielded] : 0);
      if (!cut.cuts(yielded)) results[i] = inside.repeat(results[i], 1);
    }
    body.set_outputs(std::move(results));
    op.attributes = {
        {"operand_axes", operand_axes}, {"parts", cut.parts}, {"result_axes", result_axes}};
    op.body = make_body(std::move(body));
    return out.graph().add(std::move(op)).results;
  }

  std::vector<Value> add_scan(Builder& out, std::vector<Value> operands) const {
    for (std::size_t i = 0; i < carries(); ++i) {
      if (is_total(i)) operands[i] = out.zeros(share_of(step_, inputs_[i], cuts_));
    }
    ir::Scan part = scan_;
    part.operands.consts.resize(operands.size() - carries() - part.operands.xs.size());
    part.operands = part.operands.grouped(operands);
    part.body = make_body(share_of_step());
    return out.add(part);
  }

  ir::Graph share_of_step() const {
    ir::Graph result;
    std::vector<Value> map(step_.value_count());
    for (const Value input : step_.inputs())
      map[input] = result.add_input(share_of(step_, input, cuts_));
    for (const ir::Op& old : step_.ops()) {
      // Fusion takes a broadcast for one along a row, so none may be left that changes nothing.
      if (old.kind == OpKind::broadcast &&
          result.type(map[old.operands[0]]) == share_of(step_, old.result(), cuts_)) {
        map[old.result()] = map[old.operands[0]];
        continue;
      }
      ir::Op op{old.kind, mapped(old.operands, map), old.attributes, old.origin, old.body};
      if (!has_body(op.kind) && op.attributes.find("shape") != nullptr)
        op.attributes.set("shape", share_of(step_, old.result(), cuts_).shape);
      if (needs_indices(old))
        op.operands.push_back(result.add_input({DType::i64, op.attributes.integers("shape")}));
      const ir::Op& added = result.add(std::move(op));
      for (std::size_t i = 0; i < old.results.size(); ++i) map[old.results[i]] = added.results[i];
    }
    result.set_outputs(mapped(step_.outputs(), map));
    return result;
  }

  // Along a leading axis, each part has given either its term of the result, or all of it.
  Value combined(Builder& out, Value result, std::size_t i) const {
    const Value yielded = step_.outputs()[i];
    for (const Cut& cut : cuts_) {
      if (cut.cuts(yielded)) continue;
      result = cut.rows.is_partial[yielded]
                   ? out.sum_away(result)
                   : out.reshape(out.slice(result, 0, 1), unstacked(out.type(result)).shape);
    }
    return is_total(i) ? out.add(OpKind::add, {scan_.operands.carries[i], result}) : result;
  }

  const ir::Scan& scan_;
  const ir::Graph& step_;
  std::span<const Cut> cuts_;
  // For each operand, the value of the step whose axes it has.
  std::vector<Value> inputs_;
};

}  // namespace

ir::Type share_of(const ir::Graph& body, Value value, std::span<const Cut> cuts) {
  ir::Type type = body.type(value);
  for (const Cut& cut : cuts) {
    if (cut.cuts(value)) type.shape[cut.rows.axis[value]] /= cut.parts;
  }
  return type;
}

std::vector<Value> add_in_parts(Builder& out, const ir::Scan& scan, const std::vector<Cut>& cuts) {
  return Parts(scan, cuts).add(out);
}

}  // namespace gradatim::passes
