// Writes StableHLO ops as MLIR text, in the generic form, which needs no syntax for each op.
#pragma once

#include <gradatim/tensor.h>

#include <functional>
#include <optional>

#include "ir/graph.h"

namespace gradatim::stablehlo {

struct Value {
  std::string name;
  ir::Type type;
  // Whether it is, but for reshapes, the f32 result of a product of bf16 or f16 operands.
  bool is_half_product = false;
  // Set if every element of this f32 value came from a bf16 or f16 one, and so converts back
  // exactly.
  std::optional<DType> widened_from;
};
using Values = std::vector<Value>;

// "tensor<2x3xf32>", "array<i64: 2, 3>", and a string with MLIR's escapes.
std::string spell(const ir::Type& type);
std::string spell(const ir::Integers& integers);
std::string quote(std::string_view text);

// The ops of one function.
class Writer {
 public:
  // Gets the block's arguments, adds its ops, and returns its results.
  using Block = std::function<Values(const Values& arguments)>;

  struct Op {
    // Of the StableHLO dialect, unless it names another.
    std::string_view name;
    Values operands;
    std::vector<ir::Type> results;
    std::string attributes;
    // Each is one block, and all take arguments of these types.
    std::vector<Block> regions;
    std::vector<ir::Type> block_types;
  };

  // Sets the location of the ops that follow.
  void locate(const ir::Origin& origin, std::string_view op);
  Value fresh(ir::Type type);
  Values add(const Op& op);
  Value add(std::string_view name, Values operands, ir::Type result, std::string attributes = "");
  void add_return(std::string_view name, const Values& values) { add({name, values}); }
  const std::string& text() const { return text_; }

  // The number is taken to the dtype as by a constant of the IR.
  Value constant(const ir::Type& type, Scalar number);
  Value like(const Value& x, Scalar number) { return constant(x.type, number); }
  Value iota(const Shape& shape, std::int64_t axis);
  // A result of the first operand's type.
  Value map(std::string_view name, const Values& operands);
  // `direction` is such as "LT".
  Value compare(std::string_view direction, const Value& a, const Value& b);
  Value select(const Value& condition, const Value& if_true, const Value& if_false);
  Value convert(const Value& x, DType dtype);
  Value reshape(const Value& x, const Shape& shape);
  // From rank 0, or from the same rank.
  Value broadcast(const Value& x, const Shape& shape);
  Value transpose(const Value& x, const ir::Integers& order);
  // `x`, for an op that XLA may begin with a transposition.
  Value for_transposing(const Value& x);
  // The axes are dropped.
  Value reduce(std::string_view combine, const Value& x, const Value& first,
               const ir::Integers& axes);
  // A region that combines two elements.
  Block combiner(std::string_view name);

 private:
  void add_region(const Block& block, const std::vector<ir::Type>& types);

  std::string text_;
  std::string indent_ = "    ";
  std::string location_;
  int next_ = 0;
};

}  // namespace gradatim::stablehlo
