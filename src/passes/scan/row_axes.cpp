#include "passes/scan/row_axes.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "ir/contraction.h"
#include "passes/core/rewriter.h"
#include "passes/core/sums.h"

namespace gradatim::passes {
namespace {

using ir::OpClass;
using ir::OpKind;
using ir::Value;

// The axes of all a body's values, in classes that must be cut together or not at all.
class AxisClasses {
 public:
  explicit AxisClasses(const ir::Scan& scan) : body_(scan.graph()) {
    for (Value value = 0; value < body_.value_count(); ++value) {
      first_.push_back(static_cast<int>(parents_.size()));
      for (int axis = 0; axis < rank(value); ++axis)
        parents_.push_back(static_cast<int>(parents_.size()));
    }
    for (const ir::Op& op : body_.ops()) add(op);
    for (std::size_t i = 0; i < scan.operands.carries.size(); ++i) {
      join_axes(body_.inputs()[i], body_.outputs()[i]);
    }
  }

  int of(Value value, std::int64_t axis) { return root(first_[value] + static_cast<int>(axis)); }

  bool is_blocked(int group) {
    return std::ranges::any_of(blocked_, [&](int axis) { return root(axis) == group; });
  }

  // The results of the ops that sum over the class.
  std::vector<Value> sums_over(int group) {
    std::vector<Value> results;
    for (const auto& [result, axis] : summed_) {
      if (root(axis) == group) results.push_back(result);
    }
    return results;
  }

 private:
  const Shape& shape(Value value) const { return body_.type(value).shape; }
  int rank(Value value) const { return body_.type(value).rank(); }

  int root(int axis) {
    while (parents_[axis] != axis) axis = parents_[axis] = parents_[parents_[axis]];
    return axis;
  }

  void join(Value a, std::int64_t a_axis, Value b, std::int64_t b_axis) {
    const int group = of(a, a_axis);
    parents_[group] = of(b, b_axis);
  }
  void join_axes(Value a, Value b, std::int64_t but = -1) {
    for (int axis = 0; axis < rank(a); ++axis) {
      if (axis != but) join(a, axis, b, axis);
    }
  }
  void block(Value value, std::int64_t axis) { blocked_.push_back(of(value, axis)); }

  void add(const ir::Op& op) {
    if (info(op.kind).op_class == OpClass::pointwise) {
      for (const Value operand : op.operands) join_axes(operand, op.result());
      return;
    }
    if (info(op.kind).op_class == OpClass::reduction) return add_reduction(op);
    switch (op.kind) {
      case OpKind::constant: break;
      case OpKind::random:
        if (op.operands.size() > 1) join_axes(op.operands[1], op.result());
        break;
      case OpKind::optimization_barrier:
        for (std::size_t i = 0; i < op.results.size(); ++i)
          join_axes(op.operands[i], op.results[i]);
        break;
      case OpKind::contract: add_contract(op); break;
      case OpKind::reshape: add_reshape(op.operands[0], op.result()); break;
      case OpKind::broadcast:
      case OpKind::transpose:
        for (int axis = 0; axis < rank(op.result()); ++axis) {
          const std::int64_t from =
              op.kind == OpKind::transpose ? op.attributes.integers("order")[axis] : axis;
          if (shape(op.operands[0])[from] > 1) join(op.operands[0], from, op.result(), axis);
        }
        break;
      case OpKind::slice:
      case OpKind::concat:
      case OpKind::cumsum:
      case OpKind::sort:
      case OpKind::gather:
      case OpKind::scatter_add:
        for (const Value operand : op.operands) {
          join_axes(operand, op.result(), op.attributes.integer("axis"));
          block(operand, op.attributes.integer("axis"));
        }
        block(op.result(), op.attributes.integer("axis"));
        break;
      default:
        for (const ir::Values* values : {&op.operands, &op.results}) {
          for (const Value value : *values) {
            for (int axis = 0; axis < rank(value); ++axis) block(value, axis);
          }
        }
    }
  }

  void add_reduction(const ir::Op& op) {
    const Value x = op.operands[0];
    for (int axis = 0; axis < rank(x); ++axis) {
      if (shape(x)[axis] == shape(op.result())[axis]) {
        join(x, axis, op.result(), axis);
      } else if (op.kind == OpKind::reduce_sum) {
        summed_.emplace_back(op.result(), of(x, axis));
      } else {
        block(x, axis);
      }
    }
  }

