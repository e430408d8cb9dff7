#include "ir/scan.h"

#include "base/error.h"

namespace gradatim::ir {
namespace {

std::vector<Value> joined(std::vector<Value> front, const std::vector<Value>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

ScanInputs in_groups(std::span<const Value> values, std::int64_t carries, std::int64_t xs) {
  const auto first_x = values.begin() + carries;
  return {{values.begin(), first_x}, {first_x, first_x + xs}, {first_x + xs, values.end()}};
}

}  // namespace

std::vector<Value> ScanInputs::all() const { return joined(joined(carries, xs), consts); }

ScanInputs ScanInputs::grouped(std::span<const Value> values) const {
  return in_groups(values, std::ssize(carries), std::ssize(xs));
}

std::vector<Value> ScanOutputs::all() const { return joined(carries, ys); }

Scan Scan::of(const Op& op) {
  const Attributes& attributes = op.attributes;
  return {attributes.integer("length"), attributes.integer("reverse") != 0,
          in_groups(op.operands, attributes.integer("carries"), attributes.integer("xs")), op.body,
          op.origin};
}

Op Scan::op() const {
  return {OpKind::scan, operands.all(),
          scan_attributes(length, reverse, operands.carries.size(), operands.xs.size()), origin,
          body};
}

ScanOutputs Scan::grouped(std::span<const Value> results) const {
  const auto first_y = results.begin() + std::ssize(operands.carries);
  return {{results.begin(), first_y}, {first_y, results.end()}};
}

Attributes scan_attributes(std::int64_t length, bool reverse, std::size_t carries, std::size_t xs) {
  return {{"carries", static_cast<std::int64_t>(carries)},
          {"length", length},
          {"reverse", std::int64_t{reverse}},
          {"xs", static_cast<std::int64_t>(xs)}};
}

Type stacked(Type type, std::int64_t length) {
  type.shape.insert(type.shape.begin(), length);
  return type;
}

Type unstacked(Type type) {
  if (type.shape.empty()) fail("{} has no axis to go along", to_string(type));
  type.shape.erase(type.shape.begin());
  return type;
}

}  // namespace gradatim::ir
