// Building graphs, and pieces of them.
#pragma once

#include <span>

#include "ir/scan.h"

namespace gradatim::passes {

// Adds ops to a graph, all with one origin. A view that changes nothing is left out.
class Builder {
 public:
  Builder(ir::Graph& graph, const ir::Origin& origin) : graph_(graph), origin_(origin) {}

  ir::Graph& graph() { return graph_; }
  ir::Type type(ir::Value value) const { return graph_.type(value); }

  ir::Value add(ir::OpKind kind, ir::Values operands, ir::Attributes attributes = {});
  std::vector<ir::Value> add(const ir::Scan& scan) { return graph_.add(scan.op()).results; }
  ir::Value zeros(const ir::Type& type);
  ir::Value reshape(ir::Value x, const Shape& shape);
  ir::Value slice(ir::Value x, std::int64_t start, std::int64_t size, int axis = 0);
  // With zeros after it on its last axis, up to this extent.
  ir::Value pad(ir::Value x, std::int64_t extent);
  // These two work on the first axis.
  ir::Value concat(ir::Value front, ir::Value back);
  ir::Value sum_away(ir::Value x);
  // `x`, `count` times along a new first axis.
  ir::Value repeat(ir::Value x, std::int64_t count);

 private:
  ir::Graph& graph_;
  ir::Origin origin_;
};

// Whether each value is needed for `outputs`, given `known`.
std::vector<bool> needed_for(const ir::Graph& graph, std::span<const ir::Value> outputs,
                             std::span<const ir::Value> known = {});

// The part of `graph` that computes `outputs` from `inputs`, which may be any of its values.
ir::Graph extract(const ir::Graph& graph, std::span<const ir::Value> inputs,
                  std::span<const ir::Value> outputs);

// Adds the ops of `from` to `out`, and returns what its outputs have become.
std::vector<ir::Value> splice(ir::Graph& out, const ir::Graph& from,
                              std::span<const ir::Value> inputs);

// Each of `values`, looked up in `map`.
template <class List = std::vector<ir::Value>>
List mapped(List values, std::span<const ir::Value> map) {
  for (ir::Value& value : values) value = map[value];
  return values;
}

// A copy of `op` that reads what its operands have become. See Graph::add for its results.
ir::Op with_operands_mapped(ir::Op op, std::span<const ir::Value> map);

}  // namespace gradatim::passes