  void add_contract(const ir::Op& op) {
    const ir::Contraction terms = ir::Contraction::parse(op.attributes.text("spec"));
    const auto link = [&](Value a, const std::string& of_a, Value b, const std::string& of_b) {
      for (int axis = 0; axis < rank(a); ++axis) {
        const std::size_t other = of_b.find(of_a[axis]);
        if (other != std::string::npos) join(a, axis, b, static_cast<std::int64_t>(other));
      }
    };
    link(op.operands[0], terms.a, op.operands[1], terms.b);
    link(op.operands[0], terms.a, op.result(), terms.out);
    link(op.operands[1], terms.b, op.result(), terms.out);
    for (int axis = 0; axis < std::ssize(terms.a); ++axis) {
      if (terms.out.find(terms.a[axis]) != std::string::npos) continue;
      summed_.emplace_back(op.result(), of(op.operands[0], axis));
      // A sum that is rounded to half precision must be complete first.
      if (op.attributes.find("dtype") != nullptr) block(op.operands[0], axis);
    }
  }

  // Two axes with equally many elements before them cut the tensor into the same parts.
  void add_reshape(Value from, Value to) {
    std::map<std::int64_t, std::vector<std::pair<Value, int>>> by_elements_before;
    for (const Value value : {from, to}) {
      std::int64_t before = 1;
      for (int axis = 0; axis < rank(value); before *= shape(value)[axis++]) {
        if (shape(value)[axis] > 1) by_elements_before[before].emplace_back(value, axis);
      }
    }
    for (const auto& [before, axes] : by_elements_before) {
      const auto [value, axis] = axes[0];
      axes.size() == 2 ? join(value, axis, axes[1].first, axes[1].second) : block(value, axis);
    }
  }

  const ir::Graph& body_;
  // The number of each value's first axis.
  std::vector<int> first_;
  std::vector<int> parents_;
  std::vector<int> blocked_;
  std::vector<std::pair<Value, int>> summed_;
};

// Marks what is computed from partial values. False unless all of that ends in sums and ys.
bool follow_partials(const ir::Scan& scan, const std::vector<Value>& terms, RowAxes& rows) {
  const ir::Graph& body = scan.graph();
  std::vector<bool> is_total(body.value_count());
  for (std::size_t i = 0; i < terms.size(); ++i)
    is_total[body.outputs()[i]] = terms[i] != ir::kNoValue;
  const auto is_partial = [&](Value value) -> bool { return rows.is_partial[value]; };
  for (const ir::Op& op : body.ops()) {
    if (std::ranges::none_of(op.operands, is_partial)) continue;
    if (!is_total[op.result()] && !is_linear(body, op, is_partial)) return false;
    rows.is_partial[op.result()] = true;
  }
  for (Value value = 0; value < body.value_count(); ++value) {
    if (rows.is_partial[value] && rows.axis[value] != RowAxes::kWhole) return false;
  }
  return std::ranges::all_of(scan.outputs().carries,
                             [&](Value next) { return !rows.is_partial[next] || is_total[next]; });
}

std::optional<RowAxes> cut_along(const ir::Scan& scan, const std::vector<Value>& terms,
                                 AxisClasses& classes, int group) {
  if (classes.is_blocked(group)) return std::nullopt;
  const ir::Graph& body = scan.graph();
  RowAxes rows{std::vector(body.value_count(), RowAxes::kWhole),
               std::vector<bool>(body.value_count())};
  for (Value value = 0; value < body.value_count(); ++value) {
    for (int axis = 0; axis < body.type(value).rank(); ++axis) {
      if (classes.of(value, axis) != group) continue;
      if (std::exchange(rows.axis[value], axis) != RowAxes::kWhole) return std::nullopt;
      rows.rows = std::gcd(rows.rows, body.type(value).shape[axis]);
    }
  }
  for (const Value sum : classes.sums_over(group)) rows.is_partial[sum] = true;
  if (rows.rows < 2 || !follow_partials(scan, terms, rows)) return std::nullopt;
  return rows;
}

}  // namespace

ir::Scan with_own_constants(ir::Scan scan) {
  const ir::Graph& body = scan.graph();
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
  scan.body = make_body(std::move(out.graph()));
  return scan;
}

std::vector<RowAxes> find_row_axes(const ir::Scan& scan) {
  const std::vector<Value> terms = summed_terms(scan);
  const ir::ScanOutputs outputs = scan.outputs();
  std::vector<Value> seeds;
  for (std::size_t i = 0; i < terms.size(); ++i) {
    if (terms[i] == ir::kNoValue) seeds.push_back(outputs.carries[i]);
  }
  if (seeds.empty()) seeds = outputs.ys;

  AxisClasses classes(scan);
  std::set<int> tried;
  std::vector<RowAxes> found;
  for (const Value seed : seeds) {
    for (int axis = 0; axis < scan.graph().type(seed).rank(); ++axis) {
      const int group = classes.of(seed, axis);
      if (!tried.insert(group).second) continue;
      if (auto rows = cut_along(scan, terms, classes, group)) found.push_back(*std::move(rows));
    }
  }
  return found;
}

}  // namespace gradatim::passes
