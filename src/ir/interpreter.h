// The reference interpreter: the meaning of op.h, written as plainly as possible. It checks the
// compiler and folds constants; no step runs on it.
#pragma once

#include <functional>

#include "ir/graph.h"

namespace gradatim::ir {

// A dense value, with elements as they lie in memory.
struct Array {
  Type type;
  std::vector<std::byte> bytes;

  // All zeros.
  static Array of(Type type);

  // One element by its row-major index. Each converts as the convert op does.
  double real(std::int64_t index) const;
  std::int64_t integer(std::int64_t index) const;
  void set_real(std::int64_t index, double value);
  void set_integer(std::int64_t index, std::int64_t value);
};

// Returns the outputs, and applies the stores to `inputs`.
std::vector<Array> interpret(const Graph& graph, std::vector<Array>& inputs);

using RunBody = std::function<std::vector<Array>(const Graph& body, std::vector<Array>& inputs)>;

// The results of one op of `graph`, given the values before it, indexed by their numbers.
std::vector<Array> evaluate(const Graph& graph, const Op& op, const std::vector<Array>& values,
                            const RunBody& run_body = interpret);

}  // namespace gradatim::ir
