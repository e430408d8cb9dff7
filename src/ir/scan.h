// The parts of a scan op, by name. It means:
//
//   for t in 0, ..., length - 1, or the other way round if reverse:
//     carries, ys[t] = body(carries, xs[t], consts)
//   return carries, ys
#pragma once

#include <span>

#include "ir/graph.h"

namespace gradatim::ir {

// Values in the order in which a scan takes them: its operands, or its body's inputs.
struct ScanInputs {
  std::vector<Value> carries;
  std::vector<Value> xs;
  std::vector<Value> consts;

  std::vector<Value> all() const;
  // Other values, in groups of the same sizes.
  ScanInputs grouped(std::span<const Value> values) const;
};

// Its results, or its body's outputs.
struct ScanOutputs {
  std::vector<Value> carries;
  std::vector<Value> ys;

  std::vector<Value> all() const;
};

struct Scan {
  std::int64_t length = 0;
  bool reverse = false;
  ScanInputs operands;
  BodyPtr body;
  Origin origin;

  static Scan of(const Op& op);
  Op op() const;

  const Graph& graph() const { return body->graph; }
  ScanInputs inputs() const { return operands.grouped(graph().inputs()); }
  ScanOutputs outputs() const { return grouped(graph().outputs()); }
  // Any list with an entry for each result.
  ScanOutputs grouped(std::span<const Value> results) const;
};

// The op's attributes say where one group of operands ends and the next begins.
Attributes scan_attributes(std::int64_t length, bool reverse, std::size_t carries, std::size_t xs);

// The type of `length` values together, and that of one of them.
Type stacked(Type type, std::int64_t length);
Type unstacked(Type type);

}  // namespace gradatim::ir
